"""The schedule for all but contractions: vectors along the axis where memory is contiguous.

It serves elementwise stages, pooling, depthwise convolution, reductions, stencils and scans.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...dialects.element import itemsize
from ...dialects.index import Var
from ...dialects.te.expression import Reduction
from ...dialects.te.layout import Layout
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import loads, reductions
from ...runtime.extents import is_wide
from ...runtime.rounding import ceil_div
from ...runtime.sizes import hint
from ...targets.target import Target
from ..analysis import access, cost
from ..analysis.legality import independent_axes
from ..copies import Reordered
from ..strategy import Proposal, Request, Strategy, vector_loops
from .vector_axis import AxisChooser, repackable

_LONGEST_WINDOW = 7
# In elements.
_CACHE_LINE = 16
_SCAN_RUN = 256
# Independent vectors that hide the latency of a running sum, or of a long formula.
_CHAINS = 4
# A window this tall reads more for each result than L2 can deliver.
_TALL_WINDOW = 5
# The fewest steps along an open axis that make a task.
_OPEN_CHUNK = 8


def match(stage: Stage, target: Target) -> Strategy:
    return _Vector(stage, target)


def streaming(order: Sequence[int], dtype: str, target: Target) -> Schedule:
    """Loops in this order, with vectors along the last."""
    loops = [Loop((axis,)) for axis in order[:-1]]
    lanes = target.lanes(itemsize(dtype))
    width = lanes * _least_vectors(target)
    for last in order[-1:]:
        loops += [Loop((last,), width), *vector_loops((last,), width, lanes)]
    return Schedule(tuple(loops), "vector")


def _least_vectors(target: Target) -> int:
    """In a short loop's body. A core that issues one instruction at a time pays for each turn."""
    return _CHAINS if target.is_microcontroller else 1


class RowScatter(Strategy):
    """A scatter of whole rows takes them in order, a vector at a time."""

    def propose(self, request: Request) -> Proposal:
        order, dtype = range(len(self.stage.axes)), self.stage.results[0].dtype
        return Proposal(streaming(order, dtype, self.target))


@dataclass
class _Tile:
    """`steps` of some unrolled axes, by `vectors` along the axes of `group`."""

    steps: dict[int, int]
    sums: list[Loop]
    group: tuple[int, ...] = ()
    vectors: int = 1
    name: str = "scalar"


class _Vector(AxisChooser):
    def propose(self, request: Request) -> Proposal:
        """From the outside in: loops that threads may share, a scan's, the sums, then the tile."""
        stage, vector = self.stage, self.vector_axis(request)
        order = [n for n in stage.results[0].storage.axes if request.is_wide(n) and n != vector]
        tile = self.tile(request, vector, order)
        outer = [Loop((n,), tile.steps.get(n, 1)) for n in order if n not in tile.group]
        inner = [Loop(loop.axes, 1, Mark.UNROLL) for loop in outer if loop.step > 1]
        if tile.group:
            width = tile.vectors * self.lanes
            outer = self.with_vectors(request, tile, outer, Loop(tile.group, width))
            inner += vector_loops(tile.group, width, self.lanes)
        # Axes that this region is one element of: other regions may be wider.
        wide = [n for n in range(self.rank) if is_wide(stage.shape[n])]
        single = [Loop((n,)) for n in wide if not request.is_wide(n)]
        free, ordered = self.around_scan(request, tile, [*single, *outer])
        if request.is_shared(self.cycles(request), self.target):
            free = cost.threaded(free, request.counts(free)) if ordered else _chunked(request, free)
        rare = [Loop((self.axes.index(axis),)) for r in self.rare for axis in r.axes]
        schedule = Schedule((*free, *ordered, *tile.sums, *rare, *inner), tile.name)
        return Proposal(schedule, () if vector is None else (*self.repacked(self.axes[vector]),))

    def repacked(self, axis: Var) -> Iterator[Reordered]:
        """Constants, laid out so that the vector axis runs along them."""
        for tensor, node in {node.tensor: node for node in self.offsets}.items():
            last = repackable(node, axis)
            if last is not None and self.offsets[node].stride(axis) != 1:
                layout = Layout.of([*(a for a in range(tensor.rank) if a != last), last])
                yield Reordered.of(self.stage, tensor, layout)

    def sum_order(self, reduction: Reduction) -> list[int]:
        """The axes of a reduction, in the order in which its operand lies in memory."""
        numbers = [self.axes.index(axis) for axis in reduction.axes]
        read = [node for node in loads(reduction.updates) if node.tensor.constant is None]
        if reduction.combined is None or reduction.bounds or not read:
            return numbers
        offset = self.offsets[read[0]]
        numbers = [number for number in numbers if is_wide(self.axes[number].extent)]
        return sorted(numbers, key=lambda number: -access.mean_stride(offset, self.axes[number]))

    def tile(self, request: Request, vector: int | None, order: Sequence[int]) -> _Tile:
        steps = {axis: period for axis, period in self.periods.items() if axis in order}
        sums = [number for reduction in self.reductions for number in self.sum_order(reduction)]
        if vector is None:
            return _Tile(steps, [Loop((number,)) for number in sums])
        if vector >= self.rank:
            return _Tile(steps, self.vector_sums(request, vector, sums), name="vector reduction")
        tile = _Tile(steps, [Loop((number,)) for number in sums], (vector,), name="vector")
        extent = request.extents[vector]
        # Its tail would be much of the work.
        if request.is_open([vector]) or (extent % self.lanes and extent < 8 * self.lanes):
            tile.group = self.contiguous(request, [*order, vector], self.accesses)
        if not steps:
            self.jam(request, tile, [n for n in order if n not in (*tile.group, *self.fixed)])
        return tile

    def vector_sums(self, request: Request, vector: int, sums: Sequence[int]) -> list[Loop]:
        """The loops of the reductions, with a few chains of vectors along one of their axes."""
        others = [number for number in sums if number != vector]
        if any(r.bounds for r in self.reductions):  # A history may be short, so takes one chain.
            width = self.lanes * (_CHAINS if self.stage.is_pure else 1)
            along = Loop((vector,), width), *vector_loops((vector,), width, self.lanes)
            return [*(Loop((number,)) for number in others), *along]
        read = [self.offsets[node] for node in loads(self.reductions[0].updates)]
        group = self.contiguous(request, [*others, vector], read)
        width = self.lanes * max(min(_CHAINS, request.size(group) // self.lanes), 1)
        loops = [Loop((number,)) for number in others if number not in group]
        return [*loops, Loop(group, width), *vector_loops(group, width, self.lanes)]

    def jam(self, request: Request, tile: _Tile, free: Sequence[int]) -> None:
        """Widen the tile until it has enough independent work to keep the core busy."""
        extents, window = request.extents, None
        if outermost := [r for r in access.outer_reductions(self.stage) if r.condition is None]:
            registers = self.target.registers(outermost[0].inits[0].dtype)
            accumulators = sum(len(reduction.inits) for reduction in self.reductions)
            budget = max(min(registers // 2 // accumulators, 8), 1)
            window = self.window(free, outermost[0])
        else:
            operations = access.operation_count(self.stage.roots, with_reductions=False)
            is_long = operations > cost.LONG_FORMULA
            budget = (
                _CHAINS
                if is_long or self.shares_work(request, tile)
                else _least_vectors(self.target)
            )
        if window is not None:
            # Neighbouring windows share loads, if a row of taps stays in registers.
            sliding, tap = window
            (last,) = tile.sums[-1].axes if tile.sums else (tap,)
            is_along = last == tap or self.window(tile.group, outermost[0]) is not None
            is_short = not request.is_open([last]) and extents[last] <= _LONGEST_WINDOW
            if tile.sums and is_along and is_short:
                tile.sums[-1] = Loop((last,), 1, Mark.UNROLL)
                budget = min(budget, max(registers - 2 * extents[last] + 1, 4))
            tile.steps[sliding] = request.step([sliding], budget)
            budget //= tile.steps[sliding]
        tile.vectors = request.step(tile.group, budget * self.lanes, self.lanes) // self.lanes
        if window is None and free and budget // tile.vectors > 1:
            tile.steps[free[-1]] = request.step(free[-1:], budget // tile.vectors)

    def shares_work(self, request: Request, tile: _Tile) -> bool:
        """Whether the vectors of a long row share a load, or a scan's test for its first step."""
        axis = self.axes[tile.group[-1]]
        is_long = not request.is_open(tile.group) and request.size(tile.group) >= 7 * self.lanes
        is_shared = any(offset.stride(axis) == 0 for offset in self.offsets.values())
        return is_long and (is_shared or self.stage.scan_axis is not None)

    def window(self, order: Sequence[int], reduction: Reduction) -> tuple[int, int] | None:
        """The innermost axis along which a window slides, and the window's own axis."""
        if reduction.bounds or reductions(reduction.updates):
            return None
        indices = [index for node in loads(reduction.updates) for index in node.indices]
        for number in reversed(order):
            for index in indices:
                taps = [axis for axis in reduction.axes if index.stride(axis)]
                if index.stride(self.axes[number]) and taps and not access.is_loaded([index]):
                    return number, self.axes.index(taps[0])
        return None

    def with_vectors(
        self, request: Request, tile: _Tile, outer: list[Loop], vectors: Loop
    ) -> list[Loop]:
        """The loops around a tile. That over its vectors is last, unless the cache would suffer."""
        if self.reductions and tile.steps:
            return self.blocked(request, outer, vectors)
        if not self.reductions and self.stage.is_pure:
            return self.transposing(outer, vectors)
        return [*outer, vectors]

    def transposing(self, outer: list[Loop], vectors: Loop) -> list[Loop]:
        """Where each lane has a cache line of its own, walk along those lines before moving on."""
        read = [index for node, index in self.offsets.items() if node.tensor.constant is None]
        for index in (self.result, *read):
            if _CACHE_LINE <= access.mean_stride(index, self.axes[vectors.axes[-1]]) < math.inf:
                for along in outer:
                    if access.mean_stride(index, self.axes[along.axes[0]]) == 1:
                        return [*(loop for loop in outer if loop != along), vectors, along]
        return [*outer, vectors]

    def blocked(self, request: Request, pixels: list[Loop], channels: Loop) -> list[Loop]:
        """Windows overlap. Take few enough channels at once that their rows stay in L1."""
        height, depth = max(request.extents[self.rank :]), request.size(channels.axes)
        read = sum(hint(node.tensor.bytes) for node in self.offsets if node.tensor.constant is None)
        rows = math.prod(hint(self.axes[loop.axes[0]].extent) for loop in pixels[:-1])
        rows *= math.prod(hint(e) for n, e in enumerate(self.stage.shape) if not request.is_wide(n))
        per_channel = (height + 1) * max(read, 1) / rows / depth
        fitting = max(int(self.target.l1_bytes * 0.7 / per_channel), self.lanes * _CHAINS)
        block = cost.even_step(depth, fitting, math.lcm(channels.step, _CACHE_LINE))
        if block >= depth or height < _TALL_WINDOW or not self.is_guarded:
            return [*pixels, channels]
        outer, plane = pixels[:-2], pixels[-2:]
        if len(plane) == 2 and plane[0].step == 1 and request.is_threaded:
            lines = request.size(plane[0].axes)
            band = cost.even_step(lines, min(14, ceil_div(lines, 2)))
            if band > 1:
                outer.append(Loop(plane[0].axes, band))
        within_block = [channels] if block > channels.step else []
        return [*outer, Loop(channels.axes, block), *plane, *within_block]

    def around_scan(
        self, request: Request, tile: _Tile, loops: list[Loop]
    ) -> tuple[list[Loop], list[Loop]]:
        """The loops that threads may share; and a scan's own, with those that must be inside it."""
        if self.stage.scan_axis is None:
            return loops, []
        independent, scan = set(independent_axes(self.stage)), Loop((self.stage.scan_axis,))
        free = [loop for loop in loops if independent.issuperset(loop.axes)]
        ordered = [scan, *(loop for loop in loops if loop != scan and loop not in free)]
        if tile.group and free[-1:] == loops[-1:]:
            # Each step takes a run of vectors, since the next step's may lie far away.
            *others, vectors = free
            run = cost.even_step(request.size(tile.group), _SCAN_RUN, vectors.step)
            is_dense = self.result.stride(self.axes[tile.group[-1]]) == 1
            if is_dense and run > vectors.step:
                return [*others, Loop(tile.group, run)], [*ordered, vectors]
        return free, ordered


def _chunked(request: Request, loops: list[Loop]) -> list[Loop]:
    """Threaded loops. A task should be worth its index arithmetic, so the last runs in chunks."""
    counts = request.counts(loops)
    marked = cost.threaded(loops, counts)
    if not marked or marked[-1].mark is not Mark.PARALLEL:
        return marked
    last, tasks = loops[-1], math.prod(counts[:-1])
    if tasks >= cost.ENOUGH_TASKS // 4:
        return [*marked[:-1], last]
    chunk = cost.even_step(counts[-1], counts[-1] * tasks // cost.ENOUGH_TASKS)
    if request.is_open(last.axes):
        chunk = max(chunk, _OPEN_CHUNK)
    if chunk == 1:
        return marked
    return [*marked[:-1], Loop(last.axes, last.step * chunk, Mark.PARALLEL), last]
