"""From ops to stages."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...errors import Error
from ...runtime.demands import demanding
from ...runtime.extents import Size
from .. import flow, scalar, signature
from ..array import Constant
from ..element import dtype_of, layout_of, memref_type, shape_of
from ..index import Index, Var
from ..plan import main_function
from . import expression as e
from . import ops
from .language import check_scan
from .layout import LayoutAttr
from .stage import Control, Program, Scatter, Stage, Tensor


def tensor_of(type_: Attribute) -> Tensor:
    encoding = layout_of(type_)
    layout = encoding.data if isinstance(encoding, LayoutAttr) else None
    return Tensor(shape_of(type_), dtype_of(type_), layout)


class _Reader:
    def __init__(self, values: dict[SSAValue, Any]) -> None:
        self.values = values

    def axes(self, block: Block, extents: list[Size]) -> tuple[Var, ...]:
        axes = []
        for argument, extent in zip(block.args, extents, strict=False):
            axes.append(Var(argument.name_hint or "i", extent))
            self.values[argument] = axes[-1].index
        return tuple(axes)

    def body(self, block: Block) -> list[Any]:
        for op in block.ops:
            operands = [self.values[operand] for operand in op.operands]
            if isinstance(op, ops.YieldOp):
                return operands
            self.values.update(zip(op.results, self.op(op, operands), strict=True))
        raise Error("a te body must end in te.yield")

    def op(self, op: Operation, operands: list[Any]) -> tuple[e.Expr | Index, ...]:
        if isinstance(op, ops.ReduceOp):
            block, inits = op.body.block, operands[: len(op.results)]
            axes = self.axes(block, [extent.data for extent in op.extents])
            accumulators = [e.Accumulator(init.dtype) for init in inits]
            self.values.update(zip(block.args[len(axes) :], accumulators, strict=True))
            bounds = op.bounds.decode(operands[len(inits) :])
            return e.reduced(axes, accumulators, inits, self.body(block), bounds)
        if isinstance(op, ops.IndexOp):
            return (e.as_index(operands[0], op.extent.data, checked=op.checked is not None),)
        dtype = dtype_of(op.result_types[0]) if op.results else ""
        if isinstance(op, scalar.PrimitiveOp):
            return (e.apply(op.PRIMITIVE.name, *operands, dtype=dtype),)
        if isinstance(op, scalar.ConstantOp):
            return (e.const(op.values[0], dtype),)
        if isinstance(op, ops.LoadOp):
            tensor, indices = operands[0], op.indices.decode(operands[1:])
            if op.fill is None:
                return (tensor[indices],)
            return (tensor.padded(indices, op.fill.values(dtype)[0]),)
        if isinstance(op, ops.ValueOp | ops.HoldsOp):
            (index,) = op.index.decode(operands)
            if isinstance(op, ops.HoldsOp):
                return (e.holds(index),)
            return (index if dtype == "index" else e.index_value(index, dtype),)
        raise Error(f"{op.name} cannot stand in the body of a te stage")

    def stage(self, op: ops.StageOp) -> Stage:
        block = op.body.block
        axes = self.axes(block, list(op.shape))
        results = tuple(map(tensor_of, op.result_types))
        self.values.update(zip(block.args[len(axes) :], results, strict=False))
        self.values.update(zip(op.results, results, strict=True))
        yielded = self.body(block)
        stage = Stage(op.label.data, axes, tuple(yielded[: len(results)]), results)
        stage.sources = tuple(source.data for source in op.sources)
        stage.op = None if op.origin is None else op.origin.data
        stage.schedule = None if op.schedule is None else op.schedule.data
        if isinstance(op, ops.ScanOp):
            stage.scan_axis = op.axis.data
            check_scan(stage)
        if isinstance(op, ops.ScatterOp):
            results[0][yielded[1:]]  # Loading there checks that the position is in range.
            stage.scatter = Scatter(self.values[op.base[0]], tuple(yielded[1:]), op.combine.data)
        return stage


def read_stage(op: ops.StageOp, tensors: dict[SSAValue, Tensor]) -> Stage:
    """One op, whose operands are among `tensors`. Its results join them."""
    return _Reader(tensors).stage(op)


def buffer_type(type_: Attribute) -> Attribute:
    """The flat memref that holds a tensor of this type. Any other type is left as it is."""
    if not isinstance(type_, TensorType):
        return type_
    tensor = tensor_of(type_)
    return memref_type([tensor.storage.size(tensor.shape)], tensor.dtype)


def kernel_arguments(kernel: func.FuncOp) -> list[Tensor]:
    """A kernel knows which of its tensors are weights, but not their values."""
    tensors = [tensor_of(type_) for type_ in kernel.body.block.arg_types]
    for tensor, marks in zip(tensors, kernel.arg_attrs or (), strict=False):
        if ops.CONSTANT in marks.data:
            tensor.constant = Constant.named("", tuple(map(int, tensor.shape)), tensor.dtype)
    return tensors


# Gives the tensors for an op's results. It finds those of its operands in the mapping.
ReadOp = Callable[[Operation, dict[SSAValue, Tensor]], Sequence[Tensor]]


def _read_op(op: Operation, tensors: dict[SSAValue, Tensor]) -> Sequence[Tensor]:
    if isinstance(op, ops.StageOp):
        return read_stage(op, tensors).results
    if not isinstance(op, ops.ConstantOp):
        raise Error(f"{op.name} cannot stand among te stages")
    tensor = tensor_of(op.result.type)
    tensor.constant = op.value.data
    return [tensor]


def read_program(module: ModuleOp, read: ReadOp = _read_op) -> Program:
    """The module's `@main`, which must hold only te ops, unless `read` takes others."""
    program = _read_block(main_function(module).body.block, read)
    sides = signature.named_inputs(module), signature.named_outputs(module)
    for ports, named in zip((program.inputs, program.outputs), sides, strict=True):
        ports[:] = [(name, tensor) for (name, _), (_, tensor) in zip(named, ports, strict=True)]
    if main_function(module).sym_name.data == "main":
        program.carried = [*signature.carry(module).items()]
    return program


def _read_block(block: Block, read: ReadOp) -> Program:
    tensors: dict[SSAValue, Tensor] = {value: tensor_of(value.type) for value in block.args}
    program = Program([("", tensor) for tensor in tensors.values()])
    for op in block.ops:
        if isinstance(op, func.ReturnOp | flow.YieldOp):
            program.outputs = [("", tensors[operand]) for operand in op.operands]
        elif isinstance(op, flow.FlowOp):
            operands = [tensors[operand] for operand in op.operands]
            results = [tensor_of(type_) for type_ in op.result_types]
            regions = [_read_region(inner, read) for inner in op.blocks]
            program.controls.append(Control(op.header, operands, results, regions))
            tensors.update(zip(op.results, results, strict=True))
        else:
            tensors.update(zip(op.results, read(op, tensors), strict=True))
    return program


def _read_region(block: Block, read: ReadOp) -> Program:
    """What its loads demand is checked only if it runs."""
    ending = flow.yield_of(block).ending
    with demanding(earlier=ending.demands) as demands:
        program = _read_block(block, read)
    program.ending = flow.Ending(tuple(demands), ending.repeats)
    return program
