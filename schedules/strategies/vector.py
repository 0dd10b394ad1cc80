"""The schedule for all but contractions: vectors along the axis where memory is contiguous.

It serves elementwise stages, pooling, depthwise convolution, reductions, stencils and scans.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...dialects.element import itemsize
from ...dialects.index import Index, Var
from ...dialects.te.expression import Load, Reduction
from ...dialects.te.layout import Layout
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import Rewriter, loads, reductions, walk
from ...runtime.rounding import ceil_div
from ...targets.target import Target
from ..analysis import access, cost
from ..analysis.legality import independent_axes
from ..strategy import Choice, Task

_LARGEST_UNROLLED = 64
_LONGEST_WINDOW = 7
# In elements.
_CACHE_LINE = 16
_SCAN_RUN = 256
# Independent vectors that hide the latency of a running sum, or of a long formula.
_CHAINS = 4
# A window this tall reads more for each result than L2 can deliver.
_TALL_WINDOW = 5


def streaming(order: Sequence[int], dtype: str, target: Target) -> Schedule:
    """Loops in this order, with vectors along the last."""
    loops = [Loop((axis,)) for axis in order[:-1]]
    for last in order[-1:]:
        lanes = target.vector_bytes // itemsize(dtype)
        loops += _vector_loops((last,), lanes, lanes)
    return Schedule(tuple(loops), "vector")


def _vector_loops(axes: tuple[int, ...], step: int, lanes: int) -> list[Loop]:
    unrolled = [Loop(axes, lanes, Mark.UNROLL)] if step > lanes else []
    return [Loop(axes, step), *unrolled, Loop(axes, 1, Mark.VECTOR)]


def _access_cost(index: Index, axis: Var, lanes: int) -> float:
    stride = index.stride(axis)
    if stride is None and not access.is_loaded([index]):
        # Blocks of whole vectors, as in packed panels, leave each vector evenly spaced.
        lane, vector = Var("lane", lanes), Var("vector", ceil_div(axis.extent, lanes))
        stride = index.substitute({axis: vector.index * lanes + lane.index}).stride(lane)
    if stride is None:
        return 2 if access.mean_stride(index, axis) <= 1 else 2 * lanes
    return 1 if stride in (0, 1) else 3 if abs(stride) <= 4 else 1.5 * lanes


def _repackable(node: Load, axis: Var) -> int | None:
    """The one axis of a constant that follows this axis, which a layout can make innermost."""
    if node.tensor.constant is None or node.tensor.layout is not None:
        return None
    moving = [number for number, index in enumerate(node.indices) if axis in index.variables]
    return (
        moving[0] if len(moving) == 1 and not access.is_loaded([node.indices[moving[0]]]) else None
    )


def _are_steady(indices: Sequence[Index], axis: Var, period: int) -> bool:
    """Whether the indices stay the same throughout each period of the axis."""
    whole, part = Var("whole", ceil_div(axis.extent, period)), Var("part", period)
    rewrite = Rewriter({axis: whole.index * period + part.index})
    return not any(part in rewrite.index(index).variables for index in indices)


class _Facts:
    """What holds for a stage whatever region of it is computed."""

    def __init__(self, stage: Stage, vector_bytes: int) -> None:
        self.axes = stage.all_axes
        self.reductions = [r for r in stage.reductions if r.condition is None]
        self.rare = [r for r in stage.reductions if r.condition is not None]
        self.offsets = {node: access.offset(node) for node in access.usual_loads(stage)}
        self.result = access.result_offset(stage) if stage.scatter is None else Index.of(0)
        inner = [update for reduction in self.reductions for update in reduction.updates]
        hot = [n.dtype for n in walk(inner or stage.roots) if n.dtype != "bool" and n.variables]
        widest = max(map(itemsize, hot or [stage.results[0].dtype]))
        # 64-bit values beside a narrower result are indices, which should not halve the lanes.
        is_incidental = widest == 8 and itemsize(stage.results[0].dtype) < 8
        self.lanes = max(vector_bytes // (4 if is_incidental else widest), 1)
        # A loop's bounds must be the same throughout a tile.
        bounds = [index for reduction in stage.reductions for index in reduction.bounds]
        varying = {variable for index in bounds for variable in index.variables}
        self.fixed = {n for n, a in enumerate(self.axes) if a in varying or n == stage.scan_axis}
        self.periods = {
            number: period
            for number, period in access.periods(stage).items()
            if number != stage.scan_axis and _are_steady(bounds, self.axes[number], period)
        }
        if math.prod(self.periods.values()) > _LARGEST_UNROLLED:
            self.periods = {}
        # Elements that are unrolled together share much of their work.
        shared: float = math.prod(self.periods.values()) ** 0.9
        self.epilogue = access.operation_count(stage.roots, with_reductions=False)
        self.operations: float = access.operation_count(stage.roots) / shared + 1
        summed = self.axes[len(stage.axes) :]
        self.repeats = {node: access.volume(node, summed) / shared for node in self.offsets}
        self.costs = [self._instructions(axis, axis in summed) for axis in self.axes]

    def _instructions(self, axis: Var, is_summed: bool) -> float:
        """For one vector along this axis."""
        total = self.operations + (
            0 if is_summed else _access_cost(self.result, axis, self.lanes) - 1
        )
        for node, offset in self.offsets.items():
            if axis.extent > 1 and _repackable(node, axis) is None:
                total += self.repeats[node] * (_access_cost(offset, axis, self.lanes) - 1)
        return total


@dataclass
class _Tile:
    """`steps` of some unrolled axes, by `vectors` along the axes of `group`."""

    steps: dict[int, int]
    sums: list[Loop]
    group: tuple[int, ...] = ()
    vectors: int = 1
    name: str = "scalar"


class _Plan:
    def __init__(self, task: Task) -> None:
        self.task, self.stage, self.rank = task, task.stage, len(task.stage.axes)
        self.facts = access.remembered(self.stage, _Facts, task.target.vector_bytes)
        self.axes, self.lanes = self.facts.axes, self.facts.lanes
        self.extents = [*task.extents, *(axis.extent for axis in self.axes[self.rank :])]
        self.is_guarded = any(node.fill is not None for node in self.facts.offsets)

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def cost(self, number: int | None, extents: Sequence[int]) -> float:
        """Instructions for one element, with vectors along this axis."""
        if number is None:
            return self.facts.operations
        used = extents[number] / ceil_div(extents[number], self.lanes)
        return self.facts.costs[number] / used + 8 * (number >= self.rank)

    def vector_axis(self) -> int | None:
        """The same for every region of the stage, so that none sums in another order."""
        facts, extents = self.facts, [axis.extent for axis in self.axes]
        candidates = [n for n in self.stage.results[0].storage.axes[::-1] if n not in facts.fixed]
        if len(facts.reductions) == 1 and facts.reductions[0].combined and not facts.rare:
            candidates += [] if facts.reductions[0].bounds else range(self.rank, len(self.axes))
        options = [number for number in candidates if extents[number] > 1 and self.lanes > 1]
        best = min([*options, None], key=lambda number: self.cost(number, extents))
        return best if best is None or self.extents[best] > 1 else None

    def repack(self, axis: Var) -> None:
        """Lay constants out so that the vector axis runs along them."""
        for tensor, node in {node.tensor: node for node in self.facts.offsets}.items():
            last = _repackable(node, axis)
            if last is not None and self.facts.offsets[node].stride(axis) != 1:
                layout = Layout.of([*(a for a in range(tensor.rank) if a != last), last])
                access.redirect(self.stage, tensor, access.copy_of(tensor, "", None, layout))

    def contiguous(self, order: Sequence[int], among: Sequence[Index]) -> tuple[int, ...]:
        """The last axis, and as many before it as every access walks together with it."""
        group: tuple[int, ...] = (order[-1],)
        for number in () if self.is_guarded else reversed(order[:-1]):
            inner, outer = self.axes[group[0]], self.axes[number]
            strides = [(index.stride(inner), index.stride(outer)) for index in among]
            joins = all(a is not None and b == a * inner.extent for a, b in strides)
            is_free = number not in self.facts.fixed and number not in self.facts.periods
            if not joins or not is_free or self.extents[group[0]] != inner.extent:
                break
            group = (number, *group)
        return group

    def sum_order(self, reduction: Reduction) -> list[int]:
        """The axes of a reduction, in the order in which its operand lies in memory."""
        numbers = [self.axes.index(axis) for axis in reduction.axes]
        read = [node for node in loads(reduction.updates) if node.tensor.constant is None]
        if reduction.combined is None or reduction.bounds or not read:
            return numbers
        offset = self.facts.offsets[read[0]]
        numbers = [number for number in numbers if self.extents[number] > 1]
        return sorted(numbers, key=lambda number: -access.mean_stride(offset, self.axes[number]))

    def tile(self, vector: int | None, order: Sequence[int]) -> _Tile:
        facts = self.facts
        steps = {axis: period for axis, period in facts.periods.items() if axis in order}
        tile = _Tile(steps, [Loop((n,)) for r in facts.reductions for n in self.sum_order(r)])
        if vector is None:
            return tile
        if vector >= self.rank:
            (reduction,) = facts.reductions
            others = [number for number in self.sum_order(reduction) if number != vector]
            read = [facts.offsets[node] for node in loads(reduction.updates)]
            group = self.contiguous([*others, vector], read)
            step = self.lanes * max(min(_CHAINS, self.size(group) // self.lanes), 1)
            tile.sums = [Loop((number,)) for number in others if number not in group]
            tile.sums += _vector_loops(group, step, self.lanes)
            tile.name = "vector reduction"
            return tile
        tile.name, tile.group = "vector", (vector,)
        if self.extents[vector] % self.lanes and self.extents[vector] < 8 * self.lanes:
            tile.group = self.contiguous([*order, vector], [*facts.offsets.values(), facts.result])
        if not steps:
            self.jam(tile, [n for n in order if n not in tile.group and n not in facts.fixed])
        return tile

    def jam(self, tile: _Tile, free: Sequence[int]) -> None:
        """Widen the tile until it has enough independent work to keep the core busy."""
        registers = self.task.target.vector_registers
        outermost = [r for r in access.outer_reductions(self.stage) if r.condition is None]
        budget = _CHAINS if self.facts.epilogue > cost.LONG_FORMULA else 1
        window = None
        if outermost:
            accumulators = sum(len(reduction.inits) for reduction in self.facts.reductions)
            budget = max(min(registers // 2 // accumulators, 8), 1)
            window = None if reductions(outermost[0].updates) else self.window(free, outermost[0])
        if window is not None:
            # Neighbouring windows share loads, if a row of taps stays in registers.
            number, tap = window
            taps = self.extents[tap]
            if taps <= _LONGEST_WINDOW and tile.sums[-1:] == [Loop((tap,))]:
                tile.sums[-1] = Loop((tap,), 1, Mark.UNROLL)
                budget = min(budget, max(registers - 2 * taps + 1, 4))
            tile.steps[number] = cost.even_step(self.extents[number], budget)
            budget //= tile.steps[number]
        tile.vectors = cost.even_step(ceil_div(self.size(tile.group), self.lanes), budget)
        if window is None and free and budget // tile.vectors > 1:
            tile.steps[free[-1]] = cost.even_step(self.extents[free[-1]], budget // tile.vectors)

    def window(self, order: Sequence[int], reduction: Reduction) -> tuple[int, int] | None:
        """The innermost axis along which a window slides, and the window's own axis."""
        indices = [index for node in loads(reduction.updates) for index in node.indices]
        for number in () if reduction.bounds else reversed(order):
            for index in indices:
                taps = [axis for axis in reduction.axes if index.stride(axis)]
                if index.stride(self.axes[number]) and taps and not access.is_loaded([index]):
                    return number, self.axes.index(taps[0])
        return None

    def choice(self) -> Choice:
        stage, vector = self.stage, self.vector_axis()
        cycles = self.cost(vector, self.extents) * self.size(range(self.rank)) / cost.PIPES
        order = [n for n in stage.results[0].storage.axes if self.extents[n] > 1 and n != vector]
        tile = self.tile(vector, order)
        outer = [Loop((n,), tile.steps.get(n, 1)) for n in order if n not in tile.group]
        inner = [Loop(loop.axes, 1, Mark.UNROLL) for loop in outer if loop.step > 1]
        if tile.group:
            first, *rest = _vector_loops(tile.group, tile.vectors * self.lanes, self.lanes)
            outer, inner = [*outer, first], [*inner, *rest]
        if tile.group and not self.facts.reductions and stage.is_pure:
            outer = self.transposing(outer)
        if tile.group and tile.steps and self.facts.reductions:
            outer = self.blocked(outer)
        # Axes that this region is one element of: other regions may be wider.
        single = [Loop((n,)) for n in range(self.rank) if self.extents[n] == 1 < stage.shape[n]]
        shared, ordered = [*single, *outer], []
        if stage.scan_axis is not None:
            free, scan = set(independent_axes(stage)), Loop((stage.scan_axis,))
            ordered = [scan, *(s for s in shared if s != scan and not free.issuperset(s.axes))]
            shared = [loop for loop in shared if loop not in ordered]
            if tile.group and shared[-1:] == outer[-1:]:
                # Each step takes a run of vectors, since the next step's may lie far away.
                run = cost.even_step(self.size(tile.group), _SCAN_RUN, shared[-1].step)
                is_dense = self.facts.result.stride(self.axes[tile.group[-1]]) == 1
                if is_dense and run > shared[-1].step:
                    shared, ordered = [*shared[:-1], Loop(tile.group, run)], [*ordered, shared[-1]]
        if self.task.threaded:
            shared = self.threaded(shared, cycles, is_innermost=not ordered)
        if vector is not None:
            self.repack(self.axes[vector])
        rare = [Loop((self.axes.index(axis),)) for r in self.facts.rare for axis in r.axes]
        return Choice(Schedule((*shared, *ordered, *tile.sums, *rare, *inner), tile.name), cycles)

    def transposing(self, loops: list[Loop]) -> list[Loop]:
        """Where each lane has a cache line of its own, walk along those lines before moving on."""
        *outer, vectors = loops
        whole = [index for n, index in self.facts.offsets.items() if n.tensor.constant is None]
        for index in (self.facts.result, *whole):
            across = access.mean_stride(index, self.axes[vectors.axes[-1]])
            strides = [access.mean_stride(index, self.axes[loop.axes[0]]) for loop in outer]
            if _CACHE_LINE <= across < math.inf and 1 in strides:
                along = outer.pop(strides.index(1))
                return [*outer, vectors, along]
        return loops

    def blocked(self, loops: list[Loop]) -> list[Loop]:
        """Windows overlap. Take few enough channels at once that their rows stay in L1."""
        *pixels, channels = loops
        height = max(axis.extent for axis in self.axes[self.rank :])
        read = sum(node.tensor.bytes for node in self.facts.offsets if node.tensor.constant is None)
        rows = math.prod(self.axes[loop.axes[0]].extent for loop in pixels[:-1])
        rows *= math.prod(e for n, e in enumerate(self.stage.shape) if self.extents[n] == 1)
        per_channel = (height + 1) * max(read, 1) / rows / self.size(channels.axes)
        block = max(int(self.task.target.l1_bytes * 0.7 / per_channel), self.lanes * _CHAINS)
        block = cost.even_step(self.size(channels.axes), block, math.lcm(channels.step, 16))
        if block >= self.size(channels.axes) or height < _TALL_WINDOW or not self.is_guarded:
            return loops
        outer, inner = pixels[:-2], pixels[-2:]
        if len(inner) == 2 and inner[0].step == 1 and self.task.threaded:
            band = cost.even_step(
                self.size(inner[0].axes), min(14, ceil_div(self.size(inner[0].axes), 2))
            )
            outer += [Loop(inner[0].axes, band)] * (band > 1)
        return [*outer, Loop(channels.axes, block), *inner, *[channels] * (block > channels.step)]

    def threaded(self, loops: list[Loop], cycles: float, is_innermost: bool) -> list[Loop]:
        """A task should be worth its index arithmetic, so a long innermost loop runs in chunks."""
        counts = [ceil_div(self.size(loop.axes), loop.step) for loop in loops]
        marked = cost.threaded(loops, counts, cycles)
        if not (is_innermost and marked and marked[-1].mark is Mark.PARALLEL):
            return marked
        last, tasks = loops[-1], math.prod(counts[:-1])
        if tasks >= cost.ENOUGH_TASKS // 4:
            return [*marked[:-1], last]
        chunk = cost.even_step(counts[-1], counts[-1] * tasks // cost.ENOUGH_TASKS)
        if chunk == 1:
            return marked
        return [*marked[:-1], Loop(last.axes, last.step * chunk, Mark.PARALLEL), last]


def vectorised(task: Task) -> Choice | None:
    if task.stage.scatter is not None or not math.prod(task.extents):
        return None
    return _Plan(task).choice()
