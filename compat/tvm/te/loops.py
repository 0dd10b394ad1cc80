"""One stage's loops over the region that it computes, in Stepwell's variables and indices."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ....dialects.index import Index
from ....dialects.te.expression import is_within
from ....dialects.te.schedule import Mark
from ....extend import For, Let, Var
from ....lowering.procedure.statements import Statement
from ....runtime.extents import Size, is_open
from ....schedules.analysis.regions import Box
from ..tir.expr import IterVar
from . import relations
from .formulas import Reading
from .stage import Stage


@dataclass(eq=False)
class Level:
    """A loop, the positions that are known once it is open, and the stages computed inside it."""

    axis: IterVar
    variable: Var
    mark: Mark
    lets: dict[Var, Index] = field(default_factory=dict)
    attached: list[Statement] = field(default_factory=list)


class Loops:
    """`outer` are the variables around it, and `positions` its indices along the formula's axes.

    A position that may pass the end of its axis is a variable of its own, in `lets`. The loops skip
    the steps at which it does.
    """

    def __init__(self, stage: Stage, box: Box, outer: frozenset[Var], reading: Reading) -> None:
        self.stage, self.box, self.outer = stage, box, outer
        self.lets: dict[Var, Index] = {}
        op = stage.op
        roots = {axis: span.extent for axis, span in zip(op.axis, box, strict=True)}
        roots |= {axis: reading.size(axis.dom.extent) for axis in op.reduce_axis}
        roots |= dict.fromkeys(stage.singletons, 1)
        extents = relations.narrowed(stage.relations, roots)
        self.levels = [self._level(axis, extents[axis]) for axis in stage.leaf_iter_vars]
        leaves = {level.axis: level.variable.index for level in self.levels}
        inner = relations.joined(stage.relations, leaves, extents, self._within)
        self.positions = {k: inner[k] + reading.size(k.dom.min) for k in op.reduce_axis}
        for axis, span in zip(op.axis, box, strict=True):
            whole = reading.size(axis.dom.extent)
            self.positions[axis] = self._within(axis, span.start + inner[axis], whole)
        self.indices = [self.positions[axis] for axis in op.axis]
        self._first = self._place_lets()
        self._share_outer_loops()

    def _level(self, axis: IterVar, extent: Size) -> Level:
        mark = self.stage.marks.get(axis, Mark.SERIAL)
        if mark in (Mark.VECTOR, Mark.UNROLL) and is_open(extent):
            said = f"the axis {axis} has the extent {extent}, and this kind of loop needs a number"
            raise self.stage.error(f"{said}. Split it, and mark the inner axis.")
        return Level(axis, Var(axis.name.replace(".", "_"), extent), mark)

    def _within(self, axis: IterVar, position: Index, extent: Size) -> Index:
        if is_within(position, extent):
            return position
        self.lets[variable := Var(axis.name, extent)] = position
        return variable.index

    def _place_lets(self) -> dict[Var, Index]:
        """Each as far out as it can stand. Gives those that need none of its loops."""
        depths = {level.variable: depth for depth, level in enumerate(self.levels)}
        first = dict[Var, Index]()
        for variable, index in self.lets.items():
            depths[variable] = depth = max((depths.get(v, -1) for v in index.variables), default=-1)
            (first if depth < 0 else self.levels[depth].lets)[variable] = index
        return first

    def _share_outer_loops(self) -> None:
        """Threads start once for a kernel, so they share the loops around a parallel one too."""
        spatial = self.levels[: self.first_reduction]
        ends = [depth for depth, level in enumerate(spatial) if level.mark is Mark.PARALLEL]
        for level in spatial[: max(ends, default=0)]:
            level.mark = Mark.PARALLEL if level.mark is Mark.SERIAL else level.mark

    @property
    def first_reduction(self) -> int:
        """The depth of the first loop of its reduction, or else its whole depth."""
        depths = (depth for depth, level in enumerate(self.levels) if level.axis.is_reduction)
        return next(depths, len(self.levels))

    def scope(self, depth: int) -> frozenset[Var]:
        """The variables that have a value inside so many of its loops."""
        own = (v for level in self.levels[:depth] for v in (level.variable, *level.lets))
        return self.outer.union(self._first, own)

    def guarded(self, body: Sequence[Statement]) -> Sequence[Statement]:
        return _under(self._first, body)


def around(
    levels: Sequence[Level], body: Sequence[Statement], has_attached: bool = True
) -> Sequence[Statement]:
    for level in reversed(levels):
        inner = [*level.attached, *body] if has_attached else body
        body = [For(level.variable, _under(level.lets, inner), level.mark)]
    return body


def _under(lets: dict[Var, Index], body: Sequence[Statement]) -> Sequence[Statement]:
    for variable, index in reversed(lets.items()):
        body = [Let(variable, index, body)]
    return body
