"""Ops that rearrange a tensor by its shape alone."""

import itertools
from collections.abc import Callable, Sequence

from ....dialects.graph import Value, const
from ....dialects.graph import elementwise as ops
from ....dialects.graph.measuring import written
from ....dialects.graph.reductions import normal_axes, normal_axis
from ....dialects.graph.subscript import Span, greater, lesser, sliced
from ....errors import require
from ....limits import check_tensor
from ....runtime.demands import demand, follows
from ....runtime.extents import Size, is_open, is_positive, same, symbols_of
from ....runtime.rounding import ceil_div
from ...common import arranging
from ...common.arranging import broadcast_to, reshape, select, transpose
from ...common.deciding import reshape_by_data, scalar_of, slice_by_data
from ...common.symbolic import Datum
from ..conversion import Node
from ..registry import convert_each, converter
from .precision import in_float32

Ints = Value | Sequence[int]


@converter("Reshape", since=5)
def reshape_(node: Node, data: Value, shape: Value, *, allowzero: int = 0) -> Value:
    given = [entry for entry in node.entries(shape) if not isinstance(entry, Datum)]
    if len(given) < shape.size:
        return reshape_by_data(node.measured, data, node.entries(shape), bool(allowzero))
    misfit = f"a tensor of shape {data.shape} cannot take the shape {tuple(given)}"
    extents = list(given)
    for axis, extent in enumerate(() if allowzero else given):
        own = data.shape[axis] if axis < data.rank else None
        if same(extent, 0):
            require(own is not None, misfit)
            extents[axis] = data.shape[axis]
        elif is_open(extent) and not (follows(extent > 0) or same([extent], data.shape[axis:][:1])):
            # A 0 would copy the input's extent, which changes nothing only if that is 0 too.
            demand(extent >= (1 if own is None else is_positive(own)), misfit)
    return reshape(data, arranging.inferred(extents, data.size, misfit))


@converter("Flatten")
def flatten(node: Node, data: Value, *, axis: int = 1) -> Value:
    return arranging.flatten(data, axis)


@converter("Squeeze")
def squeeze(
    node: Node, data: Value, given: Value | None = None, *, axes: Sequence[int] = ()
) -> Value:
    if listed := node.ints(given, axes):
        return arranging.squeeze(data, listed)
    for extent in data.shape:
        if not all(map(written().can_be_pinned, symbols_of([extent]))):
            demand(extent != 1, "the rank of its result would depend on the data. Give it `axes`")
    return arranging.squeeze(data, [axis for axis, extent in enumerate(data.shape) if extent == 1])


@converter("Unsqueeze")
def unsqueeze_1(node: Node, data: Value, *, axes: Sequence[int]) -> Value:
    return arranging.unsqueeze(data, axes)


@converter("Unsqueeze", since=13)
def unsqueeze(node: Node, data: Value, axes: Value) -> Value:
    return arranging.unsqueeze(data, node.ints(axes))


@converter("Transpose")
def transpose_(node: Node, data: Value, *, perm: Sequence[int] = ()) -> Value:
    return transpose(data, perm or range(data.rank)[::-1])


@converter("Expand")
def expand(node: Node, data: Value, shape: Value) -> Value:
    return broadcast_to(data, arranging.common_shape(data.shape, node.sizes(shape)))


@converter("Tile", since=6)
def tile(node: Node, data: Value, repeats: Value) -> Value:
    counts = node.sizes(repeats)
    require(len(counts) == data.rank, f"{len(counts)} repeats are given for {data.rank} axes")
    for axis, count in enumerate(counts):
        if not same(count, 1):
            before, extent, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
            spaced = arranging.unsqueeze(data, [axis])
            copies = broadcast_to(spaced, [*before, count, extent, *after])
            data = reshape(copies, [*before, count * extent, *after])
    return data


@converter("Concat", since=4)
def concat(node: Node, first: Value, *others: Value, axis: int) -> Value:
    # PyTorch lets an empty tensor of any shape join, and its exporter keeps those.
    filled = [part for part in (first, *others) if not same(part.size, 0)] or [first, *others]
    return arranging.concat(filled, normal_axis(axis, filled[0].rank))


@converter("Split", since=2)
def split_(
    node: Node,
    data: Value,
    sizes: Value | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
) -> list[Value]:
    extent, count = data.shape[normal_axis(axis, data.rank)], len(node.op.outputs)
    require(num_outputs in (None, count), f"num_outputs is {num_outputs}, but it has {count}")
    parts = node.sizes(sizes, split)
    if not parts:
        even = node.version >= 18 or extent % count == 0
        demand(even, f"{extent} elements do not split into {count} equal parts")
        if node.version < 18:
            return [
                select(data, {axis: Span(extent // count * i, extent // count)})
                for i in range(count)
            ]
        most = ceil_div(extent, count)
        ends = [lesser(most * i, extent) for i in range(count)] + [extent]
        parts = [end - start for start, end in itertools.pairwise(ends)]
    require(len(parts) == count, f"{len(parts)} sizes are given for {count} outputs")
    return arranging.split(data, parts, axis)


@converter("Slice")
def slice_1(
    node: Node, data: Value, *, starts: Ints, ends: Ints, axes: Ints | None = None
) -> Value:
    return slice_(node, data, starts, ends, axes)


@converter("Slice", since=10)
def slice_(
    node: Node,
    data: Value,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Value:
    first, last = node.entries(starts), node.entries(ends)
    which = normal_axes(node.ints(axes, range(len(first))), data.rank)
    strides = node.entries(steps, [1] * len(first))
    fits = len(first) == len(last) == len(which) == len(strides)
    require(fits, "its starts, ends, axes and steps differ in length")
    ranges = {}
    for axis, start, end, step in zip(which, first, last, strides, strict=True):
        extent = data.shape[axis]
        if isinstance(start, Datum) or isinstance(end, Datum) or not isinstance(step, int):
            data = slice_by_data(node.measured, data, axis, start, end, step)
            continue
        require(step, "a step is 0")
        # Unlike Python's, a backward slice that starts before the first element includes it.
        span = sliced(extent, start, end, step)
        if step < 0 and not follows(start >= -extent):
            span = sliced(extent, greater(start, -extent), end, step)
        ranges[axis] = span
    return select(data, ranges)


def _signed(node: Node, entries: Sequence[Size | Datum]) -> list[Size]:
    """Each number from the data as the difference of two extents."""

    def parts(sign: int) -> list[Size]:
        own = [ops.relu(scalar_of(e) * sign) if isinstance(e, Datum) else 0 for e in entries]
        return node.measured(own)

    triples = zip(entries, parts(1), parts(-1), strict=True)
    return [up - down if isinstance(entry, Datum) else entry for entry, up, down in triples]


@converter("Pad", since=2)
@in_float32
def pad_2(
    node: Node, data: Value, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Value:
    return pad(node, data, pads, const(value, data.dtype), mode=mode)


@converter("Pad", since=11)
def pad(
    node: Node,
    data: Value,
    pads: Ints,
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    which = normal_axes(node.ints(axes, range(data.rank)), data.rank)
    numbers = _signed(node, node.entries(pads))
    require(len(numbers) == 2 * len(which), f"{len(numbers)} pads are given for {len(which)} axes")
    amounts = {axis: (numbers[i], numbers[i + len(which)]) for i, axis in enumerate(which)}
    if mode != "constant":
        return _pad_from_data(data, amounts, mode)
    if value is None or same(value.size, 0):
        return arranging.pad(data, amounts)
    if node.is_constant(value):
        return arranging.pad(data, amounts, node.item(value))
    inside = arranging.pad(broadcast_to(const(True), data.shape), amounts)
    return ops.where(inside, arranging.pad(data, amounts), reshape(value, ()))


def _pad_from_data(data: Value, amounts: dict[int, tuple[Size, Size]], mode: str) -> Value:
    require(mode in ("reflect", "edge", "wrap"), f'"{mode}" is not a mode of padding')
    data = arranging.pad(
        data, {axis: (lesser(a, 0), lesser(b, 0)) for axis, (a, b) in amounts.items()}
    )
    added = {
        axis: greater(before, 0) + greater(after, 0) for axis, (before, after) in amounts.items()
    }
    shape = [extent + added.get(axis, 0) for axis, extent in enumerate(data.shape)]
    check_tensor("the result", shape, data.dtype)
    for axis, (before, after) in amounts.items():
        data = arranging.pad_from_data(
            data, axis, greater(before, 0), greater(after, 0), mode, "int64"
        )
    return data


def _by_blocks(
    move: Callable[..., Value], node: Node, data: Value, *, blocksize: int, mode: str = "DCR"
) -> Value:
    require(data.rank == 4 and blocksize > 0, "it needs four axes and a positive block size")
    require(mode in ("DCR", "CRD"), f'the mode is "{mode}", not DCR or CRD')
    return move(data, blocksize, block_first=mode == "DCR")


convert_each(
    {"DepthToSpace": arranging.depth_to_space, "SpaceToDepth": arranging.space_to_depth}, _by_blocks
)
