"""Indices inside ops: `[%p * 64 + %r, %k floordiv 32]`, as an attribute over the op's operands.

Open extents stand in braces: `[%y * {width} + %x, {length} - %t]`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Union

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Data, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from ..runtime.extents import Extent, Size, proves
from .extent_syntax import parse_size
from .index import Atom, Division, Index, Open, Scaled, total
from .operands import parse_optional_operand

# A formula is terms and a constant. A term is a factor times an operand's number, an open extent,
# or a formula that is divided or multiplied by a size.
Term = tuple[Union[int, Extent, tuple[str, "Formula", Size]], int]  # noqa: UP007
Formula = tuple[tuple[Term, ...], int]


@irdl_attr_definition
class FormulasAttr(Data[tuple[Formula, ...]]):
    name = "te.formulas"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Formula, ...]:
        def operand() -> int | None:
            return parser.parse_integer() if parser.parse_optional_keyword("arg") else None

        with parser.in_angle_brackets():
            return _parse_list(parser, operand)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            _print_list(printer, self.data, lambda number: printer.print_string(f"arg {number}"))

    def decode(self, operands: Sequence[Index]) -> tuple[Index, ...]:
        """The indices, given the operands' own."""
        return tuple(_decode(formula, operands) for formula in self.data)

    def sizes(self) -> Iterator[Size]:
        """The open extents, strides and divisors in them."""
        pending = list(self.data)
        while pending:
            for atom, _ in pending.pop()[0]:
                if isinstance(atom, tuple):
                    pending.append(atom[1])
                    yield atom[2]
                elif isinstance(atom, Extent):
                    yield atom

    def print_over(self, printer: Printer, operands: Sequence[SSAValue]) -> None:
        _print_list(printer, self.data, lambda number: printer.print_operand(operands[number]))


def encode(
    indices: Sequence[Index], value_of: Callable[[Atom], SSAValue]
) -> tuple[FormulasAttr, list[SSAValue]]:
    """The attribute and the operands that spell these indices."""
    numbers: dict[SSAValue, int] = {}

    def term(atom: Atom, factor: int) -> Term:
        if isinstance(atom, Division):
            kind = "mod" if atom.is_remainder else "floordiv"
            return (kind, formula(atom.dividend), atom.divisor), factor
        if isinstance(atom, Scaled):
            return ("*", formula(atom.atom.index), atom.stride), factor
        if isinstance(atom, Open):
            return atom.size, factor
        return numbers.setdefault(value_of(atom), len(numbers)), factor

    def formula(index: Index) -> Formula:
        return tuple(term(*pair) for pair in index.terms), index.constant

    return FormulasAttr(tuple(map(formula, indices))), list(numbers)


def _decode(formula: Formula, operands: Sequence[Index]) -> Index:
    parts = []
    for atom, factor in formula[0]:
        if isinstance(atom, int):
            parts.append((operands[atom], factor))
        elif isinstance(atom, Extent):
            parts.append((Index.of(atom), factor))
        elif atom[0] == "*":
            parts.append((_decode(atom[1], operands).scaled(atom[2]), factor))
        else:
            dividend = _decode(atom[1], operands)
            parts.append((dividend % atom[2] if atom[0] == "mod" else dividend // atom[2], factor))
    return total(parts, formula[1])


def parse_formulas(parser: Parser) -> tuple[FormulasAttr, list[SSAValue]]:
    numbers: dict[SSAValue, int] = {}

    def operand() -> int | None:
        value = parse_optional_operand(parser)
        if value is not None and not isinstance(value.type, IndexType):
            parser.raise_error(f"an index is needed here, not {value.type}")
        return None if value is None else numbers.setdefault(value, len(numbers))

    return FormulasAttr(_parse_list(parser, operand)), list(numbers)


def _parse_list(parser: AttrParser, operand: Callable[[], int | None]) -> tuple[Formula, ...]:
    def product() -> Formula:
        if (number := operand()) is not None:
            terms: tuple[Term, ...] = ((number, 1),)
            constant = 0
        elif parser.parse_optional_punctuation("("):
            terms, constant = formula()
            parser.parse_punctuation(")")
        elif isinstance(size := parse_size(parser, allow_negative=True), Extent):
            terms, constant = ((size, 1),), 0
        else:
            terms, constant = (), size
        while True:
            if parser.parse_optional_punctuation("*"):
                scale = parse_size(parser, allow_negative=True)
                if isinstance(scale, Extent):
                    terms, constant = ((("*", (terms, constant), scale), 1),), 0
                else:
                    terms, constant = tuple((a, f * scale) for a, f in terms), constant * scale
            elif kind := parser.parse_optional_keyword_in(("floordiv", "mod")):
                divisor = parse_size(parser, allow_negative=True)
                if proves(divisor < 1):
                    parser.raise_error("an index can only be divided by a positive constant")
                terms, constant = (((kind, (terms, constant), divisor), 1),), 0
            else:
                return terms, constant

    def formula() -> Formula:
        terms: list[Term] = []
        constant, sign = 0, -1 if parser.parse_optional_punctuation("-") else 1
        while sign:
            more, offset = product()
            terms += [(atom, factor * sign) for atom, factor in more]
            constant += offset * sign
            plus = parser.parse_optional_punctuation("+")
            sign = 1 if plus else -1 if parser.parse_optional_punctuation("-") else 0
        return tuple(terms), constant

    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, formula))


def _print_list(
    printer: Printer, formulas: Sequence[Formula], operand: Callable[[int], object]
) -> None:
    def show(formula: Formula) -> None:
        terms, constant = formula
        for position, (atom, factor) in enumerate(terms):
            printer.print_string(
                (" - " if factor < 0 else " + ") if position else "-" * (factor < 0)
            )
            if isinstance(atom, int):
                operand(atom)
            elif isinstance(atom, Extent):
                printer.print_string(repr(atom))
            else:
                kind, dividend, divisor = atom
                bare = not dividend[1] and [f for _, f in dividend[0]] == [1]
                printer.print_string("" if bare else "(")
                show(dividend)
                printer.print_string(f"{'' if bare else ')'} {kind} {divisor!r}")
            printer.print_string("" if abs(factor) == 1 else f" * {abs(factor)}")
        if not terms:
            printer.print_string(str(constant))
        elif constant:
            printer.print_string(f" {'-' if constant < 0 else '+'} {abs(constant)}")

    with printer.in_square_brackets():
        printer.print_list(formulas, show)
