"""Operands in assembly formats that do not spell their types. They must be defined already."""

from xdsl.ir import SSAValue
from xdsl.parser import Parser


def parse_optional_operand(parser: Parser) -> SSAValue | None:
    use = parser.parse_optional_unresolved_operand()
    if use is None:
        return None
    defined = parser.ssa_values.get(use.operand_name, ())
    if use.index >= len(defined):
        parser.raise_error("SSA value used before assignment", use.span)
    return defined[use.index]


def parse_operand(parser: Parser) -> SSAValue:
    return parser.expect(lambda: parse_optional_operand(parser), "an operand is needed here")


def parse_operands(parser: Parser, delimiter: Parser.Delimiter) -> list[SSAValue]:
    return parser.parse_comma_separated_list(delimiter, lambda: parse_operand(parser))


def parse_any_operands(parser: Parser) -> list[SSAValue]:
    """None or more, with commas between."""
    found = parser.parse_optional_undelimited_comma_separated_list(
        lambda: parse_optional_operand(parser), lambda: parse_operand(parser)
    )
    return found or []
