"""Which axis of a stage its vectors run along, by the instructions that each choice would take."""

import math
from collections.abc import Sequence

from ...dialects.element import itemsize
from ...dialects.index import Index, Var
from ...dialects.te.expression import Load, Reduction
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import Rewriter, loads, reductions, walk
from ...runtime.extents import Extent, is_wide
from ...runtime.rounding import ceil_div
from ...targets.target import Target
from ..analysis import access, cost
from ..strategy import Request, Strategy

_LARGEST_UNROLLED = 64
# Instructions to add up the lanes of a vector.
_ACROSS_LANES = 8


class AxisChooser(Strategy):
    """The axis is the same for every region of the stage, so that none sums in another order."""

    def __init__(self, stage: Stage, target: Target) -> None:
        super().__init__(stage, target)
        self.rank = len(stage.axes)
        self.reductions = [r for r in stage.reductions if r.condition is None]
        self.rare = [r for r in stage.reductions if r.condition is not None]
        self.offsets = {node: access.offset(node) for node in access.usual_loads(stage)}
        self.result = access.result_offset(stage)
        self.lanes = target.lanes(self._widest_element())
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
        self._shared: float = math.prod(self.periods.values()) ** 0.9
        self._operations: float = access.operation_count(stage.roots) / self._shared + 1
        self._along: dict[int, float] = {
            number: self._instructions(number) for number in self._candidates()
        }
        whole = Request.of(stage)
        self.accesses = [*self.offsets.values(), self.result]
        self._order = [n for n in stage.results[0].storage.axes if whole.is_wide(n)]
        self._innermost = self._order[-1] if self._order else None
        self._best = min([*self._along, None], key=lambda axis: self._per_element(axis, whole))

    def vector_axis(self, request: Request) -> int | None:
        return self._best if self._best is not None and request.is_wide(self._best) else None

    def cycles(self, request: Request) -> float:
        each = self._per_element(self.vector_axis(request), request)
        return cost.issued(each * request.size(range(self.rank)), self.target)

    @property
    def is_guarded(self) -> bool:
        return any(node.fill is not None for node in self.offsets)

    def contiguous(
        self, request: Request, order: Sequence[int], among: Sequence[Index]
    ) -> tuple[int, ...]:
        """The last axis, and as many before it as every access walks together with it."""
        group: tuple[int, ...] = (order[-1],)
        for number in () if self.is_guarded else reversed(order[:-1]):
            inner, outer = self.axes[group[0]], self.axes[number]
            joins = all(access.runs_on(index, outer, inner, inner.extent) for index in among)
            is_free = number not in self.fixed and number not in self.periods
            if not joins or not is_free or request.sizes[group[0]] != inner.extent:
                break
            group = (number, *group)
        return group

    def _widest_element(self) -> int:
        updates = [update for reduction in self.reductions for update in reduction.updates]
        hot = walk(updates) if updates else self.stage.nodes
        sizes = [itemsize(node.dtype) for node in hot if node.dtype != "bool" and node.variables]
        result = itemsize(self.stage.results[0].dtype)
        widest = max(sizes, default=result)
        # 64-bit values beside a narrower result are indices, which should not halve the lanes.
        return 4 if widest == 8 and result < 8 else widest

    def _candidates(self) -> list[int]:
        """The result's axes, innermost first; then those of a sum or the like."""
        axes = [n for n in reversed(self.stage.results[0].storage.axes) if n not in self.fixed]
        match self.stage.reductions:
            case [reduction] if reduction.combined and not reduction.bounds:
                axes += range(self.rank, len(self.axes))
            case several:
                axes += [self.axes.index(r.axes[0]) for r in several if self._is_long(r)]
        return [number for number in axes if is_wide(self.axes[number].extent)]

    def _is_long(self, reduction: Reduction) -> bool:
        """Whether it is a sum or the like over a band, or over a scan's earlier results. Other
        bounds, such as a sparse row's, often hold too few terms for a vector."""
        if access.band_of(reduction) is not None:
            return True
        if not reduction.bounds or reduction.condition is not None or len(reduction.axes) > 1:
            return False
        if reduction.combined is None or reductions(reduction.updates):
            return False
        own = (node for node in loads(reduction.updates) if node.tensor.stage is self.stage)
        return any(reduction.axes[0] in node.variables for node in own)

    def _instructions(self, number: int) -> float:
        """For one vector along this axis."""
        axis, total = self.axes[number], self._operations
        if number < self.rank:
            total += _access_cost(self.result, axis, self.lanes) - 1
        for node, offset in self.offsets.items():
            if axis in node.variables and repackable(node, axis) is None:
                repeats = access.volume(node, self.axes[self.rank :]) / self._shared
                total += repeats * (_access_cost(offset, axis, self.lanes) - 1)
        return total

    def _per_element(self, number: int | None, request: Request) -> float:
        """The instructions for one element, with vectors along this axis or with none."""
        if number is None:
            return self._operations
        extent = request.extents[number]
        if number == self._innermost and extent < self.lanes:
            extent = request.size(self.contiguous(request, self._order, self.accesses))
        is_open_axis = request.is_open([number])  # It ends in a part of a vector, which is slower.
        used_lanes = extent / (
            extent / self.lanes + 1 if is_open_axis else ceil_div(extent, self.lanes)
        )
        return self._along[number] / used_lanes + (_ACROSS_LANES if number >= self.rank else 0)


def repackable(node: Load, axis: Var) -> int | None:
    """The one axis of a constant that follows this axis, which a layout can make innermost."""
    if node.tensor.constant is None or node.tensor.layout is not None:
        return None
    moving = [number for number, index in enumerate(node.indices) if axis in index.variables]
    if len(moving) != 1 or access.is_loaded([node.indices[moving[0]]]):
        return None
    return moving[0]


def _access_cost(index: Index, axis: Var, lanes: int) -> float:
    stride = index.stride(axis)
    if stride is None and not access.is_loaded([index]):
        # Blocks of whole vectors, as in packed panels, leave each vector evenly spaced.
        lane, vector = Var("lane", lanes), Var("vector", ceil_div(axis.extent, lanes))
        stride = index.substitute({axis: vector.index * lanes + lane.index}).stride(lane)
    if stride is None:
        return 2 if access.mean_stride(index, axis) <= 1 else 2 * lanes
    return cost.strided_access(lanes * lanes if isinstance(stride, Extent) else stride, lanes)


def _are_steady(indices: Sequence[Index], axis: Var, period: int) -> bool:
    """Whether the indices stay the same throughout each period of the axis."""
    whole, part = Var("whole", ceil_div(axis.extent, period)), Var("part", period)
    rewrite = Rewriter({axis: whole.index * period + part.index})
    return not any(part in rewrite.index(index).variables for index in indices)
