"""Branches, loops, and results whose shapes the data decides."""

from collections.abc import Callable, Sequence
from typing import Any

from ...dialects.element import dtype_name
from ...dialects.graph import Value, control
from ...dialects.graph.movement import gather
from ...dialects.graph.subscript import Span
from ...dialects.graph.value import from_sizes
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Condition, Extent, Size, as_size, is_positive
from ..common import drawing, selecting
from ..common.arranging import positions, reshape, select, squeeze, transpose
from ..common.formulas import widen
from .calls import Numbers, Operand, Results, expression, one_axis, op, size_of, sizes_of


def _listed(given: Any) -> list[Value]:
    return [expression(each) for each in (given if isinstance(given, list | tuple) else [given])]


def _like(given: Any, values: Sequence[Value]) -> Any:
    """One value, or several, as `given` is."""
    return Results(values) if isinstance(given, list | tuple) else values[0]


def _extent(value: Value) -> Size:
    require(value.size == 1, f"one element is needed, not a tensor of shape {value.shape}")
    if value.constant is not None:
        return int(value.constant.array.item())
    return control.measure(reshape(value, ()).astype("int64"))[0]


def _truth(condition: Any) -> Size:
    """1 or 0. A comparison of open extents is a `Condition`."""
    if isinstance(condition, Condition):
        gap = condition.left - condition.right
        equal = 1 - is_positive(abs(gap))
        return {">=": is_positive(gap + 1), "==": equal, "!=": 1 - equal}[condition.relation]
    value = expression(condition)
    require(value.dtype == "bool", f"a condition must be a bool, not {value.dtype}")
    return _extent(value)


@op
def extent_of(count: Operand) -> Size:
    """An integer that the model computes, for use wherever an open extent may stand.

    A call in which it is negative fails.
    """
    value = expression(count)
    require("int" in value.dtype, f"an extent must be an integer, not {value.dtype}")
    return _extent(value)


@op
def cond(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """What one of two functions returns: an expression, or a tuple of them. Only that one runs.

    They must agree in types and ranks. What is made outside them is computed either way.
    """
    returned: list[Any] = []

    def build(function: Callable[[], Any]) -> list[Value]:
        returned.append(function())
        return _listed(returned[-1])

    results = control.branch(_truth(condition), lambda: build(then), lambda: build(otherwise))
    return _like(returned[-1], results)


@op
def while_loop(
    condition: Callable[..., Any], body: Callable[..., Any], initial: Any, limit: Size | None = None
) -> Any:
    """While `condition(*state)` holds, `state = body(*state)`, at most `limit` times.

    The state is an expression or a tuple of them. Its extents may change, but not its ranks.
    """
    first = _listed(initial)

    def trip(state: control.State) -> control.Trip:
        carried = _listed(body(*state.carried))
        require(len(carried) == len(first), f"the body must return {len(first)} expressions")
        return control.Trip(carried, (), _truth(condition(*carried)))

    trips = None if limit is None else size_of(limit, "limit")
    return _like(initial, control.repeat(first, trip, _truth(condition(*first)), trips))


@op
def scan(body: Callable[[Any, Any], Any], initial: Any, rows: Any) -> Results:
    """`state, output = body(state, row)` for each row. Gives the last state, and all the outputs.

    Each of those is an expression or a tuple of them. `rows` may be a number, and a row is then an
    int64 that counts from 0.
    """
    is_count = isinstance(rows, int | Extent)
    first, tensors, returned = _listed(initial), [] if is_count else _listed(rows), list[Any]()
    require(is_count or (tensors and all(each.rank for each in tensors)), "`rows` needs an axis")
    length = as_size(rows) if is_count else tensors[0].shape[0]
    for each in tensors:
        demand(each.shape[0] == length, f"it scans tensors of {length} and {each.shape[0]} rows")

    def trip(state: control.State) -> control.Trip:
        own = [squeeze(select(each, {0: Span(state.counter, 1)}), [0]) for each in tensors]
        row = from_sizes(state.counter) if is_count else _like(rows, own)
        pair = body(_like(initial, state.carried), row)
        require(isinstance(pair, tuple) and len(pair) == 2, "the body must return (state, output)")
        returned.append(() if pair[1] is None else pair[1])
        return control.Trip(_listed(pair[0]), [each[None] for each in _listed(returned[-1])])

    results = control.repeat(first, trip, trips=length)
    return Results(
        (_like(initial, results[: len(first)]), _like(returned[-1], results[len(first) :]))
    )


@op
def argwhere(condition: Operand) -> Value:
    """A row of int64 coordinates for each element that is not zero."""
    mask = expression(condition)
    return transpose(selecting.coordinates(selecting.chosen(mask), mask.shape), [1, 0])


@op
def compress(condition: Operand, data: Operand, axis: int = 0) -> Value:
    """The slices along an axis at which a vector is true."""
    mask, value = expression(condition), expression(data)
    require(mask.rank == 1, f"the condition must be a vector, not of shape {mask.shape}")
    return gather(value, selecting.chosen(mask), axis=one_axis(axis, value.rank))


@op
def unique(data: Operand, is_sorted: bool = True, axis: int | None = None) -> Results:
    """The distinct values, where each first stands, which of them each element is, and counts."""
    return Results(selecting.unique(expression(data), axis, is_sorted=is_sorted))


@op
def non_max_suppression(
    boxes: Operand,
    scores: Operand,
    iou_threshold: Operand,
    score_threshold: Operand = None,
    labels: Operand = None,
    limit: Size | None = None,
) -> Value:
    """The int64 positions of the boxes that are kept, best first. A box is two opposite corners.

    With `labels`, a box suppresses only those of its own. At most `limit` are kept in all.
    """
    corners, ranks = expression(boxes), expression(scores)
    kinds = None if labels is None else expression(labels)
    for value, rest in (corners, (4,)), (ranks, ()), (ranks if kinds is None else kinds, ()):
        misfit = "it takes boxes of (n, 4), and scores and any labels of (n,)"
        require(value.rank == 1 + len(rest) and value.shape[1:] == rest, misfit)
        demand(value.shape[0] == corners.shape[0], misfit)
    overlap = expression(iou_threshold, "float32").astype("float32")
    least = None if score_threshold is None else expression(score_threshold, widen(ranks).dtype)
    most = None if limit is None else size_of(limit, "limit")
    each = from_sizes(2**63 - 1 if most is None else most)
    order = selecting.by_score(ranks, least)
    if kinds is None:
        return order[selecting.unsuppressed(corners[order], None, overlap, each)]
    places, groups = selecting.by_group(positions(order.size), kinds[order])
    kept = places[selecting.unsuppressed(corners[order[places]], groups, overlap, each)]
    return order[kept[selecting.sorting(kept)][:most]]


@op
def random_uniform(shape: Numbers, dtype: Any = "float32") -> Value:
    """From 0 up to 1. Each call draws new numbers, and so does each trip of a loop."""
    return drawing.uniform(sizes_of(shape, "shape"), dtype_name(dtype))


@op
def random_normal(shape: Numbers, dtype: Any = "float32") -> Value:
    return drawing.normal(sizes_of(shape, "shape"), dtype_name(dtype))


@op
def random_categorical(logits: Operand, count: Size = 1) -> Value:
    """For each row of a matrix, `count` int64 positions, with the chances of its softmax."""
    return drawing.categorical(expression(logits), size_of(count, "count"))
