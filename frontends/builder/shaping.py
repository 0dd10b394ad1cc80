"""Ops that move elements about. A transpose or a reshape costs nothing once compiled."""

import itertools
import re
from collections.abc import Sequence

from ...dialects.graph import Value, movement, subscript
from ...errors import Error, require
from ...runtime.demands import demand
from ...runtime.extents import Extent, Size, product
from ..common import arranging
from .calls import (
    Numbers,
    Operand,
    Results,
    expression,
    expressions,
    one_axis,
    op,
    several_axes,
    size_of,
    sizes_of,
    whole_number,
    whole_numbers,
)

_COPY_REST, _MERGE, _SPLIT = -2, -3, -4  # In the `newshape` of a reshape.


def reordered(value: Value, source: str, target: str, name: str = "layout") -> Value:
    """The value, whose axes have the letters of `source`, in the order of `target`."""
    if not isinstance(source, str) or sorted(source) != sorted(target):
        raise Error(f"{name} must be the letters {target} in some order, not {source!r}")
    require(value.rank == len(source), f"{name} {source} needs {len(source)} axes, not {value!r}")
    return arranging.transpose(value, [source.index(letter) for letter in target])


def sliced(value: Value, axis: int, key: slice) -> Value:
    return value[(*[slice(None)] * axis, key)]


@op
def reshape(data: Operand, newshape: Numbers, allowzero: bool = False) -> Value:
    """In `newshape`, -1 is inferred, 0 copies an extent, -2 copies the rest, -3 merges two
    extents, and -4 splits one into the next two numbers."""
    value, codes = expression(data), list(sizes_of(newshape, "newshape"))
    misfit = f"{value!r} cannot take the shape {tuple(codes)}"
    old, shape = list(value.shape), list[Size]()
    while codes:
        code = codes.pop(0)
        if isinstance(code, Extent):  # It stands for itself, even where it is 0.
            shape.append(code)
            del old[:1]
            continue
        copies = code == 0 and not allowzero
        # How many of the old extents this code reads.
        needed = {_COPY_REST: len(old), _MERGE: 2, _SPLIT: 1}.get(code, int(copies))
        require(code >= _SPLIT and len(old) >= needed, misfit)
        if code == _COPY_REST:
            shape += old
        elif code == _SPLIT:
            require(len(codes) >= 2, misfit)
            shape += arranging.inferred([codes.pop(0), codes.pop(0)], old[0], misfit)
        else:
            shape.append(product(old[:needed]) if needed else code)
        del old[: max(needed, 1)]
    return arranging.reshape(value, arranging.inferred(shape, value.size, misfit))


@op
def reshape_like(
    data: Operand,
    shape_like: Operand,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Value:
    """The `lhs` range of the data's axes takes the extents in the `rhs` range of `shape_like`."""
    value, like = expression(data), expression(shape_like)
    own, other = _axis_range(value, lhs_begin, lhs_end), _axis_range(like, rhs_begin, rhs_end)
    shape = list(value.shape)
    shape[own] = like.shape[other]
    return arranging.reshape(value, shape)


def _axis_range(value: Value, begin: int, end: int | None) -> slice:
    ends = whole_numbers([begin, value.rank if end is None else end], "a range of axes")
    first, last = (axis + value.rank if axis < 0 else axis for axis in ends)
    require(0 <= first <= last <= value.rank, f"{value!r} has no axes from {begin} to {end}")
    return slice(first, last)


@op
def transpose(data: Operand, axes: Sequence[int] | None = None) -> Value:
    value = expression(data)
    order = range(value.rank)[::-1] if axes is None else whole_numbers(axes, "axes")
    return arranging.transpose(value, order)


@op
def squeeze(data: Operand, axis: Numbers | None = None) -> Value:
    value = expression(data)
    ones = (i for i, extent in enumerate(value.shape) if extent == 1)
    dropped = list(ones) if axis is None else several_axes(axis, value.rank)
    for i in dropped:
        demand(value.shape[i] == 1, f"only axes of extent 1 can go, not {axis} of {value!r}")
    return arranging.squeeze(value, dropped)


@op
def expand_dims(data: Operand, axis: int, num_newaxis: int = 1) -> Value:
    value = expression(data)
    at = one_axis(axis, value.rank + 1)
    require(num_newaxis >= 0, "num_newaxis cannot be negative")
    return arranging.reshape(value, [*value.shape[:at], *[1] * num_newaxis, *value.shape[at:]])


@op
def broadcast_to(data: Operand, shape: Numbers) -> Value:
    return movement.broadcast_to(expression(data), shape=sizes_of(shape, "shape"))


@op
def broadcast_to_like(data: Operand, broadcast_type: Operand) -> Value:
    return broadcast_to(data, expression(broadcast_type).shape)


@op
def concatenate(data: Sequence[Operand], axis: int = 0) -> Value:
    return movement.concat(*expressions(*data), axis=whole_number(axis, "axis"))


@op
def stack(data: Sequence[Operand], axis: int = 0) -> Value:
    return concatenate([expand_dims(part, axis) for part in expressions(*data)], axis)


@op
def split(data: Operand, indices_or_sections: Numbers, axis: int = 0) -> Results:
    """That many equal parts, or the parts between these positions."""
    value = expression(data)
    axis = one_axis(axis, value.rank)
    extent, cuts = value.shape[axis], sizes_of(indices_or_sections, "indices_or_sections")
    if not hasattr(indices_or_sections, "__len__"):
        count = int(cuts[0])
        require(count > 0 and extent % count == 0, f"{extent} does not split into {count} parts")
        cuts = tuple(extent // count * i for i in range(1, count))
    bounds = [0, *cuts, extent]
    for start, end in itertools.pairwise(bounds):
        demand(start <= end, f"the positions {cuts} must rise from 0 to {extent}")
    return Results(sliced(value, axis, slice(*pair)) for pair in itertools.pairwise(bounds))


@op
def strided_slice(
    data: Operand,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Value:
    """With `slice_mode="size"`, `end` holds sizes, -1 is all the rest, and there are no strides."""
    value = expression(data)
    require(slice_mode in ("end", "size"), f'slice_mode is "end" or "size", not {slice_mode!r}')
    starts, stops = sizes_of(begin, "begin"), sizes_of(end, "end")
    steps = () if strides is None or slice_mode == "size" else whole_numbers(strides, "strides")
    rows = list(itertools.zip_longest(starts, stops, steps))
    chosen = range(value.rank) if axes is None else several_axes(axes, value.rank)
    require(len(rows) <= len(chosen), f"{len(rows)} bounds are too many for {len(chosen)} axes")
    key = [slice(None)] * value.rank
    for axis, (start, stop, step) in zip(chosen, rows, strict=False):
        if slice_mode == "size":
            start = subscript.sliced(value.shape[axis], start, None).start
            stop = None if stop is None or stop < 0 else start + stop
        key[axis] = slice(start, stop, step)
    return value[tuple(key)]


@op
def slice_like(data: Operand, shape_like: Operand, axes: Sequence[int] | None = None) -> Value:
    value, like = expression(data), expression(shape_like)
    chosen = range(min(value.rank, like.rank)) if axes is None else several_axes(axes, value.rank)
    ends = [like.shape[axis] for axis in chosen]
    fits = all(end <= value.shape[axis] for axis, end in zip(chosen, ends, strict=True))
    require(fits, f"{like!r} is larger than {value!r}")
    return strided_slice(value, [0] * len(ends), ends, axes=chosen)


@op
def reverse(data: Operand, axis: int) -> Value:
    value = expression(data)
    return sliced(value, one_axis(axis, value.rank), slice(None, None, -1))


@op
def tile(data: Operand, reps: Numbers) -> Value:
    value, counts = expression(data), sizes_of(reps, "reps")
    rank = max(value.rank, len(counts))
    shape, counts = ((1,) * (rank - len(row)) + row for row in (value.shape, counts))
    pairs = list(zip(counts, shape, strict=True))
    spaced = arranging.reshape(value, [n for extent in shape for n in (1, extent)])
    spread = broadcast_to(spaced, [n for pair in pairs for n in pair])
    return arranging.reshape(spread, [count * extent for count, extent in pairs])


@op
def repeat(data: Operand, repeats: Size, axis: int | None = None) -> Value:
    value = expression(data)
    if axis is None:
        value, axis = arranging.reshape(value, [value.size]), 0
    axis, count = one_axis(axis, value.rank), size_of(repeats, "repeats")
    before, extent, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(value, axis + 1), [*before, extent, count, *after])
    return arranging.reshape(spread, [*before, extent * count, *after])


@op
def layout_transform(data: Operand, src_layout: str, dst_layout: str) -> Value:
    """From one order of axes to another. `NCHW8c` has C in blocks of 8, the block last."""
    value = expression(data)
    (source, blocks), (target, wanted) = _layout(src_layout), _layout(dst_layout)
    whole = [letter for letter in source if letter.isupper()]
    is_alike = sorted(whole) == sorted(letter for letter in target if letter.isupper())
    require(is_alike, f"{src_layout} and {dst_layout} do not have the same axes")
    require(value.rank == len(source), f"{src_layout} needs {len(source)} axes, not {value!r}")
    extents = dict(zip(source, value.shape, strict=True))
    fits = all(extents[letter] == block for letter, block in blocks.items())
    require(fits, f"{value!r} does not have the blocks of {src_layout}")

    def paired(letters: str) -> str:
        return "".join(x for axis in whole for x in (axis, axis.lower()) if x in letters)

    shape = []
    for axis in whole:
        extent = extents[axis] * blocks.get(axis.lower(), 1)
        block = wanted.get(axis.lower())
        require(extent % (block or 1) == 0, f"{axis}, {extent}, is not a multiple of {block}")
        shape += [extent // block, block] if block else [extent]
    value = arranging.reshape(reordered(value, source, paired(source)), shape)
    return reordered(value, paired(target), target)


def _layout(text: str) -> tuple[str, dict[str, int]]:
    """The letters, and the size of each block."""
    parts = re.findall(r"[A-Z]|[1-9][0-9]*[a-z]", text)
    letters = "".join(part[-1] for part in parts)
    valid = "".join(parts) == text and len(set(letters)) == len(letters)
    require(valid and set(letters.upper()) <= set(letters), f"{text!r} is not a layout")
    return letters, {part[-1]: int(part[:-1]) for part in parts if len(part) > 1}
