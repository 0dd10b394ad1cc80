"""Finds each stage's strategy. Stages of one structure share it, and so are priced only once."""

from collections.abc import Callable, Hashable
from dataclasses import replace

from ..dialects.te.stage import Stage
from ..targets.target import Target
from . import choices, user_schedules
from .analysis.structure import structure_of
from .strategies import bit_planes, contraction, recurrence, sparse, vector
from .strategy import Proposal, Request, Strategy

# Each gives a strategy for the stages that it knows, or None. The first that does is taken.
_BUILT_IN: tuple[Callable[[Stage, Target], Strategy | None], ...] = (
    sparse.match,
    bit_planes.match,
    recurrence.match,
    contraction.match,
    vector.match,
)


class Scheduler:
    """A `region` is the shape that one nest computes inside another stage's loops.

    Ask for every region of every stage before a proposal for a region is applied, since a
    strategy looks at the first of the stages that share it.
    """

    def __init__(self, target: Target) -> None:
        self._target, self._claimed = target, user_schedules.claimed(target)
        self._by_structure: dict[Hashable, Strategy] = {}
        self._by_stage: dict[Stage, Strategy] = {}
        self._cycles: dict[tuple[Strategy, tuple[int, ...]], float] = {}
        self._proposals: dict[tuple[Strategy, tuple[int, ...] | None], Proposal] = {}

    def cycles(self, stage: Stage, region: tuple[int, ...]) -> float:
        key = self._strategy(stage), region
        if key not in self._cycles:
            self._cycles[key] = key[0].cycles(Request.of(stage, region))
        return self._cycles[key]

    def propose(self, stage: Stage, region: tuple[int, ...] | None = None) -> Proposal:
        """A user's schedule always wins. Even where it passes, its stage is not fused by rows."""
        if stage.op not in self._claimed:
            return self._built_in(stage, region)
        own = (schedule.propose(stage, self._target) for schedule in user_schedules.REGISTERED)
        proposal = next(filter(None, own), None) or self._built_in(stage, region)
        return replace(proposal, schedule=replace(proposal.schedule, is_fixed=True))

    def _built_in(self, stage: Stage, region: tuple[int, ...] | None) -> Proposal:
        key = self._strategy(stage), region
        if key not in self._proposals:
            self._proposals[key] = key[0].propose(Request.of(stage, region))
        return self._proposals[key]

    def _strategy(self, stage: Stage) -> Strategy:
        if stage not in self._by_stage:
            # Tuning tells stages apart by their names and sources too.
            key = stage if choices.is_tuning() else structure_of(stage)
            if key not in self._by_structure:
                self._by_structure[key] = _match(stage, self._target)
            self._by_stage[stage] = self._by_structure[key]
        return self._by_stage[stage]


def _match(stage: Stage, target: Target) -> Strategy:
    if stage.scatter is None and 0 not in stage.shape:
        for match in _BUILT_IN:
            if (strategy := match(stage, target)) is not None:
                return strategy
    return Strategy(stage, target)
