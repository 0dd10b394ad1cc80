"""The schedule for a sparse matrix times many pixels, which all meet the same weights.

Vectors run over pixels. The input is copied into *panels*: a band of pixels, for every channel,
padded and split by the phases of the stride. An entry of the matrix is then one offset into the
panel, one broadcast weight, and a multiply-add from memory for each vector of the tile.
"""

import math

from ....dialects.te.layout import Layout
from ....dialects.te.schedule import Loop, Mark, Schedule
from ....dialects.te.stage import Stage, Tensor
from ....dialects.te.traversal import loads
from ....runtime.extents import product, proves
from ....runtime.rounding import ceil_div
from ....targets.target import Target
from ... import choices
from ...analysis import cost
from ...copies import Copy, Reordered
from ...strategy import Proposal, Request, Strategy, vector_loops
from .panels import Band, SparsePanels
from .recognition import SparseProduct, recognise
from .tiles import Cut, Problem, ranked_cuts

__all__ = ["match", "recognise"]


def match(stage: Stage, target: Target) -> Strategy | None:
    """It schedules only whole stages, so one that has a schedule is left to other strategies."""
    if stage.schedule is not None or (found := recognise(stage)) is None:
        return None
    return (_FewPixels if found.gathered is None else _ManyPixels)(stage, target, found)


class _Sparse(Strategy):
    def __init__(self, stage: Stage, target: Target, found: SparseProduct) -> None:
        super().__init__(stage, target)
        self.found, self.lanes = found, target.lanes(found.itemsize)

    def mark(self, request: Request) -> Mark:
        is_shared = request.is_shared(self.cycles(request), self.target)
        return Mark.PARALLEL if is_shared else Mark.SERIAL

    def row_loops(self, rows: int, tasks: int, mark: Mark) -> list[Loop]:
        """Chunks of rows, enough to make this many tasks."""
        row, extent = (self.found.row,), int(self.stage.shape[self.found.row])
        chunks = Loop(row, cost.even_step(extent, extent // tasks, rows), mark)
        return [chunks, Loop(row, rows)] if chunks.step > rows else [chunks]

    def schedule(self, outer: list[Loop], tile: list[Loop], rows: int, pixels: int) -> Schedule:
        entries, *within_block = range(len(self.stage.axes), len(self.axes))
        is_short = proves(product(self.axes[number].extent for number in within_block) <= 4)
        mark = Mark.UNROLL if is_short else Mark.SERIAL
        sums = [Loop((entries,)), *(Loop((number,), 1, mark) for number in within_block)]
        return Schedule((*outer, *sums, *tile), f"sparse {rows}x{pixels}", is_fixed=True)


class _FewPixels(_Sparse):
    """With no pixels to make vectors of, they run down a block, if it has any height."""

    def cycles(self, request: Request) -> float:
        found, outputs = self.found, int(self.stage.shape[self.found.row])
        vectors = ceil_div(found.block, self.lanes) * request.size(found.pixels)
        with_index = found.block * found.itemsize + 4
        rows = outputs / found.block
        return cost.sparse_matrix_vector(found.steps, vectors, rows, with_index, self.target)

    def propose(self, request: Request) -> Proposal:
        found = self.found
        rows = max(n for n in range(1, 4 * self.lanes + 1) if found.block % n == 0)
        outer = self.row_loops(rows, cost.ENOUGH_TASKS, self.mark(request))
        tile = [Loop((number,), 1, Mark.UNROLL) for number in found.pixels]
        if rows == 1:
            return Proposal(self.schedule(outer, tile, rows, 1))
        tile += vector_loops((found.row,), rows, self.lanes)
        return Proposal(self.schedule(outer, tile, rows, 1), self.with_rows_innermost())

    def with_rows_innermost(self) -> tuple[Copy, ...]:
        copies: dict[Tensor, Copy] = {}
        for node in loads(self.found.reduction.updates):
            tensor = node.tensor
            runs_down = [self.axes[self.found.row] in index.variables for index in node.indices]
            if tensor.constant is not None and tensor.layout is None and any(runs_down):
                layout = Layout.of(sorted(range(tensor.rank), key=runs_down.__getitem__))
                copies.setdefault(tensor, Reordered.of(self.stage, tensor, layout))
        return tuple(copies.values())


class _ManyPixels(_Sparse):
    def cuts(self) -> tuple[Cut, ...]:
        return ranked_cuts(Problem.of(self.stage, self.found), self.target)

    def cycles(self, request: Request) -> float:
        return self.cuts()[0].cycles

    def propose(self, request: Request) -> Proposal:
        found, cuts, mark = self.found, self.cuts(), self.mark(request)
        cut = choices.pick("sparse", self.stage, cuts[0], lambda: ((c.label, c) for c in cuts))
        # The last two pixel axes are cut as a plane. Any before them count its images.
        images, plane = found.pixels[:-2], found.pixels[-2:]
        sizes = zip(plane, cut.band[-len(plane) :], cut.held[-len(plane) :], strict=True)
        bands = [Band(axis, 1, 1 + found.walk(axis).reach) for axis in images]
        bands += [Band(axis, served, held) for axis, served, held in sizes]
        tile = dict(zip(plane, cut.tile[-len(plane) :], strict=True))

        panels = [Loop((band.axis,), band.served, mark) for band in bands]
        tiles = [Loop((b.axis,), tile[b.axis]) for b in bands if tile.get(b.axis, 1) < b.served]
        rows = Loop((found.row,), cut.rows)
        if found.is_grouped:
            walk = found.walk(found.row)
            chunk = math.lcm(cut.groups * walk.period, cut.rows)
            groups = chunk // walk.period
            bands.insert(0, Band(found.row, groups, groups + walk.reach))
            outer = [Loop(rows.axes, chunk, mark), *panels]
            outer += [rows, *tiles] if chunk > cut.rows else tiles
        elif cut.is_shared:
            outer = [Loop((axis,), tile.get(axis, 1), mark) for axis in found.pixels]
            tasks = ceil_div(cost.ENOUGH_TASKS, math.prod(request.counts(outer)))
            outer += self.row_loops(cut.rows, tasks, mark)
        else:
            outer = [*panels, *tiles, rows]

        schedule = self.schedule(outer, self.tile_loops(cut), cut.rows, math.prod(cut.tile))
        at = None if cut.is_shared else len(bands)
        copy = SparsePanels(tuple(bands), at, mark is Mark.PARALLEL, self.target)
        return Proposal(schedule, (copy,))

    def tile_loops(self, cut: Cut) -> list[Loop]:
        plane, (height, width) = self.found.pixels[-2:], cut.tile
        loops = [Loop((self.found.row,), 1, Mark.UNROLL)] if cut.rows > 1 else []
        if cut.is_flat:
            return loops + vector_loops(plane, height * width, self.lanes)
        if height > 1:
            loops.append(Loop(plane[:1], 1, Mark.UNROLL))
        return loops + vector_loops(plane[-1:], width, self.lanes)
