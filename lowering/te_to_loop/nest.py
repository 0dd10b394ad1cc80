"""The one emitter: builds a stage's loops from its schedule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ...dialects import loop, te
from ...dialects.index import Index, Var
from ...dialects.te import expression as e
from ...dialects.te.schedule import Loop, Mark, Schedule, vector_width
from ...dialects.te.stage import Stage, Tensor
from ...dialects.te.traversal import loads
from ...runtime.extents import Extent, Size, is_open, product, proves
from ...runtime.rounding import ceil_div
from ...schedules.analysis import access
from ...schedules.analysis.regions import Box, Span, whole
from ...schedules.strategies.vector import streaming
from ...schedules.strategy import vector_loops
from .body import BodyWriter
from .cursor import Cursor
from .partial_sums import PartialSums
from .tile import name_of, write_tile


@dataclass(frozen=True)
class Turn:
    """An iteration of the innermost open loop. `follows` is at least 0 if this thread ran the
    one before it, wherever `variable` is not 0."""

    variable: Var
    follows: Index
    has_tail: bool


# Prefetches are spread over this many passes, where only a call tells how many there are.
_OPEN_PASSES = 2

Hook = Callable[[int, Cursor, Turn | None], None]


def bind(writer: BodyWriter, name: str, index: Index, extent: Size) -> Var:
    """A variable for an index that is known, here, to lie from 0 up to `extent`."""
    variable = Var(name, extent)
    if is_open(extent) or extent > 1:
        writer.append(value := loop.ValueOp.of(*writer.formulas([index]), "index"))
        writer.append(op := loop.IndexOp.of(value.result, extent, False))
        op.result.name_hint = name if op.result.is_valid_name(name) else None
        writer.values[variable], writer.depths[variable] = op.result, len(writer.blocks) - 1
    return variable


def task_counts(schedule: Schedule, shape: Sequence[Size]) -> list[Size]:
    """How many steps each parallel loop takes."""
    parallel = [step for step in schedule.loops if step.mark is Mark.PARALLEL]
    return [ceil_div(product(shape[axis] for axis in step.axes), step.step) for step in parallel]


class Nest:
    """One stage over one box. `enter` is called with the count of open loops, after each opens."""

    def __init__(
        self,
        writer: BodyWriter,
        stage: Stage,
        schedule: Schedule,
        enter: Hook | None = None,
    ) -> None:
        self.writer, self.stage, self.schedule, self.enter = writer, stage, schedule, enter
        self.rank = len(stage.axes)
        self.outer = [*schedule.around_tile(self.rank)]
        self.inner = [s for s in schedule.loops[len(self.outer) :] if s.axes[0] < self.rank]
        self.numbers = {axis: number for number, axis in enumerate(stage.all_axes)}
        self.coordinates: Sequence[Index] = ()
        self.follows = Index.of(0)
        # Which pass over the current columns this is, and of how many. It paces prefetches.
        self.passes = (Index.of(0), 1)

    def write(self, box: Box) -> None:
        """Parallel loops take their steps from `coordinates`; any without one run serially."""
        filled = [Index.of(span.extent - 1) for span in box]
        self.writer.branch(filled, lambda: self._loops(0, Cursor.over(box), None))

    def _loops(self, depth: int, cursor: Cursor, turn: Turn | None) -> None:
        if self.enter is not None:
            self.enter(depth, cursor, turn)
        if depth == self.schedule.lone:
            self._one_row_or_more(depth, cursor)
        else:
            self._inner_loops(depth, cursor)

    def _one_row_or_more(self, depth: int, cursor: Cursor) -> None:
        columns = self.inner[-1].axes
        others = [n for n in range(len(self.stage.axes)) if n not in columns]

        def one_row() -> None:
            lanes = vector_width([*self.outer, *self.inner], cursor.steps(columns))
            loops = vector_loops(columns, cursor.steps(columns), lanes)
            spans = {(n,): Span(Index.of(0), 1) for n in others} | {columns: cursor.span(columns)}
            self._tile(Cursor(spans), loops)

        is_one = 1 - Index.of(product(self.stage.shape[n] for n in others))
        self.writer.branch([is_one], one_row, lambda: self._inner_loops(depth, cursor))

    def _inner_loops(self, depth: int, cursor: Cursor) -> None:
        if depth == len(self.outer):
            self._tile(cursor, self.inner)
        elif depth < len(self.coordinates):
            self._parallel(depth, cursor)
        elif self.outer[depth].axes[0] >= self.rank and (self.rank,) not in cursor.spans:
            self._by_partial_sums(depth, cursor)
        else:
            for piece in self._pieces(self.outer[depth], cursor):
                self._serial(depth, piece)

    def _by_partial_sums(self, depth: int, cursor: Cursor) -> None:
        stages = PartialSums.of(self.writer, self.stage, cursor)
        spatial = tuple(step for step in self.schedule.loops if step.axes[0] < self.rank)
        plain = replace(self.schedule, loops=spatial)
        sums = Cursor.over(whole([axis.extent for axis in self.stage.all_axes]))
        Nest(self.writer, stages.starting, plain)._inner_loops(depth, cursor)
        adding = Nest(self.writer, stages.adding, self.schedule)
        adding._inner_loops(depth, Cursor(sums.spans | cursor.spans))
        Nest(self.writer, stages.finishing, plain)._inner_loops(depth, cursor)

    def _cut(self, depth: int, cursor: Cursor) -> tuple[Span, int]:
        """The span that a loop covers in equal steps, and the tail after it, unless it is open."""
        span = cursor.span(self.outer[depth].axes)
        tail = 0 if isinstance(span.extent, Extent) else span.extent % self.outer[depth].step
        return span.part(0, span.extent - tail), tail

    def _step(self, depth: int, span: Span, position: Index) -> Span:
        """Threads share an open axis in even chunks, of which the loop's step is the longest."""
        step = self.outer[depth]
        units = [inner.step for inner in self.outer[depth + 1 :] if inner.axes == step.axes]
        is_chunked = step.mark is Mark.PARALLEL and units and step.step % units[0] == 0
        is_banded = any(map(access.band_of, self.stage.reductions))
        if not (is_chunked and is_open(span.extent)) or is_banded or self.enter is not None:
            return span.step(position, step.step)
        size = (
            ceil_div(ceil_div(span.extent, units[0]), ceil_div(span.extent, step.step)) * units[0]
        )
        start = span.start + position.scaled(size)
        return Span(start, step.step, (start + size, span.start + span.extent))

    def _enter_step(self, depth: int, cursor: Cursor, turn: Turn | None) -> None:
        """A whole step of a loop, or without a turn its tail."""
        step, (body, tail) = self.outer[depth], self._cut(depth, cursor)
        count = ceil_div(body.extent, step.step)
        position = Index.of(count) if turn is None else turn.variable.index
        span = self._step(depth, body, position) if turn else body.part(body.extent, tail)
        steps = count + bool(tail)
        if isinstance(steps, Extent) or (body.ends and steps > _OPEN_PASSES):
            steps, position = _OPEN_PASSES, position % _OPEN_PASSES
        earlier, total = self.passes
        is_columns = any(step.axes == s.axes for s in self.inner if s.mark is Mark.VECTOR)
        if is_columns or step.axes[0] >= self.rank:
            self.passes = (Index.of(0), 1)
        elif steps > 1:
            self.passes = (earlier * steps + position, total * steps)
        self._loops(depth + 1, cursor.at(step.axes, span), turn)
        self.passes = (earlier, total)

    def _parallel(self, depth: int, cursor: Cursor) -> None:
        step, coordinate = self.outer[depth], self.coordinates[depth]
        body, tail = self._cut(depth, cursor)
        count = ceil_div(body.extent, step.step)

        def whole_step() -> None:
            variable = bind(self.writer, name_of(self.stage, step), coordinate, count)
            is_last = all(not later.terms for later in self.coordinates[depth + 1 :])
            follows = self.follows if is_last else Index.of(-1)
            self._enter_step(depth, cursor, Turn(variable, follows, bool(tail)))

        conditions = [Index.of(count) - 1 - coordinate] if tail else []
        self.writer.branch(conditions, whole_step, lambda: self._enter_step(depth, cursor, None))

    def _serial(self, depth: int, cursor: Cursor) -> None:
        step, (body, tail) = self.outer[depth], self._cut(depth, cursor)

        def whole_step(variable: Var) -> None:
            self._enter_step(depth, cursor, Turn(variable, Index.of(0), bool(tail)))

        if body.extent:
            self.writer.repeat(name_of(self.stage, step), body, step.step, whole_step)
        if tail:
            reached = [end - 1 - body.start - body.extent for end in body.ends]
            self.writer.branch(reached, lambda: self._enter_step(depth, cursor, None))

    def _pieces(self, step: Loop, cursor: Cursor) -> list[Cursor]:
        """Cut the vector axis where a guard changes, so that no guard differs between lanes."""
        span = cursor.span(step.axes)
        is_scan = step.axes == (self.stage.scan_axis,) and proves(span.extent >= 1)
        if is_scan and self._starts_apart():
            return [
                cursor.narrowed(step.axes, 0, 1),
                cursor.narrowed(step.axes, 1, span.extent - 1),
            ]
        is_vector = bool(self.inner) and self.inner[-1] == Loop(step.axes, 1, Mark.VECTOR)
        if not is_vector or len(step.axes) > 1 or span.start.terms or self.schedule.intrinsic:
            return [cursor]
        if isinstance(span.extent, Extent):
            return [cursor]
        axis, cuts = self.stage.axes[step.axes[0]], {0, span.extent}
        for node in self.stage.nodes:
            guards = [node.index] if isinstance(node, e.Holds) else []
            if isinstance(node, e.Load) and node.tensor in self.writer.storages:
                guards = self.writer.storages[node.tensor].guards(node)
            for guard in guards:
                stride = guard.stride(axis)
                if stride and isinstance(stride, int) and guard.is_affine:
                    rest = guard - axis.index * stride
                    for value in (end for end in (rest.low, rest.high) if isinstance(end, int)):
                        edge = -(value // stride) if stride > 0 else value // -stride + 1
                        cuts.add(min(max(edge - span.start.constant, 0), span.extent))
        edges = sorted(cuts)
        return [cursor.narrowed(step.axes, a, b - a) for a, b in pairwise(edges)]

    def _starts_apart(self) -> bool:
        """Whether a scan's sums read the step before, which needs a guard only in the first."""
        assert self.stage.scan_axis is not None
        before = self.stage.axes[self.stage.scan_axis].index - 1
        summed = loads(update for each in self.stage.reductions for update in each.updates)
        return any(node.fill is not None and before in node.indices for node in summed)

    def _tile(self, cursor: Cursor, loops: Sequence[Loop]) -> None:
        writer = self.writer
        writer.schedule, writer.numbers, writer.passes = self.schedule, self.numbers, self.passes
        sums = {axes: span for axes, span in cursor.spans.items() if axes[0] >= self.rank}
        writer.hoisted, writer.summed = self.outer, Cursor(sums)
        cursor = Cursor({axes: span for axes, span in cursor.spans.items() if axes not in sums})
        writer.has_one_row, stage = len({step.axes for step in loops}) == 1, self.stage
        stage = _without_needless_guards(writer, stage) if is_open(*stage.shape) else stage
        write_tile(writer, stage, loops, cursor)


def _without_needless_guards(writer: BodyWriter, stage: Stage) -> Stage:
    """Decided here, since steps along an open axis seem to reach beyond it."""
    padded = [node for node in stage.loads if node.fill is not None]
    safe = [node for node in padded if not writer.storages[node.tensor].guards(node)]
    twin = replace(stage, results=())
    twin.results = stage.results
    twin.rewrite(known={node: e.load(node.tensor, node.indices) for node in safe})
    return twin


def stream(writer: BodyWriter, tensor: Tensor, box: Box, values: Tensor) -> None:
    """Write a box of a tensor from a simple stage of the same rank."""
    assert values.stage is not None
    stage = replace(values.stage, results=())
    stage.results = (tensor,)
    schedule = streaming(writer.storages[tensor].layout.axes, tensor.dtype, writer.target)
    Nest(writer, stage, schedule).write(box)


def fill(writer: BodyWriter, tensor: Tensor, *boxes: Box) -> None:
    """Write the padding value of the tensor's buffer, if it has one."""
    value = writer.storages[tensor].layout.fill
    if value is not None:
        values = te.compute(tensor.shape, lambda *i: e.const(value, tensor.dtype))
        for box in boxes:
            stream(writer, tensor, box, values)
