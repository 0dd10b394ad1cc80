"""Ops that make tensors, and that rearrange them by their shapes."""

from collections.abc import Sequence
from typing import Any

from ...dialects.graph import Value, numeric
from ...dialects.graph import elementwise as ops
from ...dialects.graph.subscript import Span, greater, lesser, sliced
from ...errors import require
from ...runtime.demands import demand, follows
from ...runtime.extents import Size, is_open, same
from .. import builder as b
from ..common import arranging, drawing
from ..common.arranging import broadcast_to, concat, positions, reshape, select, transpose
from .converter import Call, axis_of, convert_each, converts, rounded


def _full(call: Call, shape: Sequence[Size], fill: Any = 0) -> Value:
    return broadcast_to(call.stored(fill), shape)


def _view(call: Call, x: Value, shape: Sequence[Size]) -> Value:
    return reshape(x, arranging.inferred(shape, x.size, f"{x!r} cannot take the shape {shape}"))


def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return select(x, {dim: sliced(x.shape[dim], None, None, -1) for dim in dims if x.rank})


convert_each(
    {
        "_unsafe_view reshape view view_copy": _view,
        "alias clone detach lift_fresh_copy": lambda call, x: x,
        "copy": lambda call, x, source, *_: broadcast_to(call.cast(source), x.shape),
        "empty.memory_format": _full,
        "empty_permuted empty_strided": lambda call, shape, _: _full(call, shape),
        "fill.Scalar fill.Tensor full_like": lambda call, x, fill: _full(call, x.shape, fill),
        "flip": _flip,
        "full": _full,
        "permute": lambda call, x, dims: transpose(x, [axis_of(x, dim) for dim in dims]),
        "pixel_shuffle": lambda call, x, block: _by_blocks(arranging.depth_to_space, x, block),
        "pixel_unshuffle": lambda call, x, block: _by_blocks(arranging.space_to_depth, x, block),
        "rand": lambda call, shape: drawing.uniform(shape, call.dtype),
        "rand_like": lambda call, x: drawing.uniform(x.shape, call.dtype),
        "randn": lambda call, shape: drawing.normal(shape, call.dtype),
        "randn_like": lambda call, x: drawing.normal(x.shape, call.dtype),
        "repeat": lambda call, x, counts: b.tile(x, counts),
        "scalar_tensor": lambda call, number: call.stored(number),
        "split_with_sizes": lambda call, x, sizes, dim: arranging.split(x, sizes, dim),
        "unsqueeze": lambda call, x, dim: arranging.unsqueeze(x, [dim]),
    }
)


def _by_blocks(move: Any, x: Value, block: int) -> Value:
    images = arranging.flatten(x, -3)
    moved = move(reshape(images, [images.shape[0], *x.shape[-3:]]), block, block_first=False)
    return reshape(moved, [*x.shape[:-3], *moved.shape[1:]])


@converts("_to_copy")
def _converted(call: Call, x: Value, *_: Any) -> Value:
    """A float that is too large for a short integer wraps."""
    is_short = "float" in x.dtype and call.dtype in ("int8", "uint8", "int16")
    return rounded(x.astype("int32") if is_short else x, call.node.dtype)


@converts("expand")
def _expand(call: Call, x: Value, shape: Sequence[Size], *_: Any) -> Value:
    own = (1,) * (len(shape) - x.rank) + x.shape
    return broadcast_to(x, [a if same(n, -1) else n for a, n in zip(own, shape, strict=True)])


@converts("squeeze.dim squeeze.dims")
def _squeeze(call: Call, x: Value, dims: int | Sequence[int]) -> Value:
    """PyTorch has traced the graph for an open extent that is not 1."""
    axes = [axis_of(x, dim) for dim in ([dims] if isinstance(dims, int) else dims) if x.rank]
    for axis in (axis for axis in axes if is_open(x.shape[axis])):
        demand(x.shape[axis] != 1, f"axis {axis} would be squeezed, and was not when it was traced")
    return arranging.squeeze(x, [axis for axis in axes if same(x.shape[axis], 1)])


@converts("cat")
def _cat(call: Call, parts: Sequence[Value], dim: int) -> Value:
    """An empty vector joins anything."""
    filled = [part for part in parts if not same(part.shape, [0])] or parts
    return concat([*map(call.cast, filled)], axis_of(filled[0], dim))


@converts("slice.Tensor")
def _slice(call: Call, x: Value, dim: int, start: Any, end: Any, step: Size) -> Value:
    return select(x, {dim: sliced(x.shape[dim], start, end, int(step))})


def _place(x: Value, dim: int, index: Size) -> Size:
    extent = x.shape[dim]
    for condition in index < extent, index >= -extent:
        demand(condition, f"index {index} is outside an axis of {extent} elements")
    return index if follows(index >= 0) else sliced(extent, index, None).start


@converts("select.int")
def _select(call: Call, x: Value, dim: int, index: Size) -> Value:
    return arranging.squeeze(select(x, {dim: Span(_place(x, dim, index), 1)}), [dim])


@converts("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, part: Value, dim: int, start: Any, end: Any, step: Size
) -> Value:
    axis, extent = axis_of(x, dim), x.shape[dim]
    span = sliced(extent, start, end, int(step))
    part = broadcast_to(call.cast(part), [*x.shape[:axis], span.count, *x.shape[axis + 1 :]])
    if span.step > 1:
        places = arranging.along(positions(span.count) * span.step + span.start, axis, part)
        return b.scatter_elements(x, broadcast_to(places, part.shape), part, axis)
    first = lesser(span.start, extent)
    ends = Span(0, first), Span(first + span.count, greater(extent - first - span.count, 0))
    before, after = (select(x, {axis: each}) for each in ends)
    parts = [each for each in (before, part, after) if not same(each.shape[axis], 0)]
    return reshape(concat(parts, axis), x.shape) if parts else x


@converts("select_scatter")
def _select_scatter(call: Call, x: Value, part: Value, dim: int, index: Size) -> Value:
    place = _place(x, dim, index)
    row = arranging.unsqueeze(part, [axis_of(x, dim)])
    return _slice_scatter(call, x, row, dim, place, place + 1, 1)


@converts("roll")
def _roll(call: Call, x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    if not dims:
        return reshape(_roll(call, reshape(x, [x.size]), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        extent = x.shape[dim]
        cut = -shift % greater(extent, 1)
        x = concat(arranging.split(x, [cut, extent - cut], dim)[::-1], axis_of(x, dim))
    return x


@converts("arange.start_step")
def _arange(call: Call, start: Any, end: Any, step: Any) -> Value:
    exact = "float64" if "float" in call.dtype else "int64"
    first, last, stride = (call.cast(x, exact) for x in (start, end, step))
    if any(isinstance(x, Value) for x in (start, end, step)) or is_open(step):
        (count,) = call.walk.sizes(arranging.counted_steps(first, last, stride))
    else:
        require(step, "the step is 0")
        count = arranging.step_count(start, end, step)
    return call.cast(numeric.arange(count=count, dtype=exact) * stride + first)


@converts("constant_pad_nd")
def _pad(call: Call, x: Value, amounts: Sequence[Size], fill: Any) -> Value:
    pairs = [*zip(amounts[::2], amounts[1::2], strict=True)][::-1]
    fill = call.cast(fill) if isinstance(fill, Value) else call.walk.known.array(call.cast(fill))
    return b.nn.pad(x, [(0, 0)] * (x.rank - len(pairs)) + pairs, fill)


def _padding_from_data(mode: str) -> Any:
    def convert(call: Call, x: Value, amounts: Sequence[Size]) -> Value:
        """A negative amount crops the result."""
        for number, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
            axis, more = x.rank - 1 - number, (greater(before, 0), greater(after, 0))
            x = arranging.pad_from_data(x, axis, *more, mode, "int32")
            x = arranging.pad(x, {axis: (lesser(before, 0), lesser(after, 0))})
        return x

    return convert


convert_each(
    {
        "reflection_pad1d reflection_pad2d reflection_pad3d": _padding_from_data("reflect"),
        "replication_pad1d replication_pad2d replication_pad3d": _padding_from_data("edge"),
    }
)


@converts("unfold")
def _unfold(call: Call, x: Value, dim: int, size: Size, step: int) -> Value:
    axis = axis_of(x, dim)
    demand(x.shape[axis] >= size, f"a window of {size} does not fit in {x.shape[axis]} elements")
    places = positions((x.shape[axis] - size) // step + 1, 1) * step + positions(size)
    return arranging.move_axis(b.take(x, places, axis, mode="fast"), axis + 1, -1)


@converts("diagonal")
def _diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> Value:
    pair = [axis_of(x, first), axis_of(x, second)]
    x = transpose(x, [axis for axis in range(x.rank) if axis not in pair] + pair)
    *outer, rows, columns = x.shape
    down, across = max(-offset, 0), max(offset, 0)
    count = greater(lesser(rows - down, columns - across), 0)
    places = (positions(count) + down) * columns + positions(count) + across
    return b.take(reshape(x, [*outer, rows * columns]), places, -1, mode="fast")


@converts("as_strided")
def _as_strided(
    call: Call, x: Value, shape: Sequence[Size], strides: Sequence[Size], offset: Any, order: Any
) -> Value:
    """`order` is that of the input's axes in PyTorch's memory, if it fills that."""
    require(order is not None, "its input is itself a view with gaps. Make that `.contiguous()`.")
    places = call.cast(offset or 0, "int64")
    for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True)):
        places = places + positions(extent, len(shape) - axis - 1) * stride
    return b.take(reshape(transpose(x, order), [x.size]), places, 0, mode="fast")


@converts("tril triu")
def _triangle(call: Call, x: Value, diagonal: Size) -> Value:
    offsets = positions(x.shape[-1]) - positions(x.shape[-2], 1)
    is_kept = offsets <= diagonal if call.node.op == "tril" else offsets >= diagonal
    return ops.where(is_kept, x, call.cast(0))
