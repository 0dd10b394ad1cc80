"""The `loop` dialect: loop nests over flat buffers, with tiles and intrinsics.

    loop.for %po < 4 {
      loop.tile (%p < 6) vector (%k < 16) by 8 {
        %sum = loop.for %r < 192 init(%a = %zero) {
          %x = loop.load %X[%po * 384 + %p * 64 + %r]
          %w = loop.load %W[%r * 16 + %k]
          %next = scalar.fma %x, %w, %a : f32
          loop.yield %next
        }
        loop.store %sum, %Y[%po * 96 + %p * 16 + %k]
        loop.yield
      }
      loop.yield
    }

The body of a tile is written for one element, and runs for all of them in step: `%a` above is 6 by
16 accumulators. It stays one value until `loop-to-affine` expands it into native vectors.
"""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import ArrayAttr, IndexType, IntAttr, MemRefType, StringAttr, UnitAttr
from xdsl.ir import Attribute, Block, Dialect, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..errors import require
from ..runtime.extents import Size
from . import indexing, literal, syntax
from .element import dtype_of, value_type
from .extent_syntax import SIZE, size_attr
from .formula import FormulasAttr, parse_formulas
from .operands import parse_operand, parse_operands
from .scalar import NumbersAttr

Formulas = tuple[FormulasAttr, Sequence[SSAValue]]
NO_FORMULAS: Formulas = (FormulasAttr(()), ())


@irdl_op_definition
class YieldOp(syntax.Yield):
    name = "loop.yield"


@irdl_op_definition
class ValueOp(indexing.ValueOp):
    name = "loop.value"


@irdl_op_definition
class HoldsOp(indexing.HoldsOp):
    name = "loop.holds"


@irdl_op_definition
class IndexOp(indexing.IndexOp):
    name = "loop.index"


@irdl_op_definition
class ForOp(IRDLOperation):
    """`loop.for %i < 9 within [%low, %high] init(%a = %zero) {...}`; the last two are optional."""

    name = "loop.for"
    extent = prop_def(SIZE)
    bounds = prop_def(FormulasAttr)
    arguments = var_operand_def()
    values = var_result_def()
    body = region_def("single_block")

    @classmethod
    def of(cls, extent: Size, bounds: Formulas, inits: Sequence[SSAValue], body: Region) -> Self:
        return cls.create(
            operands=[*inits, *bounds[1]],
            result_types=[init.type for init in inits],
            properties={"extent": size_attr(extent), "bounds": bounds[0]},
            regions=[body],
        )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        variable, extent = syntax.parse_axis(parser)
        bounds = parse_formulas(parser) if parser.parse_optional_keyword("within") else NO_FORMULAS
        carried, inits = syntax.parse_carried(parser)
        return cls.of(extent, bounds, inits, parser.parse_region([variable, *carried]))

    def print(self, printer: Printer) -> None:
        variable, *carried = self.body.block.args
        printer.print_string(" ")
        syntax.print_axis(printer, variable, self.extent.data)
        if self.bounds.data:
            printer.print_string(" within ")
            self.bounds.print_over(printer, self.operands[len(carried) :])
        syntax.print_carried(printer, carried, self.operands[: len(carried)])
        syntax.print_body(printer, self.body)

    def verify_(self) -> None:
        with syntax.diagnostics():
            require(len(self.bounds.data) in (0, 2), "bounds are a low and a high index")
            syntax.check_yield(self.body, YieldOp, self.result_types)


@irdl_op_definition
class IfOp(IRDLOperation):
    """`loop.if [%i - 1, 6 - %i] {...} else {...}`: whether all the indices are at least 0.

    `loop.if rare` says that they seldom are.
    """

    name = "loop.if"
    conditions = prop_def(FormulasAttr)
    rare = opt_prop_def(UnitAttr)
    arguments = var_operand_def(IndexType)
    then = region_def("single_block")
    otherwise = region_def("single_block")

    @classmethod
    def of(cls, conditions: Formulas, then: Region, otherwise: Region, rare: bool = False) -> Self:
        properties: dict[str, Attribute] = {"conditions": conditions[0]}
        properties |= {"rare": UnitAttr()} if rare else {}
        return cls.create(operands=conditions[1], properties=properties, regions=[then, otherwise])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        rare = parser.parse_optional_keyword("rare") is not None
        conditions, then = parse_formulas(parser), parser.parse_region()
        if parser.parse_optional_keyword("else"):
            return cls.of(conditions, then, parser.parse_region(), rare)
        return cls.of(conditions, then, Region(Block([YieldOp.create()])), rare)

    def print(self, printer: Printer) -> None:
        printer.print_string(" rare " if self.rare else " ")
        self.conditions.print_over(printer, self.operands)
        syntax.print_body(printer, self.then)
        if not isinstance(self.otherwise.block.first_op, YieldOp):
            printer.print_string(" else")
            syntax.print_body(printer, self.otherwise)

    def verify_(self) -> None:
        for region in self.regions:
            syntax.check_yield(region, YieldOp, ())


@irdl_op_definition
class TileOp(IRDLOperation):
    """`loop.tile (%p < 6) vector (%k < 16) by 8 {...}`: unrolled axes, then maybe a vector axis.

    With `reduce add`, the result is what the body yields, combined over the whole tile.
    """

    name = "loop.tile"
    extents = prop_def(ArrayAttr[IntAttr])
    width = opt_prop_def(IntAttr)
    combiner = opt_prop_def(StringAttr)
    values = var_result_def()
    body = region_def("single_block")

    @classmethod
    def of(
        cls, extents: Sequence[int], width: int | None, body: Region, combiner: str | None = None
    ) -> Self:
        properties: dict[str, Attribute] = {"extents": ArrayAttr(map(IntAttr, extents))}
        properties |= {} if width is None else {"width": IntAttr(width)}
        properties |= {} if combiner is None else {"combiner": StringAttr(combiner)}
        last = body.blocks[0].last_op if body.blocks else None
        types = last.operand_types if combiner and last else ()
        return cls.create(result_types=types, properties=properties, regions=[body])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        axes, extents = syntax.parse_axes(parser)
        width = None
        if parser.parse_optional_keyword("vector"):
            with parser.in_parens():
                lane, extent = syntax.parse_axis(parser)
            axes, extents = [*axes, lane], [*extents, extent]
            parser.parse_keyword("by")
            width = parser.parse_integer()
        combiner = parser.parse_identifier() if parser.parse_optional_keyword("reduce") else None
        return cls.of([*map(int, extents)], width, parser.parse_region(axes), combiner)

    def print(self, printer: Printer) -> None:
        axes, extents = self.body.block.args, [extent.data for extent in self.extents]
        unrolled = len(axes) - (self.width is not None)
        printer.print_string(" ")
        syntax.print_axes(printer, axes[:unrolled], extents)
        if self.width is not None:
            printer.print_string(" vector ")
            syntax.print_axes(printer, axes[unrolled:], extents[unrolled:])
            printer.print_string(f" by {self.width.data}")
        if self.combiner is not None:
            printer.print_string(f" reduce {self.combiner.data}")
        syntax.print_body(printer, self.body)

    def verify_(self) -> None:
        with syntax.diagnostics():
            require(all(extent.data > 0 for extent in self.extents), "a tile cannot be empty")
            width = 2 if self.width is None else self.width.data
            require(width > 1 and width.bit_count() == 1, "a vector's width must be a power of two")
            require(len(self.results) == (self.combiner is not None), "a tile reduces one value")
            syntax.check_yield(self.body, YieldOp, self.result_types)


class AccessOp(IRDLOperation):
    """An op on one element of a buffer. Operands are any values, the buffer, then the indices."""

    offset = prop_def(FormulasAttr)
    arguments = var_operand_def()

    @property
    def leading(self) -> int:
        """How many values stand before the buffer."""
        return 0

    @property
    def buffer(self) -> SSAValue:
        return self.operands[self.leading]

    @property
    def indices(self) -> Sequence[SSAValue]:
        return self.operands[self.leading + 1 :]

    @classmethod
    def of(cls, *values: SSAValue, offset: Formulas) -> Self:
        return cls.create(operands=[*values, *offset[1]], properties={"offset": offset[0]})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        values = parse_operands(parser, parser.Delimiter.NONE)
        return cls.of(*values, offset=parse_formulas(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands[: self.leading + 1], printer.print_operand)
        self.offset.print_over(printer, self.indices)

    def verify_(self) -> None:
        with syntax.diagnostics():
            given = len(self.operands) > self.leading and isinstance(self.buffer.type, MemRefType)
            require(given, "a memref is needed here")
            may_guard = "fill" in self.properties or isinstance(self, StoreOp)
            guarded = may_guard and len(self.offset.data) > 1
            require(guarded or len(self.offset.data) == 1, "a buffer takes one offset")
            element = value_type(dtype_of(self.buffer.type))
            stored = self.operands[: self.leading]
            require(all(value.type == element for value in stored), f"the buffer holds {element}")


@irdl_op_definition
class LoadOp(AccessOp):
    """`loop.load %x[%offset]`, or with guards `loop.load %x[%offset, %i - 1] else 0.0`.

    Unless every guard is at least 0, nothing is read, and the result is the `else` value.
    """

    name = "loop.load"
    fill = opt_prop_def(NumbersAttr)
    result = result_def()

    @classmethod
    def of(cls, *values: SSAValue, offset: Formulas, fill: literal.Number | None = None) -> Self:
        dtype = dtype_of(values[0].type)
        properties: dict[str, Attribute] = {"offset": offset[0]}
        if fill is not None:
            properties["fill"] = NumbersAttr.of([literal.coerce(fill, dtype)], dtype)
        types = [value_type(dtype)]
        return cls.create(operands=[*values, *offset[1]], result_types=types, properties=properties)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        buffer, offset = parse_operand(parser), parse_formulas(parser)
        fill = literal.parse_number(parser) if parser.parse_optional_keyword("else") else None
        return cls.of(buffer, offset=offset, fill=fill)

    def print(self, printer: Printer) -> None:
        AccessOp.print(self, printer)
        if self.fill is not None:
            printer.print_string(f" else {self.fill.data}")


@irdl_op_definition
class StoreOp(AccessOp):
    """`loop.store %value, %x[%offset]`. Guards may follow the offset, as in a load."""

    name = "loop.store"

    @property
    def leading(self) -> int:
        return 1


@irdl_op_definition
class PrefetchOp(AccessOp):
    name = "loop.prefetch"


@irdl_op_definition
class IntrinsicOp(IRDLOperation):
    """`loop.intrinsic "vpdpbusd" %sum (%j < 4) {...}`: a multiply-accumulate instruction.

    Its lanes are the tile's vector axis. The body yields one load for each of its operands.
    """

    name = "loop.intrinsic"
    callee = prop_def(StringAttr)
    depth = prop_def(IntAttr)
    arguments = var_operand_def()
    result = result_def()
    body = region_def("single_block")

    @classmethod
    def of(cls, callee: str, accumulator: SSAValue, depth: int, body: Region) -> Self:
        return cls.create(
            operands=[accumulator],
            result_types=[accumulator.type],
            properties={"callee": StringAttr(callee), "depth": IntAttr(depth)},
            regions=[body],
        )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee, accumulator = parser.parse_str_literal(), parse_operand(parser)
        with parser.in_parens():
            variable, depth = syntax.parse_axis(parser)
        return cls.of(callee, accumulator, int(depth), parser.parse_region([variable]))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.callee} ")
        printer.print_operand(self.operands[0])
        printer.print_string(" ")
        syntax.print_axes(printer, self.body.block.args, [self.depth.data])
        syntax.print_body(printer, self.body)

    def verify_(self) -> None:
        last = self.body.block.last_op
        loaded = isinstance(last, YieldOp) and all(
            isinstance(value.owner, LoadOp) for value in last.operands
        )
        with syntax.diagnostics():
            require(loaded, "the body must end in a loop.yield of loads")


Loop = Dialect(
    "loop",
    [
        ForOp,
        IfOp,
        TileOp,
        LoadOp,
        StoreOp,
        PrefetchOp,
        IntrinsicOp,
        ValueOp,
        HoldsOp,
        IndexOp,
        YieldOp,
    ],
)
