"""The ops between indices and numbers, which te and loop each have under their own name."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IndexType, UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation, opt_prop_def, prop_def, result_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..errors import require
from ..runtime.extents import Size
from . import syntax
from .element import INTEGERS, dtype_of, value_type
from .extent_syntax import SIZE, parse_size, size_attr
from .formula import FormulasAttr, parse_formulas
from .operands import parse_operand


class FormulaOp(IRDLOperation):
    """A value that is a function of one index."""

    index = prop_def(FormulasAttr)
    arguments = var_operand_def(IndexType)
    result = result_def()

    @classmethod
    def of(cls, index: FormulasAttr, operands: Sequence[SSAValue], dtype: str) -> Self:
        types = [value_type(dtype)]
        return cls.create(operands=operands, result_types=types, properties={"index": index})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        index, operands = parse_formulas(parser)
        if len(index.data) != 1:
            parser.raise_error("one index is needed here")
        parser.parse_punctuation(":")
        return cls.of(index, operands, dtype_of(parser.parse_type()))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.index.print_over(printer, self.operands)
        printer.print_string(f" : {self.result.type}")


class ValueOp(FormulaOp):
    """`value [%i + 1] : i64`: an index as a number, or as an index."""


class HoldsOp(FormulaOp):
    """`holds [%i - 3] : i1`: whether the index is at least 0."""

    def verify_(self) -> None:
        with syntax.diagnostics():
            require(self.result.type == builtin.i1, "the result must be i1")


class IndexOp(IRDLOperation):
    """`index %value < 10 checked`: an integer as an index from 0 up to the extent.

    If `checked`, a value out of range stops the run. If not, there must be none.
    """

    extent = prop_def(SIZE)
    checked = opt_prop_def(UnitAttr)
    arguments = var_operand_def()
    result = result_def(IndexType)

    @classmethod
    def of(cls, value: SSAValue, extent: Size, checked: bool) -> Self:
        properties: dict[str, Attribute] = {"extent": size_attr(extent)}
        properties |= {"checked": UnitAttr()} if checked else {}
        return cls.create(operands=[value], result_types=[IndexType()], properties=properties)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value = parse_operand(parser)
        parser.parse_punctuation("<")
        extent = parse_size(parser)
        return cls.of(value, extent, parser.parse_optional_keyword("checked") is not None)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.operands[0])
        printer.print_string(f" < {self.extent.data!r}" + " checked" * (self.checked is not None))

    def verify_(self) -> None:
        with syntax.diagnostics():
            whole = dtype_of(self.operands[0].type) in (*INTEGERS, "index")
            require(whole, "an index must be an integer")
