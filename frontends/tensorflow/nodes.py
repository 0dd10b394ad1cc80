"""A GraphDef's nodes as plain Python values."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from ...dialects.array import Constant
from ...errors import Error, require
from .schema import DTYPES, OTHER_DTYPES, graph_def_class

DAMAGED = "The file is damaged or cut short, or is not a frozen GraphDef."
# A protobuf holds 2 GiB at most. A few listed values can claim more, but only in a damaged file.
_MOST_ELEMENTS = 2**31
_REFERENCE_TYPES = 100
# Up to this version of the format, a placeholder's empty shape stands for an unknown one.
_LAST_WITHOUT_SCALAR_INPUTS = 21
# The positions of the results that are not their op's first, by their names.
_LATER_RESULTS = {
    **dict.fromkeys(["batch_mean", "idx", "indices", "output_true", "value_index"], 1),
    "batch_variance": 2,
    "reserve_space_1": 3,
    "reserve_space_2": 4,
    "reserve_space_3": 5,
}


class Port(NamedTuple):
    """One result of a node: TensorFlow's `name:1`."""

    node: str
    position: int = 0

    @classmethod
    def named(cls, text: str) -> "Port":
        name, _, number = text.rpartition(":")
        is_number = name and number.isascii() and number.isdigit() and len(number) < 10
        return cls(name, int(number)) if is_number else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.position}" if self.position else self.node


@dataclass(frozen=True)
class Node:
    """`after` are the control inputs. An attribute that holds what we cannot represent is None."""

    name: str
    op: str
    inputs: tuple[Port, ...]
    after: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Function:
    """Its `parameters` are placeholders among its nodes."""

    nodes: dict[str, Node]
    parameters: tuple[str, ...]
    results: tuple[Port, ...]


def parse(data: bytes) -> tuple[dict[str, Node], dict[str, Function]]:
    """The graph's nodes, and its library of functions."""
    try:
        graph = graph_def_class().FromString(data)
    except DecodeError:
        raise Error(f"it does not parse. {DAMAGED}") from None
    require(graph.node, f"it has no nodes. {DAMAGED}")
    nodes = _nodes(graph.node, Port.named, {})
    if graph.versions.producer <= _LAST_WITHOUT_SCALAR_INPUTS:
        for node in nodes.values():
            if node.op == "Placeholder" and node.attributes.get("shape") == ():
                node.attributes["shape"] = None
    return nodes, {f.signature.name: _function(f) for f in graph.library.function}


def _function(proto: Any) -> Function:
    parameters = tuple(argument.name for argument in proto.signature.input_arg)
    given = {name: Node(name, "Placeholder", (), (), {}) for name in parameters}
    nodes = _nodes(proto.node_def, _port_in_function, given)
    returned = {entry.key: _port_in_function(entry.value) for entry in proto.ret}
    results = [returned.get(result.name, Port("")) for result in proto.signature.output_arg]
    lacks = f'the function "{proto.signature.name}" lacks one of its results.'
    require(all(port.node in nodes for port in results), f"{lacks} {DAMAGED}")
    return Function(nodes, parameters, tuple(results))


def _port_in_function(text: str) -> Port:
    """There a result is `node:its name:its place in a list`."""
    named, place = Port.named(text)
    node, _, result = named.partition(":")
    return Port(node, _LATER_RESULTS.get(result, 0) + place)


def _nodes(
    protos: Iterable[Any], port_of: Callable[[str], Port], nodes: dict[str, Node]
) -> dict[str, Node]:
    for proto in protos:
        require(proto.name and proto.op, f"a node has no name or no op. {DAMAGED}")
        require(proto.name not in nodes, f'two nodes are named "{proto.name}". {DAMAGED}')
        try:
            attributes = _attributes(proto)
        except Error as error:
            raise Error(f'node "{proto.name}" ({proto.op}): {error}. {DAMAGED}') from None
        inputs = tuple(port_of(name) for name in proto.input if name[:1] != "^")
        after = tuple(name[1:] for name in proto.input if name[:1] == "^")
        nodes[proto.name] = Node(proto.name, proto.op, inputs, after, attributes)
    for node in nodes.values():
        for port in node.inputs:
            missing = f'node "{node.name}" reads "{port}", which does not exist.'
            require(port.node in nodes, f"{missing} {DAMAGED}")
    return nodes


def attributes_of(node: bytes) -> dict[str, Any]:
    """Those of one serialised NodeDef."""
    graph = graph_def_class()()
    try:
        graph.node.add().ParseFromString(node)
    except DecodeError:
        raise Error("its attributes do not parse") from None
    return _attributes(graph.node[0])


def _attributes(node: Any) -> dict[str, Any]:
    return {e.key: _attribute(e.value) for e in node.attr if e.key[:1] != "_"}


def _attribute(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "list":
        fields = value.list.ListFields()
        return tuple(_plain(field.name, item) for field, items in fields for item in items)
    return None if kind is None else _plain(kind, getattr(value, kind))


def _plain(kind: str, value: Any) -> Any:
    if kind == "s":
        return value.decode(errors="replace")
    if kind == "func":
        return value.name
    if kind == "type":
        code = value % _REFERENCE_TYPES
        return DTYPES[code][0] if code in DTYPES else OTHER_DTYPES.get(code, f"type {code}")
    if kind == "shape":
        extents = tuple(None if dim.size < 0 else dim.size for dim in value.dim)
        return None if value.unknown_rank else extents
    return _tensor(value) if kind == "tensor" else value


def _tensor(tensor: Any) -> Constant | None:
    """Raw bytes, or a list whose last value fills the rest. An empty list means zeros."""
    if tensor.dtype not in DTYPES:
        return None
    dtype, field = DTYPES[tensor.dtype]
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    size = math.prod(shape)
    sane = math.prod(max(extent, 1) for extent in shape) < _MOST_ELEMENTS and len(shape) <= 32
    require(sane and min(shape, default=0) >= 0, f"its tensor has the shape {shape}")
    if content := tensor.tensor_content:
        stored = np.dtype("uint8" if dtype == "bool" else dtype).newbyteorder("<")
        require(len(content) == size * stored.itemsize, f"its bytes do not fill the shape {shape}")
        return Constant(np.frombuffer(content, stored).astype(dtype, copy=False).reshape(shape))
    listed = np.array(list(getattr(tensor, field)) or [0], dtype if dtype == "uint64" else None)
    values = listed.astype("uint16").view(dtype) if dtype == "float16" else listed.astype(dtype)
    if len(values) == 1:
        return Constant(np.broadcast_to(values[0], shape))
    require(len(values) <= size, f"it has {len(values)} values for the shape {shape}")
    return Constant(np.pad(values, (0, size - len(values)), "edge").reshape(shape))
