"""A network with the inputs of its calls, and the smaller ones that a failing one shrinks to."""

from dataclasses import dataclass

import numpy as np
import onnx

from checking import onnxruntime_session

from . import peer

# What a node's `doc_string` may say. The first is for an op whose last bits engines may differ on.
# The others are for one with a step in it: whose operand is exact, or is not.
ROUNDS, EXACT, CUT = "rounds", "exact", "cut"


def bodies(node):
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_nodes(nodes):
    """Those in regions too, each before the node that holds it."""
    for node in nodes:
        for body in bodies(node):
            yield from all_nodes(body.node)
        yield node


def names_read(node):
    """Its operands, and what its regions take from outside."""
    names = dict.fromkeys(filter(None, node.input))
    for body in bodies(node):
        own = {port.name for port in body.input} | {n for each in body.node for n in each.output}
        names |= {name: None for each in body.node for name in names_read(each) if name not in own}
    return [*names]


def declared(name, arrays):
    """An axis whose extent differs between the arrays is open, and is named by those extents."""
    extents = zip(*(array.shape for array in arrays), strict=True)
    shape = [each[0] if len({*each}) == 1 else " or ".join(map(str, each)) for each in extents]
    return peer.typed(name, arrays[0], shape)


def keep(field, is_kept):
    """Drop the other items of a protobuf's list."""
    for position in reversed(range(len(field))):
        if not is_kept(field[position]):
            del field[position]


def copied(model):
    return onnx.load_from_string(model.SerializeToString())


@dataclass(frozen=True)
class Network:
    """Each of `calls` is a dictionary of inputs. The model's metadata pairs outputs with inputs."""

    model: onnx.ModelProto
    calls: list

    @staticmethod
    def of(model, calls):
        """Without what its outputs do not need. Each cut that stays is an output."""
        graph = model.graph
        outputs, given = {port.name for port in graph.output}, {port.name for port in graph.input}
        needed = set(outputs)
        for node in reversed(graph.node):
            if not needed.isdisjoint({*node.output} - given):
                needed.update(names_read(node))
        keep(graph.node, lambda node: not needed.isdisjoint({*node.output} - given))
        keep(graph.input, lambda port: port.name in needed)
        keep(graph.initializer, lambda tensor: tensor.name in needed)
        keep(
            model.metadata_props, lambda pair: pair.key in outputs - given and pair.value in needed
        )
        cuts = [node.output[0] for node in graph.node if node.doc_string == CUT]
        graph.output.extend(peer.untyped(name) for name in cuts if name not in outputs)
        return Network(model, [{n: a for n, a in feeds.items() if n in needed} for feeds in calls])

    @property
    def nodes(self):
        return [*all_nodes(self.model.graph.node)]

    @property
    def op_count(self):
        return len(self.nodes)

    @property
    def carry(self):
        return {pair.key: pair.value for pair in self.model.metadata_props}

    @property
    def is_open(self):
        ports = self.model.graph.input
        return any(axis.dim_param for port in ports for axis in port.type.tensor_type.shape.dim)

    def smaller(self):
        """With fewer calls, with an earlier or a single output, or with a tensor as an input."""
        graph, count = self.model.graph, len(self.calls)
        yield from (Network(self.model, [feeds]) for feeds in self.calls if count > 1)
        if self.is_open and count == 1:
            yield self._edited(is_closed=True)
        outputs = [port.name for port in graph.output]
        varying = {port.name for port in graph.input}
        for node in graph.node:
            if not varying.isdisjoint(names_read(node)):
                varying.update(node.output)
        computed = [name for node in graph.node for name in node.output if name in varying]
        candidates = [[name] for name in computed]
        candidates += [[other for other in outputs if other != name] for name in outputs]
        for names in filter(None, candidates):
            less = self._edited(outputs=names)
            if less.op_count < self.op_count or len(less.model.graph.output) < len(outputs):
                yield less
        values = self._values(computed)
        for node in reversed(graph.node):
            if varying.issuperset(node.output) and not {*node.output} >= {*outputs}:
                given = {name: [each[name] for each in values] for name in node.output}
                yield self._edited([name for name in outputs if name not in given], given)

    def _values(self, names):
        model = copied(self.model)
        del model.graph.output[:]
        model.graph.output.extend(map(peer.untyped, names))
        session = onnxruntime_session(model)
        return [peer.results(session, feeds) for feeds in self.calls]

    def _edited(self, outputs=None, given=(), is_closed=False):
        model, calls = copied(self.model), [dict(feeds) for feeds in self.calls]
        graph = model.graph
        if outputs is not None:
            del graph.output[:]
            graph.output.extend(map(peer.untyped, outputs))
        if is_closed:
            del graph.input[:], model.metadata_props[:]
            graph.input.extend(declared(name, [array]) for name, array in calls[0].items())
        for name in given:
            graph.input.append(declared(name, given[name]))
            for feeds, array in zip(calls, given[name], strict=True):
                feeds[name] = array
        return Network.of(model, calls)

    def save(self, path):
        """As PATH.onnx, with the inputs of each call in PATH.0.npz and so on."""
        onnx.save(self.model, path.with_suffix(".onnx"))
        for number, feeds in enumerate(self.calls):
            np.savez(path.with_suffix(f".{number}.npz"), **feeds)

    @staticmethod
    def load(path):
        files = sorted(path.parent.glob(f"{path.stem}.*.npz"))
        return Network(onnx.load(path), [dict(np.load(file)) for file in files])
