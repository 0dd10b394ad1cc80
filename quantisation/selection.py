"""Which plan each site gets, and which sites get none, by the error measured at the outputs."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..runtime.progress import report
from ..runtime.rounding import ceil_div
from .calibration import Statistics
from .layers import Site
from .plans import Plan

Plans = Mapping[Site, Plan]
Way = Callable[[Statistics], Plan]

# A plan that is less safe must leave at most this share of the error.
_WORTH_RISK = 0.8
# The multiply-adds that one trial of every site may take: half a minute of a core.
_SWEEP_COST = 1.5e12
_MOST_SWEPT_SAMPLES = 16


@dataclass(eq=False)
class Unit:
    """Sites that are tried together: one, unless the model is too large to try each.

    `error` is what their plans cause by themselves, if that had to be measured.
    """

    members: Sequence[Statistics]
    plans: Plans = field(default_factory=dict)
    error: float = math.inf

    @property
    def cost(self) -> float:
        return sum(member.cost for member in self.members)


class Selection:
    """`ways` make a site's plans, the safest first. One that is kept has that of `if_kept`, if any.

    `error` gives the outputs' worst error with some plans, on at most so many samples.
    """

    def __init__(
        self,
        members: Sequence[Statistics],
        ways: Sequence[Way],
        if_kept: Plans,
        error: Callable[[Plans, int | None], float],
    ) -> None:
        self._ways, self._if_kept, self._error = ways, if_kept, error
        self._errors: dict[frozenset[Unit], float] = {}
        trials = _SWEEP_COST / sum(member.cost for member in members)
        size = math.ceil(len(members) / max(trials, 16))
        starts = range(0, len(members), size)
        self.units = [Unit(members[start : start + size]) for start in starts]
        self._samples = min(max(int(trials / ceil_div(len(members), size)), 1), _MOST_SWEPT_SAMPLES)
        self._is_swept = False
        for number, unit in enumerate(self.units, 1):
            report(f"rounding weights, {number} of {len(self.units)}")
            unit.plans = _planned(unit, ways[0])

    def kept(self, aim: float) -> list[Unit]:
        """The units to keep, for an error of at most `aim`."""

        def meets(kept: frozenset[Unit]) -> bool:
            return self.error(kept) <= aim

        if not self._is_swept:
            if meets(frozenset()):
                return []
            self._sweep(aim / math.sqrt(len(self.units)))  # Errors add in squares.
        order = sorted(self.units, key=lambda unit: -(unit.error**2) / unit.cost)
        count = bisect_left(range(len(order)), True, key=lambda n: meets(frozenset(order[:n])))
        kept = frozenset(order[:count])
        # The last to be kept may have made room for earlier ones.
        for unit in sorted(order[: count - 1] if count else [], key=lambda unit: -unit.cost):
            if unit.error < aim and meets(kept - {unit}):
                kept -= {unit}
        return [unit for unit in order if unit in kept]

    def error(self, kept: Collection[Unit]) -> float:
        if (key := frozenset(kept)) not in self._errors:
            report(f"trying with {len(kept)} of {len(self.units)} parts kept")
            self._errors[key] = self._error(self.plans(kept), None)
        return self._errors[key]

    def plans(self, kept: Collection[Unit]) -> Plans:
        own = (pair for unit in self.units if unit not in kept for pair in unit.plans.items())
        return {**self._if_kept, **dict(own)}

    def _sweep(self, allowed: float) -> None:
        """Give each unit the safest plans whose error is allowed, or else those with the least."""
        for number, unit in enumerate(self.units, 1):
            report(f"measuring each part's error, {number} of {len(self.units)}")
            unit.error = self._error(unit.plans, self._samples)
            for way in self._ways[1:]:
                if unit.error <= allowed:
                    break
                plans = _planned(unit, way)
                if (error := self._error(plans, self._samples)) < _WORTH_RISK * unit.error:
                    unit.plans, unit.error = plans, error
        self._is_swept = True
        self._errors.clear()


def _planned(unit: Unit, way: Way) -> Plans:
    return {member.site: way(member) for member in unit.members}
