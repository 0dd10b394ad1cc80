"""Ops whose results have as many elements as the data decides."""

from ...dialects.graph import Value, const, control, indexed, movement, reductions, scans, selection
from ...dialects.graph import elementwise as ops
from ...dialects.graph.measuring import written
from ...dialects.graph.reductions import normal_axis
from ...dialects.graph.subscript import Span
from ...dialects.graph.value import from_sizes
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, maximum, product, same
from .arranging import broadcast_to, concat, move_axis, positions, reshape, select, transpose
from .formulas import top_k, widen

# Of many elements, this share is guessed to be chosen.
_USUAL_SHARE, _FEW = 8, 128


def chosen(mask: Value) -> Value:
    """The positions of the elements that are not zero, counted in row-major order."""
    if same(mask.size, 0):
        return const([], "int64")
    flat = reshape(mask if mask.dtype == "bool" else mask != 0, [mask.size])
    found, count = selection.true_positions.results(flat)
    most = written().hint(mask.size)
    (extent,) = control.measure(count, [max(most // _USUAL_SHARE, min(most, _FEW))])
    return select(found, {0: Span(0, extent)})


def coordinates(flat: Value, shape: tuple[Size, ...]) -> Value:
    """NumPy's `unravel_index`, with a row for each axis."""
    rows = []
    for axis, extent in enumerate(shape):
        stride = maximum(product(shape[axis + 1 :]), 1)
        row = flat if same(stride, 1) else flat // stride
        rows.append((row % maximum(extent, 1) if axis else row)[None])
    return concat(rows, 0) if rows else broadcast_to(const(0, "int64"), [0, flat.size])


def sorting(keys: Value, *, descending: bool = False) -> Value:
    """The positions of a vector's elements once it is stably sorted."""
    return top_k(keys, keys.size, 0, descending)[1]


def _sorting_rows(rows: Value) -> Value:
    """By one column after another, from the last."""
    count, width = rows.shape
    if same(width, 1):
        return sorting(reshape(rows, [count]))

    def step(state: control.State) -> control.Trip:
        (order,) = state.carried
        column = reshape(select(rows, {1: Span(width - 1 - state.counter, 1)}), [count])
        return control.Trip([order[sorting(column[order])]])

    return control.repeat([positions(count)], step, trips=width)[0]


def unique(data: Value, axis: int | None, *, is_sorted: bool = True) -> list[Value]:
    """As NumPy's: the slices, where each first stands, which each of the data's is, and counts.

    Unless it `is_sorted`, they come in the order in which they first stand.
    """
    if axis is None:
        data, axis = reshape(data, [data.size]), 0
    moved = move_axis(data, axis := normal_axis(axis, data.rank), 0)
    count = moved.shape[0]
    rows = reshape(moved, [count, product(moved.shape[1:])])
    order, steps = _sorting_rows(rows), positions(count)
    own, earlier = rows[order], rows[order[ops.maximum(steps - 1, 0)]]
    # NaNs sort together, and count as one value.
    differs = (own != earlier) & ((own == own) | (earlier == earlier))
    is_first = (reductions.sum_(differs.astype("int64"), axes=[1]) > 0) | (steps == 0)
    starts = chosen(is_first)
    firsts, counts = order[starts], concat([starts, from_sizes([count])], 0)[1:] - starts
    groups = scans.cumulative(is_first.astype("int64"), axis=0) - 1
    if not is_sorted:
        ranking = sorting(firsts)
        firsts, counts, groups = firsts[ranking], counts[ranking], _moved(None, ranking)[groups]
    return [movement.gather(data, firsts, axis=axis), firsts, _moved(groups, order), counts]


def _moved(values: Value | None, places: Value) -> Value:
    """Each value, or else each position, at its place. The places are a permutation."""
    values = positions(places.size) if values is None else values
    return indexed.scatter_elements(values, places, values)


def non_max_suppression(
    boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value | None, *, centred: bool
) -> Value:
    """Rows of (batch, class, box), for each batch and class from its best score down.

    `boxes` are (batch, box, 4): opposite corners, or if `centred` a centre and a size. `scores`
    are (batch, class, box). Of equal scores, the earlier box goes first.
    """
    fits = boxes.rank == scores.rank == 3
    require(fits, f"the boxes and the scores need 3 axes, not {boxes.rank} and {scores.rank}")
    batches, classes, count = scores.shape
    for own, wanted in zip(boxes.shape, (batches, count, 4), strict=True):
        demand(own == wanted, f"boxes of shape {boxes.shape} do not fit scores of {scores.shape}")
    order = by_score(reshape(scores, [scores.size]), least)
    groups, rows = None, order
    if not same(batches * classes, 1):
        order, groups = by_group(order, (order // maximum(count, 1)).astype("int32"))
        rows = groups.astype("int64") // maximum(classes, 1) * count + order % maximum(count, 1)
    candidates = reshape(boxes, [batches * count, 4])[rows]
    kept = unsuppressed(candidates, groups, overlap, limit, centred=centred)
    return transpose(coordinates(order[kept], scores.shape), [1, 0])


def by_score(scores: Value, least: Value | None) -> Value:
    """The positions of the scores that are above `least`, from the best down."""
    if least is None:
        return sorting(scores, descending=True)
    passed = chosen(widen(scores) > least)
    return passed[sorting(scores[passed], descending=True)]


def by_group(order: Value, groups: Value) -> tuple[Value, Value]:
    """Both, stably sorted by the second."""
    groups, places = top_k(groups, groups.size, 0, largest=False)
    return order[places], groups


def unsuppressed(
    boxes: Value, groups: Value | None, overlap: Value, limit: Value, *, centred: bool = False
) -> Value:
    """The positions of the boxes that are kept. They are sorted by group, and then best first."""
    steps = positions(boxes.shape[0])
    starts = broadcast_to(const(0, "int32"), steps.shape)
    if groups is not None:
        is_first = groups != groups[ops.maximum(steps - 1, 0)]
        numbers, own = scans.cumulative(is_first.astype("int64"), axis=0), steps.astype("int32")
        starts = indexed.scatter_elements(starts + (2**31 - 1), numbers, own, combine="min")[
            numbers
        ]
    corners = transpose(boxes.astype("float32"), [1, 0])
    a, b = corners[:2], corners[2:]
    sides = [a - b / 2, a + b / 2] if centred else [ops.minimum(a, b), ops.maximum(a, b)]
    return chosen(selection.suppress(concat(sides, 0), starts, overlap, limit))
