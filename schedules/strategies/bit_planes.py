"""The contraction schedule on packed bits.

It differs from the others in two ways. The sum may stand inside another, which runs over bit planes
and widens its counters. And the term may stream two planes, or take a row of a table.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...dialects import te
from ...dialects.te.expression import Expr, Load
from ...dialects.te.layout import Layout
from ...dialects.te.schedule import Loop, Mark
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import Rewriter, loads, reductions
from ...errors import Error
from ...runtime.rounding import ceil_div
from ...targets.intrinsics import Intrinsic, popcount
from ...targets.target import Target
from ..strategy import Choice, Task
from . import contraction
from .contraction import Contraction, Tile, Unit

_WORD_BYTES = 4


def recognise(stage: Stage) -> Contraction | None:
    """A sum that a popcount intrinsic matches. The activations are the term's first load."""
    found = stage.reductions
    are_sums = all(r.combined and r.combined[0] == "add" and not r.bounds for r in found)
    if not (found and are_sums and stage.is_pure and len(found) <= 2):
        return None
    if len(found) == 2 and reductions(found[1].updates) != found[:1]:
        return None
    assert found[0].combined is not None
    term = found[0].combined[1]
    operands = loads([term])
    if len(operands) < 2 or operands[0].dtype != "uint8":
        return None
    for number, axis in sorted(enumerate(stage.axes), key=lambda pair: -pair[1].extent):
        streamed = [node for node in operands if axis in node.variables]
        if streamed and operands[0] not in streamed and all(n.fill is None for n in streamed):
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


def pipes(target: Target) -> int:
    """Integer vector instructions a cycle. Below 512 bits, x86 has a third pipe for them."""
    return 3 if target.architecture == "x86_64" and target.vector_bytes < 64 else 2


class _Plan(contraction.Plan):
    def __init__(self, task: Task, found: Contraction, intrinsic: Intrinsic) -> None:
        super().__init__(task, found)
        self.intrinsic, self.is_lookup = intrinsic, intrinsic in popcount.METHODS["lookup"]
        self.streams = [n for n in loads([found.term]) if self.axes[found.column] in n.variables]
        inner, *enclosing = (
            [self.axes.index(axis) for axis in reduction.axes if axis.extent > 1]
            for reduction in self.stage.reductions
        )
        # A lookup's last axis runs over a row of its table, not over the operands.
        self.entries = inner.pop() if self.is_lookup else None
        self.enclosing = [number for numbers in enclosing for number in numbers]
        self.sums = [*self.enclosing, *inner]

    def units(self) -> Iterator[Unit]:
        intrinsic = self.intrinsic
        depth = 1 if self.is_lookup else intrinsic.depth
        registers = len(self.streams) * ceil_div(depth, _WORD_BYTES)
        yield Unit(
            intrinsic.lanes, depth, intrinsic.cost, registers, intrinsic.spare_registers, intrinsic
        )

    def cycles(self, unit: Unit, axes: Sequence[int], rows: int, width: int) -> float:
        """Integer adds have no latency to cover, so a step costs what its instructions do."""
        columns, steps = self.extents[self.found.column], self.size(self.sums) / unit.depth
        total = 0.0
        for height, down in contraction.parts(self.size(axes), rows):
            for breadth, across in contraction.parts(columns, width):
                vectors = ceil_div(breadth, unit.lanes)
                loading = height * (1 + self.is_lookup) + vectors * unit.streamed_registers
                step = height * vectors * unit.cost / pipes(self.target) + 0.2 * loading + 0.3
                ending = (2 * height * vectors + 8) * (self.size(self.enclosing) + 1)
                total += down * across * (steps * step + ending)
        return total * (self.size([*self.batch, *self.rows]) // self.size(axes))

    def sum_loops(self, unit: Unit) -> list[Loop]:
        inner = self.sums[len(self.enclosing) :]
        group = tuple(inner[-1:])
        while len(group) < len(inner) and self.follows(inner[-len(group) - 1], group[0]):
            group = (inner[-len(group) - 1], *group)
        loops = [Loop((number,)) for number in self.sums if number not in group]
        loops += [Loop(group, unit.depth)] if group else []
        return [*loops, Loop(group if self.entries is None else (self.entries,), 1, Mark.TENSORIZE)]

    def pack(self, tile: Tile) -> None:
        self.stage.rewrite(known={node: self.panels(node, tile) for node in self.streams})

    def panels(self, node: Load, tile: Tile) -> Expr:
        """The load, from a copy in the order of the loops, with a word or a nibble to a lane."""
        numbers = [n for n in (*self.batch, *self.sums) if self.axes[n] in node.variables]
        axes = [self.axes[number] for number in (self.found.column, *numbers)]
        order = [(0, tile.columns), *((n, 1) for n in range(1, len(axes))), (0, 1)]
        if not self.is_lookup:
            order[-2:] = [(len(numbers), _WORD_BYTES), (0, 1), (len(numbers), 1)]
        packed = te.compute(
            [axis.extent for axis in axes],
            lambda *i: Rewriter(dict(zip(axes, i, strict=True)))(node),
            name="pack panels",
            layout=Layout(tuple(order)),
        )
        assert packed.stage is not None
        packed.stage.sources = self.stage.sources
        return packed[[axis.index for axis in axes]]


def tiled(task: Task) -> Choice | None:
    found = recognise(task.stage)
    if found is None or not math.prod(task.extents):
        return None
    usable = [each for each in _matching(task.stage, found) if each.available(task.target)]
    if not usable:
        return None
    plan = _Plan(task, found, min(usable, key=lambda each: each.cost / each.lanes / each.depth))
    tile = min(plan.tiles(), key=lambda tile: tile.cycles)
    schedule = plan.schedule(tile)
    if not found.streamed.tensor.storage.is_blocked:
        plan.pack(tile)
    label = f"bit-serial {schedule.strategy}"
    return Choice(replace(schedule, strategy=label, prefetch=False), tile.cycles)
