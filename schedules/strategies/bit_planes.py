"""The contraction schedule on packed bits.

It differs from the others in two ways. The sum may stand inside another, which runs over bit planes
and widens its counters. And the term may stream two planes, or take a row of a table.
"""

from collections.abc import Iterator
from dataclasses import replace

from ...dialects.te.expression import Load
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import loads, reductions
from ...errors import Error
from ...runtime.extents import is_wide
from ...runtime.rounding import ceil_div
from ...runtime.sizes import hint
from ...targets.intrinsics import Intrinsic, popcount
from ...targets.target import Target
from ..analysis import access, cost
from ..copies import Copy, Panels
from ..strategy import Request, Strategy
from .contraction import Contraction, ContractionStrategy, Tile, Unit

_WORD_BYTES = 4


def recognise(stage: Stage) -> Contraction | None:
    """A sum that a popcount intrinsic matches. The activations are the term's first load."""
    found = stage.reductions
    if len(found) not in (1, 2) or not stage.is_pure:
        return None
    if (term := access.summed_term(found[0])) is None:
        return None
    for outer in found[1:]:
        if access.summed_term(outer) is None or reductions(outer.updates) != found[:1]:
            return None
    operands = loads([term])
    if len(operands) < 2 or operands[0].dtype != "uint8":
        return None
    for number, axis in sorted(enumerate(stage.axes), key=lambda pair: -hint(pair[1].extent)):
        streamed = [node for node in operands if axis in node.variables]
        are_plain = all(n.fill is None and not access.is_loaded(n.indices) for n in streamed)
        if streamed and operands[0] not in streamed and are_plain:
            option = Contraction(found[0], term, operands[0], streamed[0], number, axis.extent)
            return option if any(_matching(stage, option)) else None
    return None


def _matching(stage: Stage, found: Contraction) -> Iterator[Intrinsic]:
    depth = found.reduction.axes[-1]
    for intrinsic in (each for family in popcount.METHODS.values() for each in family):
        try:
            intrinsic.match(found.term, stage.axes[found.column], depth)
        except Error:
            continue
        if depth.extent % intrinsic.depth == 0:
            yield intrinsic


def products_in_a_step(stage: Stage) -> float:
    """How many channels one step of the stage's sum covers. 16 steps make one lookup of 4."""
    if (found := recognise(stage)) is None:
        return 1
    return 4 / 16 if next(_matching(stage, found)) in popcount.METHODS["lookup"] else 8


def match(stage: Stage, target: Target) -> Strategy | None:
    if (found := recognise(stage)) is None:
        return None
    usable = [intrinsic for intrinsic in _matching(stage, found) if intrinsic.available(target)]
    best = min(usable, key=lambda intrinsic: intrinsic.cost_of_a_product, default=None)
    return None if best is None else _BitPlanes(stage, target, found, best)


class _BitPlanes(ContractionStrategy):
    def __init__(
        self, stage: Stage, target: Target, found: Contraction, intrinsic: Intrinsic
    ) -> None:
        super().__init__(stage, target, found)
        self.is_lookup = intrinsic in popcount.METHODS["lookup"]
        self.streams = [n for n in loads([found.term]) if self.axes[found.column] in n.variables]
        self.inner, *enclosing = (
            [self.axes.index(axis) for axis in reduction.axes if is_wide(axis.extent)]
            for reduction in stage.reductions
        )
        # A lookup's last axis runs over a row of its table, not over the operands.
        self.entries = (self.inner.pop(),) if self.is_lookup else ()
        self.enclosing = [number for numbers in enclosing for number in numbers]
        self.sums = [*self.enclosing, *self.inner]
        depth = 1 if self.is_lookup else intrinsic.depth
        self.unit = Unit.of(intrinsic, depth, len(self.streams) * ceil_div(depth, _WORD_BYTES))

    def best_tile(self, request: Request) -> Tile:
        """Tuning is offered no others."""
        return min(self.tiles(request), key=lambda tile: tile.cycles)

    def tile_cycles(self, rows: int, vectors: int, steps: float) -> float:
        loaded = rows * (2 if self.is_lookup else 1) + vectors * self.unit.streamed_registers
        endings = self.whole.size(self.enclosing) + 1
        return cost.bit_tile(rows * vectors, loaded, steps, self.unit.cost, endings, self.target)

    def schedule(self, request: Request, tile: Tile) -> Schedule:
        schedule = super().schedule(request, tile)
        return replace(schedule, strategy=f"bit-serial {schedule.strategy}", prefetch=False)

    def sum_loops(self) -> list[Loop]:
        group = self.joined(self.inner)
        loops = [Loop((number,)) for number in self.sums if number not in group]
        if group:
            loops.append(Loop(group, self.unit.depth))
        return [*loops, Loop(self.entries or group, 1, Mark.TENSORIZE)]

    def needs_packing(self) -> bool:
        return not self.is_packed

    def panels(self, tile: Tile) -> tuple[Copy, ...]:
        return tuple(self._panels_of(node, tile) for node in self.streams)

    def _panels_of(self, node: Load, tile: Tile) -> Panels:
        """In the order of the loops, with a word or a nibble to a lane."""
        followed = [n for n in (*self.batch, *self.sums) if self.axes[n] in node.variables]
        column, depth = 0, len(followed)
        order = [(column, tile.columns), *((n, 1) for n in range(1, depth + 1)), (column, 1)]
        if not self.is_lookup:
            order[-2:] = [(depth, _WORD_BYTES), (column, 1), (depth, 1)]
        return Panels(self.stage.loads.index(node), (self.found.column, *followed), tuple(order))
