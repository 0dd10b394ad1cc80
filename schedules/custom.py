"""A user's schedule for an op, as a strategy that claims the op."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass

from ..dialects.te.schedule import Schedule
from ..errors import Error, require
from ..targets import intrinsics
from . import legality
from .primitives import Loops
from .strategy import Task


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
            raise Error(f'schedule "{self.name}" of {where}: {self._explain(error)}') from error
        return schedule

    def _explain(self, error: Exception) -> str:
        """With the line of the user's function, if that is where it went wrong."""
        code = getattr(self.edit, "__code__", None)
        frames = traceback.walk_tb(error.__traceback__)
        places = [f"{f.f_code.co_filename}:{line}: " for f, line in frames if f.f_code is code]
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        return f"{''.join(places[:1])}{kind}{error}"
