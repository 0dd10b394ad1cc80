"""Stages that are computed inside the loops of a kernel's last stage, a region at a time."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Region

from ...dialects import loop, te
from ...dialects.element import shape_of
from ...dialects.index import Index, Var
from ...dialects.te.stage import Stage, Tensor
from ...schedules.analysis.regions import Box, Span, regions
from ...schedules.kernels import shared_fill
from .body import BodyWriter
from .cursor import Cursor
from .nest import Nest, Turn, bind, fill
from .storage import Storage, frame


class InnerStages:
    """Each region goes into scratch of the thread's own."""

    def __init__(self, writer: BodyWriter, last: Stage, stages: Sequence[Stage]) -> None:
        self.writer, self.last, self.stages = writer, last, stages
        self.allocated: dict[Tensor, Storage] = {}

    def compute_at(self, depth: int, cursor: Cursor, turn: Turn | None) -> None:
        """Write the stages that belong inside this many loops."""
        root, attached = self.last, self.stages
        here = [stage for stage in attached if stage.schedule and stage.schedule.at == depth]
        if not here:
            return
        for stage, box in regions(root, cursor.box(len(root.axes)), attached).items():
            if stage in here:
                self._compute_region(stage, box, turn)

    def _compute_region(self, stage: Stage, box: Box, turn: Turn | None) -> None:
        """Where regions of one turn and the next overlap, only the new rows are computed."""
        ring, first = None, Index.of(0)
        if turn is not None and not turn.has_tail:
            moving = [a for a, span in enumerate(box) if turn.variable in span.start.variables]
            advance = box[moving[0]].start.stride(turn.variable) if len(moving) == 1 else None
            if advance is not None and 0 < advance < box[moving[0]].extent:
                ring, extent = moving[0], box[moving[0]].extent
                continues = (turn.variable.index >= 1) & (turn.follows >= 0)
                kept = te.select(continues, te.const(extent - advance, "int32"), 0)
                first = te.as_index(kept, extent, checked=False)
        for result in stage.results:
            self.writer.storages[result] = self._allocate(result, box, ring)

        def may_overhang(axis: int) -> bool:
            return bool(box[axis].start.terms) and not box[axis].is_within(stage.shape[axis])

        axes = stage.results[0].storage.axes
        walked = [axis for axis in axes if axis == ring or may_overhang(axis)]
        self._walk(stage, box, [(axis, first if axis == ring else Index.of(0)) for axis in walked])

    def _allocate(self, tensor: Tensor, box: Box, ring: int | None) -> Storage:
        shape = tuple(span.extent for span in box)
        margin = shared_fill(tensor, [*self.stages, self.last])
        layout = replace(tensor.storage, halo=(), fill=margin)
        old = self.allocated.get(tensor)
        if old is not None and layout.size(shape) <= shape_of(old.buffer.type)[0]:
            buffer = old.buffer
        else:
            buffer = self.writer.allocate(layout.size(shape), tensor.dtype)
        origin = tuple(span.start for span in box)
        self.allocated[tensor] = Storage(buffer, shape, layout, origin, complete=True, ring=ring)
        return self.allocated[tensor]

    def _walk(self, stage: Stage, box: Box, walked: Sequence[tuple[int, Index]]) -> None:
        """Step along the axes where only the run can tell what is in range, or new."""
        writer = self.writer
        if not walked:
            inside = tuple(map(Span.clipped, box, stage.shape))
            for _, margin in frame(box, inside, stage.results[0].storage.axes):
                for result in stage.results:
                    fill(writer, result, margin)
            assert stage.schedule is not None
            Nest(writer, stage, stage.schedule).write(inside)
            return
        (axis, first), *rest = walked
        row, extent = Var("row", box[axis].extent), stage.shape[axis]
        position = box[axis].start + row.index

        def at(index: Index) -> Box:
            return (*box[:axis], Span(index, 1), *box[axis + 1 :])

        def compute() -> None:
            self._walk(stage, at(bind(writer, stage.axes[axis].name, position, extent).index), rest)

        def pad() -> None:
            for result in stage.results:
                fill(writer, result, at(position))

        bounds = writer.formulas([first, Index.of(row.extent)] if first.terms else ())
        with writer.region(row) as block:
            writer.branch([position, extent - 1 - position], compute, pad)
        writer.append(loop.ForOp.of(row.extent, bounds, (), Region(block)))
