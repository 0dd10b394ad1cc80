"""plan-memory: an offset for each buffer, shared with those that are never live with it."""

from dataclasses import dataclass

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
            _place(lives, len(launches))


def _place(lives: dict[plan.WorkspaceOp, range], duration: int) -> None:
    sizes = {buffer: plan.aligned(plan.byte_size(buffer.buffer.type)) for buffer in lives}
    held: list[list[tuple[int, int]]] = [[] for _ in range(duration)]
    for buffer in sorted(lives, key=lambda buffer: -sizes[buffer]):
        offset = 0
        for start, end in sorted({span for time in lives[buffer] for span in held[time]}):
            if offset + sizes[buffer] <= start:
                break
            offset = max(offset, end)
        buffer.offset = IntAttr(offset)
        for time in lives[buffer]:
            held[time].append((offset, offset + sizes[buffer]))
