"""Stages that are computed inside the loops of a kernel's last stage, a region at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from xdsl.ir import Region

from ...dialects import loop, te
from ...dialects.index import Index, Var
from ...dialects.te.stage import Stage, Tensor
from ...runtime.extents import is_open, proves
from ...schedules.analysis.regions import Box, Ranges, Span, ranges_read, regions, whole
from ...schedules.kernels import shared_fill
from .body import BodyWriter
from .cursor import Cursor
from .nest import Nest, Turn, bind, fill, stream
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
        needed = regions(root, own := cursor.box(len(root.axes)), attached)
        ranges = ranges_read(root, needed | {root: own})
        for stage, box in needed.items():
            if stage in here:
                self._compute_region(stage, box, ranges[stage], turn)

    def _compute_region(self, stage: Stage, box: Box, ranges: Ranges, turn: Turn | None) -> None:
        """Where regions of one turn and the next overlap, only the new rows are computed."""
        ring, step, first = None, 0, Index.of(0)
        if turn is not None and not turn.has_tail:
            moving = [a for a, span in enumerate(box) if turn.variable in span.start.variables]
            advance = box[moving[0]].start.stride(turn.variable) if len(moving) == 1 else None
            extent = box[moving[0]].extent if moving else 0
            if isinstance(advance, int) and isinstance(extent, int) and 0 < advance < extent:
                ring, step = moving[0], advance
                continues = (turn.variable.index >= 1) & (turn.follows >= 0)
                kept = te.select(continues, te.const(extent - advance, "int32"), 0)
                first = te.as_index(kept, extent, checked=False)
        # With no vectors, tiles are so small that moving rows costs less than wrapping round.
        moves = not self.writer.target.has_vector_unit
        for result in stage.results:
            self.writer.storages[result] = self._allocate(result, box, None if moves else ring)
            if ring is not None and moves:
                self.writer.branch([first - 1], partial(self._move_up, result, ring, step))

        def may_overhang(axis: int) -> bool:
            return box[axis].start.size is None and not box[axis].is_within(stage.shape[axis])

        def may_stop_short(axis: int) -> bool:
            """Whether nothing reads what lies past the end of an open axis, so tiles can stay."""
            is_padded = any(self.allocated[r].layout.fill is not None for r in stage.results)
            is_band = proves(box[axis].start.low >= 0) and proves(box[axis].extent > 1)
            return is_open(stage.shape[axis]) and is_band and axis != ring and not is_padded

        axes = stage.results[0].storage.axes
        walked = [axis for axis in axes if axis == ring or may_overhang(axis)]
        spans = list(box)
        for axis in [*filter(may_stop_short, walked)][:1]:
            spans[axis] = replace(box[axis], ends=(Index.of(stage.shape[axis]),))
            walked.remove(axis)
        for axis, (low, high) in ranges.items() if ring is None else ():
            if box[axis] == Span(Index.of(0), stage.shape[axis]):
                spans[axis] = Span(low, stage.shape[axis], (high,))
        firsts = [(axis, first if axis == ring else Index.of(0)) for axis in walked]
        self._walk(stage, tuple(spans), firsts)

    def _move_up(self, tensor: Tensor, axis: int, advance: int) -> None:
        """The rows that the last turn's region shares with this one go to the buffer's start."""
        storage = self.writer.storages[tensor]
        region = Tensor(storage.shape, tensor.dtype)  # Unlike the tensor, it holds the padding.
        self.writer.storages[region] = replace(storage, origin=(Index.of(0),) * region.rank)
        kept = [extent - advance * (n == axis) for n, extent in enumerate(region.shape)]
        values = te.compute(kept, lambda *i: region[(*i[:axis], i[axis] + advance, *i[axis + 1 :])])
        stream(self.writer, region, whole(kept), values)

    def _allocate(self, tensor: Tensor, box: Box, ring: int | None) -> Storage:
        shape = tuple(span.extent for span in box)
        margin = shared_fill(tensor, [*self.stages, self.last])
        open_axes = tuple(axis for axis, extent in enumerate(tensor.shape) if is_open(extent))
        layout = replace(tensor.storage, halo=(), fill=margin, open_axes=open_axes)
        old = self.allocated.get(tensor)
        if old is not None and proves(layout.size(shape) <= self.writer.scratch[old.buffer]):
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
