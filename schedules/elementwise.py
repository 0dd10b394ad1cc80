"""The schedule for all but contractions: vectors along the axis where memory is contiguous.

It serves elementwise stages, pooling, depthwise convolution, reductions, stencils and scans.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..dialects.element import itemsize
from ..dialects.index import Index, Var
from ..dialects.te.expression import Load, Reduction
from ..dialects.te.layout import Layout
from ..dialects.te.schedule import Loop, Mark, Schedule
from ..dialects.te.stage import Stage
from ..dialects.te.traversal import computed_in, loads, reductions, walk
from ..targets.target import Target
from . import access, cost
from .legality import independent_axes
from .strategy import Choice, Task

_LARGEST_UNROLLED = 64
_LONGEST_WINDOW = 7


def streaming(order: Sequence[int], dtype: str, target: Target) -> Schedule:
    """Loops in this order, with vectors along the last."""
    loops = [Loop((axis,)) for axis in order[:-1]]
    for last in order[-1:]:
        lanes = target.vector_bytes // itemsize(dtype)
        loops += [Loop((last,), lanes), Loop((last,), 1, Mark.VECTOR)]
    return Schedule(tuple(loops), "vector")


def _access_cost(index: Index, axis: Var, lanes: int) -> float:
    stride = index.stride(axis)
    if stride is None:
        return 2 if access.mean_stride(index, axis) <= 1 else 2 * lanes
    return 1 if stride in (0, 1) else 3 if abs(stride) <= 4 else 1.5 * lanes


def _repackable(node: Load, axis: Var) -> int | None:
    """The one axis of a constant that follows this axis, which a layout can make innermost."""
    moving = [number for number, index in enumerate(node.indices) if axis in index.variables]
    free = node.tensor.constant is not None and node.tensor.layout is None
    return (
        moving[0]
        if free and len(moving) == 1 and not access.is_loaded([node.indices[moving[0]]])
        else None
    )


class _Plan:
    def __init__(self, task: Task) -> None:
        self.task, self.stage = task, task.stage
        self.axes, self.rank = self.stage.all_axes, len(self.stage.axes)
        self.extents = [*task.extents, *(axis.extent for axis in self.axes[self.rank :])]
        self.offsets = {node: access.offset(node) for node in self.stage.loads}
        self.reductions = self.stage.reductions
        inner = [update for reduction in self.reductions for update in reduction.updates]
        hot = [
            n.dtype for n in walk(inner or self.stage.roots) if n.dtype != "bool" and n.variables
        ]
        widest = max(hot or [self.stage.results[0].dtype], key=itemsize)
        narrow = itemsize(widest) == 8 and itemsize(self.stage.results[0].dtype) < 8
        self.lanes = task.lanes("int32" if narrow else widest)
        self.periods = {
            a: p for a, p in access.periods(self.stage).items() if a != self.stage.scan_axis
        }
        if math.prod(self.periods.values()) > _LARGEST_UNROLLED:
            self.periods = {}
        # A loop's bounds must be the same throughout a tile.
        bounds = [index for reduction in self.reductions for index in reduction.bounds]
        self.fixed = {
            n for n, axis in enumerate(self.axes) if any(axis in i.variables for i in bounds)
        }
        self.fixed |= {self.stage.scan_axis} - {None}  # type: ignore[arg-type]
        self.periods = {a: p for a, p in self.periods.items() if a not in self.fixed}
        self.operations = (
            access.operation_count(self.stage.roots) / math.prod(self.periods.values()) ** 0.75 + 1
        )

    def repeats(self, node: Load) -> int:
        return access.volume(node, self.axes[self.rank :])

    def cost(self, number: int | None) -> float:
        """Instructions for one element, with vectors along this axis."""
        if number is None:
            return self.operations + sum(map(self.repeats, self.offsets))
        axis, extent = self.axes[number], self.extents[number]
        used = extent / -(-extent // self.lanes)
        total = self.operations
        for node, offset in self.offsets.items():
            free = _repackable(node, axis) is not None
            total += self.repeats(node) * (1 if free else _access_cost(offset, axis, self.lanes))
        if number >= self.rank:
            return total / used + 8
        return (total + _access_cost(access.result_offset(self.stage), axis, self.lanes)) / used

    def vector_axis(self) -> int | None:
        candidates = [
            n for n in reversed(self.stage.results[0].storage.axes) if n not in self.fixed
        ]
        if (
            len(self.reductions) == 1
            and self.reductions[0].combined
            and not self.reductions[0].bounds
        ):
            candidates += range(self.rank, len(self.axes))
        options: list[int | None] = [n for n in candidates if self.extents[n] > 1]
        return min([*options, None], key=self.cost) if self.lanes > 1 else None

    def repack(self, axis: Var) -> None:
        for tensor in {node.tensor: None for node in self.offsets}:
            own = [node for node in self.offsets if node.tensor is tensor]
            last = _repackable(own[0], axis)
            if last is not None and self.offsets[own[0]].stride(axis) != 1:
                order = [*(a for a in range(tensor.rank) if a != last), last]
                access.redirect(
                    self.stage, tensor, access.copy_of(tensor, "", None, Layout.of(order))
                )

    def contiguous(self, order: Sequence[int], among: Sequence[Index]) -> tuple[int, ...]:
        """The last axis, and as many before it as every access walks together with it."""
        group = (order[-1],)
        for number in reversed(order[:-1]):
            inner, outer = self.axes[group[0]], self.axes[number]
            joins = (
                number not in self.fixed
                and number not in self.periods
                and all(
                    (stride := index.stride(inner)) is not None
                    and index.stride(outer) == stride * inner.extent
                    for index in among
                )
            )
            if not joins or self.extents[group[0]] != inner.extent:
                break
            group = (number, *group)
        return group

    def size(self, axes: Sequence[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def reduction_order(self, reduction: Reduction) -> list[int]:
        numbers = [self.axes.index(axis) for axis in reduction.axes]
        inside = [
            self.offsets[node] for node in loads(reduction.updates) if node.tensor.constant is None
        ]
        if reduction.combined is None or reduction.bounds or not inside:
            return numbers
        numbers = [number for number in numbers if self.extents[number] > 1]
        return sorted(numbers, key=lambda n: -access.mean_stride(inside[0], self.axes[n]))

    def across_reduction(self, vector: int) -> tuple[list[Loop], str]:
        order = [n for n in self.reduction_order(self.reductions[0]) if n != vector]
        inside = [self.offsets[node] for node in loads(self.reductions[0].updates)]
        guarded = any(node.fill is not None for node in self.offsets)
        group = (vector,) if guarded else self.contiguous([*order, vector], inside)
        step = self.lanes * max(min(LATENCY_VECTORS, self.size(group) // self.lanes), 1)
        loops = [Loop((number,)) for number in order if number not in group]
        return [*loops, *_vector_loops(group, step, self.lanes)], "vector reduction"

    def sliding_axis(self, order: Sequence[int], reduction: Reduction) -> tuple[int, int] | None:
        """The innermost axis along which a window slides, and the window's own axis."""
        for number in reversed(order):
            for node in loads(reduction.updates):
                for index in node.indices:
                    taps = [axis for axis in reduction.axes if index.stride(axis)]
                    if index.stride(self.axes[number]) and taps and not computed_in([index]):
                        return number, self.axes.index(taps[0])
        return None

    def loops(self) -> Choice:
        stage, vector = self.stage, self.vector_axis()
        cycles = self.cost(vector) * self.size(range(self.rank)) / cost.PIPES
        order = [n for n in stage.results[0].storage.axes if self.extents[n] > 1 and n != vector]
        steps, unrolled, tile = dict(self.periods), list(self.periods), list[Loop]()
        steps.pop(vector, None)  # type: ignore[arg-type]
        inner = [Loop((n,)) for r in self.reductions for n in self.reduction_order(r)]
        name, group, step = "scalar", tuple[int, ...](), self.lanes
        if vector is not None and vector >= self.rank:
            inner, name = self.across_reduction(vector)
        elif vector is not None:
            name, group = "vector", (vector,)
            guarded = any(node.fill is not None for node in self.offsets)
            if (
                self.extents[vector] % self.lanes
                and self.extents[vector] < 8 * self.lanes
                and not guarded
            ):
                group = self.contiguous(
                    [*order, vector], [*self.offsets.values(), access.result_offset(stage)]
                )
                order = [number for number in order if number not in group]
            step = self.lanes * self.jam(order, group, steps, inner)
            tile = _vector_loops(group, step, self.lanes)[1:]
        unrolled = [number for number in order if steps.get(number, 1) > 1]
        outer = [Loop((n,), steps.get(n, 1)) for n in order if steps.get(n, 1) < self.extents[n]]
        outer += [Loop(group, step)] if group else []
        parallel = len(outer)
        if stage.scan_axis is not None:
            free = independent_axes(stage)
            first = [loop for loop in outer if set(loop.axes) <= set(free)]
            scan = [Loop((stage.scan_axis,))]
            outer, parallel = first + scan + [s for s in outer if s not in first + scan], len(first)
        if self.task.threaded:
            counts = [-(-self.size(loop.axes) // loop.step) for loop in outer[:parallel]]
            outer = self.threaded(outer, counts, cycles)
        tile = [*(Loop((number,), 1, Mark.UNROLL) for number in unrolled), *tile]
        covered = {axis for loop in (*outer, *inner, *tile) for axis in loop.axes}
        rest = [
            Loop((n,)) for n in range(self.rank) if n not in covered and self.axes[n].extent > 1
        ]
        last = sum(loop.mark is Mark.PARALLEL for loop in outer)
        outer = outer[:last] + [replace(loop) for loop in rest] + outer[last:]
        if vector is not None:
            self.repack(self.axes[vector])
        return Choice(Schedule((*outer, *inner, *tile), name), cycles)

    def threaded(self, outer: list[Loop], counts: Sequence[int], cycles: float) -> list[Loop]:
        """A task should be worth its index arithmetic, so a long loop runs in chunks."""
        marked = cost.threaded(outer, counts, cycles)
        depth = sum(loop.mark is Mark.PARALLEL for loop in marked)
        if depth and depth == len(outer):
            last, tasks = outer[depth - 1], math.prod(counts[: depth - 1])
            wanted = -(-cost.ENOUGH_TASKS // tasks)
            if tasks >= cost.ENOUGH_TASKS // 4:
                marked[depth - 1] = last
            elif counts[depth - 1] > 2 * wanted:
                chunk = cost.even_step(counts[depth - 1], counts[depth - 1] // wanted)
                marked[depth - 1 :] = [Loop(last.axes, last.step * chunk, Mark.PARALLEL), last][
                    : 1 + (chunk > 1)
                ]
        return marked

    def jam(
        self, order: Sequence[int], group: Sequence[int], steps: dict[int, int], inner: list[Loop]
    ) -> int:
        """Unroll until a reduction has enough accumulators. Gives the vectors in a tile's row."""
        outermost = access.outer_reductions(self.stage)
        if not outermost or steps:
            return 1
        registers = self.task.target.vector_registers
        budget = registers // 2 // sum(len(reduction.inits) for reduction in self.reductions)
        if (
            access.operation_count(self.stage.roots)
            - sum(access.operation_count(r.updates) * access.steps(r) for r in outermost)
            > 24
        ):
            budget = min(budget, 4)
        free = [number for number in order if number not in self.fixed]
        sliding = (
            self.sliding_axis(free, outermost[0]) if not reductions(outermost[0].updates) else None
        )
        if sliding is not None:
            number, tap = sliding
            taps = self.extents[tap]
            if (
                taps <= _LONGEST_WINDOW
                and inner
                and inner[-1] == Loop((tap,))
                and not outermost[0].bounds
            ):
                inner[-1] = Loop((tap,), 1, Mark.UNROLL)
                budget = min(budget, max(registers - 2 * taps, 4))
            steps[number] = cost.even_step(self.extents[number], budget)
            budget //= steps[number]
        vectors = -(-self.size(group) // self.lanes)
        count = cost.even_step(vectors, max(min(budget, 8), 1))
        if sliding is None and free and budget // count > 1:
            steps[free[-1]] = cost.even_step(self.extents[free[-1]], budget // count)
        return count


LATENCY_VECTORS = 4


def _vector_loops(axes: tuple[int, ...], step: int, lanes: int) -> list[Loop]:
    unrolled = [Loop(axes, lanes, Mark.UNROLL)] if step > lanes else []
    return [Loop(axes, step), *unrolled, Loop(axes, 1, Mark.VECTOR)]


def vectorised(task: Task) -> Choice | None:
    stage: Stage = task.stage
    if stage.scatter is not None or not math.prod(task.extents):
        return None
    return _Plan(task).loops()
