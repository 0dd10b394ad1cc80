"""The patterns for a kernel's function, its stages and its stores."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, IndexType
from xdsl.ir import Block, Region

from ...dialects import loop, plan, scalar, te
from ...dialects.element import dtype_of, memref_type
from ...dialects.extent_syntax import ExtentAttr
from ...dialects.formula import FormulasAttr
from ...dialects.index import Index, Var, unravel
from ...dialects.te import ops
from ...dialects.te.reading import buffer_type, kernel_arguments, read_stage
from ...dialects.te.stage import Stage, Tensor
from ...runtime.extents import Size, maximum, product, symbols_of
from ...runtime.summary import FAULTS
from ...schedules.analysis.regions import Span, whole
from ...targets.target import Target
from ..approximations import legalise
from ..conversion import Pattern, Rewriter
from .appending import AppendingNest
from .body import BodyWriter
from .inner_stages import InnerStages
from .nest import Nest, fill, stream, task_counts
from .reductions import ReducingWriter
from .storage import Storage, frame


class KernelRewriter(Rewriter[Tensor]):
    """A te value stands for a tensor, which `writer.storages` finds in a buffer.

    The kernel runs its tasks from `begin` on, and `task` is the current one.
    """

    task: Var
    begin: Var

    def __init__(self, patterns: Iterable[Pattern[Any]], kernel: func.FuncOp, target: Target):
        super().__init__(patterns, kernel)
        self.writer = ReducingWriter(target)
        self.inner_stages: list[Stage] = []

    def stage(self, op: ops.StageOp) -> Stage:
        """The op's formula, in primitives that the target has."""
        stage = read_stage(op, self.values)
        stage.rewrite(lambda node: legalise(node, self.writer.target))
        stage.schedule = stage.schedule or stage.plain_schedule
        return stage


class LowerKernel(Pattern[KernelRewriter]):
    """@k(%x: tensor, ...) -> @k(%x: memref, ..., %begin, %end) { loop.for %task {...} }"""

    matches = (func.FuncOp,)

    def rewrite(self, op: func.FuncOp, rewriter: KernelRewriter) -> Sequence[Tensor]:
        writer, tensors = rewriter.writer, kernel_arguments(op)
        *_, last = (each for each in op.body.block.ops if isinstance(each, ops.StageOp))
        counts = task_counts(last.schedule.data, last.shape) if last.schedule else []
        task = rewriter.task = Var("task", maximum(product(counts), 1))
        begin, end = Var("begin", task.extent + 1), Var("end", task.extent + 1)
        rewriter.begin = begin
        with writer.scope([begin, end], [IndexType()] * 2) as entry:
            for number, tensor in enumerate(tensors):
                type_ = buffer_type(op.body.block.args[number].type)
                buffer, origin = entry.insert_arg(type_, number), (Index.of(0),) * tensor.rank
                writer.storages[tensor] = Storage(buffer, tensor.shape, tensor.storage, origin)
            bounds = writer.formulas([begin.index, end.index])
            with writer.region(task) as block:
                rewriter.convert_block(op.body.block, tensors)
            writer.append(loop.ForOp.of(task.extent, bounds, (), Region(block)))
            writer.append(func.ReturnOp())
        set_loops(op, entry, writer, task.extent)
        return ()


def set_loops(kernel: func.FuncOp, entry: Block, writer: BodyWriter, tasks: Size) -> None:
    """Give a kernel the body that was written for it, and note what that needs of a launch."""
    scratch = tuple((size, dtype_of(each.type)) for each, size in writer.scratch.items())
    if symbols := tuple(sorted(_symbols(entry))):
        sizes = entry.insert_arg(memref_type([len(symbols)], "index"), len(entry.args) - 2)
        sizes.name_hint = "sizes"
    kernel.body.detach_block(0)
    kernel.body.add_block(entry)
    kernel.arg_attrs = None
    kernel.function_type = FunctionType.from_lists(entry.arg_types, ())
    plan.Needs(tasks, scratch, _faults(kernel), symbols).attach(kernel)


def _symbols(body: Block) -> frozenset[str]:
    """Those that the loops need."""
    sizes: list[Size] = []
    for attribute in (attribute for op in body.walk() for attribute in op.properties.values()):
        if isinstance(attribute, FormulasAttr):
            sizes += attribute.sizes()
        elif isinstance(attribute, ExtentAttr):
            sizes.append(attribute.data)
    return symbols_of(sizes)


def _faults(kernel: func.FuncOp) -> tuple[str, ...]:
    found: set[str | None] = set()
    for op in kernel.walk():
        if isinstance(op, scalar.PrimitiveOp):
            found.add(op.fault)
        elif isinstance(op, loop.IndexOp) and op.checked is not None:
            found.add("index")
    return tuple(fault for fault in FAULTS if fault in found)


class LowerInnerStage(Pattern[KernelRewriter]):
    """te.compute scheduled `at N` -> loops inside the N loops of the last stage, over a region."""

    matches = (ops.ComputeOp,)

    def rewrite(self, op: ops.ComputeOp, rewriter: KernelRewriter) -> Sequence[Tensor] | None:
        if op.schedule is None or op.schedule.data.at is None:
            return None
        rewriter.inner_stages.append(stage := rewriter.stage(op))
        return stage.results


class LowerLastStage(Pattern[KernelRewriter]):
    """te.compute, te.scan -> the loops of its schedule, around a loop.tile that stores the results.

    This is where a convolution, a pool or a bit-serial layer gets its loops. The parallel ones take
    their steps from the task's number.
    """

    matches: tuple[type[ops.StageOp], ...] = (ops.ComputeOp, ops.ScanOp)

    def rewrite(self, op: ops.StageOp, rewriter: KernelRewriter) -> Sequence[Tensor]:
        writer, stage = rewriter.writer, rewriter.stage(op)
        for result, value in zip(stage.results, op.results, strict=True):
            store = ops.StoreOp.of_result(value)
            destination = writer.storages[rewriter.values[store.whole]]
            writer.storages[result] = destination.written_from(store.position)
        self.prepare(stage, writer)
        assert stage.schedule is not None
        inner = InnerStages(writer, stage, rewriter.inner_stages)
        kind = Nest if stage.schedule.appends is None else AppendingNest
        nest = kind(writer, stage, stage.schedule, inner.compute_at if inner.stages else None)
        nest.coordinates = unravel(rewriter.task.index, task_counts(stage.schedule, stage.shape))
        nest.follows = rewriter.task.index - rewriter.begin.index - 1
        nest.write(whole(stage.shape))
        return stage.results

    def prepare(self, stage: Stage, writer: BodyWriter) -> None:
        """Write what comes before the stage's own loops."""


class LowerScatter(LowerLastStage):
    """te.scatter into %base -> a copy of %base, then loops that store at computed positions."""

    matches = (ops.ScatterOp,)

    def prepare(self, stage: Stage, writer: BodyWriter) -> None:
        assert stage.scatter is not None
        base, (result,) = stage.scatter.base, stage.results
        stream(writer, result, whole(result.shape), te.compute(base.shape, lambda *i: base[i]))


class LowerStore(Pattern[KernelRewriter]):
    """te.store ... halo -> loops that fill the halo. The stage has already written the elements.

    The arena is reused, so a halo is written on every run: half by the first task, half the last.
    """

    matches = (ops.StoreOp,)

    def rewrite(self, op: ops.StoreOp, rewriter: KernelRewriter) -> Sequence[Tensor]:
        tensor, task = rewriter.values[op.whole], rewriter.task
        layout = tensor.storage
        if op.halo is None or not layout.halo or layout.fill is None:
            return ()
        padded = tuple(
            Span(Index.of(-before), before + extent + after)
            for extent, (before, after) in zip(tensor.shape, layout.halo, strict=True)
        )
        margins = list(frame(padded, whole(tensor.shape), layout.axes))
        for is_last, condition in (False, -task.index), (True, task.index - task.high):
            side = [box for is_after, box in margins if is_after == is_last]
            rewriter.writer.branch([condition], partial(fill, rewriter.writer, tensor, *side))
        return ()
