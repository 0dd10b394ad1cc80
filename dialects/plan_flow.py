"""The ops of a plan that write symbols, and that decide which launch comes next.

    plan.label "loop 0"
    plan.launch @kernel_0(%state, %next)
    plan.copy %next to %state {bytes = 24, offset = 0, ...}
    plan.assign {symbols = [{?0}], values = [{?0 + 1}], ...}
    plan.jump "loop 0" {condition = {6 - ?0}, ...}

A symbol that no input gives is 0 at the start of a call. `source` is the node that errors name.
"""

from collections.abc import Mapping, Sequence
from typing import Self

from xdsl.dialects.builtin import ArrayAttr, MemRefType, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, attr_def, irdl_op_definition, operand_def, prop_def

from ..errors import require
from ..runtime.demands import Demand
from ..runtime.extents import Size
from . import syntax
from .element import dtype_of, length_of
from .extent_syntax import SIZE, DemandsAttr, SizeAttr, size_attr, sizes_attr

_Names = ArrayAttr[StringAttr]


def _names(names: Sequence[str]) -> _Names:
    return ArrayAttr(map(StringAttr, names))


class FlowOp(IRDLOperation):
    source = attr_def(StringAttr)

    @classmethod
    def _of(cls, source: str, *buffers: SSAValue, **attributes: Attribute) -> Self:
        return cls.create(operands=buffers, attributes={"source": StringAttr(source), **attributes})


@irdl_op_definition
class ReadOp(FlowOp):
    """Symbols take the first elements of a buffer. One that is no extent stops the run."""

    name = "plan.read"
    buffer = operand_def(MemRefType)
    symbols = attr_def(_Names)
    assembly_format = "$buffer attr-dict `:` type($buffer)"

    @classmethod
    def of(cls, buffer: SSAValue, symbols: Sequence[str], source: str) -> Self:
        return cls._of(source, buffer, symbols=_names(symbols))

    def verify_(self) -> None:
        with syntax.diagnostics():
            is_enough = (length_of(self.buffer.type) or 0) >= len(self.symbols)
            require(is_enough and dtype_of(self.buffer.type) == "int64", "each symbol needs an i64")


@irdl_op_definition
class AssignOp(FlowOp):
    """Symbols take these values, all at once."""

    name = "plan.assign"
    symbols = attr_def(_Names)
    values = attr_def(ArrayAttr[SizeAttr])
    assembly_format = "attr-dict"

    @classmethod
    def of(cls, values: Mapping[str, Size], source: str) -> Self:
        return cls._of(source, symbols=_names([*values]), values=sizes_attr(values.values()))

    def verify_(self) -> None:
        with syntax.diagnostics():
            require(len(self.symbols) == len(self.values), "each symbol needs a value")


@irdl_op_definition
class DemandOp(FlowOp):
    """Stop the run, unless its sizes meet these."""

    name = "plan.demand"
    demands = attr_def(DemandsAttr)
    assembly_format = "attr-dict"

    @classmethod
    def of(cls, demands: Sequence[Demand]) -> Self:
        return cls._of("", demands=DemandsAttr(tuple(demands)))


@irdl_op_definition
class CopyOp(FlowOp):
    """Bytes go to an offset in another buffer. If that is in a slot, it grows to hold them."""

    name = "plan.copy"
    part = operand_def(MemRefType)
    whole = operand_def(MemRefType)
    bytes = attr_def(SIZE)
    offset = attr_def(SIZE)
    assembly_format = "$part `to` $whole attr-dict `:` type($part) `,` type($whole)"

    @classmethod
    def of(cls, part: SSAValue, whole: SSAValue, size: Size, offset: Size, source: str) -> Self:
        return cls._of(source, part, whole, bytes=size_attr(size), offset=size_attr(offset))


@irdl_op_definition
class LabelOp(FlowOp):
    name = "plan.label"
    label = prop_def(StringAttr)
    assembly_format = "$label attr-dict"

    @classmethod
    def of(cls, label: str, source: str) -> Self:
        (op := cls._of(source)).label = StringAttr(label)
        return op


@irdl_op_definition
class JumpOp(FlowOp):
    """Go on from a label, if the condition is positive."""

    name = "plan.jump"
    label = prop_def(StringAttr)
    condition = attr_def(SIZE)
    assembly_format = "$label attr-dict"

    @classmethod
    def of(cls, label: str, condition: Size, source: str) -> Self:
        (op := cls._of(source, condition=size_attr(condition))).label = StringAttr(label)
        return op


OPS: list[type[Operation]] = [ReadOp, AssignOp, DemandOp, CopyOp, LabelOp, JumpOp]
