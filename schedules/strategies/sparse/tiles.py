"""How to cut a sparse product into tiles and panels."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ....dialects.te.stage import Stage
from ....runtime.extents import is_open
from ....runtime.rounding import ceil_div, round_up
from ....runtime.sizes import hint
from ....targets.target import Target
from ...analysis import access, cost
from ...strategy import parts
from .recognition import SparseProduct

# With fewer panels than this, threads share out the rows too, and a kernel before them packs.
_ENOUGH_PANELS = 12
# Longer tiles gain nothing, and take longer to compile.
_MOST_VECTORS = 16
# An open line is cut as if it were a multiple of this, so that its tiles are whole vectors.
_OPEN_WIDTH = 16
# The end of an open line costs a whole tile, so its tiles are small, and tall if they can be.
# Tiles that fit the typical size took twice as long at other sizes.
_OPEN_VECTORS = 4


@dataclass(frozen=True)
class Problem:
    """A matrix of `outputs` rows, in blocks of `block`, times `images` of height by width pixels.

    All the rows together take `steps` steps. Those of one group read from `planes` planes, up to
    `reach` pixels down and across. `is_flat` if a vector may run on from one line into the next.
    """

    outputs: int
    block: int
    groups: int
    steps: int
    planes: int
    images: int
    pixels: tuple[int, int]
    reach: tuple[int, int]
    itemsize: int
    is_flat: bool
    is_open_width: bool

    @staticmethod
    def of(stage: Stage, found: SparseProduct) -> "Problem":
        plane, outputs = found.pixels[-2:], int(stage.shape[found.row])
        # A single axis of pixels is a plane of one line.
        height, width = (1, *(hint(stage.shape[axis]) for axis in plane))[-2:]
        if is_open_width := is_open(stage.shape[plane[-1]]):
            width = round_up(width, _OPEN_WIDTH)
        down, across = (0, *(found.walk(axis).reach for axis in plane))[-2:]
        others = [access.offset(node) for node in stage.loads if node is not found.gathered]
        offsets, axes = [access.result_offset(stage), *others], [stage.axes[n] for n in plane]
        is_pointwise = len(plane) == 2 and not down and not across and not is_open_width
        return Problem(
            outputs=outputs,
            block=found.block,
            groups=ceil_div(outputs, found.walk(found.row).period) if found.is_grouped else 1,
            steps=found.steps,
            planes=math.prod(walk.phases for walk in found.walks),
            images=math.prod(hint(stage.shape[axis]) for axis in found.pixels[:-2]),
            pixels=(height, width),
            reach=(down, across),
            itemsize=found.itemsize,
            is_flat=is_pointwise
            and all(access.runs_on(i, axes[0], axes[1], width) for i in offsets),
            is_open_width=is_open_width,
        )


@dataclass(frozen=True)
class Cut:
    """Accumulators for `rows` of the matrix by a `tile` of pixels.

    A panel serves a `band` of pixels in `groups` groups, and holds `held` pixels of each plane.
    If `is_shared`, all panels are packed first; otherwise each thread packs as it goes.
    """

    rows: int
    tile: tuple[int, int]
    band: tuple[int, int]
    held: tuple[int, int]
    groups: int
    is_flat: bool
    is_shared: bool
    cycles: float

    @property
    def label(self) -> str:
        return f"{self.rows}x{self.tile[0]}x{self.tile[1]}, {self.band[0]} lines"


@lru_cache(maxsize=256)
def ranked_cuts(problem: Problem, target: Target) -> tuple[Cut, ...]:
    return tuple(sorted(_Cutter(problem, target).cuts(), key=lambda cut: cut.cycles))


class _Cutter:
    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.lanes = target.lanes(problem.itemsize)

    def vectors(self, height: int, width: int, is_flat: bool) -> int:
        if is_flat:
            return ceil_div(height * width, self.lanes)
        return height * ceil_div(width, self.lanes)

    def cuts(self) -> Iterator[Cut]:
        problem, height = self.problem, self.problem.pixels[0]
        for rows in (rows for rows in (1, 2, 3, 4) if problem.block % rows == 0):
            # One row takes its operands straight from memory; more keep a register for each weight.
            most = min((self.target.vector_registers - 1 - rows) // rows, _MOST_VECTORS)
            for (tile, flat), thickness in itertools.product(self.tiles(most), (1, 2, 4, 8, 16)):
                if tile[0] * thickness < 2 * height and (thickness == 1 or problem.reach[0]):
                    yield self.cut(rows, tile, min(tile[0] * thickness, height), flat)

    def tiles(self, most: int) -> Iterator[tuple[tuple[int, int], bool]]:
        """Those of at most this many vectors, each with whether it is flat."""
        problem, (height, width) = self.problem, self.problem.pixels
        if problem.is_open_width:
            vectors = min(most, _OPEN_VECTORS)
            lines = min(height, vectors)
            yield (lines, min(vectors // lines * self.lanes, width)), False
            return
        for part in range(self.lanes, min(most * self.lanes + 1, width), self.lanes):
            yield (1, part), False
        for lines in range(1, min(height, most * self.lanes) + 1):
            flat = problem.is_flat and lines > 1 and width % self.lanes > 0
            if self.vectors(lines, width, flat) <= most:
                yield (lines, width), flat

    def cut(self, rows: int, tile: tuple[int, int], lines: int, is_flat: bool) -> Cut:
        problem, target, (height, width) = self.problem, self.target, self.problem.pixels
        down, across = problem.reach
        depth = problem.planes * problem.itemsize
        whole_lines = across and depth * (lines + down) * (width + across) <= target.l2_bytes // 2
        band = lines, width if whole_lines else tile[1]
        held = self.aligned(band[0] + down, band[1] + across, is_flat)
        fitting = target.l1_bytes // 2 // (depth * math.prod(held))
        groups = cost.even_step(problem.groups, fitting)
        panels = problem.images * ceil_div(height, band[0]) * ceil_div(width, band[1])
        is_shared = problem.groups == 1 and panels < _ENOUGH_PANELS

        footprint = depth * (tile[0] + down) * (tile[1] + across)
        is_aligned = not across and math.prod(held) % self.lanes == 0
        is_aligned &= is_flat or held[0] == 1 or held[1] % self.lanes == 0
        steps = problem.steps * (problem.block // rows)
        arithmetic, tiles = 0.0, 0.0
        for (high, m), (wide, n) in itertools.product(*map(parts, problem.pixels, tile)):
            vectors, read = self.vectors(high, wide, is_flat), high * wide * problem.itemsize
            step = cost.sparse_step(rows, vectors, read, footprint, is_aligned, target)
            ending = cost.sparse_row(rows * vectors, problem.planes)
            arithmetic += m * n * (steps * step + problem.outputs / rows * ending)
            tiles += m * n

        weights = problem.steps * (problem.block * problem.itemsize + 4)
        memory = cost.sparse_weights(weights, footprint, problem.images * tiles, target)
        planes = problem.groups * problem.planes
        copied = panels * planes * held[0]
        moved = problem.images * height * width * (planes + problem.outputs) * problem.itemsize
        cycles = cost.overlapped(problem.images * arithmetic, memory)
        cycles += cost.sparse_packing(copied, ceil_div(held[1], self.lanes), is_shared, target)
        cycles += cost.sparse_spill(moved, target)
        return Cut(rows, tile, band, held, groups, is_flat, is_shared, cycles)

    def aligned(self, lines: int, pitch: int, is_flat: bool) -> tuple[int, int]:
        """A plane, padded so that its vectors are aligned where that takes little more."""
        padded = round_up(pitch, self.lanes)
        if not is_flat:
            return lines, padded if padded <= 1.15 * pitch else pitch
        taller = range(lines, lines + lines // 4 + 1)
        return next((n for n in taller if n * pitch % self.lanes == 0), lines), pitch
