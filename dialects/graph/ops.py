"""The ops of the `graph` dialect. All but constants are made by `define`, and print alike:

%y = graph.conv(%x, %w) {strides = [2, 2]} : tensor<1x64x56x56xf32> from "/stem/Conv (Conv)"
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self, cast

from xdsl.dialects.builtin import ModuleOp, StringAttr, TensorType
from xdsl.ir import Attribute, Block, Data, Dialect, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from ...errors import Error
from ...runtime.demands import Demand, demanding
from ...runtime.extents import Extent
from ...runtime.sizes import OpenSizes
from .. import flow, literal, signature, syntax
from ..array import Constant, ConstantAttr, parse_constant, print_constant
from ..element import dtype_of, shape_of, tensor_type
from ..extent_syntax import DemandsAttr, ExtentAttr, OpenSizesAttr, ShapeAttr, parse_optional_extent
from ..operands import parse_operands
from .measuring import written
from .value import Attributes, Definition, FlowNode, Node, Value, post_order


def _spell(value: Any) -> str:
    if isinstance(value, tuple):
        return "[" + ", ".join(map(_spell, value)) + "]"
    if isinstance(value, str):
        return str(StringAttr(value))
    if isinstance(value, Extent):
        return repr(value)
    return "none" if value is None else literal.spell(value)


def _spell_all(attributes: Attributes) -> str:
    return "{" + ", ".join(f"{name} = {_spell(value)}" for name, value in attributes.items()) + "}"


def _parse_value(parser: AttrParser) -> Any:
    square = parser.Delimiter.SQUARE
    items = parser.parse_optional_comma_separated_list(square, lambda: _parse_value(parser))
    if items is not None:
        return tuple(items)
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    if (size := parse_optional_extent(parser)) is not None:
        return size
    return None if parser.parse_optional_keyword("none") else literal.parse_number(parser)


def _parse_all(parser: AttrParser) -> Attributes:
    def entry() -> tuple[str, Any]:
        name = parser.parse_identifier()
        parser.parse_punctuation("=")
        return name, _parse_value(parser)

    return dict(parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, entry) or ())


class _Settings:
    """Attributes that compare by their text, so that 0, 0.0 and -0.0 all differ."""

    def __init__(self, values: Attributes) -> None:
        self.values, self.text = values, repr(values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Settings) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


@irdl_attr_definition
class SettingsAttr(Data[_Settings]):
    name = "graph.settings"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> _Settings:
        with parser.in_angle_brackets():
            return _Settings(_parse_all(parser))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{_spell_all(self.data.values)}>")


@irdl_op_definition
class ConstantOp(IRDLOperation):
    name = "graph.constant"
    value = prop_def(ConstantAttr)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    @classmethod
    def of(cls, constant: Constant) -> Self:
        type_ = tensor_type(constant.shape, constant.dtype)
        return cls.create(result_types=[type_], properties={"value": ConstantAttr(constant)})

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.of(parse_constant(parser))

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        print_constant(printer, self.value.data)


class GraphOp(IRDLOperation):
    """A whole-tensor op. `attrs` are its attributes as Python values, defaults included."""

    DEFINITION: ClassVar[Definition]
    settings = prop_def(SettingsAttr)
    source = prop_def(StringAttr)
    tensors = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    traits = traits_def(Pure())

    @classmethod
    def of(
        cls,
        operands: Sequence[SSAValue],
        attributes: Attributes,
        types: Sequence[Attribute],
        source: str,
    ) -> Self:
        settings = SettingsAttr(_Settings(attributes))
        properties = {"settings": settings, "source": StringAttr(source)}
        return cls.create(operands=operands, result_types=types, properties=properties)

    @property
    def attrs(self) -> Attributes:
        return dict(self.settings.data.values)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parse_operands(parser, parser.Delimiter.PAREN)
        attributes = cls.DEFINITION.bind(_parse_all(parser))
        parser.parse_punctuation(":")
        types = syntax.parse_types(parser)
        source = parser.parse_str_literal() if parser.parse_optional_keyword("from") else ""
        return cls.of(operands, attributes, types, source)

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.operands)
        defaults = self.DEFINITION.defaults
        if unusual := {k: v for k, v in self.attrs.items() if repr(v) != repr(defaults.get(k))}:
            printer.print_string(f" {_spell_all(unusual)}")
        printer.print_string(" : ")
        printer.print_list(self.result_types, printer.print_attribute)
        if self.source.data:
            printer.print_string(f" from {self.source}")

    def verify_(self) -> None:
        with syntax.diagnostics():
            operands = [(shape_of(type_), dtype_of(type_)) for type_ in self.operand_types]
            types = [tensor_type(*type_) for type_ in self.DEFINITION.infer(operands, self.attrs)]
            if types != list(self.result_types):
                raise Error(f"the result must be {', '.join(map(str, types))}")


# `add_to_dialect` adds to this list, so a context made afterwards knows a user's op too.
_OPS: list[type[Operation]] = [ConstantOp, flow.YieldOp, *flow.OPS]
_SIZES = ExtentAttr, ShapeAttr, OpenSizesAttr, DemandsAttr
Graph = Dialect("graph", _OPS, [ConstantAttr, SettingsAttr, *_SIZES])


def add_to_dialect(definition: Definition) -> None:
    class_name = "".join(part.title() for part in definition.name.split("_")) + "Op"
    fields = {"name": f"graph.{definition.name}"}
    op: type[GraphOp] = irdl_op_definition(type(class_name, (GraphOp,), fields))
    op.DEFINITION, definition.op = definition, op
    _OPS.append(op)


def materialise(
    outputs: Sequence[Value], inputs: dict[Value, SSAValue]
) -> tuple[list[Operation], list[SSAValue]]:
    """The ops that compute these values, in order, and those that are tensors as SSA."""
    return _materialised(post_order(outputs, inputs), outputs, dict(inputs))


def _materialised(
    values: Sequence[Value], outputs: Sequence[Value], known: dict[Value, SSAValue]
) -> tuple[list[Operation], list[SSAValue]]:
    made: dict[Node | Value, Operation] = {}
    for value in values:
        node = value.node
        if value.ssa is not None:
            known[value] = value.ssa
        elif node is not None:
            if node not in made:
                made[node] = _op_of(node, [known[operand] for operand in node.operands])
            if not value.is_writer:
                known[value] = made[node].results[value.position]
        elif value.constant is not None:
            made[value] = ConstantOp.of(value.constant)
            known[value] = made[value].results[0]
        elif value.name is None:
            raise Error("a value from inside a loop is used outside it. Carry it, or collect it.")
        else:
            raise Error(f'the graph reads "{value.name}", which is not among its inputs')
    return list(made.values()), [known[value] for value in outputs if not value.is_writer]


def _op_of(node: Node, given: Sequence[SSAValue]) -> Operation:
    if not isinstance(node, FlowNode):
        operands = [(operand.shape, operand.dtype) for operand in node.operands]
        types = [tensor_type(*t) for t in node.definition.infer(operands, node.attributes)]
        op_class = cast(type[GraphOp], node.definition.op)
        return op_class.of(given, node.attributes, types, node.source)
    regions = []
    for region in node.regions:
        block = Block(arg_types=[tensor_type(v.shape, v.dtype) for v in region.arguments])
        arguments: dict[Value, SSAValue] = dict(zip(region.arguments, block.args, strict=True))
        with demanding():  # What its ops demand is in its ending already.
            ops, results = _materialised(node.inside(region), region.results, arguments)
        block.add_ops([*ops, flow.YieldOp.of(results, region.ending)])
        regions.append(Region(block))
    return flow.FlowOp.of(node.header, given, [tensor_type(*t) for t in node.types], regions)


def to_module(
    inputs: Sequence[Value], outputs: Sequence[tuple[str, Value]], demands: Iterable[Demand] = ()
) -> ModuleOp:
    """A module at the graph stage, from inputs made by `var` and named outputs.

    It writes every symbol from data that these `demands` need.
    """
    block = Block(arg_types=[tensor_type(value.shape, value.dtype) for value in inputs])
    writers = written().writers_of({name for each in demands for name in each.condition.symbols})
    roots = [*(value for _, value in outputs), *writers]
    ops, results = materialise(roots, dict(zip(inputs, block.args, strict=True)))
    block.add_ops(ops)
    module = ModuleOp([])
    named = [(name, result) for (name, _), result in zip(outputs, results, strict=True)]
    signature.set_main(module, block, [str(value.name) for value in inputs], named)
    writing = (op for op in flow.nested_ops(block) if isinstance(op, flow.FlowOp))
    data = (written().symbols[name] for op in writing for name in op.header.symbols)
    signature.set_open_sizes(module, OpenSizes((), (*demands,), (*dict.fromkeys(data),)))
    return module
