"""An ONNX model as plain data: nodes in order, attributes as Python values, weights as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import AttributeProto

from ...errors import Error, require
from ..model_files import ModelFiles
from . import weights
from .weights import Weight


@dataclass(frozen=True)
class Reference:
    """An attribute of a node in a function, which takes its value from the caller's."""

    name: str


@dataclass(frozen=True, eq=False)
class Op:
    """A node. An empty name among its inputs or outputs stands for one that is left out."""

    name: str
    domain: str
    type: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    reads: tuple[str, ...]  # Its inputs, and what its subgraphs take from around them.

    @property
    def kind(self) -> str:
        return f"{self.domain}.{self.type}" if self.domain else self.type


@dataclass(frozen=True, eq=False)
class Graph:
    """`ops` are sorted so that each follows those it reads. `free` names come from outside."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: Mapping[str, Weight]
    ops: tuple[Op, ...]
    free: tuple[str, ...]

    def needed(self, outputs: Iterable[str]) -> list[Op]:
        """The ops that these tensors depend on, in order."""
        wanted, found = set(outputs), []
        for op in reversed(self.ops):
            if not wanted.isdisjoint(op.outputs):
                wanted.update(op.reads)
                found.append(op)
        return found[::-1]


@dataclass(frozen=True, eq=False)
class Function:
    graph: Graph
    opsets: Mapping[str, int]
    defaults: Mapping[str, Any]  # Every attribute that it takes; None where it has no default.


Functions = Mapping[tuple[str, str, str], Function]


def text(name: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_name(entry.domain): entry.version for entry in imports}


def parse_graph(proto: onnx.GraphProto, files: ModelFiles | None) -> Graph:
    stored = {text(t.name): weights.load(t, files) for t in proto.initializer}
    stored |= {text(t.values.name): weights.load(t, files) for t in proto.sparse_initializer}
    inputs = [name for info in proto.input if (name := text(info.name)) not in stored]
    return _assemble(inputs, [text(info.name) for info in proto.output], stored, proto.node, files)


def parse_function(proto: onnx.FunctionProto, files: ModelFiles | None) -> Function:
    inputs, outputs = list(map(text, proto.input)), list(map(text, proto.output))
    defaults = dict.fromkeys(map(text, proto.attribute))
    defaults |= {text(given.name): attribute(given, files) for given in proto.attribute_proto}
    graph = _assemble(inputs, outputs, {}, proto.node, files)
    return Function(graph, opsets_of(proto.opset_import), defaults)


def attribute(proto: AttributeProto, files: ModelFiles | None) -> Any:
    """Numbers and strings as they are, lists as tuples, a tensor as a `Weight`."""
    if proto.ref_attr_name:
        return Reference(text(proto.ref_attr_name))
    known = proto.type != AttributeProto.UNDEFINED
    require(known, f'the attribute "{text(proto.name)}" has no type. Export the model again.')

    if proto.type in (AttributeProto.INTS, AttributeProto.FLOATS):  # A forest has millions.
        return tuple(proto.ints if proto.type == AttributeProto.INTS else proto.floats)
    if proto.type == AttributeProto.STRINGS:
        return tuple(map({item: text(item) for item in set(proto.strings)}.get, proto.strings))

    def plain(item: Any) -> Any:
        if isinstance(item, onnx.TensorProto | onnx.SparseTensorProto):
            return weights.load(item, files)
        if isinstance(item, onnx.GraphProto):
            return parse_graph(item, files)
        if isinstance(item, onnx.TypeProto):
            return onnx.helper.printable_type(item)
        return text(item) if isinstance(item, bytes) else item

    value = onnx.helper.get_attribute_value(proto)
    return tuple(map(plain, value)) if isinstance(value, list) else plain(value)


def _parse_op(proto: onnx.NodeProto, files: ModelFiles | None) -> Op:
    inputs, outputs = tuple(map(text, proto.input)), tuple(map(text, proto.output))
    attributes = {text(given.name): attribute(given, files) for given in proto.attribute}
    captured = [name for g in attributes.values() if isinstance(g, Graph) for name in g.free]
    return Op(
        text(proto.name) or next(filter(None, outputs), ""),
        domain_name(proto.domain),
        text(proto.op_type),
        text(proto.overload),
        inputs,
        outputs,
        attributes,
        tuple(dict.fromkeys(filter(None, [*inputs, *captured]))),
    )


def _assemble(
    inputs: Sequence[str],
    outputs: Sequence[str],
    stored: Mapping[str, Weight],
    nodes: Iterable[onnx.NodeProto],
    files: ModelFiles | None,
) -> Graph:
    ops = [_parse_op(node, files) for node in nodes]
    given = {*inputs, *stored}
    makers: dict[str, Op] = {}
    for op in ops:
        for name in filter(None, op.outputs):
            if name in makers or name in given:
                raise Error(f'the tensor "{name}" is defined twice, once by node "{op.name}"')
            makers[name] = op
    used = dict.fromkeys([*(name for op in ops for name in op.reads), *outputs])
    free = tuple(name for name in used if name not in makers and name not in given)
    return Graph(tuple(inputs), tuple(outputs), stored, _sorted(ops, makers), free)


def _sorted(ops: Sequence[Op], makers: Mapping[str, Op]) -> tuple[Op, ...]:
    """Each op after those it reads, and otherwise in the file's order."""
    done: dict[Op, None] = {}
    entered: set[Op] = set()
    pending = [(op, False) for op in reversed(ops)]
    while pending:
        op, finished = pending.pop()
        if finished:
            done[op] = None
        elif op not in done:
            require(op not in entered, f'node "{op.name}" ({op.kind}) depends on its own result')
            entered.add(op)
            pending.append((op, True))
            pending += [(makers[name], False) for name in op.reads if name in makers]
    return tuple(done)
