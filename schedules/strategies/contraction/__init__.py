"""The contraction schedule: one for conv, dense and matmul, in every precision.

It keeps a tile of accumulators in registers, *rows* by vectors of *columns*. One operand is
broadcast along the columns, and the other is streamed from packed panels. The multiply-accumulate
is an intrinsic that matches the term, or the term itself on plain vectors. Whatever follows the sum
in the stage's body runs on the tile before its one store.
"""

import math

from ... import choices
from ...analysis import access
from ...strategy import Choice, Task
from .plan import Plan
from .recognition import Contraction, recognise
from .tiles import Tile, Unit, parts

__all__ = ["Contraction", "Plan", "Tile", "Unit", "parts", "recognise", "tiled"]


def tiled(task: Task) -> Choice | None:
    found = recognise(task.stage)
    if found is None or not math.prod(task.extents):
        return None
    plan, streamed = Plan(task, found), found.streamed
    is_packed = streamed.tensor.storage.is_blocked
    if not is_packed and plan.transposed():
        return tiled(task)
    tile = min(plan.tiles(), key=lambda tile: tile.cycles)
    tile = choices.pick("tile", task.stage, tile, plan.ranked_tiles)
    if not is_packed:
        is_reused = streamed.tensor.constant is not None or plan.size(plan.rows) >= 8
        stride = access.offset(streamed).stride(plan.axes[found.column])
        if not is_reused and stride != 1:
            return None
        if is_reused:
            schedule = plan.schedule(tile)
            plan.pack(tile)
            return Choice(schedule, tile.cycles)
    return Choice(plan.schedule(tile), tile.cycles)
