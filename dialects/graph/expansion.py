"""A graph as te: every op replaced by its body."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ...errors import Error
from ..element import dtype_of, shape_of
from ..te.reading import read_program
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
    return read_program(module, by_formula)


def by_formula(op: Operation, tensors: dict[SSAValue, Tensor]) -> Sequence[Tensor]:
    if isinstance(op, ConstantOp):
        return [placeholder(op.result)]
    if not isinstance(op, GraphOp):
        raise Error(f"@main holds {op.name}, which is not a graph op")
    return expand(op, [tensors[operand] for operand in op.operands])
