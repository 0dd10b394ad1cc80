"""Branches and loops. Their subgraphs become regions, unless constants decide them."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ....dialects.graph import Value, const, control
from ....dialects.graph import elementwise as ops
from ....dialects.graph.reductions import normal_axis
from ....dialects.graph.subscript import Span
from ....dialects.graph.value import from_sizes
from ....errors import Error, require
from ....limits import MAX_BYTES_ON_32_BITS
from ....runtime.demands import demand, follows, supposing
from ....runtime.extents import Size, is_open
from ...common.arranging import move_axis, reshape, select, squeeze
from ...common.sequences import Packed
from ..conversion import BadBranch, Node
from ..operands import Carriers, Operand, Reformed, TensorList, settled
from ..registry import converter
from ..structure import Graph

# Exporters write "no limit" as at least this many trips.
_ENDLESS = 2**62
_MOST_UNROLLED = 256

# From the number of a trip and the carried values: whether to go on, those again, and any rows.
Body = Callable[[Size, list[Operand]], tuple[Size, list[Operand], list[Operand]]]


def _keeping_demands(build: Callable[[], list[Operand]]) -> list[Operand]:
    """If it fails, it has demanded nothing."""
    with supposing() as demands:
        results = build()
    for each in demands:
        demand(each.condition, each.message, each.source)
    return results


@converter("If")
def if_(node: Node, condition: Value, *, then_branch: Graph, else_branch: Graph) -> list[Operand]:
    truth = node.truth(condition)
    if follows(truth > 0) or follows(truth <= 0):
        return node.inline(then_branch if follows(truth > 0) else else_branch)
    is_data = node.is_data(condition)
    try:
        return _branch(node, truth, [then_branch, else_branch], allows_unset=is_data)
    except (Error, BadBranch):
        if is_data:
            raise
    # Branches that differ in rank, say. The sizes or the values that choose are compiled in.
    return node.inline(then_branch if node.number(condition) else else_branch)


def _branch(node: Node, truth: Size, graphs: list[Graph], *, allows_unset: bool) -> list[Operand]:
    carriers = Carriers(node.ready, allows_unset=allows_unset)

    def build(graph: Graph) -> Callable[[], list[Value]]:
        def tensors() -> list[Value]:
            with node.region():
                return carriers.tensors(node.inline(graph))

        return tensors

    node.prepare_regions()
    while True:
        with suppress(Reformed):
            carriers.restart()
            return carriers.operands(control.branch(truth, *map(build, graphs)))


def repeated(
    node: Node, initial: Sequence[Operand], body: Body, enters: Size, trips: Size | None
) -> list[Operand]:
    """The last carried values, and then each trip's rows, stacked."""
    carriers, stacks = Carriers(node.ready), Carriers(node.ready)

    def step(state: control.State) -> control.Trip:
        with node.region():
            repeats, carried, rows = body(state.counter, carriers.operands(state.carried))
            parts = [_row(node, row, state) for row in rows]
            stacks.forget()
            return control.Trip(carriers.tensors(carried), stacks.tensors(parts), repeats)

    node.prepare_regions()
    while True:
        with suppress(Reformed):
            carriers.restart()
            stacks.restart()
            results = control.repeat(first := carriers.tensors(initial), step, enters, trips)
            wholes = stacks.operands(results[len(first) :])
            stacked = [whole.stacked(0) if isinstance(whole, Packed) else whole for whole in wholes]
            return [*carriers.operands(results[: len(first)]), *stacked]


def _row(node: Node, row: Operand, state: control.State) -> Operand:
    if not isinstance(row := settled(row), Value):
        raise Error("it can stack only tensors")
    return row[None] if state.is_steady(*row.shape) else Packed.of([row], row.dtype, row.shape)


@converter("Loop")
def loop(
    node: Node,
    most: Value | None = None,
    first: Value | None = None,
    *initial: Operand,
    body: Graph,
) -> list[Operand]:
    count = len(initial)
    fits = len(body.inputs) == count + 2 and len(body.outputs) > count
    require(fits, f"its body must take and give the condition and {count} carried values")
    trips = None if most is None else node.known_size(most)
    # Past what a 32-bit table counts, or from the data, the limit joins the condition.
    is_compared = most is not None and (trips is None or follows(trips > MAX_BYTES_ON_32_BITS))
    if trips is not None and follows(trips >= _ENDLESS):
        is_compared, trips = False, None

    def truth(condition: Operand, made: Size) -> Size:
        if not isinstance(condition := settled(condition), Value):
            raise Error("its condition must be a tensor")
        if is_compared and most is not None:
            condition = reshape(condition, ()) & ops.less(from_sizes(made), reshape(most, ()))
        return node.truth(condition)

    def trip(number: Size, carried: list[Operand]) -> tuple[Size, list[Operand], list[Operand]]:
        is_on = const(True) if first is None else reshape(const(True), first.shape)
        again, *results = node.inline(body, [from_sizes(number), is_on, *carried])
        return truth(again, number + 1), results[:count], results[count:]

    enters = truth(const(True) if first is None else first, 0)
    try:
        limit = None if is_compared else trips
        return _keeping_demands(lambda: repeated(node, initial, trip, enters, limit))
    except Error:
        if is_open(enters) or trips is None or not follows(trips <= _MOST_UNROLLED):
            raise
        if (results := _unrolled(initial, trip, enters, int(trips))) is None:
            raise
        return results


def _unrolled(
    initial: Sequence[Operand], body: Body, repeats: Size, trips: int
) -> list[Operand] | None:
    """For a short loop whose types change from trip to trip, if constants decide when it ends."""
    carried, rows = [*initial], list[list[Operand]]()
    while len(rows) < trips and follows(repeats > 0):
        repeats, carried, own = body(len(rows), carried)
        rows.append(own)
    if not rows or (len(rows) < trips and is_open(repeats)):
        return None
    columns = (TensorList.of(column) for column in zip(*rows, strict=True))
    return [*carried, *(column.stacked(0) for column in columns)]


@converter("Scan", since=9)
def scan(
    node: Node,
    *operands: Value,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Operand]:
    count = len(operands) - num_scan_inputs
    fits = 0 <= count < len(operands) == len(body.inputs) and count <= len(body.outputs)
    require(fits, f"its body and its {len(operands)} inputs do not fit {num_scan_inputs} to scan")
    inputs, outputs = [0] * num_scan_inputs, [0] * (len(body.outputs) - count)
    given = zip(operands[count:], scan_input_axes or inputs, strict=True)
    scanned = [(node.ready(data), normal_axis(axis, data.rank)) for data, axis in given]
    length, *others = (data.shape[axis] for data, axis in scanned)
    for other in others:
        demand(other == length, f"it scans inputs of lengths {length} and {other}")

    def trip(number: Size, carried: list[Operand]) -> tuple[Size, list[Operand], list[Operand]]:
        rows = [
            squeeze(select(data, {axis: Span(length - 1 - number if back else number, 1)}), [axis])
            for (data, axis), back in zip(scanned, scan_input_directions or inputs, strict=True)
        ]
        results = node.inline(body, [*carried, *rows])
        return 1, results[:count], results[count:]

    results = repeated(node, operands[:count], trip, 1, length)
    ways = zip(scan_output_axes or outputs, scan_output_directions or outputs, strict=True)
    for number, (axis, back) in enumerate(ways, count):
        whole = results[number]
        assert isinstance(whole, Value)
        results[number] = move_axis(whole[::-1] if back else whole, 0, axis)
    return results
