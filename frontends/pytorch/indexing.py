"""Ops whose positions come from tensors."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from ...dialects.graph import Value, indexed, movement
from ...dialects.graph import elementwise as ops
from ...dialects.graph.subscript import Span
from ...errors import require
from ...runtime.extents import Size, same
from .. import builder as b
from ..common import selecting
from ..common.arranging import (
    along,
    broadcast_to,
    common_shape,
    concat,
    from_start,
    reshape,
    select,
    transpose,
)
from .converter import Call, axis_of, convert_each, converts

Indices = Sequence[Value | None]
_COMBINERS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max"}
_COMBINERS |= {"amin": "min", "set": "set"}


def _with_axis(x: Value) -> Value:
    return x if x.rank else x[None]


def _by_axis(call: Call, indices: Indices) -> dict[int, Value]:
    """A mask stands for the coordinates of its true elements."""
    found: list[Value | None] = []
    for index in indices:
        if index is None or index.dtype not in ("bool", "uint8"):
            found.append(index)
        else:
            rows = selecting.coordinates(_chosen(call, index), index.shape)
            found += [rows[axis] for axis in range(index.rank)]
    return {axis: index for axis, index in enumerate(found) if index is not None}


def _chosen(call: Call, mask: Value) -> Value:
    return call.walk.known.once((selecting.chosen, mask), lambda: selecting.chosen(mask))


class _Subscript:
    """NumPy's advanced indexing, as coordinates in a tensor whose indexed axes come first."""

    def __init__(self, x: Value, by_axis: dict[int, Value]) -> None:
        axes = [*by_axis]
        self.order = axes + [axis for axis in range(x.rank) if axis not in by_axis]
        shape: Sequence[Size] = reduce(common_shape, (index.shape for index in by_axis.values()))
        columns = (broadcast_to(index.astype("int64"), shape) for index in by_axis.values())
        self.coordinates = concat([column[..., None] for column in columns], len(shape))
        self.shape = [*shape, *(x.shape[axis] for axis in self.order[len(axes) :])]
        # Indices that stand together leave their axes where they were.
        lead = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
        own, rest = range(len(shape)), range(len(shape), len(self.shape))
        self.result_order = [*rest[:lead], *own, *rest[lead:]]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@converts("_unsafe_index.Tensor index.Tensor")
def _index(call: Call, x: Value, indices: Indices) -> Value:
    by_axis = _by_axis(call, indices)
    if len(by_axis) == 1:
        return movement.gather(x, *by_axis.values(), axis=min(by_axis))
    key = _Subscript(x, by_axis)
    return transpose(indexed.gather_nd(transpose(x, key.order), key.coordinates), key.result_order)


@converts("_unsafe_index_put index_put")
def _index_put(call: Call, x: Value, indices: Indices, values: Value, adds: bool) -> Value:
    values, (mask, *others) = call.cast(values), indices
    if mask is not None and mask.dtype == "bool" and not others and same(values.size, 1):
        fill = reshape(values, ())
        return ops.where(b.expand_dims(mask, -1, x.rank - mask.rank), x + fill if adds else fill, x)
    key = _Subscript(x, _by_axis(call, indices))
    shape = [key.shape[axis] for axis in key.result_order]
    values = reshape(values, values.shape[max(values.rank - len(shape), 0) :])
    updates = transpose(broadcast_to(values, shape), _inverse(key.result_order))
    combine = "set" if not adds else "max" if x.dtype == "bool" else "add"
    changed = indexed.scatter_nd(transpose(x, key.order), key.coordinates, updates, combine=combine)
    return transpose(changed, _inverse(key.order))


@converts("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, *_: Any) -> Value:
    found = indexed.gather_elements(_with_axis(x), from_start(_with_axis(index)), axis=dim)
    return reshape(found, index.shape)


@converts("index_select")
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    found = movement.gather(_with_axis(x), from_start(_with_axis(index)), axis=dim)
    return found if x.rank else reshape(found, ())


@converts("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(call: Call, x: Value, dim: int, index: Value, source: Any, how: str = "set") -> Value:
    """The source may be larger than the indices."""
    require(how in _COMBINERS, f'updates cannot be combined by "{how}"')
    index, source = _with_axis(index), call.cast(source)
    parts = {axis: Span(0, index.shape[axis]) for axis in range(source.rank)}
    updates = broadcast_to(select(source, parts), index.shape)
    changed = indexed.scatter_elements(
        _with_axis(x), from_start(index), updates, axis=dim, combine=_COMBINERS[how]
    )
    return reshape(changed, x.shape)


@converts("scatter_reduce.two")
def _scatter_reduce(
    call: Call, x: Value, dim: int, index: Value, source: Value, how: str, with_own: bool
) -> Value:
    def scattered(base: Value, updates: Any, by: str = "set") -> Value:
        return _scatter(call, base, dim, index, updates, by)

    if how != "mean":
        # Any one of the updates may stand in for an element that is left out of an extreme.
        return scattered(
            x if with_own else scattered(x, {"sum": 0, "prod": 1}.get(how, source)), source, how
        )
    ones = broadcast_to(call.cast(1), x.shape)
    total = scattered(x if with_own else scattered(x, 0), source, "sum")
    count = scattered(ones if with_own else scattered(ones, 0), 1, "sum")
    return total / count if "float" in x.dtype else total // count


@converts("index_add")
def _index_add(call: Call, x: Value, dim: int, index: Value, source: Value, alpha: Any) -> Value:
    places = broadcast_to(along(_with_axis(index), axis_of(x, dim), source), source.shape)
    return _scatter(call, x, dim, places, source * call.cast(alpha), "add")


@converts("masked_scatter")
def _masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    x = broadcast_to(x, common_shape(x.shape, mask.shape))
    places = _chosen(call, broadcast_to(mask, x.shape))
    updates = select(reshape(source, [source.size]), {0: Span(0, places.size)})
    return reshape(indexed.scatter_elements(reshape(x, [x.size]), places, updates), x.shape)


@converts("masked_select")
def _masked_select(call: Call, x: Value, mask: Value) -> Value:
    x = broadcast_to(x, common_shape(x.shape, mask.shape))
    return reshape(x, [x.size])[_chosen(call, broadcast_to(mask, x.shape))]


convert_each(
    {
        "embedding": lambda call, table, index, *_: movement.gather(table, from_start(index)),
        "nonzero": lambda call, x: transpose(
            selecting.coordinates(_chosen(call, x), x.shape), [1, 0]
        ),
        "scatter_add": partial(_scatter, how="add"),
    }
)
