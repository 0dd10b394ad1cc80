"""Pieces of assembly format that the te and loop dialects share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException

from ..errors import Error
from ..runtime.extents import Size
from .extent_syntax import parse_size
from .operands import parse_any_operands, parse_operand

# xDSL's parser and verifiers assert, index and convert without checking what the text gave them.
MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


@contextmanager
def diagnostics() -> Iterator[None]:
    """Inside a verifier: report an `Error` the way xDSL expects."""
    try:
        yield
    except Error as error:
        raise VerifyException(str(error)) from None


def parse_axis(parser: Parser) -> tuple[Parser.Argument, Size]:
    """`%i < 56`."""
    argument = parser.parse_argument(expect_type=False).resolve(IndexType())
    parser.parse_punctuation("<")
    return argument, parse_size(parser)


def print_axis(printer: Printer, argument: SSAValue, extent: Size) -> None:
    printer.print_operand(argument)
    printer.print_string(f" < {extent!r}")


def parse_axes(parser: Parser) -> tuple[list[Parser.Argument], list[Size]]:
    axes = parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_axis(parser))
    return [argument for argument, _ in axes], [extent for _, extent in axes]


def print_axes(printer: Printer, arguments: Sequence[SSAValue], extents: Sequence[Size]) -> None:
    with printer.in_parens():
        pairs = zip(arguments, extents, strict=False)
        printer.print_list(pairs, lambda pair: print_axis(printer, *pair))


def parse_carried(parser: Parser) -> tuple[list[Parser.Argument], list[SSAValue]]:
    """`init(%sum = %zero)`, or nothing."""

    def pair() -> tuple[Parser.Argument, SSAValue]:
        name = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        value = parse_operand(parser)
        return name.resolve(value.type), value

    if not parser.parse_optional_keyword("init"):
        return [], []
    pairs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, pair)
    return [argument for argument, _ in pairs], [value for _, value in pairs]


def print_carried(
    printer: Printer, arguments: Sequence[BlockArgument], values: Sequence[SSAValue]
) -> None:
    def show(pair: tuple[SSAValue, SSAValue]) -> None:
        printer.print_operand(pair[0])
        printer.print_string(" = ")
        printer.print_operand(pair[1])

    if values:
        printer.print_string(" init")
        with printer.in_parens():
            printer.print_list(zip(arguments, values, strict=False), show)


def parse_types(parser: Parser) -> list[Attribute]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)


def print_body(printer: Printer, region: Region) -> None:
    printer.print_string(" ")
    printer.print_region(region, print_entry_block_args=False)


class Yield(IRDLOperation):
    """The values that a body gives to the op that holds it."""

    values = var_operand_def()
    traits = traits_def(IsTerminator())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        values = parse_any_operands(parser)
        return cls.create(operands=values)

    def print(self, printer: Printer) -> None:
        printer.print_string(" " * bool(self.operands))
        printer.print_list(self.operands, printer.print_operand)


def check_yield(region: Region, kind: type[Operation], types: Sequence[Attribute]) -> None:
    last = region.block.last_op
    if not isinstance(last, kind) or list(last.operand_types) != list(types):
        listed = ", ".join(map(str, types))
        raise VerifyException(f"the body must end in a {kind.name} of ({listed})")
