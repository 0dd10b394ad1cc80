"""A strategy proposes loops for a stage and prices them. Only `Proposal.apply` changes it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..dialects.te.schedule import Loop, Mark, Schedule
from ..dialects.te.stage import Stage
from ..locks import cached_property
from ..runtime.extents import Size, is_open, is_wide
from ..runtime.rounding import ceil_div
from ..runtime.sizes import hint
from ..targets.target import Target
from .analysis import cost
from .copies import Copy

Parts = list[tuple[int, float]]
# A call may give an open loop this many times fewer steps than is typical, and still fill threads.
_SLACK = 4


@dataclass(frozen=True)
class Request:
    """What to schedule: a whole stage, or a region of it inside another stage's loops.

    `sizes` has one for each of `Stage.all_axes`. In `extents`, the open ones are at their typical
    values, which may decide what is fast but never what is legal.
    """

    sizes: tuple[Size, ...]
    is_threaded: bool

    @staticmethod
    def of(stage: Stage, region: Sequence[Size] | None = None) -> "Request":
        """The whole stage, on many threads; or a region of this shape, on one."""
        extents = [axis.extent for axis in stage.all_axes]
        if region is not None:
            extents[: len(region)] = region
        return Request(tuple(extents), is_threaded=region is None)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        return tuple(map(hint, self.sizes))

    def is_open(self, axes: Iterable[int]) -> bool:
        return is_open(*(self.sizes[axis] for axis in axes))

    def is_wide(self, axis: int) -> bool:
        """Whether the axis may have more than one element, and so needs a loop."""
        return is_wide(self.sizes[axis])

    def is_shared(self, cycles: float, target: Target) -> bool:
        """Whether to share it between threads. If it is open, each call decides how many."""
        return self.is_threaded and (is_open(*self.sizes) or cost.is_worth_threads(cycles, target))

    def step(self, axes: Sequence[int], most: int, unit: int = 1) -> int:
        """As `cost.even_step`. No step cuts an open axis evenly, so there it is the longest."""
        if not self.is_open(axes):
            return cost.even_step(self.size(axes), most, unit)
        return max(min(most // unit, ceil_div(self.size(axes), unit)), 1) * unit

    def size(self, axes: Iterable[int]) -> int:
        return math.prod([self.extents[axis] for axis in axes])

    def counts(self, loops: Iterable[Loop]) -> list[int]:
        """How many steps each loop can be counted on for, if it is the outermost on its axes."""
        return [
            ceil_div(self.size(loop.axes), loop.step * (_SLACK if self.is_open(loop.axes) else 1))
            for loop in loops
        ]


@dataclass(frozen=True)
class Proposal:
    """Loops, and the copies of operands that they are to read."""

    schedule: Schedule
    copies: tuple[Copy, ...] = ()

    def changed(self, **fields: Any) -> "Proposal":
        """With these fields of its schedule replaced."""
        return replace(self, schedule=replace(self.schedule, **fields))

    def apply(self, stage: Stage) -> None:
        for copy in self.copies:
            stage.rewrite(known=copy.reads(stage))
        stage.schedule = self.schedule


class Strategy:
    """A way to run one stage on one target. This one gives plain loops."""

    def __init__(self, stage: Stage, target: Target) -> None:
        self.stage, self.target, self.axes = stage, target, stage.all_axes

    def cycles(self, request: Request) -> float:
        """How long the arithmetic should take on one thread; infinite if that is not known."""
        return math.inf

    def propose(self, request: Request) -> Proposal:
        return Proposal(self.stage.plain_schedule)


def vector_loops(axes: tuple[int, ...], width: int, lanes: int) -> list[Loop]:
    """The innermost loops of a tile that is `width` elements wide."""
    if lanes == 1:
        return [Loop(axes, 1, Mark.UNROLL)] if width > 1 else []
    vector = Loop(axes, 1, Mark.VECTOR)
    return [Loop(axes, lanes, Mark.UNROLL), vector] if width > lanes else [vector]


def parts(extent: int, step: int) -> Parts:
    """The size and the count of the whole steps, and of the tail if there is one."""
    count, tail = divmod(extent, step)
    return [(step, count), (tail, 1)] if tail else [(step, count)]
