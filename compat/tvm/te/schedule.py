"""A schedule: a stage for each op, and the primitives that add stages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....errors import Error, require
from ....walks import depth_first
from ..ir.container import IntImm
from ..names import lacking, unsupported
from ..tir.expr import IterVar, PrimExpr, Range, convert, listed
from ..tir.op import FUNCTIONS
from ..tir.traversal import rewritten
from . import relations
from .stage import Stage
from .tensor import ComputeOp, Operation, Tensor, as_extent, axes_for

__getattr__ = lacking(__name__)


class Schedule:
    """Each of `stages` stands after those that it reads."""

    def __init__(self, ops: Operation | Sequence[Operation]) -> None:
        self.outputs = listed(ops)
        for op in self.outputs:
            require(isinstance(op, Operation), f"a schedule needs ops, as `C.op`; not {op!r}")
        ordered = depth_first(self.outputs, lambda op: [each.op for each in op.input_tensors])
        self.stages = [Stage(op, op in self.outputs) for op in ordered]

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        for stage in self.stages:
            if op is stage.origin_op or op is stage.op:
                return stage
        known = ", ".join(stage.op.name for stage in self.stages)
        raise Error(f"{key!r} is not in the schedule. Its stages are: {known}.")

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A copy of the tensor, which these readers then read."""
        source = self[tensor]
        axes = axes_for(tensor.shape, [f"ax{number}" for number in range(tensor.ndim)])
        copy = ComputeOp(f"{tensor.name}.{scope}", axes, [tensor[axes]])
        for reader in map(self.__getitem__, listed(readers)):
            if tensor not in reader.op.input_tensors:
                raise reader.error(f'it does not read "{tensor.name}"')
            body = [rewritten(each, {}, {tensor: copy.output(0)}) for each in reader.op.body]
            reader.op = ComputeOp(reader.op.name, reader.op.axis, body, reader.op.tag)
        self.stages.insert(self.stages.index(source) + 1, Stage(copy))
        return copy.output(0)

    def cache_write(self, tensor: Any, scope: str) -> Any:
        """A new tensor gets the formula, with its axes in the loops' order. This one copies it."""
        stage = self[listed(tensor)[0]]
        op = stage.op
        if not isinstance(op, ComputeOp):
            raise stage.error("it is a placeholder, and is not written")
        gone = [each for each in (*op.axis, *op.reduce_axis) if each not in stage.leaf_iter_vars]
        if gone:
            raise stage.error(f"the axis {gone[0]} is split or fused. Call `cache_write` first.")
        order = [axis for axis in stage.leaf_iter_vars if axis in op.axis]
        twins = {axis: replace(axis, name=f"{axis}.c") for axis in order}
        body = [rewritten(each, twins) for each in op.body]
        cache = ComputeOp(f"{op.name}.{scope}", [*twins.values()], body, op.tag)
        self._insert_before(stage, cache, [each[order] for each in cache.outputs])
        stage.leaf_iter_vars = order
        return cache.output(0) if isinstance(tensor, Tensor) else cache.outputs

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """A new tensor has a partial result for each step of the axis, and this one joins them."""
        stage = self[tensor]
        stage.position(axis)
        if not axis.is_reduction:
            raise stage.error(f"the axis {axis} is not a reduction's, so it cannot be factored")
        op, at = stage.op, factor_axis % (len(stage.op.axis) + 1)
        parts = _partial_results(stage, axis, at)
        step = IterVar(f"{axis}.v", dom=parts.axis[at].dom, is_reduction=True)
        terms = [each[[*op.axis[:at], step, *op.axis[at:]]] for each in parts.outputs]
        body = [replace(each, operands=(*terms, convert(True)), axis=(step,)) for each in op.body]
        self._insert_before(stage, parts, body)
        return parts.output(0) if parts.num_outputs == 1 else parts.outputs

    def _insert_before(self, stage: Stage, op: ComputeOp, body: Sequence[Any]) -> None:
        """The stage starts again, with a body that reads the new op."""
        self.stages.insert(self.stages.index(stage), Stage(op))
        stage.start_from(ComputeOp(stage.op.name, stage.op.axis, body, stage.op.tag))

    def normalize(self) -> "Schedule":
        return self

    def __getattr__(self, name: str) -> Any:
        raise unsupported(f"tvm.te.Schedule.{name}")


create_schedule = Schedule


def AutoInlineInjective(sch: Schedule) -> None:
    """Inline each stage that is no output, has no reduction, and is not scheduled yet."""
    for stage in sch.stages:
        is_untouched = stage.attach is None and stage.op.axis == stage.leaf_iter_vars
        if stage.op.body and is_untouched and not stage.is_output:
            stage.compute_inline()


def _partial_results(stage: Stage, factored: IterVar, at: int) -> ComputeOp:
    """The stage's reduction over its other loops, with the factored one as axis number `at`."""
    op, in_range = stage.op, list[PrimExpr]()

    def within(parent: IterVar, position: Any, extent: Any) -> Any:
        in_range.append(position < extent)
        return position

    extents = relations.narrowed(stage.relations, {k: k.dom.extent for k in op.reduce_axis})
    twins = {}
    for loop in (each for each in stage.leaf_iter_vars if each.is_reduction):
        domain = Range(IntImm(0), as_extent(extents[loop]))
        twins[loop] = IterVar(loop.name, dom=domain, is_reduction=loop is not factored)
    positions = relations.joined(stage.relations, twins, extents, within)
    axes = [replace(each) for each in op.axis]
    values = dict(zip(op.axis, axes, strict=True))
    values |= {k: positions[k] + k.dom.min for k in op.reduce_axis}
    axes.insert(at, twins.pop(factored))
    body = []
    for whole in op.body:
        *terms, condition = rewritten(whole, values).operands
        operands = (*terms, FUNCTIONS["all"](condition, *in_range))
        body.append(replace(whole, operands=operands, axis=tuple(twins.values()), init=()))
    return ComputeOp(f"{op.name}.rf", axes, body)
