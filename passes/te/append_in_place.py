"""append-in-place: a carried value that is only appended to is stored once."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...dialects.element import itemsize
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Program, Stage, Tensor, readers
from ...runtime.extents import Extent
from ...runtime.store import Store
from ...schedules import kernels
from ...schedules.analysis import appending
from ...schedules.strategies import contraction
from ...targets import Target
from .te_pass import TEPass

# Wider panels leave too few registers for rows. It is also the block of a sum along the length.
_WIDEST_PANEL = 64


@dataclass(frozen=True)
class AppendInPlace(TEPass):
    """The input and the output get one layout, whose strides do not depend on their length, and the
    stage computes only the new positions. The caller gives both the same memory."""

    name = "append-in-place"

    def edit(self, program: Program, target: Target) -> None:
        if not program.carried:
            return
        kernels.own_outputs(program)
        reading = readers(program.stages())
        for stage, found in appending.in_place(program).items():
            if stage.schedule is None and not stage.is_claimed:
                tensors = (result := stage.results[0]), found.past
                users = [user for tensor in tensors for user in reading.get(tensor, ())]
                store = _store(tensors, found.axis, users, target)
                result.layout = found.past.layout = appending.layout_of(store, result.rank)
                stage.schedule = _schedule(stage, found, target)


def _store(tensors: Sequence[Tensor], axis: int, users: Sequence[Stage], target: Target) -> Store:
    """The panels of the first contraction that streams the value, so that it packs no copy."""
    last = tensors[0].shape[-1]
    for user in users:
        found = contraction.recognise(user)
        if found is None or found.streamed.tensor not in tensors:
            continue
        lanes = target.lanes(itemsize(found.term.dtype))
        width = min(lanes * (2 if target.vector_registers <= 16 else 4), _WIDEST_PANEL)
        column, indices = user.axes[found.column], found.streamed.indices
        if column in indices[axis].variables:
            return Store(axis, width, 1)
        if column in indices[-1].variables and not isinstance(last, Extent):
            runs = [run for run in range(1, width * 3 // 2 + 1) if last % run == 0]
            run = max(runs, key=lambda run: (run % lanes == 0, -abs(run - width), run))
            if run >= min(lanes, last):
                return Store(axis, _WIDEST_PANEL, run)
    return Store(axis, 1, 1)


def _schedule(stage: Stage, found: appending.Appending, target: Target) -> Schedule:
    """One thread, since a token adds little."""
    *others, last = range(len(stage.axes))
    lanes = target.lanes(itemsize(found.past.dtype))
    has_vector = lanes > 1 and last != found.axis and stage.axes[last] not in found.kept.variables
    outer = [axis for axis in (others if has_vector else [*others, last]) if axis != found.axis]
    loops = [Loop((axis,)) for axis in (*outer, found.axis)]
    sums = [Loop((axis,)) for axis in range(len(stage.axes), len(stage.all_axes))]
    if has_vector:
        loops, sums = [*loops, Loop((last,), lanes)], [*sums, Loop((last,), 1, Mark.VECTOR)]
    return Schedule((*loops, *sums), "append", is_fixed=True, appends=found.axis)
