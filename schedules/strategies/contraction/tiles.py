"""The tiles that fit in a target's registers, and what each should cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile, pairwise, takewhile

from ....dialects.element import itemsize
from ....dialects.index import Var
from ....dialects.te.stage import Stage
from ....dialects.te.traversal import Rewriter
from ....errors import Error
from ....runtime.rounding import ceil_div
from ....targets.intrinsics import INTRINSICS, Intrinsic
from ....targets.target import Target
from ...analysis import access, cost
from ...strategy import Task
from .recognition import Contraction

# Rows that are not evenly spaced each take an address register.
_ADDRESS_REGISTERS = {"x86_64": 8, "aarch64": 14, "arm": 6, "c": 8}
_MOST_ROWS = 14
_MOST_VECTORS = 8


@dataclass(frozen=True)
class Unit:
    """One multiply-accumulate: `lanes` sums, each `depth` steps on, in `cost` instructions.

    Its streamed operand holds `run` steps of one lane together.
    """

    lanes: int
    depth: int = 1
    cost: float = 1
    streamed_registers: int = 1
    spare_registers: int = 0
    intrinsic: Intrinsic | None = None
    run: int = 1


def _units(stage: Stage, found: Contraction, depth: Var, target: Target) -> Iterator[Unit]:
    """The term on plain vectors, and every intrinsic that matches it."""
    lanes = max(target.vector_bytes // itemsize(found.term.dtype), 2)
    is_fused = found.term.dtype.startswith("float") and (
        target.has("fma") or target.architecture != "x86_64"
    )
    operations = access.operation_count([found.term]) - 1 - is_fused
    yield Unit(lanes, cost=max(operations, 1), spare_registers=operations > 1)
    lane = Var("lane", found.group)
    term = Rewriter({stage.axes[found.column]: lane.index})(found.term)
    for intrinsic in INTRINSICS.values():
        if not intrinsic.available(target) or depth.extent < intrinsic.depth:
            continue
        try:
            matched = intrinsic.match(term, lane, depth)
        except Error:
            continue
        number = next(n for n, node in enumerate(matched) if lane in node.variables)
        shape, dtype = intrinsic.operands[number]
        registers = -(-math.prod(shape) * itemsize(dtype) // target.vector_bytes)
        run = next(n for n, (i, _) in enumerate(intrinsic.elements[number]) if i)
        yield Unit(
            intrinsic.lanes,
            intrinsic.depth,
            intrinsic.cost,
            registers,
            intrinsic.spare_registers,
            intrinsic,
            run,
        )


@cache
def _step_cycles(rows: int, vectors: int, unit: Unit, vector_bytes: int) -> float:
    """One step of the innermost loop, for a tile of this size."""
    streamed = vectors * unit.streamed_registers
    arithmetic = rows * vectors * unit.cost / cost.PIPES
    loading = max((rows + streamed) / cost.PIPES, streamed * vector_bytes / cost.L2_BANDWIDTH)
    # Accumulators just enough to cover the latency leave no slack for a late load.
    busiest = max(arithmetic, loading, cost.LATENCY * 1.2)
    # Loads are not quite free on a shared core, nor on the narrow ones with 16-byte vectors.
    return busiest + (0.25 if vector_bytes > 16 else 0.7) * (loading + 2)


def parts(extent: int, step: int) -> list[tuple[int, int]]:
    """The size and the count of the whole steps, and of the tail."""
    return [(step, extent // step), (extent % step, int(extent % step > 0))]


@dataclass(frozen=True)
class Tile:
    """`rows` along `row_axes`, walked as one, by `columns`."""

    unit: Unit
    row_axes: tuple[int, ...]
    rows: int
    columns: int
    cycles: float


class Tiling:
    """A contraction's axes by role: `batch` for both operands, `rows`, the column and `sums`."""

    def __init__(self, task: Task, found: Contraction) -> None:
        self.task, self.stage, self.target, self.found = task, task.stage, task.target, found
        self.axes, rank = self.stage.all_axes, len(self.stage.axes)
        self.extents = [*task.extents, *(axis.extent for axis in self.axes[rank:])]
        self.offset = access.offset(found.broadcast)
        order = [n for n in self.stage.results[0].storage.axes if n != found.column]
        order = [number for number in order if self.axes[number].extent > 1]
        self.batch = [n for n in order if self.axes[n] in found.streamed.variables]
        self.rows = [number for number in order if number not in self.batch]
        inner = [n for n in range(rank, len(self.axes)) if self.extents[n] > 1] or [rank]
        self.sums = sorted(inner, key=lambda n: -access.mean_stride(self.offset, self.axes[n]))

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def follows(self, outer: int, inner: int) -> bool:
        """Whether the broadcast operand runs on from one axis into the other."""
        stride = self.offset.stride(self.axes[inner])
        return (
            stride is not None
            and self.offset.stride(self.axes[outer]) == stride * self.extents[inner]
        )

    def units(self) -> Iterator[Unit]:
        return _units(self.stage, self.found, self.axes[self.sums[-1]], self.target)

    def cheapest_unit(self) -> Unit:
        units, depth = list(self.units()), self.size(self.sums[-1:])

        def instructions(unit: Unit) -> float:
            """Steps that do not fill the unit are taken one by one, on plain vectors."""
            whole, tail = divmod(depth, unit.depth)
            return (whole * unit.cost + tail * units[0].cost) / unit.lanes - 1e-6 * unit.depth

        return min(units, key=instructions)

    def tiles(self) -> Iterator[Tile]:
        """Every tile that fits in the registers. Packed weights have fixed their width."""
        unit, is_packed = self.cheapest_unit(), self.found.streamed.tensor.storage.is_blocked
        columns = min(self.found.group, self.extents[self.found.column], _MOST_VECTORS * unit.lanes)
        widths = range(unit.lanes, columns + unit.lanes, unit.lanes)
        # With none to spare, LLVM's allocator is apt to spill inside the loop.
        free = self.target.vector_registers - 1 - max(unit.spare_registers, 1)
        # Rows that are not evenly spaced cost 32-bit ARM an add each, in every step.
        uneven = 1.2 if self.target.architecture == "arm" else 1.03
        for width in [self.packed_width()] if is_packed else widths:
            vectors = ceil_div(width, unit.lanes)
            most = max((free - vectors * unit.streamed_registers) // vectors, 1)
            if most == 1 and self.size(self.rows) > 1 and width > unit.lanes and not is_packed:
                continue
            for axes in dict.fromkeys([tuple(self.rows[-1:]), tuple(self.rows)]):
                even = all(self.follows(a, b) for a, b in pairwise(axes))
                # 32-bit ARM has no room for an offset in a vector load.
                is_addressed = not even or self.target.architecture == "arm"
                limit = _ADDRESS_REGISTERS[self.target.architecture] if is_addressed else _MOST_ROWS
                for rows in range(min(most, limit, self.size(axes)), 0, -1):
                    cycles = self.cycles(unit, axes, rows, width) * (1 if even else uneven)
                    yield Tile(unit, axes, rows, width, cycles)

    def ranked_tiles(self) -> list[tuple[str, Tile]]:
        """For tuning: the best tile of each width and choice of row axes, and then the rest."""
        tiles = sorted(self.tiles(), key=lambda tile: tile.cycles)
        leaders = {(tile.columns, tile.row_axes): tile for tile in reversed(tiles)}.values()
        near = [tile for tile in tiles if tile.cycles < 1.3 * tiles[0].cycles]
        near.sort(key=lambda tile: tile not in leaders)
        return [(f"{t.rows}x{t.columns}" + " flat" * (len(t.row_axes) > 1), t) for t in near]

    def packed_width(self) -> int:
        node, axis = self.found.streamed, self.axes[self.found.column]
        own = [n for n, index in enumerate(node.indices) if axis in index.variables]
        order = dropwhile(lambda entry: entry[0] not in own, node.tensor.storage.order)
        steps = [step for _, step in takewhile(lambda entry: entry[0] in own, order) if step > 1]
        return min(steps, default=self.found.group)

    def cycles(self, unit: Unit, axes: Sequence[int], rows: int, width: int) -> float:
        found, steps = self.found, self.size(self.sums) / unit.depth
        columns = min(found.group, self.extents[found.column])
        total = 0.0
        for height, down in parts(self.size(axes), rows):
            for breadth, across in parts(columns, width):
                vectors = ceil_div(breadth, unit.lanes)
                step = _step_cycles(height, vectors, unit, self.target.vector_bytes)
                # The epilogue, and a mispredicted exit from the loop.
                total += down * across * (steps * step + 2 * height * vectors + 12)
        others = self.size([*self.batch, *self.rows]) // self.size(axes)
        return total * others * (self.extents[found.column] / columns)
