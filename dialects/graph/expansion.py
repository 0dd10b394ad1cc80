"""A graph as te: every op replaced by its body."""

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...errors import Error
from .. import signature
from ..element import dtype_of, shape_of
from ..plan import main_function
from ..te.stage import Program, Tensor, stages_of
from .ops import ConstantOp, GraphOp


def to_program(module: ModuleOp) -> Program:
    inputs = signature.named_inputs(module)
    tensors: dict[SSAValue, Tensor] = {
        value: Tensor(shape_of(value.type), dtype_of(value.type)) for _, value in inputs
    }
    for op in main_function(module).body.block.ops:
        if isinstance(op, ConstantOp):
            constant = op.value.data
            tensors[op.result] = Tensor(constant.shape, constant.dtype, constant=constant)
        elif isinstance(op, GraphOp):
            operands = [tensors[operand] for operand in op.operands]
            results = op.DEFINITION.expand(operands, op.attrs)
            for stage in stages_of(results, operands):
                stage.sources = (op.source.data or op.DEFINITION.name,)
            tensors.update(zip(op.results, results, strict=True))
        elif not isinstance(op, func.ReturnOp):
            raise Error(f"@main holds {op.name}, which is not a graph op")
    return Program(
        [(name, tensors[value]) for name, value in inputs],
        [(name, tensors[value]) for name, value in signature.named_outputs(module)],
    )
