"""The ops of the `graph` dialect that have no formula. They stay among the stages of te.

    graph.measure(%count) [{?0}]
    %y = graph.if(%x) [{?1}] when {?0} : tensor<?xf32, #graph.shape<[{?1}]>> { ... } { ... }

Each *writes* the symbols in its brackets, which later ops use as any open extent. They run in the
order in which they stand. A region sees only its arguments, which are the op's operands.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

from xdsl.dialects.builtin import ArrayAttr, IntAttr, StringAttr, TensorType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator

from ..errors import Error, require
from ..runtime.demands import Demand
from ..runtime.extents import Extent, Size, is_from_data, product, same, symbol, symbols_of
from . import syntax
from .element import dtype_of, shape_of
from .extent_syntax import (
    SIZE,
    DemandsAttr,
    SizeAttr,
    parse_demands,
    parse_size,
    parse_sizes,
    print_demands,
    size_attr,
    sizes_attr,
)
from .operands import parse_any_operands, parse_operands

Kind = Literal["measure", "draw", "if", "loop"]
Shape = Sequence[Size]
# What `graph.draw` gives: the halves of the model's seed, and of the call's number. Low ones first.
DRAWN = (4,), "uint32"


@dataclass(frozen=True)
class Header:
    """All that one of these ops says, but for its tensors and its regions."""

    kind: Kind
    symbols: tuple[str, ...]
    source: str = ""
    condition: Size = 1
    trips: Size | None = None
    carried: int = 0

    @property
    def reads(self) -> frozenset[str]:
        return symbols_of([self.condition, self.trips])

    def written(self, own: Sequence[Shape], given: Sequence[Shape]) -> dict[str, Size]:
        """The values that its symbols take when tensors of the `given` shapes become its `own`."""
        pairs = (pair for a, b in zip(own, given, strict=True) for pair in zip(a, b, strict=True))
        return {name: new for old, new in pairs if (name := self.name_of(old))}

    def name_of(self, extent: Size) -> str | None:
        """The symbol of its own that an extent is."""
        name = extent.factor.name if isinstance(extent, Extent) and extent.factor else None
        return name if name in self.symbols else None


@dataclass(frozen=True)
class Ending:
    """What a region's ops demand, if it runs; and whether a loop `repeats`."""

    demands: tuple[Demand, ...] = ()
    repeats: Size = 1

    @property
    def reads(self) -> frozenset[str]:
        return symbols_of([self.repeats]).union(*(each.condition.symbols for each in self.demands))


@irdl_op_definition
class YieldOp(IRDLOperation):
    """`graph.yield %a, %b when {repeats} needs [demands]`."""

    name = "graph.yield"
    tensors = var_operand_def(TensorType)
    repeats = prop_def(SIZE)
    demands = prop_def(DemandsAttr)
    traits = traits_def(IsTerminator())

    @classmethod
    def of(cls, tensors: Sequence[SSAValue], ending: Ending) -> Self:
        properties = {"repeats": size_attr(ending.repeats), "demands": DemandsAttr(ending.demands)}
        return cls.create(operands=tensors, properties=properties)

    @property
    def ending(self) -> Ending:
        return Ending(self.demands.data, self.repeats.data)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        tensors = parse_any_operands(parser)
        repeats = _size_after("when", parser)
        demands = parse_demands(parser) if parser.parse_optional_keyword("needs") else ()
        return cls.of(tensors, Ending(demands, 1 if repeats is None else repeats))

    def print(self, printer: Printer) -> None:
        printer.print_string(" " * bool(self.operands))
        printer.print_list(self.operands, printer.print_operand)
        if not same(self.repeats.data, 1):
            printer.print_string(f" when {self.repeats.data!r}")
        if self.demands.data:
            printer.print_string(" needs ")
            print_demands(printer, self.demands.data)


def _size_after(word: str, parser: Parser) -> Size | None:
    return parse_size(parser, allow_negative=True) if parser.parse_optional_keyword(word) else None


def yield_of(block: Block) -> YieldOp:
    if not isinstance(block.last_op, YieldOp):
        raise Error("each region must end in graph.yield")
    return block.last_op


class FlowOp(IRDLOperation):
    """`name(%operands) [symbols] when {condition} trips {most} carrying N : types from "node"`."""

    KIND: ClassVar[Kind]
    REGIONS: ClassVar[int] = 0
    symbols = prop_def(ArrayAttr[SizeAttr])
    source = prop_def(StringAttr)
    condition = prop_def(SIZE)
    trips = opt_prop_def(SIZE)
    carried = prop_def(IntAttr)
    tensors = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    bodies = var_region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    @staticmethod
    def of(
        header: Header,
        operands: Sequence[SSAValue],
        types: Sequence[Attribute],
        regions: Sequence[Region],
    ) -> "FlowOp":
        properties: dict[str, Attribute] = {
            "symbols": sizes_attr(map(symbol, header.symbols)),
            "source": StringAttr(header.source),
            "condition": size_attr(header.condition),
            "carried": IntAttr(header.carried),
        }
        if header.trips is not None:
            properties["trips"] = size_attr(header.trips)
        (kind,) = (kind for kind in OPS if header.kind == kind.KIND)
        return kind.create(
            operands=operands, result_types=types, properties=properties, regions=regions
        )

    @property
    def header(self) -> Header:
        names = tuple(map(_name, (each.data for each in self.symbols)))
        trips = None if self.trips is None else self.trips.data
        fields = self.source.data, self.condition.data, trips, self.carried.data
        return Header(self.KIND, names, *fields)

    @property
    def blocks(self) -> list[Block]:
        return [region.block for region in self.regions]

    @classmethod
    def parse(cls, parser: Parser) -> "FlowOp":
        operands = parse_operands(parser, parser.Delimiter.PAREN)
        names = tuple(map(_name, parse_sizes(parser)))
        condition, trips = _size_after("when", parser), _size_after("trips", parser)
        carried = parser.parse_integer() if parser.parse_optional_keyword("carrying") else 0
        types = syntax.parse_types(parser) if parser.parse_optional_punctuation(":") else []
        source = parser.parse_str_literal() if parser.parse_optional_keyword("from") else ""
        regions = [parser.parse_region() for _ in range(cls.REGIONS)]
        condition = 1 if condition is None else condition
        header = Header(cls.KIND, names, source, condition, trips, carried)
        return cls.of(header, operands, types, regions)

    def print(self, printer: Printer) -> None:
        header = self.header
        printer.print_operands(self.operands)
        printer.print_string(f" {[*map(symbol, header.symbols)]}")
        printer.print_string("" if same(header.condition, 1) else f" when {header.condition!r}")
        printer.print_string("" if header.trips is None else f" trips {header.trips!r}")
        printer.print_string(f" carrying {header.carried}" * bool(header.carried))
        printer.print_string(" : " * bool(self.results))
        printer.print_list(self.result_types, printer.print_attribute)
        printer.print_string(f" from {self.source}" * bool(header.source))
        for region in self.regions:
            printer.print_string(" ")
            printer.print_region(region)

    def verify_(self) -> None:
        with syntax.diagnostics():
            require(len(self.regions) == self.REGIONS, f"it takes {self.REGIONS} regions")
            self.check(self.header)

    def check(self, header: Header) -> None:
        raise NotImplementedError


def _name(size: Size) -> str:
    name = size.factor.name if isinstance(size, Extent) and size.factor else ""
    require(is_from_data(name), f"it can write only symbols such as {{?0}}, not {size!r}")
    return name


def _require_become(
    header: Header, own: Sequence[Attribute], given: Sequence[Attribute], what: str
) -> None:
    """Only the op's symbols may differ, and each stands for one extent."""
    misfit = f"{what} must be {', '.join(map(str, own)) or 'none'}"
    kinds = ([(dtype_of(t), len(shape_of(t))) for t in side] for side in (own, given))
    require(next(kinds) == next(kinds), misfit)
    shapes, others = [*map(shape_of, own)], [*map(shape_of, given)]
    values = header.written(shapes, others)
    for shape, other in zip(shapes, others, strict=True):
        require(same([values.get(header.name_of(e) or "", e) for e in shape], other), misfit)


def _require_alike(own: Sequence[Attribute], given: Sequence[Attribute], what: str) -> None:
    _require_become(Header("if", ()), own, given, what)


def _require_written(header: Header, types: Sequence[Attribute], names: Sequence[str]) -> None:
    used = {header.name_of(extent) for type_ in types for extent in shape_of(type_)}
    require(used.issuperset(names), "each of its symbols must be an extent of a result")


@irdl_op_definition
class MeasureOp(FlowOp):
    """The elements of an int64 tensor become its symbols. One that is negative stops the run."""

    name = "graph.measure"
    KIND: ClassVar = "measure"

    def check(self, header: Header) -> None:
        given = [(dtype_of(type_), product(shape_of(type_))) for type_ in self.operand_types]
        fits = given == [("int64", len(header.symbols))] and not self.results
        require(fits, "it takes one int64 tensor, with an element for each symbol, and gives none")


@irdl_op_definition
class DrawOp(FlowOp):
    """It gives `DRAWN`. Its symbol is how many draws the call has made before this one."""

    name = "graph.draw"
    KIND: ClassVar = "draw"

    def check(self, header: Header) -> None:
        types = tuple((shape_of(type_), dtype_of(type_)) for type_ in self.result_types)
        fits = types == (DRAWN,) and len(header.symbols) == 1 and not self.operands
        require(fits, "it takes nothing, writes one symbol, and gives a tensor<4xui32>")


@irdl_op_definition
class IfOp(FlowOp):
    """What its first region yields if the condition is positive, or else what the second does.

    Its symbols are the extents in which those differ.
    """

    name = "graph.if"
    KIND: ClassVar = "if"
    REGIONS: ClassVar = 2

    def check(self, header: Header) -> None:
        _require_written(header, self.result_types, header.symbols)
        for block in self.blocks:
            _require_alike(self.operand_types, block.arg_types, "a region's arguments")
            yielded = yield_of(block).operand_types
            _require_become(header, self.result_types, yielded, "what a region yields")


@irdl_op_definition
class LoopOp(FlowOp):
    """If the condition is positive, its region runs until it does not repeat, or `trips` times.

    The first `carried` operands are replaced by what each trip yields, and are the first results.
    What else it yields is *appended* to the other results, along their first axes. Its first
    symbol counts the trips so far. The others are the extents that change.
    """

    name = "graph.loop"
    KIND: ClassVar = "loop"
    REGIONS: ClassVar = 1

    def check(self, header: Header) -> None:
        (block,), count = self.blocks, header.carried
        given, results, yielded = (
            self.operand_types,
            self.result_types,
            yield_of(block).operand_types,
        )
        fits = 0 <= count <= min(len(given), len(results)) and len(results) == len(yielded)
        require(fits and header.symbols, "it needs a counter, and a result for all that it yields")
        _require_written(header, results, header.symbols[1:])
        _require_alike(
            [*results[:count], *given[count:]], block.arg_types, "its region's arguments"
        )
        _require_become(header, results[:count], given[:count], "the carried operands")
        _require_become(header, results[:count], yielded[:count], "the carried values")
        for whole, part in zip(results[count:], yielded[count:], strict=True):
            shape, rows = shape_of(whole), shape_of(part)
            fits = (
                bool(shape and rows)
                and same(shape[1:], rows[1:])
                and dtype_of(whole) == dtype_of(part)
            )
            is_steady = symbols_of(shape[1:]).isdisjoint(header.symbols)
            require(fits and is_steady, f"a {part} cannot be appended to a {whole}")


OPS: list[type[FlowOp]] = [MeasureOp, DrawOp, IfOp, LoopOp]


def nested_ops(block: Block) -> Iterator[Operation]:
    """Its ops, each followed by those in its branches or its loop."""
    for op in block.ops:
        yield op
        for region in op.regions if isinstance(op, FlowOp) else ():
            for inner in region.blocks:
                yield from nested_ops(inner)
