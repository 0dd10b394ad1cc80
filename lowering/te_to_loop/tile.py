"""The innermost loops of a stage, as one tile."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.ir import Region

from ...dialects import loop
from ...dialects.element import itemsize
from ...dialects.index import Index, Var
from ...dialects.te import expression as e
from ...dialects.te.schedule import Loop, Mark, edge_rows, vector_width
from ...dialects.te.stage import Stage, Tensor
from ...dialects.te.traversal import Rewriter, outside_reductions, walk
from ...runtime.rounding import ceil_div, round_up
from ...schedules.analysis import access, cost
from ...schedules.analysis.regions import Span
from ...targets import intrinsics
from .body import BodyWriter, clamped
from .cursor import Cursor
from .storage import Storage


def name_of(stage: Stage, step: Loop) -> str:
    return "".join(stage.all_axes[axis].name for axis in step.axes)


def write_tile(writer: BodyWriter, stage: Stage, loops: Sequence[Loop], cursor: Cursor) -> None:
    """Compute and store what the outer loops left of the stage.

    A tile that may pass the end of an open axis is written twice: whole, and as a loop over smaller
    tiles, in which rows past the end repeat the last row and lanes past the end are masked.
    """
    tile, whole = _Tile(writer, stage, stage.bodies, loops), cursor
    room = []
    for step in tile.axes:
        span = cursor.span(step.axes)
        room += [end - span.start - span.extent for end in span.ends]
        whole = whole.at(step.axes, Span(span.start, span.extent)) if span.ends else whole

    def write_edge(sizes: Sequence[tuple[Loop, int]], at: Cursor) -> None:
        if not sizes:
            _write(writer, stage, loops, at)
            return
        (step, size), span = sizes[0], at.span(sizes[0][0].axes)

        def write_step(turn: Var) -> None:
            earlier, turns = writer.passes  # Each small tile prefetches a share of its own.
            writer.passes = (earlier + turn.index) % turns, turns
            write_edge(sizes[1:], at.at(step.axes, span.step(turn.index, size)))

        writer.repeat(name_of(stage, step), span, size, write_step)

    def write_short(at: Cursor) -> None:
        write_edge(tile.edge_sizes(at), at)

    def write_any() -> None:
        """A product with a few rows never has a whole tile, so it keeps its whole vectors."""
        short = [step for step in tile.axes if cursor.span(step.axes).ends]
        if len(short) < 2 or not stage.reductions:
            write_short(cursor)
            return
        last = short[-1].axes
        is_wide = room[-len(cursor.span(last).ends) :]
        wide = cursor.at(last, whole.span(last))
        writer.branch(is_wide, lambda: write_short(wide), lambda: write_short(cursor))

    writer.branch(room, lambda: _write(writer, stage, loops, whole), write_any)


def _conditions(stage: Stage) -> list[e.Expr]:
    """Those under which its rare reductions run."""
    return [*{r.condition: None for r in stage.reductions if r.condition is not None}]


def _write(writer: BodyWriter, stage: Stage, loops: Sequence[Loop], cursor: Cursor) -> None:
    tile, conditions = _Tile(writer, stage, stage.bodies, loops), _conditions(stage)
    varying = tile.varying_axes(conditions, cursor)
    are_known_first = stage.is_pure and all(c.variables <= set(stage.axes) for c in conditions)
    if not conditions or not are_known_first:
        tile.write_apart(varying, cursor)
        return
    flags = tile.flags(conditions, varying, cursor)

    def write_rare() -> None:
        if len(flags) == 1:
            _Tile(writer, stage, access.assuming(stage, True), loops).write_compactly(cursor)
        else:
            tile.write_apart(varying, cursor)

    usual = _Tile(writer, stage, access.assuming(stage, False), loops)
    runs = e.as_index(functools.reduce(operator.or_, flags).astype("int32"), 2, checked=False)
    writer.branch([runs - 1], write_rare, lambda: usual.write(cursor), rare=True)


class _Tile:
    def __init__(
        self, writer: BodyWriter, stage: Stage, bodies: Sequence[e.Expr], loops: Sequence[Loop]
    ) -> None:
        self.writer, self.stage, self.bodies, self.loops = writer, stage, bodies, loops
        last = {step.axes: step for step in loops}.values()
        self.axes = sorted(last, key=lambda step: step.mark is Mark.VECTOR)

    def edge_sizes(self, cursor: Cursor) -> list[tuple[Loop, int]]:
        """For each axis that may stop short: one vector, or else a few rows.

        A row that could repeat another cannot pick its own formula, so those go one by one. A sum
        with loaded bounds keeps all its vectors, which share its indices and hide its latency.
        """
        short = [step for step in self.axes if cursor.span(step.axes).ends]
        varying = self.varying_axes(_conditions(self.stage), cursor)
        periods, sizes = access.periods(self.stage), []
        vectors = ceil_div(
            math.prod(cursor.steps(s.axes) for s in self.axes[-1:]), self.width(cursor) or 1
        )
        is_sparse = any(reduction.bounds for reduction in self.stage.reductions)
        for step in short:
            extent = cursor.steps(step.axes)
            if step in varying:
                size = 1
            elif step.mark is Mark.VECTOR:
                size = extent if is_sparse else min(self.width(cursor) or 1, extent)
            elif not periods.keys().isdisjoint(step.axes):
                size = 1
            else:
                size = edge_rows(extent, vectors) if step is short[-1] else extent
                while is_sparse and extent % size:  # Rows beyond the tile may have other bounds.
                    size += 1
            sizes.append((step, size))
        return sizes

    def varying_axes(self, conditions: Sequence[e.Expr], cursor: Cursor) -> list[Loop]:
        """The tile's axes along which a condition of the stage's rare reductions may change."""
        if not conditions:
            return []
        steps = {step: Var("step", cursor.steps(step.axes)) for step in self.axes}
        for step, variable in steps.items():
            cursor = cursor.narrowed(step.axes, variable.index, 1)
        placed = [*map(Rewriter(self.place(cursor)), conditions)]
        return [s for s, variable in steps.items() if any(variable in c.variables for c in placed)]

    def flags(
        self, conditions: Sequence[e.Expr], varying: Sequence[Loop], cursor: Cursor
    ) -> list[e.Expr]:
        """The distinct values that the conditions take in the tile."""
        points = [cursor]
        for step in self.axes:
            offsets = range(cursor.steps(step.axes) if step in varying else 1)
            points = [point.narrowed(step.axes, at, 1) for point in points for at in offsets]
        return [*{Rewriter(self.place(point))(c): None for point in points for c in conditions}]

    def write_apart(self, axes: Sequence[Loop], cursor: Cursor) -> None:
        """With these axes as plain loops, since all of a tile shares a reduction's bounds."""
        if axes:
            self.loop_over(axes[0], 1, cursor, lambda part, _: self.write_apart(axes[1:], part))
        else:
            self.write(cursor)

    def write(self, cursor: Cursor) -> None:
        nodes = walk(self.bodies, outside_reductions) if self.stage.reductions else []
        sums = [node for node in nodes if isinstance(node, e.Reduced)]
        rows = self.staged_rows(cursor, sums, sum(isinstance(node, e.Apply) for node in nodes))
        if rows is None:
            self.store(cursor, {}, ())
        else:
            self.store_staged(cursor, sums, rows)

    def write_compactly(self, cursor: Cursor) -> None:
        """As a loop over rows of the tile: for code that seldom runs, size matters most."""
        if len(self.axes) < 2 or cursor.span(self.axes[0].axes).ends:
            self.store(cursor, {}, ())
            return
        rows = cursor.steps(self.axes[0].axes)
        self.loop_over(self.axes[0], 2 - rows % 2, cursor, lambda part, _: self.store(part, {}, ()))

    def loop_over(
        self, step: Loop, rows: int, cursor: Cursor, write: Callable[[Cursor, Index], None]
    ) -> None:
        """Loop over one of the tile's axes, some rows at a time. Their count divides its extent."""
        axes = step.axes
        turn = Var("rows", cursor.steps(axes) // rows)
        with self.writer.region(turn) as block:
            write(cursor.narrowed(axes, turn.index * rows, rows), turn.index * rows)
        self.writer.append(loop.ForOp.of(turn.extent, loop.NO_FORMULAS, (), Region(block)))

    def place(self, cursor: Cursor) -> dict[Var, Index]:
        return {self.stage.axes[axis]: index for axis, index in cursor.indices().items()}

    def width(self, cursor: Cursor) -> int | None:
        if not self.axes or self.axes[-1].mark is not Mark.VECTOR:
            return None
        if self.writer.schedule.intrinsic:
            return intrinsics.lookup(self.writer.schedule.intrinsic).lanes
        extent = cursor.steps(self.axes[-1].axes)
        return vector_width(self.loops, extent) if extent > 1 else None

    @contextmanager
    def open(self, cursor: Cursor) -> Iterator[tuple[dict[Var, Index], list[Index]]]:
        """Inside the tile: the index along each of the stage's axes, and along each of its own."""
        width, variables, own = self.width(cursor), [], []
        variable, live = Var("none", 1), list[Index]()
        for step in self.axes:
            span = cursor.span(step.axes)
            variable = Var(name_of(self.stage, step), span.extent)
            lasts = [end - 1 - span.start for end in span.ends]
            if width is not None and step is self.axes[-1]:
                # An intrinsic's operands are told apart by whether they depend on the lane.
                variable.high = max(variable.high, 1)
                live, lasts = [last - variable.index for last in lasts], []
            if variable.high > 0:
                variables.append(variable)
            own.append(variable.index)
            is_clamped = lasts and variable.high > 0
            position = clamped(variable.index, lasts, variable.high) if is_clamped else own[-1]
            cursor = cursor.narrowed(step.axes, position, 1)
        with self.writer.tile(variables, width), self.writer.masked(variable, live):
            yield self.place(cursor), own

    def store(self, cursor: Cursor, held: Mapping[e.Expr, Tensor], start: Sequence[Index]) -> None:
        """Store the results. Nodes in `held` are loaded from those tensors, from `start` on."""
        writer, stage = self.writer, self.stage
        with self.open(cursor) as (place, own):
            at = [a + b for a, b in zip(start, own, strict=False)]
            rewrite = Rewriter(place, known={node: e.load(t, at) for node, t in held.items()})
            indices = [place[axis] for axis in stage.axes]
            for result, body in zip(stage.results, map(rewrite, self.bodies), strict=True):
                if stage.scatter is not None:
                    indices = [rewrite.index(index) for index in stage.scatter.position]
                    if stage.scatter.combine != "set":
                        old = e.load(result, indices)
                        body = writer.legalised(e.apply(stage.scatter.combine, old, body))
                writer.store(result, indices, body)

    def staged_rows(self, cursor: Cursor, sums: Sequence[e.Reduced], operations: int) -> int | None:
        """How many rows the epilogue should take at a time, if it is to be a loop of its own.

        Where registers are short, LLVM makes room for an epilogue by spilling accumulators inside
        the reduction's loop. Storing them ends their lives first, and keeps the code small too.
        """
        width, target = self.width(cursor), self.writer.target
        if target.is_microcontroller:  # There, storing the sums costs more than the spills.
            return None
        if not sums or not operations or width is None or len(self.axes) < 2:
            return None
        if any(cursor.span(step.axes).ends for step in self.axes):
            return None
        rows, *middle, lanes = (cursor.steps(step.axes) for step in self.axes)
        size = max(width * sum(itemsize(node.dtype) for node in sums) // target.vector_bytes, 1)
        across = math.prod(middle) * ceil_div(lanes, width) * size
        free = target.vector_registers - (rows + 1) * across - 1
        if free > (4 if operations > cost.LONG_FORMULA // 2 else 0):
            return None
        counts = [count for count in range(1, rows) if rows % count == 0]
        return next((count for count in counts if count * across >= 3), max(counts, default=None))

    def store_staged(self, cursor: Cursor, sums: Sequence[e.Reduced], rows: int) -> None:
        writer, width = self.writer, self.width(cursor) or 1
        *outer, lanes = (cursor.steps(step.axes) for step in self.axes)
        shape, origin = (*outer, round_up(lanes, width)), (Index.of(0),) * len(self.axes)
        held: dict[e.Expr, Tensor] = {node: Tensor(shape, node.dtype) for node in sums}
        for tensor in held.values():
            buffer = writer.allocate(tensor.size, tensor.dtype)
            writer.storages[tensor] = Storage(buffer, shape, tensor.storage, origin)
        with self.open(cursor) as (place, own):
            rewrite = Rewriter(place)
            for node, tensor in held.items():
                writer.store(tensor, own, rewrite(node))

        def store_rows(part: Cursor, first: Index) -> None:
            self.store(part, held, (first, *origin[1:]))

        self.loop_over(self.axes[0], rows, cursor, store_rows)
