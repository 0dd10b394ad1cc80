"""Whether a network's results are right, by onnxruntime and by the evaluator.

A last bit can tip a quantiser or a comparison, and all that follows then differs by far more than
any rounding. The generator leaves two kinds of such *step*, and neither needs a tolerance:

- One whose operand is *exact* must give the very same result, ties included.
- Any other is a *cut*, and its result is an output. That must be what the step gives for some
  operand within rounding of the reference's. The references then go on from our result.

"Within rounding" is measured: onnxruntime also runs a *shaken* copy, in which each op that rounds
adds a random error. Integers, and floats that no such op reaches, must be equal.
"""

import numpy as np
from onnx import helper, numpy_helper

import stepwell as sw
from checking import onnxruntime_session
from isolating import WrongResult

from . import peer
from .network import CUT, EXACT, ROUNDS, all_nodes, bodies, copied, keep, names_read

# The most that a shaken op adds, as a share of 1 plus its result. Values are about as large as 1.
_ERRORS = {None: 4e-6, "float16": 2e-3, "bfloat16": 1e-2}
_SHAKES, _MARGIN = 4, 4


class Judge:
    """`results` are ours, for any one call. `precision` is what layers may round their data to."""

    def __init__(self, network, results, precision=None):
        self._segments = model = copied(network.model)
        graph = model.graph
        self._cuts = [node for node in network.model.graph.node if node.doc_string == CUT]
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        names = {node.output[0] for node in self._cuts}
        keep(graph.output, lambda port: port.name not in names)
        for node in (node for node in graph.node if node.doc_string == CUT):
            name, ours = node.output[0], results[node.output[0]]
            node.CopyFrom(helper.make_node("Identity", node.input[:1], [_before(name)]))
            graph.output.append(peer.untyped(_before(name)))
            graph.input.append(peer.typed(name, ours, [None] * ours.ndim))
        self._plain = onnxruntime_session(model)
        shaken = copied(model)
        _shake(shaken.graph, _exact_names(graph), _ERRORS[precision])
        self._shaken = onnxruntime_session(shaken)

    def check(self, feeds, results):
        """Raises if a result is wrong. Gives the greatest share of a tolerance that one took."""
        feeds = feeds | {node.output[0]: results[node.output[0]] for node in self._cuts}
        theirs = peer.results(self._plain, feeds)
        shaken = [peer.results(self._shaken, feeds) for _ in range(_SHAKES)]
        room = {
            name: _MARGIN * max(_gap(each[name], right) for each in shaken)
            for name, right in theirs.items()
        }
        assert np.isfinite([*room.values()]).all(), "the shaken network is not finite"
        references = {"onnxruntime": theirs, "the evaluator": sw.evaluate(self._segments, feeds)}
        shares = [0.0]
        for who, expected in references.items():
            for node in self._cuts:
                name = _before(node.output[0])
                low, high = self._stepped(node, expected[name], room[name])
                _require_between(results[node.output[0]], low, high, node.output[0], who)
            for name in sorted(expected.keys() & results.keys()):
                right, ours, spare = expected[name], results[name], room[name]
                low, high = (right - spare, right + spare) if spare else (right, right)
                _require_between(ours, np.asarray(low), np.asarray(high), name, who)
                shares.append(_gap(ours, right) / spare if spare else 0.0)
        return max(shares)

    def _stepped(self, node, operand, room):
        """The least and the greatest that a cut may give. A quantiser's division rounds, too."""
        room = np.float32(room + np.abs(operand) * 2**-21)
        feeds = {name: numpy_helper.to_array(self._constants[name]) for name in node.input[1:]}
        session = peer.session_of(node, feeds | {node.input[0]: operand})
        ends = np.asarray(operand - room), np.asarray(operand + room)
        return [session.run(None, feeds | {node.input[0]: end})[0] for end in ends]


def _before(name):
    return f"before_{name}"


def _gap(a, b):
    return float(np.abs(np.float64(a) - b).max(initial=0))


def _require_between(ours, low, high, name, who):
    kinds = [f"{each.dtype}{[*each.shape]}" for each in (ours, low)]
    if kinds[0] != kinds[1]:
        raise WrongResult(f"{name} is {kinds[0]}, and by {who} {kinds[1]}")
    if len(wrong := np.argwhere(~((low <= ours) & (ours <= high)))):
        first = tuple(wrong[0].tolist())
        raise WrongResult(
            f"{name}, of {kinds[0]}, is wrong in {len(wrong)} places. At {first} it is "
            f"{ours[first]}, and by {who} from {low[first]} to {high[first]}."
        )


def _exact_names(graph):
    """The tensors that an exact step is computed from."""
    names = set()
    for node in reversed([*all_nodes(graph.node)]):
        if node.doc_string == EXACT or not names.isdisjoint(node.output):
            names.update(names_read(node))
    return names


def _shake(graph, exact, error):
    """y becomes y * (1 + noise) + noise."""
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for body in bodies(node) if node.doc_string != EXACT else ():
            _shake(body, exact, error)
        is_rounded = node.doc_string == ROUNDS or node.op_type == "MatMulNBits"
        if is_rounded and (name := node.output[0]) not in exact:
            plain, noise, size, sign = (f"{name}_{n}" for n in ("plain", "noise", "size", "error"))
            node.output[0] = plain
            ends = {"low": -error, "high": error, "seed": float(len(nodes))}
            nodes += [
                helper.make_node("RandomUniformLike", [plain], [noise], **ends),
                helper.make_node("Abs", [plain], [size]),
                helper.make_node("Mul", [size, noise], [sign]),
                helper.make_node("Sum", [sign, noise, plain], [name]),
            ]
    shaken = helper.make_graph(nodes, "", [], [])
    del graph.node[:]
    graph.node.extend(shaken.node)
