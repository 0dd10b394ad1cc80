"""RNN, GRU and LSTM: one matrix product for all of the input, then a scan for each direction."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ....dialects.graph import Value, const, contractions, indexed, recurrent
from ....dialects.graph import elementwise as ops
from ....dialects.graph.quantisation import dequantise
from ....dialects.graph.recurrent import Activation
from ....errors import require
from ....runtime.extents import Size
from ...common.arranging import (
    broadcast_to,
    concat,
    move_axis,
    positions,
    reshape,
    reverse_within,
    transpose,
)
from ...common.quantisation import integer_matmul, product_scale, quantise_by_range
from ..conversion import Node
from ..registry import converter
from .precision import in_float32

# The activations that take these parameters, and their defaults.
_ALPHAS = {
    "affine": 1.0,
    "scaledtanh": 1.0,
    "hardsigmoid": 0.2,
    "leakyrelu": 0.01,
    "thresholdedrelu": 1.0,
    "elu": 1.0,
}
_BETAS = {"affine": 0.0, "scaledtanh": 1.0, "hardsigmoid": 0.5}
# Whether each of a layer's scans runs backward.
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True, eq=False)
class CodedWeight:
    """(directions, depth, columns) codes. Each direction has one scale, or one for each column."""

    codes: Value
    scale: Value
    zero: Value

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.codes.shape

    def real(self) -> Value:
        """In floats, and with its depth last."""
        scale, zero = (reshape(p, [*p.shape, 1, 1][:3]) for p in (self.scale, self.zero))
        return dequantise(transpose(self.codes, [0, 2, 1]), scale, zero)

    def product(self, data: Value, direction: int) -> Value:
        """On 8-bit codes that span the data."""
        codes, scale, zero = quantise_by_range(data)
        sums = integer_matmul(codes, self.codes[direction], zero, self.zero[direction])
        return sums.astype("float32") * product_scale(sums, scale, self.scale[direction])


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each takes the next alpha and the next beta, if it has a use for one."""
    unused_alphas, unused_betas, result = iter(alphas), iter(betas), []
    for name in map(str.lower, names):
        alpha = next(unused_alphas, _ALPHAS[name]) if name in _ALPHAS else 0.0
        beta = next(unused_betas, _BETAS[name]) if name in _BETAS else 0.0
        result.append((name, alpha, beta))
    return result


def _layer(
    scan: Callable[..., Sequence[Value]],
    usual: Sequence[str],
    data: Value,
    weight: Value | CodedWeight,
    recurrence: Value,
    bias: Value | None,
    lengths: Value | None,
    initial: Sequence[Value | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float = math.inf,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    """All the hidden states, then the last of each kind of state.

    `scan(direction, projected, weight, *initial, ...)` runs one direction. `bias` is added to the
    projected input.
    """
    require(direction in _DIRECTIONS, f'"{direction}" is not a direction')
    ways = _DIRECTIONS[direction]
    require(
        data.rank == len(weight.shape) == recurrence.rank == 3, "X, W and R need three axes each"
    )
    fits = weight.shape[0] == recurrence.shape[0] == len(ways)
    require(fits, f"a {direction} layer needs {len(ways)} sets of weights")
    units = recurrence.shape[2]
    require(hidden_size in (None, units), f"hidden_size is {hidden_size}, but R has {units} units")
    functions = _activations(activations or [*usual] * len(ways), activation_alpha, activation_beta)
    data = move_axis(data, layout, 0)
    steps, batch, _ = data.shape
    zeros = broadcast_to(const(0, data.dtype), [len(ways), batch, units])
    starts = [zeros if state is None else move_axis(state, layout, 0) for state in initial]

    def turned(sequence: Value, backward: bool) -> Value:
        if not backward:
            return sequence
        return sequence[::-1] if lengths is None else reverse_within(sequence, lengths, 0, 1)

    columns = []
    for d, backward in enumerate(ways):
        if isinstance(weight, CodedWeight):
            projected = weight.product(turned(data, backward), d)
        else:
            projected = contractions.dense(turned(data, backward), weight[d])
        states = scan(
            d,
            projected if bias is None else projected + bias[d],
            transpose(recurrence[d], [1, 0]),
            *(start[d] for start in starts),
            activations=functions[d * len(usual) : (d + 1) * len(usual)],
            clip=clip,
        )
        outputs, last = states[0][1:], [state[steps:] for state in states]
        if lengths is not None:
            ends = lengths.astype("int64")[:, None]
            outputs = ops.where(positions(steps, 2) < ends, outputs, 0)
            at = broadcast_to(ends, [1, batch, units])
            last = [ops.where(at > 0, indexed.gather_elements(s, at), 0) for s in states]
        columns.append([turned(outputs, backward)[:, None], *last])
    hidden, *finals = zip(*columns, strict=True)
    results = [move_axis(concat(hidden, 1), 2, 0 if layout else 2)]
    return results + [move_axis(concat(parts, 0), 0, layout) for parts in finals]


def _both(bias: Value | None) -> Value | None:
    """The input's biases plus the recurrence's."""
    if bias is None:
        return None
    half = bias.shape[-1] // 2
    return bias[:, :half] + bias[:, half:]


@converter("RNN", since=7)
@in_float32
def rnn(
    node: Node,
    data: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    def scan(direction: int, *operands: Value, **settings: Any) -> Sequence[Value]:
        return recurrent.rnn.results(*operands, **settings)

    operands = data, weight, recurrence, _both(bias), lengths
    return _layer(scan, ["tanh"], *operands, [hidden], **attributes)


@converter("GRU", since=7)
@in_float32
def gru(
    node: Node,
    data: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    late = None  # The candidate's recurrent bias, where the reset gate scales it.
    if linear_before_reset:
        ways, _, units = recurrence.shape
        late = zeros = broadcast_to(const(0, data.dtype), [ways, units])
        if bias is not None:
            late, bias = bias[:, 5 * units :], concat([bias[:, : 5 * units], zeros], 1)

    def scan(direction: int, *operands: Value, **settings: Any) -> Sequence[Value]:
        extra = [] if late is None else [late[direction]]
        return recurrent.gru.results(*operands, *extra, **settings)

    operands = data, weight, recurrence, _both(bias), lengths
    return _layer(scan, ["sigmoid", "tanh"], *operands, [hidden], **attributes)


def lstm(
    node: Node,
    data: Value,
    weight: Value | CodedWeight,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    def scan(direction: int, *operands: Value, **settings: Any) -> Sequence[Value]:
        extra = [] if peepholes is None else [peepholes[direction]]
        return recurrent.lstm.results(*operands, *extra, coupled=bool(input_forget), **settings)

    operands = data, weight, recurrence, _both(bias), lengths
    return _layer(scan, ["sigmoid", "tanh", "tanh"], *operands, [hidden, cell], **attributes)


converter("LSTM", since=7)(in_float32(lstm))
