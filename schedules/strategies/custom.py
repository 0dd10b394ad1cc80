"""A user's schedule for an op, as a strategy that claims the op."""

from collections.abc import Callable
from dataclasses import dataclass

from ...dialects.te.schedule import Schedule
from ...errors import Error, explain, require
from ...targets import intrinsics
from ..analysis import legality
from ..primitives import Loops
from ..strategy import Task


@dataclass(frozen=True)
class Custom:
    """`edit` applies primitives to a stage's plain loops, or returns False to leave the stage."""

    edit: Callable[[Loops], bool | None]

    @property
    def name(self) -> str:
        return getattr(self.edit, "__name__", "custom")

    def __call__(self, task: Task) -> Schedule | None:
        stage, target = task.stage, task.target
        try:
            if self.edit(loops := Loops(stage, target=target)) is False:
                return None
            schedule = loops.schedule(self.name)
            legality.check(stage, schedule)
            if schedule.intrinsic is not None:
                has = intrinsics.lookup(schedule.intrinsic).runs_on(target)
                require(has, f"target {target.name} does not have intrinsic {schedule.intrinsic}")
        except Exception as error:
            where = ", ".join(stage.sources) or stage.name
            raise Error(f'schedule "{self.name}" of {where}: {explain(error)}') from error
        return schedule
