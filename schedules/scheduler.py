"""Finds each stage's strategy. Stages of one structure share it, and so are priced only once."""

from collections.abc import Callable, Hashable
from functools import cache

from ..dialects.te.stage import Stage
from ..runtime.extents import Size
from ..targets.target import Target
from . import choices, user_schedules
from .analysis.legality import scatters_rows
from .analysis.structure import structure_of
from .strategies import bit_planes, contraction, packed, recurrence, sparse, vector
from .strategy import Proposal, Request, Strategy

# Each gives a strategy for the stages that it knows, or None. The first that does is taken.
_BUILT_IN: tuple[Callable[[Stage, Target], Strategy | None], ...] = (
    sparse.match,
    bit_planes.match,
    packed.match,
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
        self._target = target
        self._by_structure: dict[Hashable, Strategy] = {}
        self._strategy = cache(self._find_strategy)
        self._cycles = cache(lambda s, region: s.cycles(Request.of(s.stage, region)))
        self._proposal = cache(lambda s, region: s.propose(Request.of(s.stage, region)))

    def cycles(self, stage: Stage, region: tuple[Size, ...]) -> float:
        cycles: float = self._cycles(self._strategy(stage), region)
        return cycles

    def propose(self, stage: Stage, region: tuple[Size, ...] | None = None) -> Proposal:
        """A user's schedule always wins. Even where it passes, its stage is not fused by rows."""
        own = (schedule.propose(stage, self._target) for schedule in user_schedules.REGISTERED)
        proposal = next(filter(None, own), None) or self._proposal(self._strategy(stage), region)
        return proposal.changed(is_fixed=True) if stage.is_claimed else proposal

    def _find_strategy(self, stage: Stage) -> Strategy:
        # Tuning tells stages apart by their names and sources too.
        key = stage if choices.is_tuning() else structure_of(stage)
        if key not in self._by_structure:
            self._by_structure[key] = _match(stage, self._target)
        return self._by_structure[key]


def _match(stage: Stage, target: Target) -> Strategy:
    if stage.scatter is None and 0 not in stage.shape:
        for match in _BUILT_IN:
            if (strategy := match(stage, target)) is not None:
                return strategy
    is_by_rows = stage.scatter is not None and 0 not in stage.shape and scatters_rows(stage)
    return vector.RowScatter(stage, target) if is_by_rows else Strategy(stage, target)
