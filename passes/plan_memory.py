"""plan-memory: an offset for each buffer, shared with those that are never live with it."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.passes import ModulePass

from ..dialects import plan


@dataclass(frozen=True)
class PlanMemory(ModulePass):
    """The largest buffers go first, each into the lowest gap that it fits."""

    name = "plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        launches = [
            o for o in plan.main_function(op).body.block.ops if isinstance(o, plan.LaunchOp)
        ]
        for kind in plan.ArenaOp, plan.ScratchOp:
            lives: dict[plan.WorkspaceOp, range] = {}
            for time, launch in enumerate(launches):
                for owner in (buffer.owner for buffer in launch.buffers):
                    if isinstance(owner, kind):
                        lives[owner] = range(
                            lives[owner].start if owner in lives else time, time + 1
                        )
            _place(lives)


def _place(lives: dict[plan.WorkspaceOp, range]) -> None:
    """In arrays, since a wide graph has thousands of buffers live at once."""
    sizes = {buffer: plan.aligned(plan.byte_size(buffer.buffer.type)) for buffer in lives}
    # A column for each buffer that is placed, in order of offset: start, end, birth and death.
    placed = np.empty((4, len(lives)), np.int64)
    for count, buffer in enumerate(sorted(lives, key=lambda buffer: -sizes[buffer])):
        (starts, ends, births, deaths), life = placed[:, :count], lives[buffer]
        meets = (births < life.stop) & (life.start < deaths)
        floors = np.maximum.accumulate(np.append(0, ends[meets]))
        offset = int(floors[np.append(floors[:-1] + sizes[buffer] <= starts[meets], True).argmax()])
        buffer.offset, at = IntAttr(offset), np.searchsorted(starts, offset, "right")
        placed[:, at + 1 : count + 1] = placed[:, at:count]
        placed[:, at] = offset, offset + sizes[buffer], life.start, life.stop
