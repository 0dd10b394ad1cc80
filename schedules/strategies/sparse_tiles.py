"""How to cut a sparse product into tiles and panels, and what each way should cost."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ...runtime.rounding import ceil_div, round_up
from ...targets.target import Target
from ..analysis import cost

# A mispredicted exit from a row's loop, and the loads that the next row then waits for.
_ROW_CYCLES = 30
# With fewer panels than this, threads share out the rows too, and a kernel before them packs.
_ENOUGH_PANELS = 12
# Longer tiles gain nothing, and take longer to compile.
_MOST_VECTORS = 16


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


@dataclass(frozen=True)
class Tiling:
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


@lru_cache(maxsize=256)
def best_tiling(problem: Problem, target: Target) -> Tiling:
    return min(_Model(problem, target).tilings(), key=lambda tiling: tiling.cycles)


def _parts(extent: int, step: int) -> list[tuple[int, int]]:
    """The size and the count of the whole steps, and of the tail."""
    return [(step, extent // step), *[(extent % step, 1)] * (extent % step > 0)]


def _missing(footprint: float, cache: int) -> float:
    """The share of loads, spread evenly over the footprint, that a cache does not hold."""
    return max(1 - 0.75 * cache / footprint, 0)


class _Model:
    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem, self.target = problem, target
        self.lanes = max(target.vector_bytes // problem.itemsize, 1)

    def vectors(self, height: int, width: int, is_flat: bool) -> int:
        return -(-height * width // self.lanes) if is_flat else height * ceil_div(width, self.lanes)

    def tilings(self) -> Iterator[Tiling]:
        problem, (height, width) = self.problem, self.problem.pixels
        for rows in (rows for rows in (1, 2, 3, 4) if problem.block % rows == 0):
            # One row takes its operands straight from memory; more keep a register for each weight.
            most = min((self.target.vector_registers - 1 - rows) // rows, _MOST_VECTORS)
            tiles = [((1, count * self.lanes), False) for count in range(1, most + 1)]
            tiles = [(tile, flat) for tile, flat in tiles if tile[1] < width]
            for lines in range(1, min(height, most * self.lanes) + 1):
                flat = problem.is_flat and lines > 1 and width % self.lanes > 0
                if self.vectors(lines, width, flat) <= most:
                    tiles.append(((lines, width), flat))
            for (tile, flat), thickness in itertools.product(tiles, (1, 2, 4, 8, 16)):
                if tile[0] * thickness < 2 * height and (thickness == 1 or problem.reach[0]):
                    yield self.tiling(rows, tile, min(tile[0] * thickness, height), flat)

    def tiling(self, rows: int, tile: tuple[int, int], lines: int, is_flat: bool) -> Tiling:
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
        turns = problem.block // rows
        arithmetic, tiles = 0.0, 0
        for (high, m), (wide, n) in itertools.product(*map(_parts, problem.pixels, tile)):
            vectors = self.vectors(high, wide, is_flat)
            step = self.step_cycles(rows, vectors, high * wide, footprint, is_aligned)
            row = _ROW_CYCLES / (3 if problem.planes <= 4 else 1) + 3 * rows * vectors
            arithmetic += m * n * (problem.steps * turns * step + problem.outputs / rows * row)
            tiles += m * n

        # Weights come from memory once, and then again for each tile from wherever they fit.
        weights = problem.steps * (problem.block * problem.itemsize + 4)
        again = _missing(weights + footprint, target.l2_bytes) * (problem.images * tiles - 1)
        memory = weights * (1 / cost.MEMORY_BANDWIDTH + again / cost.SHARED_BANDWIDTH)
        copied = panels * problem.groups * problem.planes * held[0]
        packing = copied * (2 + 2 * ceil_div(held[1], self.lanes)) + is_shared * cost.LAUNCH
        planes = problem.groups * problem.planes + problem.outputs
        moved = problem.images * height * width * planes * problem.itemsize
        spilled = moved * _missing(moved, target.l2_bytes) / cost.SHARED_BANDWIDTH
        cycles = cost.overlapped(problem.images * arithmetic, memory) + packing + spilled
        return Tiling(rows, tile, band, held, groups, is_flat, is_shared, cycles)

    def aligned(self, lines: int, pitch: int, is_flat: bool) -> tuple[int, int]:
        """A plane, padded so that its vectors are aligned where that takes little more."""
        padded = round_up(pitch, self.lanes)
        if not is_flat:
            return lines, padded if padded <= 1.15 * pitch else pitch
        taller = range(lines, lines + lines // 4 + 1)
        return next((n for n in taller if n * pitch % self.lanes == 0), lines), pitch

    def step_cycles(
        self, rows: int, vectors: int, pixels: int, footprint: int, is_aligned: bool
    ) -> float:
        """One step of the innermost loop: an offset, a weight for each row, and the products."""
        target = self.target
        # A load that crosses a cache line counts twice.
        split = 1 if is_aligned else 1 + target.vector_bytes / 64
        loads = (vectors * split + rows + 1) / cost.PIPES
        fetched = pixels * self.problem.itemsize + 48 * (not is_aligned)
        memory = fetched * (
            _missing(footprint, target.l1_bytes) / cost.L2_BANDWIDTH
            + _missing(footprint, target.l2_bytes) / cost.SHARED_BANDWIDTH
        )
        fused = target.has("fma") or target.architecture != "x86_64"
        arithmetic = rows * vectors * (1 if fused else 2) / cost.PIPES
        return cost.overlapped(max(cost.LATENCY, loads, arithmetic), memory) + 0.5
