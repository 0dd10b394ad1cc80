"""An ONNX model as its nodes and its stored tensors, from which edited copies are made."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from ..driver.api import evaluate
from ..frontends.onnx.structure import text
from ..runtime.feeds import Array

# Exporters leave these between a stored weight and its layer.
_ON_WEIGHTS = {"Constant", "Identity", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Cast"}
_ON_WEIGHTS |= {"Slice", "Split", "Concat", "Add", "Sub", "Mul", "Div", "Sqrt", "ReduceL2"}


class Network:
    """It takes the model over, and keeps it without its nodes and stored tensors as `shell`."""

    def __init__(self, model: ModelProto) -> None:
        graph = model.graph
        graphs = [graph, *_inner_graphs(graph.node)]
        for each in graphs:
            _spell_as_text(each)
        self.names = {name for each in graphs for name in _names(each)}
        self.nodes = list(graph.node)
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        inputs = [info for info in graph.input if info.name not in self.stored]
        for name in "node", "initializer", "input", "value_info":
            graph.ClearField(name)
        graph.input.extend(inputs)
        self.shell = model

    @property
    def inner_nodes(self) -> list[NodeProto]:
        """Those in branches and in the bodies of loops."""
        return [node for graph in _inner_graphs(self.nodes) for node in graph.node]

    def constant_names(self) -> set[str]:
        names = set(self.stored)
        for node in self.nodes:
            if is_standard(node, *_ON_WEIGHTS) and names >= reads(node):
                names.update(node.output)
        return names

    def values(self, names: Iterable[str]) -> dict[str, Array]:
        """Of constant tensors, whether they are stored or computed from stored ones."""
        wanted = dict.fromkeys(names)
        values = {n: numpy_helper.to_array(self.stored[n]) for n in wanted if n in self.stored}
        if computed := [name for name in wanted if name not in values]:
            model = Edit(self).model(computed)
            model.graph.ClearField("input")
            values |= evaluate(model, {})
        return values


@dataclass
class Edit:
    """A network in which some nodes are replaced, each by a list of others."""

    network: Network
    replaced: dict[int, list[NodeProto]] = field(default_factory=dict)
    _stored: list[TensorProto] = field(default_factory=list)
    _inputs: list[ValueInfoProto] = field(default_factory=list)
    _names: set[str] = field(default_factory=set)

    def fresh(self, stem: str) -> str:
        """A name that nothing else has."""
        names = (f"{stem}{number or ''}" for number in count())
        name = next(n for n in names if n not in self._names and n not in self.network.names)
        self._names.add(name)
        return name

    def constant(self, stem: str, value: Any) -> str:
        self._stored.append(numpy_helper.from_array(np.asarray(value), self.fresh(stem)))
        return self._stored[-1].name

    def input(self, stem: str, like: Array) -> str:
        type_ = helper.np_dtype_to_tensor_dtype(like.dtype)
        self._inputs.append(helper.make_tensor_value_info(self.fresh(stem), type_, like.shape))
        return self._inputs[-1].name

    def add(self, index: int, op: str, inputs: Sequence[str], stem: str, **attributes: Any) -> str:
        """Append a node to those that replace the one at `index`, and give its output."""
        name = self.fresh(stem)
        node = helper.make_node(op, inputs, [name], name, **attributes)
        self.replaced.setdefault(index, []).append(node)
        return name

    def keep(self, index: int, *inputs: str) -> None:
        """Append the node at `index` itself, with these as its first inputs."""
        node = NodeProto()
        node.CopyFrom(self.network.nodes[index])
        node.input[: len(inputs)] = inputs
        self.replaced.setdefault(index, []).append(node)

    def needed(self, outputs: Iterable[str]) -> dict[int, list[NodeProto]]:
        """The nodes that these depend on, in running order, by the index that they stand at."""
        found, wanted = dict[int, list[NodeProto]](), set(outputs)
        for index, original in reversed(list(enumerate(self.network.nodes))):
            for node in reversed(self.replaced.get(index, [original])):
                if not wanted.isdisjoint(node.output):
                    found.setdefault(index, []).insert(0, node)
                    wanted |= reads(node)
        return dict(reversed(found.items()))

    def model(self, outputs: Sequence[str] | None = None) -> ModelProto:
        """With only what the outputs need. By default they are the model's own."""
        model = ModelProto()
        model.CopyFrom(self.network.shell)
        graph = model.graph
        if outputs is not None:
            graph.ClearField("output")
            graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        needed = self.needed([info.name for info in graph.output])
        kept = [node for nodes in needed.values() for node in nodes]
        wanted = {info.name for info in graph.output}.union(*map(reads, kept))
        graph.node.extend(kept)
        graph.input.extend(self._inputs)
        for tensor in *self.network.stored.values(), *self._stored:
            if tensor.name in wanted:
                graph.initializer.add().CopyFrom(tensor)
        domains = {node.domain for node in kept} - {entry.domain for entry in model.opset_import}
        model.opset_import.extend(helper.make_opsetid(d, 1) for d in domains & {"com.microsoft"})
        return model


def is_standard(node: NodeProto, *ops: str) -> bool:
    return node.op_type in ops and node.domain in ("", "ai.onnx")


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _inner_graphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    for graph in (each.g for node in nodes for each in node.attribute if each.HasField("g")):
        yield graph
        yield from _inner_graphs(graph.node)


def _spell_as_text(graph: GraphProto) -> None:
    """A name that is not UTF-8 cannot be written again, so it takes the importer's spelling."""
    sparse = [each.values for each in graph.sparse_initializer]
    for each in *graph.input, *graph.output, *graph.initializer, *sparse, *graph.node:
        if each.name:
            each.name = text(each.name)
    for node in graph.node:
        node.input[:] = [text(name) for name in node.input]
        node.output[:] = [text(name) for name in node.output]


def _names(graph: GraphProto) -> Iterator[str]:
    yield from (each.name for each in graph.input)
    yield from (each.name for each in graph.initializer)
    yield from (each.values.name for each in graph.sparse_initializer)
    yield from (name for node in graph.node for name in (node.name, *node.output))


def reads(node: NodeProto) -> set[str]:
    """Its inputs, and every name that its branches or its body use."""
    names = set(node.input)
    for graph in _inner_graphs([node]):
        names.update(name for inner in graph.node for name in inner.input)
        names.update(output.name for output in graph.output)
    return names - {""}
