"""The contraction schedule: one for conv, dense and matmul, in every precision.

It keeps a tile of accumulators in registers, *rows* by vectors of *columns*. One operand is
broadcast along the columns, and the other is streamed from packed panels. The multiply-accumulate
is an intrinsic that matches the term, or the term itself on plain vectors. Whatever follows the sum
in the stage's body runs on the tile before its one store.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile, takewhile

from ..dialects import te
from ..dialects.element import itemsize
from ..dialects.index import Division, Var
from ..dialects.te.expression import Expr, Load, Reduction
from ..dialects.te.layout import Layout
from ..dialects.te.schedule import Loop, Mark, Schedule
from ..dialects.te.stage import Stage
from ..dialects.te.traversal import Rewriter, loads
from ..errors import Error
from ..targets.intrinsics import INTRINSICS, Intrinsic
from ..targets.target import Target
from . import access, choices, cost
from .strategy import Choice, Task

# Fewer columns than this leave most of a vector idle; the other schedule does better.
_FEWEST_COLUMNS = 4
# Rows that are not evenly spaced each take an address register.
_ADDRESS_REGISTERS = {"x86_64": 8, "aarch64": 14, "arm": 6, "c": 8}


@dataclass(frozen=True)
class Contraction:
    """A stage seen as a sum over `reduction` of a `term` of two loads.

    `column` is the axis that only `streamed` follows. In a grouped convolution `broadcast` follows
    it too, but changes just once in `group` columns.
    """

    reduction: Reduction
    term: Expr
    broadcast: Load
    streamed: Load
    column: int
    group: int


def recognise(stage: Stage) -> Contraction | None:
    found = stage.reductions
    combined = found[0].combined if len(found) == 1 and not found[0].bounds else None
    if combined is None or combined[0] != "add" or not stage.is_pure:
        return None
    operands = loads([combined[1]])
    if len(operands) != 2 or any(access.is_loaded(node.indices) for node in operands):
        return None
    options = []
    for broadcast, streamed in operands, operands[::-1]:
        for number, axis in enumerate(stage.axes):
            group = _group(broadcast, axis)
            if axis in streamed.variables and group >= _FEWEST_COLUMNS and streamed.fill is None:
                is_packed = streamed.tensor.storage.is_blocked
                rank = is_packed, streamed.tensor.constant is not None, group >= 8, number
                options.append(
                    (rank, Contraction(found[0], combined[1], broadcast, streamed, number, group))
                )
    return max(options, key=lambda option: option[0])[1] if options else None


def _group(node: Load, axis: Var) -> int:
    """For how many steps of the axis a load stays the same."""
    group = axis.extent
    for atom, _ in (term for index in node.indices for term in index.terms):
        if axis in atom.variables:
            by_groups = isinstance(atom, Division) and not atom.is_remainder
            if not (by_groups and isinstance(atom, Division) and atom.dividend.atom is axis):
                return 1
            group = atom.divisor if group == axis.extent else math.gcd(group, atom.divisor)
    return group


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
    # The narrow cores that have 16-byte vectors hide little behind their arithmetic.
    return busiest + (0.05 if vector_bytes > 16 else 0.7) * (loading + 2)


def _parts(extent: int, step: int) -> list[tuple[int, int]]:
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


class _Plan:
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

    def tiles(self) -> Iterator[Tile]:
        """Every tile that fits in the registers. Packed weights have fixed their width."""
        packed = [step for _, step in self.found.streamed.tensor.storage.order if step > 1]
        columns = min(self.found.group, self.extents[self.found.column])
        units = list(self.units())
        depth = self.size(self.sums[-1:])

        def instructions(unit: Unit) -> float:
            """Steps that do not fill the unit are taken one by one, on plain vectors."""
            whole, tail = divmod(depth, unit.depth)
            return (whole * unit.cost + tail * units[0].cost) / unit.lanes - 1e-6 * unit.depth

        for unit in [min(units, key=instructions)]:
            widths = range(unit.lanes, min(columns + unit.lanes, 8 * unit.lanes + 1), unit.lanes)
            for width in [self.packed_width()] if packed else widths:
                vectors = -(-width // unit.lanes)
                # With none to spare, LLVM's allocator is apt to spill inside the loop.
                free = self.target.vector_registers - 1 - max(unit.spare_registers, 1)
                most = max((free - vectors * unit.streamed_registers) // vectors, 1)
                if most == 1 and self.size(self.rows) > 1 and width > unit.lanes and not packed:
                    continue
                for axes in {tuple(self.rows[-1:]): None, tuple(self.rows): None}:
                    even = all(self.follows(a, b) for a, b in zip(axes, axes[1:], strict=False))
                    # 32-bit ARM has no room for an offset in a vector load.
                    is_addressed = not even or self.target.architecture == "arm"
                    limit = _ADDRESS_REGISTERS[self.target.architecture] if is_addressed else 14
                    for rows in range(min(most, limit, self.size(axes)), 0, -1):
                        cycles = self.cycles(unit, axes, rows, width) * (1 if even else 1.03)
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
        for height, down in _parts(self.size(axes), rows):
            for breadth, across in _parts(columns, width):
                vectors = -(-breadth // unit.lanes)
                step = _step_cycles(height, vectors, unit, self.target.vector_bytes)
                # The epilogue, and a mispredicted exit from the loop.
                total += down * across * (steps * step + 2 * height * vectors + 12)
        others = self.size([*self.batch, *self.rows]) // self.size(axes)
        return total * others * (self.extents[found.column] / columns)

    def sum_loops(self, unit: Unit) -> list[Loop]:
        """Axes that the broadcast operand holds end to end become one loop."""
        group, outer = (self.sums[-1],), self.sums[:-1]
        whole_steps = self.extents[group[0]] % unit.depth == 0
        while outer and whole_steps and self.follows(outer[-1], group[0]):
            group = (outer.pop(), *group)
        loops = [Loop((number,)) for number in outer]
        # A reshaped operand is divided by a constant: step by that, and the division is gone.
        divisors = {
            atom.divisor
            for atom in self.offset.atoms()
            if isinstance(atom, Division) and atom.dividend.atom is self.axes[group[-1]]
        }
        loops += [
            Loop(group, d)
            for d in sorted(divisors, reverse=True)
            if d % unit.depth == 0 and d > unit.depth
        ]
        if unit.intrinsic is None:
            return [*loops, Loop(group)]
        return [*loops, Loop(group, unit.depth), Loop(group, 1, Mark.TENSORIZE)]

    def chunk(self, tile: Tile) -> int:
        """How many rows to finish, over all panels, before the next.

        Each chunk reads all the weights, and each panel reads all the chunk: keep one of the two in
        L2, and stream the other.
        """
        found, rows, l2 = self.found, self.size(self.rows), self.target.l2_bytes
        whole_rows = math.prod(self.axes[number].extent for number in self.rows)
        batches = math.prod(self.axes[number].extent for number in self.batch)
        row_bytes = max(
            min(found.broadcast.tensor.bytes / batches / whole_rows, self.size(self.sums) * 4), 1
        )
        weights = self.size([*self.sums, found.column]) * itemsize(found.streamed.dtype)
        if weights <= l2 // 2:
            return int(min(self.target.l1_bytes / 2 / row_bytes, max(rows / cost.ENOUGH_TASKS, 1)))
        return rows if rows * row_bytes <= l2 * 0.6 else int(l2 * 0.4 / row_bytes)

    def schedule(self, tile: Tile) -> Schedule:
        found, column, unit = self.found, (self.found.column,), tile.unit
        outer = [Loop((number,)) for number in self.batch]
        chunk, inside = max(self.chunk(tile), 1), list[Loop]()
        chunk = choices.pick("chunk", self.stage, chunk, lambda: choices.scaled(chunk))
        walked = [(number,) for number in self.rows if number not in tile.row_axes]
        walked += [tile.row_axes] if tile.row_axes else []
        for position, axes in enumerate(walked):
            below = math.prod(self.size(later) for later in walked[position + 1 :])
            least = tile.rows if axes == tile.row_axes else 1
            step = cost.even_step(self.size(axes), chunk // below, least)
            if inside or step >= self.size(axes):
                inside.append(Loop(axes, least))
            elif step == least:
                outer.append(Loop(axes, least))
            else:
                outer.append(Loop(axes, step))
                inside.append(Loop(axes, least))
        if found.group < self.axes[found.column].extent and found.group > tile.columns:
            outer.append(Loop(column, found.group))
        outer += [
            Loop(
                column,
                min(
                    tile.columns,
                    max(found.group, unit.lanes)
                    if found.group == self.axes[found.column].extent
                    else found.group,
                ),
            ),
            *inside,
        ]
        if self.task.threaded:
            counts = [-(-self.size(loop.axes) // loop.step) for loop in outer]
            outer = cost.threaded(outer, counts, tile.cycles)
        inner = [Loop(tile.row_axes, 1, Mark.UNROLL)] if tile.rows > 1 else []
        if min(step.step for step in outer if step.axes == column) > unit.lanes:
            inner.append(Loop(column, unit.lanes, Mark.UNROLL))
        inner.append(Loop(column, 1, Mark.VECTOR))
        name = unit.intrinsic.name if unit.intrinsic else None
        weights = found.streamed.tensor
        prefetch = weights.bytes > self.target.l2_bytes // 2 and self.size(self.rows) > tile.rows
        prefetch = choices.pick("prefetch", self.stage, prefetch, choices.switch)
        label = f"{name or 'contraction'} {tile.rows}x{tile.columns}"
        return Schedule((*outer, *self.sum_loops(unit), *inner), label, name, prefetch=prefetch)

    def pack(self, tile: Tile) -> None:
        """Copy the streamed operand into panels, in the order in which the loops read it."""
        found, stage, unit = self.found, self.stage, tile.unit
        axes = [self.axes[number] for number in (*self.batch, *self.sums, found.column)]
        column, depth = len(axes) - 1, len(axes) - 2
        order = [(number, 1) for number in range(len(self.batch))]
        grouped = found.group < axes[-1].extent
        order += [(column, found.group)] * (grouped and found.group > tile.columns)
        width = min(tile.columns, found.group) if grouped else tile.columns
        order += [(column, width)]
        order += [(number, 1) for number in range(len(self.batch), depth)]
        if unit.depth > unit.run and width > unit.lanes:
            order += [(depth, unit.depth), (column, unit.lanes)]
        order += [(depth, unit.run), (column, 1)] + [(depth, 1)] * (unit.run > 1)
        packed = te.compute(
            [axis.extent for axis in axes],
            lambda *i: Rewriter(dict(zip(axes, i, strict=True)))(found.streamed),
            name="pack",
            layout=Layout(tuple(order)),
        )
        assert packed.stage is not None
        packed.stage.sources = stage.sources
        stage.rewrite(known={found.streamed: packed[[axis.index for axis in axes]]})

    def transposed(self) -> bool:
        """Copy the broadcast operand, if its longest summed axis is far from contiguous."""
        node = self.found.broadcast
        longest = self.axes[max(self.sums, key=lambda number: self.extents[number])]
        own = [n for n, index in enumerate(node.indices) if index.stride(longest) == 1]
        stride = self.offset.stride(longest) or 0
        if min(stride, longest.extent) < 16 or len(own) != 1 or node.tensor.storage.is_blocked:
            return False
        source = node.tensor
        if source.stage is not None and source.stage.name == "halo":
            source = source.stage.inputs[0]
        old = node.tensor.storage
        order = Layout.of([*(axis for axis in old.axes if axis != own[0]), own[0]]).order
        copy = access.copy_of(
            source, "transpose", self.stage, Layout(order, old.halo, old.fill, True)
        )
        self.stage.rewrite(known={node: te.expression.load(copy, node.indices, node.fill)})
        return True


def tiled(task: Task) -> Choice | None:
    found = recognise(task.stage)
    if found is None or not math.prod(task.extents):
        return None
    plan, streamed = _Plan(task, found), found.streamed
    is_packed = streamed.tensor.storage.is_blocked
    if not is_packed and plan.transposed():
        return tiled(task)
    tile = min(plan.tiles(), key=lambda tile: tile.cycles)
    tile = choices.pick("tile", task.stage, tile, plan.ranked_tiles)
    if not is_packed:
        is_reused = streamed.tensor.constant is not None or plan.size(plan.rows) >= 8
        stride: int | None = access.offset(streamed).stride(plan.axes[found.column])
        if not is_reused and stride != 1:
            return None
        if is_reused:
            schedule = plan.schedule(tile)
            plan.pack(tile)
            return Choice(schedule, tile.cycles)
    return Choice(plan.schedule(tile), tile.cycles)
