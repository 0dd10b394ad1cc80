"""Users' schedules, and the ops that they claim.

No pass folds or replaces a claimed op. Fusion keeps its stages' axes and operands as its body has
them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..dialects.te.stage import Program, Stage
from ..errors import Error, explain, require
from ..targets import Target, intrinsics
from .analysis import legality
from .primitives import Loops
from .strategy import Proposal


@dataclass(frozen=True)
class UserSchedule:
    """`edit` applies primitives to a stage's plain loops, or returns False to leave the stage.

    `part` is the name that the op's formula gives the stage.
    """

    op: str
    part: str
    edit: Callable[[Loops], bool | None]
    applies: Callable[[Target], bool]

    @property
    def name(self) -> str:
        return getattr(self.edit, "__name__", "custom")

    def propose(self, stage: Stage, target: Target) -> Proposal | None:
        label = f"{self.op}.{self.part}" if self.part else self.op
        if (stage.op, stage.name) != (self.op, label) or not self.applies(target):
            return None
        try:
            if self.edit(loops := Loops(stage, target)) is False:
                return None
            schedule = loops.schedule(self.name)
            legality.check(stage, schedule)
            if schedule.intrinsic is not None:
                has = intrinsics.lookup(schedule.intrinsic).runs_on(target)
                require(has, f"target {target.name} does not have intrinsic {schedule.intrinsic}")
        except Exception as error:
            where = ", ".join(stage.sources) or stage.name
            raise Error(f'schedule "{self.name}" of {where}: {explain(error)}') from error
        return Proposal(schedule, loops.copies)


# The latest first, which is the order in which they are asked.
REGISTERED: list[UserSchedule] = []


def register(new: UserSchedule) -> None:
    """It replaces one of the same name for the same stage."""
    same = new.op, new.part, new.name
    REGISTERED[:] = [new, *(old for old in REGISTERED if (old.op, old.part, old.name) != same)]


def withdraw(op: str) -> None:
    REGISTERED[:] = [schedule for schedule in REGISTERED if schedule.op != op]


def claimed(target: Target) -> set[str]:
    return {schedule.op for schedule in REGISTERED if schedule.applies(target)}


def mark_claimed(program: Program, target: Target) -> None:
    """The one check of claims on te. Passes go by `Stage.is_claimed`."""
    if ops := claimed(target):
        for stage in program.stages():
            stage.is_claimed = stage.op in ops
