"""The ops of the `te` dialect.

%c = te.compute "dense" (%i < 8, %j < 64) -> tensor<8x64xf32> {
  %sum = te.reduce (%k < 192) init(%a = %zero) {
    %x = te.load %X[%i, %k] ...
    te.yield %next
  }
  te.yield %sum
}
"""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import ArrayAttr, IndexType, IntAttr, StringAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from ...errors import require
from ...runtime.extents import Size, proves
from .. import indexing, literal, syntax
from ..array import Constant, ConstantAttr, parse_constant, print_constant
from ..element import dtype_of, layout_of, shape_of, tensor_type, value_type
from ..extent_syntax import SizeAttr, sizes_attr
from ..formula import FormulasAttr, parse_formulas
from ..operands import parse_operand, parse_operands
from ..scalar import NumbersAttr
from .layout import LayoutAttr
from .schedule import ScheduleAttr

# A unit attribute on an argument of a kernel: it is weights.
CONSTANT = "te.constant"


def _check_layout(type_: Attribute) -> None:
    if isinstance(layout := layout_of(type_), LayoutAttr):
        layout.data.check(len(shape_of(type_)))


@irdl_op_definition
class ConstantOp(IRDLOperation):
    """Its values are in logical order. A layout on it says how they are to be packed."""

    name = "te.constant"
    value = prop_def(ConstantAttr)
    result = result_def(TensorType)

    @classmethod
    def of(cls, constant: Constant, layout: Attribute | None) -> Self:
        type_ = tensor_type(constant.shape, constant.dtype, layout)
        return cls.create(result_types=[type_], properties={"value": ConstantAttr(constant)})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        constant = parse_constant(parser)
        packed = parser.parse_optional_keyword("as")
        return cls.of(constant, parser.parse_attribute() if packed else None)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_constant(printer, self.value.data)
        if isinstance(self.result.type.encoding, LayoutAttr):
            printer.print_string(f" as {self.result.type.encoding}")

    def verify_(self) -> None:
        with syntax.diagnostics():
            _check_layout(self.result.type)


@irdl_op_definition
class YieldOp(syntax.Yield):
    name = "te.yield"


class StageOp(IRDLOperation):
    """A loop nest over `extents`, whose body gives one element of each result.

    `origin` is the graph op whose formula it is.
    """

    label = prop_def(StringAttr)
    extents = prop_def(ArrayAttr[SizeAttr])
    sources = prop_def(ArrayAttr[StringAttr])
    origin = opt_prop_def(StringAttr)
    schedule = opt_prop_def(ScheduleAttr)
    tensors = var_result_def(TensorType)
    body = region_def("single_block")

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(extent.data for extent in self.extents)

    @classmethod
    def parse_details(
        cls, parser: Parser, types: Sequence[Attribute], properties: dict[str, Attribute]
    ) -> tuple[list[SSAValue], list[Parser.Argument]]:
        return [], []

    def print_details(self, printer: Printer) -> None:
        pass

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        label = StringAttr(parser.parse_optional_str_literal() or "")
        axes, extents = syntax.parse_axes(parser)
        parser.parse_punctuation("->")
        types = syntax.parse_types(parser)
        properties: dict[str, Attribute] = {"label": label, "extents": sizes_attr(extents)}
        operands, more = cls.parse_details(parser, types, properties)
        named = parser.parse_optional_keyword("from")
        properties["sources"] = parser.parse_attribute() if named else ArrayAttr(())
        if parser.parse_optional_keyword("of"):
            properties["origin"] = StringAttr(parser.parse_str_literal())
        if parser.parse_optional_keyword("schedule"):
            properties["schedule"] = ScheduleAttr(ScheduleAttr.parse_parameter(parser))
        regions = [parser.parse_region([*axes, *more])]
        return cls.create(
            operands=operands, result_types=types, properties=properties, regions=regions
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.label} ")
        syntax.print_axes(printer, self.body.block.args, self.shape)
        printer.print_string(" -> ")
        printer.print_list(self.result_types, printer.print_attribute)
        self.print_details(printer)
        if self.sources:
            printer.print_string(f" from {self.sources}")
        if self.origin is not None:
            printer.print_string(f" of {self.origin}")
        if self.schedule is not None:
            with printer.indented(2):
                printer.print_string("\nschedule ")
            self.schedule.print_parameter(printer)
        syntax.print_body(printer, self.body)

    def verify_(self) -> None:
        with syntax.diagnostics():
            require(self.tensors, "a stage needs a result")
            for type_ in self.result_types:
                _check_layout(type_)
            syntax.check_yield(self.body, YieldOp, self.yielded_types())

    def yielded_types(self) -> list[Attribute]:
        same = all(shape_of(type_) == self.shape for type_ in self.result_types)
        require(same, "each result must have the shape of the stage's axes")
        return [value_type(dtype_of(type_)) for type_ in self.result_types]


@irdl_op_definition
class ComputeOp(StageOp):
    name = "te.compute"


@irdl_op_definition
class ScanOp(StageOp):
    """`te.scan (...) -> ... along 0 (%sums)`: the body may load earlier parts of the results."""

    name = "te.scan"
    axis = prop_def(IntAttr)

    @classmethod
    def parse_details(
        cls, parser: Parser, types: Sequence[Attribute], properties: dict[str, Attribute]
    ) -> tuple[list[SSAValue], list[Parser.Argument]]:
        parser.parse_keyword("along")
        properties["axis"] = IntAttr(parser.parse_integer())
        names = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False)
        )
        if len(names) != len(types):
            parser.raise_error("a scan names each of its results")
        return [], [name.resolve(type_) for name, type_ in zip(names, types, strict=True)]

    def print_details(self, printer: Printer) -> None:
        printer.print_string(f" along {self.axis.data} ")
        printer.print_operands(self.body.block.args[len(self.shape) :])


@irdl_op_definition
class ScatterOp(StageOp):
    """`te.scatter (...) -> ... add into %base`: the body yields a value, then its position."""

    name = "te.scatter"
    combine = prop_def(StringAttr)
    base = var_operand_def(TensorType)

    @classmethod
    def parse_details(
        cls, parser: Parser, types: Sequence[Attribute], properties: dict[str, Attribute]
    ) -> tuple[list[SSAValue], list[Parser.Argument]]:
        combine = parser.parse_keyword_in(("set", "add", "mul", "min", "max"))
        properties["combine"] = StringAttr(combine)
        parser.parse_keyword("into")
        return [parse_operand(parser)], []

    def print_details(self, printer: Printer) -> None:
        printer.print_string(f" {self.combine.data} into ")
        printer.print_list(self.operands, printer.print_operand)

    def yielded_types(self) -> list[Attribute]:
        bases = [(shape_of(type_), dtype_of(type_)) for type_ in self.operand_types]
        results = [(shape_of(type_), dtype_of(type_)) for type_ in self.result_types]
        require(len(bases) == 1 and bases == results, "the result must have the type of the base")
        return [value_type(bases[0][1]), *[IndexType()] * len(bases[0][0])]


@irdl_op_definition
class StoreOp(IRDLOperation):
    """`te.store %part, %whole at [0, 64] halo`: in a kernel, where a result of its last stage goes.

    With `halo`, this kernel also writes the padding around the whole.
    """

    name = "te.store"
    starts = prop_def(ArrayAttr[IntAttr])
    halo = opt_prop_def(UnitAttr)
    part = operand_def(TensorType)
    whole = operand_def(TensorType)

    @classmethod
    def of(cls, part: SSAValue, whole: SSAValue, position: Sequence[int], halo: bool) -> Self:
        properties: dict[str, Attribute] = {"starts": ArrayAttr(map(IntAttr, position))}
        properties |= {"halo": UnitAttr()} if halo else {}
        return cls.create(operands=[part, whole], properties=properties)

    @classmethod
    def of_result(cls, result: SSAValue) -> Self:
        stores = [use.operation for use in result.uses if isinstance(use.operation, cls)]
        require(len(stores) == 1, "each result of a kernel's last stage needs one te.store")
        return stores[0]

    @property
    def position(self) -> list[int]:
        return [start.data for start in self.starts]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        part, whole = parse_operands(parser, parser.Delimiter.NONE)
        parser.parse_keyword("at")
        position = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        return cls.of(part, whole, position, parser.parse_optional_keyword("halo") is not None)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_string(f" at {self.position}{' halo' if self.halo else ''}")

    def verify_(self) -> None:
        with syntax.diagnostics():
            part, whole = map(shape_of, self.operand_types)
            require(len(part) == len(whole) == len(self.starts), "the ranks must agree")
            spans = zip(self.position, part, whole, strict=True)
            fits = all(
                start >= 0 and proves(start <= extent - length) for start, length, extent in spans
            )
            require(fits, "the part must lie within the whole")
            require(len({*map(dtype_of, self.operand_types)}) == 1, "the types must agree")


@irdl_op_definition
class ReduceOp(IRDLOperation):
    """`te.reduce (%r < 9) within [%low, %high] init(%a = %zero) {...}`; the bounds are optional."""

    name = "te.reduce"
    extents = prop_def(ArrayAttr[SizeAttr])
    bounds = prop_def(FormulasAttr)
    arguments = var_operand_def()
    values = var_result_def()
    body = region_def("single_block")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        axes, extents = syntax.parse_axes(parser)
        bounded = parser.parse_optional_keyword("within")
        bounds, indices = parse_formulas(parser) if bounded else (FormulasAttr(()), [])
        accumulators, inits = syntax.parse_carried(parser)
        return cls.create(
            operands=[*inits, *indices],
            result_types=[init.type for init in inits],
            properties={"extents": sizes_attr(extents), "bounds": bounds},
            regions=[parser.parse_region([*axes, *accumulators])],
        )

    def print(self, printer: Printer) -> None:
        arguments, count = self.body.block.args, len(self.results)
        printer.print_string(" ")
        syntax.print_axes(printer, arguments, [extent.data for extent in self.extents])
        if self.bounds.data:
            printer.print_string(" within ")
            self.bounds.print_over(printer, self.operands[count:])
        syntax.print_carried(printer, arguments[len(self.extents) :], self.operands[:count])
        syntax.print_body(printer, self.body)

    def verify_(self) -> None:
        with syntax.diagnostics():
            require(self.results, "a reduction needs an accumulator")
            require(len(self.bounds.data) in (0, 2), "bounds are a low and a high index")
            syntax.check_yield(self.body, YieldOp, self.result_types)


@irdl_op_definition
class LoadOp(IRDLOperation):
    """`te.load %x[%i - 1, %j] else 0.0`: with `else`, the indices may be out of range."""

    name = "te.load"
    indices = prop_def(FormulasAttr)
    fill = opt_prop_def(NumbersAttr)
    arguments = var_operand_def()
    result = result_def()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        tensor = parse_operand(parser)
        indices, operands = parse_formulas(parser)
        properties: dict[str, Attribute] = {"indices": indices}
        dtype = dtype_of(tensor.type)
        if parser.parse_optional_keyword("else"):
            fill = literal.coerce(literal.parse_number(parser), dtype)
            properties["fill"] = NumbersAttr.of([fill], dtype)
        types = [value_type(dtype)]
        return cls.create(operands=[tensor, *operands], result_types=types, properties=properties)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_operand(self.operands[0])
        self.indices.print_over(printer, self.operands[1:])
        if self.fill is not None:
            printer.print_string(f" else {self.fill.data}")

    def verify_(self) -> None:
        with syntax.diagnostics():
            rank, count = len(shape_of(self.operands[0].type)), len(self.indices.data)
            require(rank == count, f"a tensor of rank {rank} takes {rank} indices, not {count}")


@irdl_op_definition
class ValueOp(indexing.ValueOp):
    name = "te.value"


@irdl_op_definition
class HoldsOp(indexing.HoldsOp):
    name = "te.holds"


@irdl_op_definition
class IndexOp(indexing.IndexOp):
    name = "te.index"


TE = Dialect(
    "te",
    [
        ConstantOp,
        ComputeOp,
        ScanOp,
        ScatterOp,
        StoreOp,
        ReduceOp,
        LoadOp,
        ValueOp,
        HoldsOp,
        IndexOp,
        YieldOp,
    ],
    [FormulasAttr, LayoutAttr, ScheduleAttr],
)
