"""Moving axes about, in NumPy's terms. None of these makes an op where nothing would move."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...dialects.element import FLOATS, SIGNED
from ...dialects.graph import Value, elementwise, indexed, movement, numeric
from ...dialects.graph.agreement import agreed
from ...dialects.graph.elementwise import broadcast_shape
from ...dialects.graph.reductions import normal_axes, normal_axis
from ...dialects.graph.subscript import Span, greater
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import (
    Size,
    data_symbols,
    exact_quotient,
    is_open,
    maximum,
    may,
    product,
    same,
)
from ...runtime.rounding import ceil_div


def reshape(data: Value, shape: Sequence[Size]) -> Value:
    return data if same(shape, data.shape) else movement.reshape(data, shape=shape)


def inferred(shape: Sequence[Size], size: Size, misfit: str) -> list[Size]:
    """A shape of `size` elements, one of whose extents may be given as -1."""
    extents = list(shape)
    unknown = [axis for axis, extent in enumerate(extents) if same(extent, -1)]
    if len(unknown) == 1:
        others = [extent for extent in extents if not same(extent, -1)]
        # A call cannot be compiled for the data's sizes, and an empty tensor is ordinary there.
        is_plain = data_symbols(others) and exact_quotient(size, product(others)) is not None
        for extent in () if is_plain else others:
            demand(extent > 0, misfit)
        extents[unknown[0]] = _cancelled_quotient(size, others)
    for extent in extents:
        demand(extent >= 0, misfit)
    # For open shapes the op demands more, of just the axes that change.
    require(may(product(extents) == size), misfit)
    return extents


def _cancelled_quotient(size: Size, divisors: Sequence[Size]) -> Size:
    rest: Size = 1
    for divisor in divisors:
        quotient = exact_quotient(size, divisor)
        size, rest = (size, rest * divisor) if quotient is None else (quotient, rest)
    return size // rest


def common_shape(a: Sequence[Size], b: Sequence[Size]) -> tuple[Size, ...]:
    """What two shapes broadcast to, as it would be for the operands of an op."""
    first, second = list(a), list(b)
    for axis in range(-min(len(a), len(b)), 0):
        if (kept := agreed(a[axis], b[axis])) is not None:
            first[axis] = second[axis] = kept
    return broadcast_shape(first, second)


def transpose(data: Value, axes: Sequence[int]) -> Value:
    is_idle = list(axes) == list(range(data.rank))
    return data if is_idle else movement.transpose(data, axes=axes)


def broadcast_to(data: Value, shape: Sequence[Size]) -> Value:
    return data if same(shape, data.shape) else movement.broadcast_to(data, shape=shape)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else movement.concat(*parts, axis=axis)


def move_axis(data: Value, source: int, destination: int) -> Value:
    axes = list(range(data.rank))
    axes.insert(normal_axis(destination, data.rank), axes.pop(normal_axis(source, data.rank)))
    return transpose(data, axes)


def unsqueeze(data: Value, axes: Sequence[int]) -> Value:
    shape = list(data.shape)
    for axis in sorted(normal_axes(axes, data.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(data, shape)


def squeeze(data: Value, axes: Sequence[int]) -> Value:
    dropped = normal_axes(axes, data.rank)
    for axis in dropped:
        demand(data.shape[axis] == 1, f"axis {axis} of the shape {data.shape} is not 1")
    return reshape(data, [n for axis, n in enumerate(data.shape) if axis not in dropped])


def flatten(data: Value, axis: int) -> Value:
    """A matrix whose rows are the axes before `axis`."""
    require(-data.rank <= axis <= data.rank, f"axis {axis} is out of range for rank {data.rank}")
    return reshape(data, [product(data.shape[:axis]), product(data.shape[axis:])])


def along(vector: Value, axis: int, like: Value) -> Value:
    """A vector shaped to broadcast along one axis of `like`."""
    axis = normal_axis(axis, like.rank)
    message = f"axis {axis} has {like.shape[axis]} elements, but {vector.size} values are given"
    demand(vector.size == like.shape[axis], message)
    return reshape(vector, [vector.size] + [1] * (like.rank - axis - 1))


def positions(count: Size, trailing: int = 0) -> Value:
    """0, 1, ... along an axis that has `trailing` axes after it."""
    return reshape(numeric.arange(count=count), [count] + [1] * trailing)


def step_count(first: Any, last: Any, step: float) -> Size:
    """How many steps from `first` stay short of `last`. Either may be open, or a float."""
    if is_open(first, last):
        first, last, step = (
            int(x) if isinstance(x, float) and x.is_integer() else x for x in (first, last, step)
        )
    distance = last - first
    if isinstance(distance, float) or isinstance(step, float):
        return max(math.ceil(distance / step), 0)
    return ceil_div(greater(distance if step > 0 else -distance, 0), abs(step))


def counted_steps(first: Value, last: Value, step: Value) -> Value:
    """As `step_count`, for scalars from the data. It is -1 where there would be no end."""
    if first.dtype in FLOATS:
        distance = last.astype("float64") - first.astype("float64")
        count = elementwise.ceil(distance / step.astype("float64"))
        is_endless, count = ~(count < math.inf), count.astype("int64")
    else:
        first, last, step = (each.astype("int64") for each in (first, last, step))
        is_endless, count = step == 0, -((first - last) // elementwise.where(step == 0, 1, step))
    return elementwise.where(is_endless, -1, elementwise.maximum(count, 0))


def select(data: Value, ranges: Mapping[int, range | Span]) -> Value:
    """The positions in a range of each of these axes, and all of the others."""
    chosen = [Span(0, extent) for extent in data.shape]
    for axis, positions in ranges.items():
        chosen[normal_axis(axis, data.rank)] = Span.of(positions)
    if all(map(Span.covers, chosen, data.shape)):
        return data
    return movement.slice_(
        data,
        starts=[0 if same(span.count, 0) else span.start for span in chosen],
        steps=[span.step if may(span.count > 1) else 1 for span in chosen],
        shape=[span.count for span in chosen],
    )


def split(data: Value, sizes: Sequence[Size], axis: int) -> list[Value]:
    extent = data.shape[normal_axis(axis, data.rank)]
    for condition in sum(sizes) == extent, *(size >= 0 for size in sizes):
        demand(condition, f"{extent} elements do not split into parts of {tuple(sizes)}")
    starts = itertools.accumulate(sizes, initial=0)
    return [select(data, {axis: span}) for span in map(Span, starts, sizes)]


def pad(data: Value, amounts: Mapping[int, tuple[Size, Size]], value: float = 0) -> Value:
    """Pad these axes before and after. A negative amount crops."""
    pairs = [amounts.get(axis, (0, 0)) for axis in range(data.rank)]
    pads = [before for before, _ in pairs] + [after for _, after in pairs]
    is_idle = all(same(amount, 0) for amount in pads)
    return data if is_idle else movement.pad(data, pads=pads, value=value)


def pad_from_data(
    data: Value, axis: int, before: Size, after: Size, mode: str, dtype: str
) -> Value:
    """Lengthen an axis by NumPy's edge, reflect, symmetric or wrap. `dtype` is the table's."""
    if same([before, after], [0, 0]):
        return data
    extent = data.shape[axis]
    demand(extent > 0, f"axis {axis} is empty, so there is nothing to pad it with")
    count, last = before + extent + after, extent - 1
    on: Any = elementwise if is_open(before, extent, after) else np
    places: Any = (np.arange(int(count)) if on is np else positions(count)) - before
    if mode == "edge":
        places = on.clip(places, 0, last)
    elif mode == "reflect":
        places = last - abs(places % maximum(2 * last, 1) - last)
    elif mode == "symmetric":
        places = on.minimum(places % (2 * extent), (-1 - places) % (2 * extent))
    else:
        places %= extent
    if (
        on is np
        and axis == data.rank - 1
        and 0 <= min(before, after) <= max(before, after) < extent
    ):
        # Along memory a gather goes element by element, so it takes only the margins.
        margins = (places[: int(before)], places[int(before + extent) :])
        first, second = (movement.gather(data, each.astype(dtype), axis=axis) for each in margins)
        return movement.concat(*(x for x in (first, data, second) if x.shape[axis]), axis=axis)
    return movement.gather(data, places.astype(dtype), axis=axis)


def from_start(indices: Value) -> Value:
    """Indices that may not count from the end. Unsigned, a negative one is out of any range."""
    return indices.astype("uint64") if indices.dtype in SIGNED else indices


def reverse_within(data: Value, lengths: Value, time_axis: int, batch_axis: int) -> Value:
    """Reverse the start of each sequence, and leave its padding in place."""
    time = positions(data.shape[time_axis], data.rank - time_axis - 1)
    last = along(lengths.astype("int64"), batch_axis, data) - 1
    sources = broadcast_to(elementwise.where(time <= last, last - time, time), data.shape)
    return indexed.gather_elements(data, sources, axis=time_axis)


def depth_to_space(data: Value, block: int, block_first: bool) -> Value:
    """NCHW channels as blocks of pixels. Channels run over (y, x, depth), or else (depth, y, x)."""
    batch, channels, height, width = data.shape
    depth = channels // block**2
    if block_first:
        split, order = [block, block, depth], [0, 3, 4, 1, 5, 2]
    else:
        split, order = [depth, block, block], [0, 1, 4, 2, 5, 3]
    blocks = transpose(reshape(data, [batch, *split, height, width]), order)
    return reshape(blocks, [batch, depth, height * block, width * block])


def space_to_depth(data: Value, block: int, block_first: bool) -> Value:
    """The reverse of `depth_to_space`."""
    batch, channels, height, width = data.shape
    rows, columns = height // block, width // block
    blocks = reshape(data, [batch, channels, rows, block, columns, block])
    blocks = transpose(blocks, [0, 3, 5, 1, 2, 4] if block_first else [0, 1, 3, 5, 2, 4])
    return reshape(blocks, [batch, channels * block**2, rows, columns])
