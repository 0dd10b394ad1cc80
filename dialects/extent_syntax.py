"""Open extents in IR text. They stand in braces: `{(height + 1) floordiv 2 * 64}`."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ArrayAttr, IntAttr, NoneAttr, StringAttr
from xdsl.ir import Attribute, Data, ParametrizedAttribute
from xdsl.irdl import AttrConstraint, base, irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..runtime.demands import Demand
from ..runtime.extents import FUNCTIONS, Condition, Extent, Relation, Size, compare, symbol
from ..runtime.sizes import DataSymbol, OpenSizes, Symbol


def parse_optional_extent(parser: AttrParser) -> Size | None:
    if not parser.parse_optional_punctuation("{"):
        return None
    size = _parse_sum(parser)
    parser.parse_punctuation("}")
    return size


def parse_size(parser: AttrParser, *, allow_negative: bool = False) -> Size:
    """A number, or an extent in braces."""
    if (size := parse_optional_extent(parser)) is not None:
        return size
    return parser.parse_integer(allow_boolean=False, allow_negative=allow_negative)


def parse_sizes(parser: AttrParser) -> tuple[Size, ...]:
    square = parser.Delimiter.SQUARE
    return tuple(parser.parse_comma_separated_list(square, lambda: parse_size(parser)))


def _parse_sum(parser: AttrParser) -> Size:
    size: Size = 0
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    while sign:
        size += _parse_product(parser) * sign
        plus = parser.parse_optional_punctuation("+")
        sign = 1 if plus else -1 if parser.parse_optional_punctuation("-") else 0
    return size


def _parse_product(parser: AttrParser) -> Size:
    size = _parse_factor(parser)
    while True:
        if parser.parse_optional_punctuation("*"):
            size *= _parse_factor(parser)
        elif parser.parse_optional_keyword("floordiv"):
            size = FUNCTIONS["floordiv"](size, _parse_factor(parser))
        else:
            return size


def _parse_factor(parser: AttrParser) -> Size:
    if parser.parse_optional_punctuation("("):
        size = _parse_sum(parser)
        parser.parse_punctuation(")")
        return size
    if function := parser.parse_optional_keyword_in(("min", "max", "broadcast")):
        sizes = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: _parse_sum(parser)
        )
        if not sizes:
            parser.raise_error(f"{function} needs a size")
        return FUNCTIONS[function](*sizes)
    name = _parse_optional_name(parser)
    return parser.parse_integer(allow_boolean=False) if name is None else symbol(name)


def _parse_optional_name(parser: AttrParser) -> str | None:
    if parser.parse_optional_punctuation("?"):
        return f"?{parser.parse_integer(allow_boolean=False, allow_negative=False)}"
    return parser.parse_optional_identifier_or_str_literal()


@irdl_attr_definition
class ExtentAttr(Data[Size]):
    """`#graph.extent<{batch * 4}>`."""

    name = "graph.extent"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Size:
        with parser.in_angle_brackets():
            return parse_size(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data!r}>")


SizeAttr = IntAttr | ExtentAttr
SIZE: AttrConstraint[SizeAttr] = base(IntAttr) | base(ExtentAttr)


def size_attr(size: Size) -> SizeAttr:
    return ExtentAttr(size) if isinstance(size, Extent) else IntAttr(size)


def sizes_attr(sizes: Iterable[Size]) -> ArrayAttr[SizeAttr]:
    return ArrayAttr(map(size_attr, sizes))


@irdl_attr_definition
class ShapeAttr(ParametrizedAttribute):
    """What a tensor's `?`s stand for: `tensor<?x8xf32, #graph.shape<[{batch}, 8]>>`.

    Any layout follows the list.
    """

    name = "graph.shape"
    extents: ArrayAttr[SizeAttr]
    layout: Attribute

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            extents = sizes_attr(parse_sizes(parser))
            has_layout = parser.parse_optional_punctuation(",")
            return extents, parser.parse_attribute() if has_layout else NoneAttr()

    def print_parameters(self, printer: Printer) -> None:
        layout = "" if isinstance(self.layout, NoneAttr) else f", {self.layout}"
        printer.print_string(f"<{[extent.data for extent in self.extents]}{layout}>")


@irdl_attr_definition
class OpenSizesAttr(Data[OpenSizes]):
    """A module's symbols, and then what its nodes demand of them:

    #graph.sizes<[{length} is axis 1 of input 0 typically 64, {?0} typically 9 from "nonzero"],
                 [{length} reaches 3 else "the window does not fit" from "conv"]>
    """

    name = "graph.sizes"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> OpenSizes:
        square = parser.Delimiter.SQUARE
        with parser.in_angle_brackets():
            symbols = parser.parse_comma_separated_list(square, lambda: _parse_symbol(parser))
            parser.parse_punctuation(",")
            demands = parse_demands(parser)
        given = tuple(each for each in symbols if isinstance(each, Symbol))
        return OpenSizes(given, demands, tuple(s for s in symbols if isinstance(s, DataSymbol)))

    def print_parameter(self, printer: Printer) -> None:
        def show_symbol(each: Symbol | DataSymbol) -> None:
            printer.print_string(repr(symbol(each.name)))
            if isinstance(each, Symbol):
                printer.print_string(f" is axis {each.axis} of input {each.input}")
            printer.print_string(f" typically {each.typical}")
            if isinstance(each, DataSymbol):
                printer.print_string(f" from {StringAttr(each.source)}")

        with printer.in_angle_brackets():
            with printer.in_square_brackets():
                printer.print_list(self.data.every, show_symbol)
            printer.print_string(", ")
            print_demands(printer, self.data.demands)


@irdl_attr_definition
class DemandsAttr(Data[tuple[Demand, ...]]):
    """`#graph.demands<[{?0} reaches 1 else "it is empty" from "max"]>`."""

    name = "graph.demands"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Demand, ...]:
        with parser.in_angle_brackets():
            return parse_demands(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            print_demands(printer, self.data)


# Not signs, since other tools find the end of an attribute by its angle brackets.
_WORDS: dict[Relation, str] = {">=": "reaches", "==": "equals", "!=": "avoids", "fills": "fills"}


def print_demands(printer: Printer, demands: Sequence[Demand]) -> None:
    def show(each: Demand) -> None:
        condition = each.condition
        with printer.indented():
            printer.print_string(f"\n{condition.left!r} {_WORDS[condition.relation]} ")
        printer.print_string(f"{condition.right!r} else ")
        printer.print_string_literal(each.message)
        printer.print_string(" from ")
        printer.print_string_literal(each.source)

    with printer.in_square_brackets():
        printer.print_list(demands, show, ",")


def parse_demands(parser: AttrParser) -> tuple[Demand, ...]:
    square = parser.Delimiter.SQUARE
    listed = parser.parse_comma_separated_list(square, lambda: _parse_demand(parser))
    return tuple(filter(None, listed))


def _parse_symbol(parser: AttrParser) -> Symbol | DataSymbol:
    def number_after(*words: str) -> int:
        for word in words:
            parser.parse_keyword(word)
        return parser.parse_integer(allow_boolean=False, allow_negative=False)

    with parser.in_braces():
        name = parser.expect(lambda: _parse_optional_name(parser), "a symbol is needed here")
    if parser.parse_optional_keyword("is"):
        axis, position = number_after("axis"), number_after("of", "input")
        return Symbol(name, position, axis, number_after("typically"))
    typical = number_after("typically")
    parser.parse_keyword("from")
    return DataSymbol(name, typical, parser.parse_str_literal())


def _parse_demand(parser: AttrParser) -> Demand | None:
    left = parse_size(parser, allow_negative=True)
    word = parser.parse_keyword_in(_WORDS.values())
    (relation,) = (relation for relation, own in _WORDS.items() if own == word)
    condition = compare(left, relation, parse_size(parser, allow_negative=True))
    parser.parse_keyword("else")
    message = parser.parse_str_literal()
    parser.parse_keyword("from")
    source = parser.parse_str_literal()
    if condition is False:
        parser.raise_error("no size meets this demand")
    return Demand(condition, message, source) if isinstance(condition, Condition) else None
