"""The door for schedules: a strategy looks at a stage, and gives it loops or passes."""

from collections.abc import Callable
from dataclasses import dataclass

from ..dialects.element import itemsize
from ..dialects.te.schedule import Schedule
from ..dialects.te.stage import Stage
from ..targets.target import Target


@dataclass(frozen=True)
class Task:
    """What a strategy is asked to schedule: `extents` of a stage, on many threads or on one.

    The extents are the stage's own, or those of a region inside another stage's loops.
    """

    stage: Stage
    target: Target
    extents: tuple[int, ...]
    threaded: bool = True

    def lanes(self, dtype: str) -> int:
        return max(self.target.vector_bytes // itemsize(dtype), 1)


@dataclass(frozen=True)
class Choice:
    """Loops for a task, and how many cycles their arithmetic should take."""

    schedule: Schedule
    cycles: float


@dataclass(frozen=True)
class Strategy:
    """`choose` may repack the stage's operands, once: asked again, it must leave them be.

    A strategy that gives a bare `Schedule` keeps its stage out of fusion by rows. One with an `op`
    sees only that op's stages, and *claims* the op: no pass folds or replaces it, and fusion keeps
    its stages' axes and operands as its body has them.
    """

    choose: Callable[[Task], Choice | Schedule | None]
    op: str | None = None
    applies: Callable[[Target], bool] = lambda target: True

    @property
    def claims(self) -> str | None:
        return None if self.op is None else self.op.partition(".")[0]


STRATEGIES: list[Strategy] = []


def register(strategy: Strategy) -> None:
    """Later strategies are asked first."""
    STRATEGIES.insert(0, strategy)


def withdraw(test: Callable[[Strategy], bool]) -> None:
    STRATEGIES[:] = [strategy for strategy in STRATEGIES if not test(strategy)]


def claimed(target: Target) -> set[str]:
    return {s.claims for s in STRATEGIES if s.claims is not None and s.applies(target)}


def is_claimed(op: str, target: Target) -> bool:
    return op in claimed(target)


def choose(task: Task) -> Choice | Schedule:
    for strategy in STRATEGIES:
        is_asked = strategy.op in (None, task.stage.name) and strategy.applies(task.target)
        if is_asked and (choice := strategy.choose(task)) is not None:
            return choice
    return task.stage.plain_schedule
