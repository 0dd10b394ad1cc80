"""Reductions over axes."""

from collections.abc import Callable, Sequence

from ....dialects.element import FLOATS
from ....dialects.graph import Definition, Value, reductions, scans
from ....dialects.graph import elementwise as ops
from ....dialects.graph.reductions import normal_axis
from ....dialects.graph.subscript import sliced
from ...common.arranging import pad, select
from ...common.formulas import log_sum_exp, widen
from ..conversion import Node
from ..registry import convert_each, converter

Axes = Sequence[int]


def _real(data: Value) -> Value:
    return widen(data) if data.dtype in FLOATS else data.astype("float64")


def _l1(data: Value, *, axes: Axes, keepdims: bool) -> Value:
    return reductions.sum_(ops.abs_(data), axes=axes, keepdims=keepdims)


def _sum_square(data: Value, *, axes: Axes, keepdims: bool) -> Value:
    return reductions.sum_(data * data, axes=axes, keepdims=keepdims)


def _l2(data: Value, *, axes: Axes, keepdims: bool) -> Value:
    return ops.sqrt(_sum_square(_real(data), axes=axes, keepdims=keepdims))


def _log_sum(data: Value, *, axes: Axes, keepdims: bool) -> Value:
    return ops.log(reductions.sum_(_real(data), axes=axes, keepdims=keepdims))


def _log_sum_exp(data: Value, *, axes: Axes, keepdims: bool) -> Value:
    return log_sum_exp(_real(data), axes=axes, keepdims=keepdims)


def _reduce(
    op: Callable[..., Value],
    node: Node,
    data: Value,
    given: Value | None = None,
    *,
    axes: Axes = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = node.ints(given, axes)
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(data.rank))
    unique = sorted({normal_axis(axis, data.rank) for axis in chosen})
    return op(data, axes=unique, keepdims=bool(keepdims)).astype(data.dtype)


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceSum": reductions.sum_,
    "ReduceProd": reductions.prod,
    "ReduceMax": reductions.max_,
    "ReduceMin": reductions.min_,
    "ReduceMean": reductions.mean,
    "ReduceL1": _l1,
    "ReduceL2": _l2,
    "ReduceSumSquare": _sum_square,
    "ReduceLogSum": _log_sum,
    "ReduceLogSumExp": _log_sum_exp,
}
convert_each(_REDUCTIONS, _reduce)


def _search(
    op: Definition,
    node: Node,
    data: Value,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Value:
    return op(data, axis=axis, keepdims=bool(keepdims), last=bool(select_last_index))


convert_each({"ArgMax": reductions.argmax, "ArgMin": reductions.argmin}, _search)


def _accumulate(
    combine: str, node: Node, data: Value, given: Value, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    axis = normal_axis(node.item(given), data.rank)
    order = {axis: sliced(data.shape[axis], None, None, -1 if reverse else 1)}
    terms = select(data, order)
    if exclusive:
        terms = pad(terms, {axis: (1, -1)}, int(combine == "mul"))
    return select(scans.cumulative(terms, axis=axis, combine=combine), order)


convert_each({"CumSum": "add", "CumProd": "mul"}, _accumulate)


@converter("LogCumSumExp")
def log_cum_sum_exp(node: Node, data: Value, *, axis: int = 0) -> Value:
    return scans.cumulative(data, axis=axis, combine="log_add_exp")
