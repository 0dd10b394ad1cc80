"""Converters of ops that make, measure and rearrange tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

from ...dialects.array import Constant
from ...dialects.element import FLOATS
from ...dialects.graph import Value, indexed, movement, numeric
from ...dialects.graph.subscript import Span, greater
from ...dialects.graph.value import from_sizes
from ...errors import require
from ...limits import check_tensor
from ...runtime.demands import demand
from ...runtime.extents import Size, is_open, maximum, may, same
from .. import builder as b
from ..builder.calls import several_axes
from ..common import selecting
from ..common.arranging import (
    counted_steps,
    from_start,
    inferred,
    positions,
    reshape,
    reverse_within,
    select,
    step_count,
)
from ..common.deciding import has_data, reshape_by_data, scalar_of, slice_by_data
from ..common.symbolic import Datum
from .converter import CONVERTERS, Attributes, converts, numbers, plainly

CONVERTERS.update(
    BatchToSpaceND=plainly(lambda x, *rest: b.nn.batch_to_space_nd(x, *map(numbers, rest))),
    BroadcastTo=lambda a, x, shape: b.broadcast_to(x, a.walk.sizes(shape)),
    Concat=plainly(lambda axis, *parts: b.concatenate(parts, numbers(axis))),
    ConcatV2=plainly(lambda *operands: b.concatenate(operands[:-1], numbers(operands[-1]))),
    ExpandDims=plainly(lambda x, axis: b.expand_dims(x, numbers(axis))),
    OnesLike=plainly(b.ones_like),
    Rank=plainly(lambda x: b.const(x.rank, "int32")),
    Where=plainly(b.argwhere),
    SpaceToBatchND=plainly(lambda x, *rest: b.nn.space_to_batch_nd(x, *map(numbers, rest))),
    Transpose=plainly(lambda x, order: b.transpose(x, numbers(order))),
    ZerosLike=plainly(b.zeros_like),
)


@converts("Const")
def _const(attribute: Attributes) -> Value:
    constant = attribute("value")
    valid = isinstance(constant, Constant) and constant.dtype == attribute("dtype")
    require(valid, "its value is not a tensor of its type")
    return Value(constant.shape, constant.dtype, constant=constant)


@converts("Identity", "IdentityN", "Snapshot", "StopGradient", "PreventGradient", "CheckNumerics")
@converts("PlaceholderWithDefault")
def _identity(attribute: Attributes, *operands: Value) -> Sequence[Value]:
    attribute.ignore("message", "shape", "dtype")
    return operands


@converts("EnsureShape")
def _ensure_shape(attribute: Attributes, x: Value) -> Value:
    if (shape := attribute("shape")) is not None:
        pairs = zip(shape, x.shape, strict=False)
        fits = len(shape) == x.rank and all(wanted in (None, extent) for wanted, extent in pairs)
        require(fits, f"the shape must be {shape}, not {x.shape}")
    return x


@converts("Shape", "ShapeN")
def _shape(attribute: Attributes, *operands: Value) -> list[Value]:
    return [b.shape_of(x, attribute("out_type", "int32")) for x in operands]


@converts("Size")
def _size(attribute: Attributes, x: Value) -> Value:
    return from_sizes(x.size, attribute("out_type", "int32"))


@converts("Range")
def _range(attribute: Attributes, start: Value, limit: Value, delta: Value) -> Value:
    """Floats are counted and stepped in their own type, whose rounding decides the length."""
    first, last, step = (attribute.walk.entries(scalar)[0] for scalar in (start, limit, delta))
    if has_data(first, last, step):
        (extent,) = attribute.walk.sizes(counted_steps(start, limit, delta))
        return numeric.arange(count=extent, dtype=start.dtype) * delta + start
    leads_there = (step > 0 and first <= last) or (step < 0 and first >= last)
    require(leads_there, f"steps of {step} do not lead from {first} to {last}")
    count: Size
    if start.dtype in FLOATS:
        count = numbers(b.ceil((limit - start) / delta))
        count = count if is_open(count) else int(count)
    else:
        count = step_count(first, last, step)
    check_tensor("the result", [count], start.dtype)
    return numeric.arange(count=count, dtype=start.dtype) * delta + start


@converts("Tile")
def _tile(attribute: Attributes, x: Value, multiples: Value) -> Value:
    require(multiples.shape == (x.rank,), f"{x!r} needs {x.rank} multiples, not {multiples!r}")
    return b.tile(x, attribute.walk.sizes(multiples))


@converts("Fill")
def _fill(attribute: Attributes, shape: Value, value: Value) -> Value:
    attribute.ignore("index_type")
    return b.full(value, attribute.walk.sizes(shape))


@converts("Reshape")
def _reshape(attribute: Attributes, x: Value, shape: Value) -> Value:
    entries = attribute.walk.entries(shape)
    if has_data(*entries):
        return reshape_by_data(attribute.walk.known.measured, x, entries, allows_zero=True)
    misfit = f"{x!r} cannot take the shape {tuple(entries)}"
    return reshape(x, inferred(entries, x.size, misfit))


@converts("Pad", "PadV2")
def _pad(attribute: Attributes, x: Value, paddings: Value, fill: Value | int = 0) -> Value:
    require(paddings.shape == (x.rank, 2), f"{x!r} cannot be padded by {paddings!r}")
    amounts = attribute.walk.sizes(paddings)
    if isinstance(fill, Value):
        fill = numbers(reshape(fill, ())) if fill.is_constant else reshape(fill, ())
    return b.nn.pad(x, [*zip(amounts[::2], amounts[1::2], strict=True)], fill)


@converts("Squeeze")
def _squeeze(attribute: Attributes, x: Value) -> Value:
    return b.squeeze(x, attribute("squeeze_dims", ()) or None)


@converts("Pack")
def _pack(attribute: Attributes, *parts: Value) -> Value:
    return b.stack(parts, attribute("axis", 0))


@converts("Unpack")
def _unpack(attribute: Attributes, x: Value) -> list[Value]:
    axis, count = attribute("axis", 0), attribute("num")
    require(x.shape[axis] == count, f"axis {axis} of {x!r} does not have {count} parts")
    return [b.squeeze(part, axis) for part in b.split(x, count, axis)]


@converts("Split")
def _split(attribute: Attributes, axis: Value, x: Value) -> Sequence[Value]:
    return b.split(x, attribute("num_split"), numbers(axis))


@converts("SplitV")
def _split_by_sizes(attribute: Attributes, x: Value, parts: Value, along: Value) -> Sequence[Value]:
    sizes, axis = numbers(parts), numbers(along)
    rest = x.shape[axis] - sum(size for size in sizes if may(size >= 0))
    sizes = [rest if same(size, -1) else size for size in sizes]
    fits = len(sizes) == attribute("num_split") and sum(sizes) == x.shape[axis]
    require(fits, f"the sizes {sizes} do not split {x.shape[axis]}")
    return b.split(x, list(itertools.accumulate(sizes[:-1])), axis)


@converts("Slice")
def _slice(attribute: Attributes, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 is all the rest."""
    walk, spans = attribute.walk, {}
    starts, sizes = walk.sizes(begin), walk.entries(size)
    for axis, (start, count, extent) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        if isinstance(count, Datum):
            given = scalar_of(count)
            (count,) = walk.sizes(b.where(given == -1, from_sizes(extent - start), given))
        elif same(count, -1):
            count = extent - start
        for condition in start >= 0, count >= 0, start + count <= extent:
            demand(condition, f"a slice of {count} from {start} does not fit in {extent} elements")
        spans[axis] = Span(start, count)
    return select(x, spans)


@converts("StridedSlice")
def _strided_slice(attribute: Attributes, x: Value, *bounds: Value) -> Value:
    """The masks spell a Python subscript, one bit for each of its items."""
    names = "ellipsis", "new_axis", "shrink_axis", "begin", "end"
    masks = [attribute(f"{name}_mask", 0) for name in names]
    walk, key = attribute.walk, list[Any]()
    items = [*zip(*map(walk.entries, bounds[:2]), numbers(bounds[2]), strict=True)]
    later: dict[int, Any] = {}  # The items that the data decides, by their places in the key.
    for i, (start, stop, step) in enumerate(items):
        dots, new, single, no_start, no_stop = (mask >> i & 1 for mask in masks)
        start, stop = None if no_start and not single else start, None if no_stop else stop
        if dots or new:
            key.append(... if dots else None)
        elif has_data(start, None if single else stop):
            later[i] = start if single else slice(start, stop, step)
            key.append(slice(None))
        else:
            key.append(start if single else slice(start, stop, step))
    x = x[tuple(key)]
    for i, item in reversed(later.items()):
        axis = _result_axis(key, i, x.rank)
        if isinstance(item, Datum):
            x = movement.gather(x, scalar_of(item), axis=axis)
            key[i] = 0
        else:
            ends = (0, x.shape[axis]) if item.step > 0 else (-1, -1 - x.shape[axis])
            given = zip((item.start, item.stop), ends, strict=True)
            start, stop = (end if bound is None else bound for bound, end in given)
            x = slice_by_data(walk.known.measured, x, axis, start, stop, item.step)
    return x


def _result_axis(key: Sequence[Any], place: int, rank: int) -> int:
    """The axis that an item of a subscript gives."""

    def kept(items: Sequence[Any]) -> int:
        return sum(item is None or isinstance(item, slice) for item in items)

    is_after_dots = any(item is ... for item in key[:place])
    return rank - kept(key[place:]) if is_after_dots else kept(key[:place])


@converts("MirrorPad")
def _mirror_pad(attribute: Attributes, x: Value, paddings: Value) -> Value:
    pairs, mode = numbers(paddings), attribute("mode")
    for pair, extent in zip(pairs, x.shape, strict=True):
        most = greater(extent - 1, 0) if mode == "REFLECT" else extent
        require(
            maximum(*pair) <= most, f"an extent of {extent} is mirrored by {most} at most: {pair}"
        )
    return b.nn.mirror_pad(x, pairs, mode)


@converts("ReverseV2")
def _reverse(attribute: Attributes, x: Value, axes: Value) -> Value:
    for axis in several_axes(numbers(axes), x.rank):
        x = b.reverse(x, axis)
    return x


@converts("Gather", "GatherV2")
def _gather(attribute: Attributes, x: Value, indices: Value, axis: Value | None = None) -> Value:
    attribute.ignore("validate_indices")
    along = 0 if axis is None else numbers(axis)
    return b.take(x, from_start(indices), along, attribute("batch_dims", 0), mode="fast")


@converts("GatherNd")
def _gather_nd(attribute: Attributes, x: Value, indices: Value) -> Value:
    attribute.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    return indexed.gather_nd(x, from_start(indices))


@converts("ScatterNd")
def _scatter_nd(attribute: Attributes, indices: Value, updates: Value, shape: Value) -> Value:
    attribute.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    zeros = b.zeros(attribute.walk.sizes(shape), updates.dtype)
    combine = "max" if updates.dtype == "bool" else "add"
    return indexed.scatter_nd(zeros, from_start(indices), updates, combine=combine)


@converts("ReverseSequence")
def _reverse_sequence(attribute: Attributes, x: Value, lengths: Value) -> Value:
    axes = several_axes([attribute("seq_dim"), attribute("batch_dim", 0)], x.rank)
    return reverse_within(x, lengths, *axes)


@converts("MatrixBandPart")
def _band(attribute: Attributes, x: Value, below: Value, above: Value) -> Value:
    """A negative count keeps the whole triangle."""
    attribute.ignore("Tindex")
    offsets = (positions(x.shape[-1]) - positions(x.shape[-2], 1)).astype(below.dtype)
    is_kept = ((below < 0) | (-offsets <= below)) & ((above < 0) | (offsets <= above))
    return b.where(is_kept, x, b.zeros_like(x))


@converts("Unique")
def _unique(attribute: Attributes, x: Value) -> list[Value]:
    values, _, places, _ = selecting.unique(x, None, is_sorted=False)
    return [values, places.astype(attribute("out_idx", "int32"))]


@converts("OneHot")
def _one_hot(attribute: Attributes, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    (count,) = attribute.walk.sizes(depth)
    return b.one_hot(indices, on, off, count, attribute("axis", -1), on.dtype)


@converts("DepthToSpace")
def _depth_to_space(attribute: Attributes, x: Value) -> Value:
    layout = attribute.choice("data_format", "NHWC", "NCHW")
    return b.nn.depth_to_space(x, attribute("block_size"), layout)


@converts("SpaceToDepth")
def _space_to_depth(attribute: Attributes, x: Value) -> Value:
    layout = attribute.choice("data_format", "NHWC", "NCHW")
    return b.nn.space_to_depth(x, attribute("block_size"), layout)
