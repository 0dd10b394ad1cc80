"""plan-memory: an offset for each buffer, shared with those that are never live with it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from .. import targets
from ..dialects import plan
from ..runtime.sizes import hint
from .staged import StagePass

# A placed buffer: its bytes from `start` up to `end`, in launches from `birth` up to `death`.
_PLACED = np.dtype([(field, np.int64) for field in ("start", "end", "birth", "death")])


@dataclass(frozen=True)
class PlanMemory(StagePass):
    """The largest buffers go first, each into the lowest gap that it fits at the typical sizes.

    Those whose size the data decides go, in the same order, into the first slot that is free.
    """

    name = "plan-memory"
    stages = ("loop", "affine")

    def run(self, module: ModuleOp) -> None:
        if not plan.is_planned(module):
            return
        if targets.of_module(module).is_microcontroller:
            _pool_scratch(module)
        lives = plan.lifetimes(module)
        slots = 0
        for kind in plan.ArenaOp, plan.ScratchOp:
            own = {buffer: life for buffer, life in lives.items() if isinstance(buffer, kind)}
            _place({buffer: life for buffer, life in own.items() if not buffer.is_late})
            slots += _share({buffer: life for buffer, life in own.items() if buffer.is_late}, slots)


def _pool_scratch(module: ModuleOp) -> None:
    """With one thread there is one copy of scratch, which can lie wherever the arena has room."""
    for op in [op for op in module.walk() if isinstance(op, plan.ScratchOp)]:
        twin = plan.ArenaOp.create(result_types=op.result_types, attributes=op.attributes)
        Rewriter.replace_op(op, twin)


def _share(lives: Mapping[plan.WorkspaceOp, range], first: int) -> int:
    """Put the buffers in slots from this number up, and give how many that takes."""
    end, busy = max((life.stop for life in lives.values()), default=0), list[NDArray[np.bool_]]()
    for buffer in sorted(lives, key=lambda buffer: -hint(buffer.bytes)):
        times = slice(lives[buffer].start, lives[buffer].stop)
        slot = next((n for n, own in enumerate(busy) if not own[times].any()), len(busy))
        if slot == len(busy):
            busy.append(np.zeros(end, np.bool_))
        busy[slot][times] = True
        buffer.place_in(first + slot)
    return len(busy)


def _place(lives: Mapping[plan.WorkspaceOp, range]) -> None:
    """In an array, in order of offset, since a wide graph has thousands of buffers live at once."""
    sizes = {buffer: plan.aligned(hint(buffer.bytes)) for buffer in lives}
    placed = np.empty(0, _PLACED)
    for buffer in sorted(lives, key=lambda buffer: -sizes[buffer]):
        life, size = lives[buffer], sizes[buffer]
        meets = (placed["birth"] < life.stop) & (life.start < placed["death"])
        offset = _lowest_gap(placed["start"][meets], placed["end"][meets], size)
        buffer.place(offset)
        position = np.searchsorted(placed["start"], offset, "right")
        placed = np.insert(placed, position, (offset, offset + size, life.start, life.stop))


def _lowest_gap(starts: NDArray[np.int64], ends: NDArray[np.int64], size: int) -> int:
    """The least offset at which `size` bytes meet none of these spans, which are sorted."""
    # The first free byte before each span, and then the one after them all.
    floors = np.maximum.accumulate(np.append(0, ends))
    fitting = np.flatnonzero(floors[:-1] + size <= starts)
    return int(floors[fitting[0]] if fitting.size else floors[-1])
