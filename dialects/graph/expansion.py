"""A graph as te: every op replaced by its body."""

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...errors import Error
from .. import signature
from ..element import dtype_of, shape_of
from ..plan import main_function
from ..te.stage import Program, Tensor, stages_of
from .ops import ConstantOp, GraphOp
from .origin import source
from .value import Body


def placeholder(value: SSAValue) -> Tensor:
    """A tensor of this value's type, with its elements if it is a constant."""
    constant = value.owner.value.data if isinstance(value.owner, ConstantOp) else None
    return Tensor(shape_of(value.type), dtype_of(value.type), constant=constant)


def expand(op: GraphOp, operands: Sequence[Tensor], body: Body | None = None) -> tuple[Tensor, ...]:
    """The op's results as te, by its formula or by another body."""
    name = op.source.data or op.DEFINITION.name
    with source(name):
        results = op.DEFINITION.expand(operands, op.attrs, body)
    for stage in stages_of(results, operands):
        stage.sources = (name,)
    return results


def to_program(module: ModuleOp) -> Program:
    """The reference: by the formulas alone, whatever patterns `graph-to-te` has."""
    inputs = signature.named_inputs(module)
    tensors = {value: placeholder(value) for _, value in inputs}
    for op in main_function(module).body.block.ops:
        if isinstance(op, ConstantOp):
            tensors[op.result] = placeholder(op.result)
        elif isinstance(op, GraphOp):
            results = expand(op, [tensors[operand] for operand in op.operands])
            tensors.update(zip(op.results, results, strict=True))
        elif not isinstance(op, func.ReturnOp):
            raise Error(f"@main holds {op.name}, which is not a graph op")
    return Program(
        [(name, tensors[value]) for name, value in inputs],
        [(name, tensors[value]) for name, value in signature.named_outputs(module)],
    )
