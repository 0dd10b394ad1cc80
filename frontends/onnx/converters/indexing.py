"""Ops whose positions come from data."""

from string import digits

import numpy as np

from ....dialects.element import FLOATS, wide_dtype
from ....dialects.graph import Definition, Value, const, indexed, movement, wrap
from ....dialects.graph import elementwise as ops
from ....dialects.graph.reductions import normal_axis
from ....errors import require
from ....runtime.demands import demand
from ....runtime.extents import same
from ...common import formulas, selecting
from ...common.arranging import along, broadcast_to, positions, reshape, reverse_within, unsqueeze
from ..conversion import Node
from ..registry import converter


@converter("Gather")
def gather(node: Node, data: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normal_axis(axis, data.rank)
    if indices.rank == 0 and node.is_constant(indices):
        extent, index = data.shape[axis], node.ints(indices)[0]
        outside = f"index {index} is outside an axis of {extent} elements"
        demand(extent >= max(index + 1, -index), outside)
        return data[(slice(None),) * axis + (index,)]
    return movement.gather(data, indices, axis=axis)


@converter("GatherElements")
def gather_elements(node: Node, data: Value, indices: Value, *, axis: int = 0) -> Value:
    return indexed.gather_elements(data, indices, axis=axis)


@converter("GatherND")
def gather_nd(node: Node, data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return indexed.gather_nd(data, indices, batch_axes=batch_dims)


def _scatter(
    op: Definition, data: Value, indices: Value, updates: Value, reduction: str, **attributes: int
) -> Value:
    if reduction != "mean":
        logical = {"add": "max", "mul": "min"} if data.dtype == "bool" else {}
        combine = {"none": "set", **logical}.get(reduction, reduction)
        return op(data, indices, updates, combine=combine, **attributes)
    exact = wide_dtype(data.dtype) if data.dtype in FLOATS else data.dtype.rstrip(digits) + "64"
    total = op(data.astype(exact), indices, updates.astype(exact), combine="add", **attributes)
    ones = [broadcast_to(const(1, exact), value.shape) for value in (data, updates)]
    count = op(ones[0], indices, ones[1], combine="add", **attributes)
    return (total / count if data.dtype in FLOATS else total // count).astype(data.dtype)


@converter("Scatter")
@converter("ScatterElements")
def scatter_elements(
    node: Node,
    data: Value,
    indices: Value,
    updates: Value,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Value:
    return _scatter(indexed.scatter_elements, data, indices, updates, reduction, axis=axis)


@converter("ScatterND")
def scatter_nd(
    node: Node, data: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    return _scatter(indexed.scatter_nd, data, indices, updates, reduction)


@converter("TensorScatter")
def tensor_scatter(
    node: Node,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    require(mode in ("linear", "circular"), f'the mode is "{mode}", not linear or circular')
    axis = normal_axis(axis, cache.rank)
    places = positions(update.shape[axis], cache.rank - axis - 1)
    places = places if starts is None else places + along(starts, 0, cache)
    places = places % cache.shape[axis] if mode == "circular" else places
    return indexed.scatter_elements(cache, broadcast_to(places, update.shape), update, axis=axis)


@converter("OneHot")
def one_hot(node: Node, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count = node.size(depth.astype("int64"))
    axis = normal_axis(axis, indices.rank + 1)
    require(values.shape == (2,), f"it needs an off and an on value, not {values.size} values")
    chosen = unsqueeze(indices.astype("int64"), [axis])
    chosen = chosen if node.version < 11 else ops.where(chosen < 0, chosen + count, chosen)
    return ops.where(ops.equal(chosen, positions(count, indices.rank - axis)), values[1], values[0])


@converter("ReverseSequence")
def reverse_sequence(
    node: Node, data: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    require({batch_axis, time_axis} == {0, 1}, "the batch and time axes must be the first two")
    return reverse_within(data, lengths, time_axis, batch_axis)


@converter("TopK")
def top_k_1(node: Node, data: Value, *, k: int, axis: int = -1) -> list[Value]:
    return top_k(node, data, const(k, "int64"), axis=axis)


@converter("TopK", since=10)
def top_k(
    node: Node, data: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    return formulas.top_k(data, node.size(k), axis, bool(largest))


def _chosen(node: Node, mask: Value) -> Value:
    """On a constant it is shape arithmetic, as in PyTorch's old `arange`."""
    if node.is_constant(mask):
        return wrap(np.flatnonzero(node.array(mask)).astype(np.int64))
    return node.once(mask, selecting.chosen)


@converter("NonZero")
def non_zero(node: Node, data: Value) -> Value:
    return selecting.coordinates(_chosen(node, data), data.shape)


@converter("Compress")
def compress(node: Node, data: Value, condition: Value, *, axis: int | None = None) -> Value:
    if axis is None:
        data, axis = reshape(data, [data.size]), 0
    return movement.gather(data, _chosen(node, condition), axis=axis)


@converter("Unique")
def unique(node: Node, data: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    return selecting.unique(node.ready(data), axis, is_sorted=bool(sorted))


@converter("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    def scalar(given: Value | None, dtype: str) -> Value:
        if given is None or same(given.size, 0):
            return const(0, dtype)
        return node.ready(reshape(given, ()).astype(dtype))

    return selecting.non_max_suppression(
        node.ready(boxes),
        node.ready(scores),
        scalar(limit, "int64"),
        scalar(overlap, "float32"),
        None if least is None or same(least.size, 0) else scalar(least, "float32"),
        centred=bool(center_point_box),
    )
