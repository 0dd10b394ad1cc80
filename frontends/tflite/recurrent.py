"""LSTMs and simple recurrent layers. Quantised ones run in floats, on their weights' values.

Each converter gives its results, and then the last value of each state that it takes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...dialects.graph import Value, contractions, control, normalisation, recurrent
from ...dialects.graph import elementwise as ops
from ...errors import Error, require
from ..common.arranging import broadcast_to, concat, move_axis, transpose
from .converter import Op, activated, as_signed, converts, real

Operands = Sequence[Value | None]
# The fused activations that the scans have.
_SCANNED = {"TANH": ("tanh", 0.0, 0.0), "RELU": ("relu", 0.0, 0.0), "NONE": ("affine", 1.0, 0.0)}
_SIGMOID = "sigmoid", 0.0, 0.0
_INPUT, _FORGET, _CANDIDATE, _OUTPUT = range(4)
_NORM_EPSILON = 1e-8


def _reals(op: Op, operands: Operands, count: int) -> list[Value | None]:
    """So many inputs. Here biases, too, are what their scales say."""
    is_on_floats, given = op.grid(0) is None, list[Value | None]()
    for x, tensor in zip(operands, op.operator.inputs, strict=False):
        if x is None or tensor is None or tensor.grid is None:
            given.append(x)
        else:
            given.append(real(*as_signed(x, tensor.grid)) if is_on_floats else real(x, tensor.grid))
    return given + [None] * (count - len(given))


def _given(value: Value | None) -> Value:
    if value is None:
        raise Error("one of its weights or states is missing")
    return value


@dataclass(frozen=True)
class _Cell:
    """The operands of one direction. Each list is by gate; with no input gate, that is coupled."""

    op: Op
    weights: Operands
    recurrence: Operands
    peepholes: Operands
    biases: Operands
    projection: Operands  # Its weight and its bias.
    norms: Operands

    @staticmethod
    def of(op: Op, given: Operands, norms: Operands = (None,) * 4) -> "_Cell":
        peepholes = [*given[8:10], None, given[10]]
        return _Cell(op, given[:4], given[4:8], peepholes, given[11:15], given[15:17], norms)

    @property
    def is_coupled(self) -> bool:
        return self.weights[_INPUT] is None

    def stacked(self, parts: Operands, gates: Sequence[int] = (0, 3, 1, 2)) -> Value:
        """In the order of `graph.lstm`. The forget gate stands in for a coupled input gate."""
        own = [parts[_FORGET if self.is_coupled and gate == _INPUT else gate] for gate in gates]
        first = -_given(own[0]) if self.is_coupled else _given(own[0])
        return concat([first, *map(_given, own[1:])], 0)

    def run(self, x: Value, hidden: Value, cell: Value, more: Value | None = None) -> list[Value]:
        """From (time, batch, features): all the outputs, and the last output and cell."""
        op, projected = self.op, contractions.dense(x, self.stacked(self.weights))
        projected = projected if more is None else projected + more
        hidden, cell = (broadcast_to(s, [x.shape[1], s.shape[-1]]) for s in (hidden, cell))
        is_plain = all(each is None for each in (*self.projection, *self.norms))
        if not is_plain or op.activation not in _SCANNED:
            return _stepped(self._step, projected, [hidden, cell])
        has_peepholes = self.peepholes[_OUTPUT] is not None
        hiddens, cells = recurrent.lstm.results(
            projected + self.stacked(self.biases),
            transpose(self.stacked(self.recurrence), [1, 0]),
            *(hidden, cell),
            *([self.stacked(self.peepholes, (0, 3, 1))] if has_peepholes else []),
            activations=[_SIGMOID, *[_SCANNED[op.activation]] * 2],
            cell_clip=_bound(op, "cell_clip"),
        )
        return [hiddens[1:], hiddens[-1], cells[-1]]

    def _step(self, projected: Value, states: Sequence[Value]) -> list[Value]:
        (hidden, cell), op = states, self.op
        totals = projected + contractions.dense(hidden, self.stacked(self.recurrence))
        units = cell.shape[1]

        def gate(which: int, seen: Value) -> Value:
            place = (0, 3, 1, 2).index(which)
            total = totals[:, place * units : (place + 1) * units]
            if (peephole := self.peepholes[which]) is not None:
                total += peephole * seen
            if (norm := self.norms[which]) is not None:
                total = normalisation.standardise(total, axes=[1], epsilon=_NORM_EPSILON) * norm
            return total + _given(self.biases[which])

        kept = ops.sigmoid(gate(_FORGET, cell))
        admitted = 1 - kept if self.is_coupled else ops.sigmoid(gate(_INPUT, cell))
        cell = kept * cell + admitted * activated(gate(_CANDIDATE, cell), op.activation)
        cell = ops.clip(cell, -_bound(op, "cell_clip"), _bound(op, "cell_clip"))
        hidden = ops.sigmoid(gate(_OUTPUT, cell)) * activated(cell, op.activation)
        weight, bias = self.projection
        if weight is not None:
            hidden = contractions.dense(hidden, weight)
            hidden = hidden if bias is None else hidden + bias
            hidden = ops.clip(hidden, -_bound(op, "proj_clip"), _bound(op, "proj_clip"))
        return [hidden, cell]


def _bound(op: Op, option: str) -> float:
    return float(op.get(option, 0)) if op.get(option, 0) > 0 else math.inf


def _stepped(
    step: Callable[[Value, Sequence[Value]], list[Value]], rows: Value, states: list[Value]
) -> list[Value]:
    """The first state after each row, and then the last of each state."""

    def trip(state: control.State) -> control.Trip:
        new = step(rows[state.counter], state.carried)
        return control.Trip(new, [new[0][None]])

    *last, outputs = control.repeat(states, trip, trips=rows.shape[0])
    return [outputs, *last]


def _by_time(op: Op, x: Value) -> Value:
    """With time first; or from that, back in the file's order."""
    require(x.rank == 3, f"a sequence needs three axes, not {x!r}")
    return x if op.get("time_major") else move_axis(x, 0, 1)


def _results(op: Op, outputs: Sequence[Value], states: Sequence[Value] = ()) -> list[Value]:
    is_float = all(state.dtype == outputs[0].dtype for state in states)
    require(is_float and not (states and op.result.grid), "only a float layer can keep its state")
    return [*(op.stored(number, y) for number, y in enumerate(outputs)), *states]


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
def _lstm(op: Op, *operands: Value | None) -> list[Value]:
    is_usual = not op.get("kernel_type") and not op.get("diagonal_recurrent_tensors")
    require(is_usual, "the basic kernel and diagonal recurrence are not supported")
    x, *given = _reals(op, operands, 24)
    cell, states = _Cell.of(op, given, given[19:23]), [*map(_given, given[17:19])]
    if op.operator.kind == "LSTM":
        outputs, *last = cell.run(_given(x)[None], *states)
        return _results(op, [outputs[0]], last)
    outputs, *_ = cell.run(_by_time(op, _given(x)), *states)
    return _results(op, [_by_time(op, outputs)])


@converts("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(op: Op, *operands: Value | None) -> list[Value]:
    """A second input has weights of its own, or else is what the backward direction reads."""
    given, outputs = _reals(op, operands, 48), []
    first, second = (x if x is None else _by_time(op, x) for x in (given[0], given[39]))
    for way in 0, 1:
        cell, extra = _Cell.of(op, given[1 + 17 * way :]), given[40 + 4 * way : 44 + 4 * way]
        order, has_weights = slice(None, None, -1 if way else 1), extra[_OUTPUT] is not None
        x = second if way and second is not None and not has_weights else _given(first)
        more = (
            contractions.dense(_given(second)[order], cell.stacked(extra)) if has_weights else None
        )
        hidden, state = map(_given, given[35 + 2 * way : 37 + 2 * way])
        outputs.append(_by_time(op, cell.run(x[order], hidden, state, more)[0][order]))
    return _results(op, [concat(outputs, 2)] if op.get("merge_outputs") else outputs)


@converts("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN")
def _rnn(op: Op, *operands: Value | None) -> list[Value]:
    x, weight, recurrence, bias, hidden = map(_given, _reals(op, operands, 5))
    is_one_step = op.operator.kind == "RNN"
    projected = contractions.dense(x[None] if is_one_step else _by_time(op, x), weight) + bias
    hidden = broadcast_to(hidden, projected.shape[1:])
    if op.activation in _SCANNED:
        settings: dict[str, Any] = {"activations": [_SCANNED[op.activation]]}
        outputs = recurrent.rnn(projected, transpose(recurrence, [1, 0]), hidden, **settings)[1:]
    else:

        def step(row: Value, states: Sequence[Value]) -> list[Value]:
            return [activated(row + contractions.dense(states[0], recurrence), op.activation)]

        outputs, _ = _stepped(step, projected, [hidden])
    if is_one_step:
        return _results(op, [outputs[0]], [outputs[0]])
    return _results(op, [_by_time(op, outputs)])
