"""A kernel as a function: its task loop, the stages computed inside it, and its halos."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Region, SSAValue

from ...dialects import loop, te
from ...dialects.element import dtype_of, memref_type, shape_of
from ...dialects.index import Index, Var, unravel
from ...dialects.te import expression as e
from ...dialects.te.stage import Stage, Tensor
from ...passes.kernel_names import digest
from ...schedules.analysis.regions import Box, Span, regions, whole
from ...schedules.kernels import Kernel, Placement, shared_fill
from ...schedules.strategies.vector import streaming
from ...targets.target import Target
from ..approximations import legalise
from .body import BodyWriter
from .cursor import Cursor
from .nest import Nest, Turn, bind
from .storage import Storage, frame


@dataclass(frozen=True)
class Outlined:
    """A kernel's function, and what to launch it with: whole tensors, then scratch."""

    function: func.FuncOp
    tensors: tuple[Tensor, ...]
    scratch: tuple[tuple[int, str], ...]
    tasks: int


class KernelWriter:
    def __init__(self, kernel: Kernel, homes: Mapping[Tensor, Placement], target: Target) -> None:
        self.kernel, self.homes, self.writer = kernel, homes, BodyWriter(target)
        self.housed: dict[Tensor, list[Tensor]] = {}
        self.allocated: dict[Tensor, Storage] = {}

    def write(self) -> Outlined:
        kernel, writer, root = self.kernel, self.writer, self.kernel.root
        for stage in kernel.stages:
            stage.rewrite(lambda node: legalise(node, writer.target))
        tensors = self._bind_tensors()
        assert root.schedule is not None
        nest = Nest(writer, root, root.schedule, self._attach)
        counts = nest.counts(whole(root.shape))
        task = Var("task", max(math.prod(counts), 1))
        begin, end = Var("begin", task.extent + 1), Var("end", task.extent + 1)
        with writer.scope([begin, end], [IndexType()] * 2) as entry:
            for number, tensor in enumerate(tensors):
                type_ = memref_type([tensor.storage.size(tensor.shape)], tensor.dtype)
                self._bind(tensor, entry.insert_arg(type_, number))
            bounds = writer.formulas([begin.index, end.index])
            with writer.region(task) as block:
                nest.coordinates = unravel(task.index, counts)
                nest.follows = task.index - begin.index - 1
                self._fill_halos(task)
                if root.scatter is not None:
                    base, (result,) = root.scatter.base, root.results
                    copy = te.compute(base.shape, lambda *i: base[i])
                    self._stream(result, whole(result.shape), copy)
                nest.write(whole(root.shape))
            writer.append(loop.ForOp.of(task.extent, bounds, (), Region(block)))
            writer.append(func.ReturnOp())
        name = f"{re.sub('[^A-Za-z0-9]', '_', kernel.name)}_{digest(entry)}"
        function = func.FuncOp(name.lstrip("_0123456789"), (entry.arg_types, ()), Region(entry))
        scratch = tuple((shape_of(b.type)[0], dtype_of(b.type)) for b in writer.scratch)
        return Outlined(function, tuple(tensors), scratch, task.extent)

    def _bind_tensors(self) -> list[Tensor]:
        """The tensors whose buffers the kernel takes."""
        inside = set(self.kernel.attached)
        used = [t for stage in self.kernel.stages for t in stage.inputs if t.stage not in inside]
        for tensor in (*used, *self.kernel.root.results):
            self.housed.setdefault(self._home(tensor).tensor, []).append(tensor)
        return list(self.housed)

    def _home(self, tensor: Tensor) -> Placement:
        return self.homes.get(tensor, Placement(tensor, (0,) * tensor.rank, True))

    def _bind(self, owner: Tensor, buffer: SSAValue) -> None:
        for tensor in (owner, *self.housed[owner]):
            origin = tuple(Index.of(-start) for start in self._home(tensor).starts)
            is_written = tensor in self.kernel.root.results
            storage = Storage(buffer, owner.shape, owner.storage, origin, is_written=is_written)
            self.writer.storages[tensor] = storage

    def _stream(self, tensor: Tensor, box: Box, values: Tensor) -> None:
        """Write a box of a tensor from a simple stage of the same rank."""
        assert values.stage is not None
        layout = self.writer.storages[tensor].layout
        stage = replace(values.stage, results=())
        stage.results = (tensor,)
        schedule = streaming(layout.axes, tensor.dtype, self.writer.target)
        Nest(self.writer, stage, schedule).write(box)

    def _fill(self, tensor: Tensor, *boxes: Box) -> None:
        fill = self.writer.storages[tensor].layout.fill
        if fill is not None:
            values = te.compute(tensor.shape, lambda *i: e.const(fill, tensor.dtype))
            for box in boxes:
                self._stream(tensor, box, values)

    def _fill_halos(self, task: Var) -> None:
        """The arena is reused, so halos are written on every run: half first, and half last."""
        for result in self.kernel.root.results:
            home = self._home(result)
            tensor, layout = home.tensor, home.tensor.storage
            if not layout.halo or layout.fill is None or not home.fills_halo:
                continue
            outer = tuple(
                Span(Index.of(-before), before + extent + after)
                for extent, (before, after) in zip(tensor.shape, layout.halo, strict=True)
            )
            boxes = list(frame(outer, whole(tensor.shape), layout.axes))
            for is_last, condition in (False, -task.index), (True, task.index - task.high):
                side = [box for is_after, box in boxes if is_after == is_last]
                self.writer.branch([condition], partial(self._fill, tensor, *side))

    def _attach(self, depth: int, cursor: Cursor, turn: Turn | None) -> None:
        root, attached = self.kernel.root, self.kernel.attached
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
        layout = replace(tensor.storage, halo=(), fill=shared_fill(tensor, self.kernel.stages))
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
                    self._fill(result, margin)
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
                self._fill(result, at(position))

        bounds = writer.formulas([first, Index.of(row.extent)] if first.terms else ())
        with writer.region(row) as block:
            writer.branch([position, extent - 1 - position], compute, pad)
        writer.append(loop.ForOp.of(row.extent, bounds, (), Region(block)))
