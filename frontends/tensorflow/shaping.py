"""Converters of ops that make, measure and rearrange tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects.array import Constant
from ...dialects.graph import Value, indexed
from ...errors import require
from .. import builder as b
from .converter import CONVERTERS, Attributes, converts, numbers, plainly

CONVERTERS.update(
    BatchToSpaceND=plainly(lambda x, *rest: b.nn.batch_to_space_nd(x, *map(numbers, rest))),
    BroadcastTo=plainly(lambda x, shape: b.broadcast_to(x, numbers(shape))),
    Concat=plainly(lambda axis, *parts: b.concatenate(parts, numbers(axis))),
    ConcatV2=plainly(lambda *operands: b.concatenate(operands[:-1], numbers(operands[-1]))),
    ExpandDims=plainly(lambda x, axis: b.expand_dims(x, numbers(axis))),
    OnesLike=plainly(b.ones_like),
    Pad=plainly(lambda x, paddings: b.nn.pad(x, numbers(paddings))),
    PadV2=plainly(lambda x, paddings, fill: b.nn.pad(x, numbers(paddings), fill)),
    Rank=plainly(lambda x: b.const(x.rank, "int32")),
    Reshape=plainly(lambda x, shape: b.reshape(x, numbers(shape), allowzero=True)),
    SpaceToBatchND=plainly(lambda x, *rest: b.nn.space_to_batch_nd(x, *map(numbers, rest))),
    Tile=plainly(lambda x, multiples: b.tile(x, numbers(multiples))),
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
@converts("EnsureShape", "PlaceholderWithDefault")
def _identity(attribute: Attributes, *operands: Value) -> Sequence[Value]:
    attribute.ignore("message", "shape", "dtype")
    return operands


@converts("Shape", "ShapeN")
def _shape(attribute: Attributes, *operands: Value) -> list[Value]:
    return [b.shape_of(x, attribute("out_type", "int32")) for x in operands]


@converts("Size")
def _size(attribute: Attributes, x: Value) -> Value:
    return b.const(x.size, attribute("out_type", "int32"))


@converts("Range")
def _range(attribute: Attributes, start: Value, limit: Value, delta: Value) -> Value:
    return b.arange(numbers(start), numbers(limit), numbers(delta), start.dtype)


@converts("Fill")
def _fill(attribute: Attributes, shape: Value, value: Value) -> Value:
    attribute.ignore("index_type")
    return b.full(value, numbers(shape))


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
    rest = x.shape[axis] - sum(size for size in sizes if size >= 0)
    sizes = [rest if size == -1 else size for size in sizes]
    fits = len(sizes) == attribute("num_split") and sum(sizes) == x.shape[axis]
    require(fits, f"the sizes {sizes} do not split {x.shape[axis]}")
    return b.split(x, list(itertools.accumulate(sizes[:-1])), axis)


@converts("Slice")
def _slice(attribute: Attributes, x: Value, begin: Value, size: Value) -> Value:
    starts, sizes = numbers(begin), numbers(size)
    rows = zip(starts, sizes, x.shape, strict=True)
    fits = all(start >= 0 and start + max(count, 0) <= extent for start, count, extent in rows)
    require(fits, f"a slice of {sizes} from {starts} does not fit in {x!r}")
    return b.strided_slice(x, starts, sizes, slice_mode="size")


@converts("StridedSlice")
def _strided_slice(attribute: Attributes, x: Value, *bounds: Value) -> Value:
    """The masks spell a Python subscript, one bit for each of its items."""
    names = "ellipsis", "new_axis", "shrink_axis", "begin", "end"
    masks = [attribute(f"{name}_mask", 0) for name in names]
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(*map(numbers, bounds), strict=True)):
        dots, new, single, no_start, no_stop = (mask >> i & 1 for mask in masks)
        if dots or new:
            key.append(... if dots else None)
        elif single:
            key.append(start)
        else:
            key.append(slice(None if no_start else start, None if no_stop else stop, step))
    return x[tuple(key)]


@converts("MirrorPad")
def _mirror_pad(attribute: Attributes, x: Value, paddings: Value) -> Value:
    return b.nn.mirror_pad(x, numbers(paddings), attribute("mode"))


@converts("ReverseV2")
def _reverse(attribute: Attributes, x: Value, axes: Value) -> Value:
    for axis in np.ravel(numbers(axes)):
        x = b.reverse(x, axis)
    return x


@converts("Gather", "GatherV2")
def _gather(attribute: Attributes, x: Value, indices: Value, axis: Value | None = None) -> Value:
    attribute.ignore("validate_indices")
    along = 0 if axis is None else numbers(axis)
    return b.take(x, indices, along, attribute("batch_dims", 0), mode="fast")


@converts("GatherNd")
def _gather_nd(attribute: Attributes, x: Value, indices: Value) -> Value:
    attribute.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    return indexed.gather_nd(x, indices)


@converts("OneHot")
def _one_hot(attribute: Attributes, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    return b.one_hot(indices, on, off, numbers(depth), attribute("axis", -1), on.dtype)


@converts("DepthToSpace")
def _depth_to_space(attribute: Attributes, x: Value) -> Value:
    layout = attribute.choice("data_format", "NHWC", "NCHW")
    return b.nn.depth_to_space(x, attribute("block_size"), layout)


@converts("SpaceToDepth")
def _space_to_depth(attribute: Attributes, x: Value) -> Value:
    layout = attribute.choice("data_format", "NHWC", "NCHW")
    return b.nn.space_to_depth(x, attribute("block_size"), layout)
