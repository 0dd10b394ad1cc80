"""What is worked out on TensorFlow's own nodes, before any is converted."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...dialects.array import Constant
from .nodes import Node, Port

DILATED = "SpaceToBatchND+Conv+BatchToSpaceND"
_PASSING_ON = "Identity", "IdentityN", "PlaceholderWithDefault"


def simplified(nodes: dict[str, Node]) -> dict[str, Node]:
    return _join_dilated_convolutions(_drop_dead_branches(nodes))


def _drop_dead_branches(nodes: dict[str, Node]) -> dict[str, Node]:
    """Keep the taken side of each Switch on a constant, such as Keras's learning phase."""
    nodes = dict(nodes)
    readers: dict[Port | str, list[str]] = defaultdict(list)
    pending: list[str] = []
    for node in nodes.values():
        for port in node.inputs:
            readers[port].append(node.name)
        for name in (*node.after, *(port.node for port in node.inputs)):
            readers[name].append(node.name)

    dead: set[Port | str] = set()
    for node in list(nodes.values()):
        if node.op == "Switch" and len(node.inputs) == 2:
            taken = truth(nodes, node.inputs[1])
            if taken is not None:
                nodes[node.name] = replace(node, op="IdentityN", inputs=node.inputs[:1] * 2)
                dead.add(Port(node.name, int(not taken)))
                pending += readers[Port(node.name, int(not taken))]

    while pending:
        node = nodes[pending.pop()]
        alive = tuple(port for port in node.inputs if port not in dead and port.node not in dead)
        if node.op == "Merge" and alive:
            nodes[node.name] = replace(node, inputs=alive)
        elif node.name not in dead:
            dead.add(node.name)
            pending += readers[node.name]
    return {
        name: replace(node, op="Identity") if node.op == "Merge" and len(node.inputs) == 1 else node
        for name, node in nodes.items()
        if name not in dead
    }


def origin(nodes: dict[str, Node], port: Port) -> Port:
    """The result that this one only hands on."""
    node, seen = nodes[port.node], set()
    while node.op in _PASSING_ON and port.position < len(node.inputs) and port not in seen:
        seen.add(port)
        port = node.inputs[port.position]
        node = nodes[port.node]
    return port


def number(nodes: dict[str, Node], port: Port) -> Any:
    """A scalar's value if it is a constant, and else None."""
    node = nodes[origin(nodes, port).node]
    value = node.attributes.get("value") if node.op == "Const" else None
    return value.array.item() if isinstance(value, Constant) and not value.shape else None


def truth(nodes: dict[str, Node], port: Port) -> bool | None:
    return None if (value := number(nodes, port)) is None else bool(value)


def outside_branches(nodes: Sequence[Node]) -> list[Node]:
    """Those that do not lie between a Switch and a Merge."""
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for port in node.inputs:
            readers[port.node].append(node)
    pending, inside = [node for node in nodes if node.op == "Switch"], set[str]()
    while pending:
        new = {n.name: n for n in readers[pending.pop().name] if n.name not in inside}
        pending += [node for node in new.values() if node.op != "Merge"]
        inside.update(new)
    return [node for node in nodes if node.name not in inside]


def _join_dilated_convolutions(nodes: dict[str, Node]) -> dict[str, Node]:
    """BatchToSpaceND(conv(SpaceToBatchND(x, block, paddings), w), block, crops) -> one node."""

    def joined(last: Node) -> Node:
        if last.op != "BatchToSpaceND" or len(last.inputs) != 3:
            return last
        conv = nodes[last.inputs[0].node]
        if conv.op not in ("Conv2D", "Conv3D", "DepthwiseConv2dNative") or len(conv.inputs) != 2:
            return last
        first, settings = nodes[conv.inputs[0].node], conv.attributes
        plain = (
            settings.get("padding") == "VALID"
            and settings.get("data_format", "NHWC") in ("NHWC", "NDHWC")
            and all(settings.get(name, ()) in _ONES for name in ("strides", "dilations"))
        )
        if first.op != "SpaceToBatchND" or len(first.inputs) != 3 or not plain:
            return last
        inputs = first.inputs[0], conv.inputs[1], *first.inputs[1:], *last.inputs[1:]
        attributes = first.attributes | last.attributes | settings | {"op": conv.op}
        return replace(last, op=DILATED, inputs=inputs, attributes=attributes)

    return {name: joined(node) for name, node in nodes.items()}


_ONES = (), (1,) * 4, (1,) * 5
