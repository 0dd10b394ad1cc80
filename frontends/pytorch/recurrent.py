"""`nn.LSTM`, `nn.GRU` and `nn.RNN` as scans, where Core ATen would unroll them."""

from collections.abc import Sequence
from typing import Any

from ...dialects.graph import Value, const, contractions, recurrent
from ...errors import require
from ..common.arranging import broadcast_to, concat, move_axis, split, transpose
from .converter import Call, converts
from .layers import TRAINING

_SIGMOID, _TANH, _RELU = (("sigmoid", 0.0, 0.0), ("tanh", 0.0, 0.0), ("relu", 0.0, 0.0))
# For each op, PyTorch's gates in the order of the scan's.
_GATES = {"lstm.input": (0, 3, 1, 2), "gru.input": (1, 0, 2)}


def _direction(op: str, x: Value, weights: Sequence[Value], states: list[Value]) -> Sequence[Value]:
    """Each state at every time, the initial one first."""
    gates, units = _GATES.get(op, (0,)), states[0].shape[1]
    zeros = broadcast_to(const(0, x.dtype), [len(gates) * units])
    weight, recurrence, bias, late = (
        concat([split(each, [units] * len(gates), 0)[gate] for gate in gates], 0)
        for each in [*weights, zeros, zeros][:4]
    )
    projected, recurrence = contractions.dense(x, weight), transpose(recurrence, [1, 0])
    if op == "gru.input":
        early = bias + concat([late[: 2 * units], zeros[:units]], 0)
        operands = projected + early, recurrence, *states, late[2 * units :]
        return recurrent.gru.results(*operands, activations=[_SIGMOID, _TANH])
    operands = projected + (bias + late), recurrence, *states
    if op == "lstm.input":
        return recurrent.lstm.results(*operands, activations=[_SIGMOID, _TANH, _TANH])
    return recurrent.rnn.results(*operands, activations=[_RELU if "relu" in op else _TANH])


@converts("gru.input lstm.input rnn_relu.input rnn_tanh.input")
def _layers(call: Call, x: Value, first: Any, weights: Sequence[Value], *settings: Any) -> Any:
    has_biases, count, dropout, trains, is_bidirectional, is_batch_first = settings
    require(not (trains and dropout), TRAINING)
    ways, each = 1 + is_bidirectional, 4 if has_biases else 2
    require(len(weights) == count * ways * each, "an LSTM with `proj_size` is not supported")
    initial = [first] if isinstance(first, Value) else first
    x, lasts = move_axis(x, int(is_batch_first), 0), []
    for layer in range(count):
        outputs = []
        for way in range(ways):
            number, order = layer * ways + way, slice(None, None, -1 if way else 1)
            own, starts = weights[number * each :][:each], [state[number] for state in initial]
            states = _direction(call.node.op, x[order], own, starts)
            outputs.append(states[0][1:][order])
            lasts.append([state[-1:] for state in states])
        x = concat(outputs, 2)
    return [move_axis(x, 0, int(is_batch_first)), *(concat(s, 0) for s in zip(*lasts, strict=True))]
