"""Recurrent layers, as scans over time.

`projected` is (time, batch, gates * units): the input times its weights, with the biases, which
need no recurrence. `weight` is (units, gates * units). A result holds the state at every time,
the initial one first. An activation is its name, its alpha and its beta.
"""

import math
from collections.abc import Callable, Sequence

from ...errors import require
from ...runtime.extents import Size
from .. import te
from ..te import Expr, Index, Tensor
from .definition import define

Activation = tuple[str, float, float]

_FORMULAS: dict[str, Callable[[Expr, float, float], Expr]] = {
    "relu": lambda x, alpha, beta: te.maximum(x, 0),
    "tanh": lambda x, alpha, beta: te.apply("tanh", x),
    "sigmoid": lambda x, alpha, beta: 1 / (1 + te.exp(-x)),
    "affine": lambda x, alpha, beta: x * alpha + beta,
    "leakyrelu": lambda x, alpha, beta: te.select(x < 0, x * alpha, x),
    "thresholdedrelu": lambda x, alpha, beta: te.select(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: te.apply("tanh", x * beta) * alpha,
    "hardsigmoid": lambda x, alpha, beta: te.clip(x * alpha + beta, 0, 1),
    "elu": lambda x, alpha, beta: te.select(x < 0, te.apply("expm1", x) * alpha, x),
    "softsign": lambda x, alpha, beta: x / (abs(x) + 1),
    "softplus": lambda x, alpha, beta: te.maximum(x, 0) + te.apply("log1p", te.exp(-abs(x))),
}


def _activate(activation: Activation, x: Expr, clip: float = math.inf) -> Expr:
    name, alpha, beta = activation
    require(name in _FORMULAS, f"{name!r} is not an activation. There are: {', '.join(_FORMULAS)}.")
    return _FORMULAS[name](x if clip == math.inf else te.clip(x, -clip, clip), alpha, beta)


def _sizes(
    projected: Tensor, weight: Tensor, initial: Tensor, gates: int
) -> tuple[Size, Size, int]:
    require(projected.rank == 3 and weight.rank == 2, "the input needs three axes, the weight two")
    (steps, batch, width), units = projected.shape, int(weight.shape[0])
    columns = gates * units
    require(width == weight.shape[1] == columns, f"{units} units need {columns} columns")
    require(initial.shape == (batch, units), f"the initial state must be {batch}x{units}")
    return steps, batch, units


def _recur(states: Tensor, time: Index, n: Index, weight: Tensor, column: Index) -> Expr:
    return te.sum(weight.shape[0], lambda k: states.padded([time, n, k]) * weight[k, column])


@define
def rnn(
    projected: Tensor,
    weight: Tensor,
    initial: Tensor,
    *,
    activations: Sequence[Activation],
    clip: float = math.inf,
) -> Tensor:
    steps, batch, units = _sizes(projected, weight, initial, 1)
    (activation,) = activations

    def step(states: Sequence[Tensor], t: Index, n: Index, j: Index) -> list[Expr]:
        total = projected.padded([t - 1, n, j]) + _recur(states[0], t - 1, n, weight, j)
        return [te.select(t < 1, initial[n, j], _activate(activation, total, clip))]

    return te.scan([steps + 1, batch, units], [projected.dtype], step)[0]


@define
def lstm(
    projected: Tensor,
    weight: Tensor,
    hidden: Tensor,
    cell: Tensor,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[Activation],
    clip: float = math.inf,
    coupled: bool = False,
    cell_clip: float = math.inf,
) -> tuple[Tensor, ...]:
    """The hidden states and the cells. The gates are input, output, forget and candidate.

    With `coupled`, the forget gate is one minus the input gate. `clip` bounds what each
    activation is given, and `cell_clip` the cell.
    """
    steps, batch, units = _sizes(projected, weight, hidden, 4)
    require(cell.shape == hidden.shape, "the initial cell must have the initial state's shape")
    require(peepholes is None or peepholes.shape == (3 * units,), "three gates need peepholes")
    gating, squashing, emitting = activations

    def step(states: Sequence[Tensor], t: Index, n: Index, j: Index) -> list[Expr]:
        def gate(number: int, seen: Expr | None) -> Expr:
            column = number * units + j
            total = projected.padded([t - 1, n, column])
            total += _recur(states[0], t - 1, n, weight, column)
            if seen is not None and peepholes is not None:
                total += peepholes[column] * seen
            return _activate(squashing if seen is None else gating, total, clip)

        old = states[1].padded([t - 1, n, j])
        admit = gate(0, old)
        new = (1 - admit if coupled else gate(2, old)) * old + admit * gate(3, None)
        new = new if cell_clip == math.inf else te.clip(new, -cell_clip, cell_clip)
        output = gate(1, new) * _activate(emitting, new)
        return [te.select(t < 1, hidden[n, j], output), te.select(t < 1, cell[n, j], new)]

    return te.scan([steps + 1, batch, units], [projected.dtype] * 2, step)


@define
def gru(
    projected: Tensor,
    weight: Tensor,
    initial: Tensor,
    bias: Tensor | None = None,
    *,
    activations: Sequence[Activation],
    clip: float = math.inf,
) -> Tensor:
    """The gates are update, reset and candidate.

    With a `bias`, the reset gate scales the candidate's recurrent product plus that bias. Without,
    it scales the state before the product.
    """
    steps, batch, units = _sizes(projected, weight, initial, 3)
    gating, squashing = activations

    def blend(states: Tensor, before: Index, t: Index, n: Index, j: Index, total: Expr) -> Expr:
        update = projected.padded([t, n, j]) + _recur(states, before, n, weight, j)
        keep = _activate(gating, update, clip)
        return (1 - keep) * _activate(squashing, total, clip) + keep * states.padded([before, n, j])

    def step(states: Sequence[Tensor], t: Index, n: Index, j: Index) -> list[Expr]:
        assert bias is not None
        columns = units + j, 2 * units + j
        given = [projected.padded([t - 1, n, column]) for column in columns]
        recurred = [_recur(states[0], t - 1, n, weight, column) for column in columns]
        reset = _activate(gating, given[0] + recurred[0], clip)
        total = given[1] + reset * (recurred[1] + bias[j])
        return [te.select(t < 1, initial[n, j], blend(states[0], t - 1, t - 1, n, j, total))]

    def half_step(states: Sequence[Tensor], s: Index, n: Index, j: Index) -> list[Expr]:
        """All units must be reset before any candidate is summed: odd positions hold that."""
        t, phase = (s + 1) // 2 - 1, (s + 1) % 2
        column = (1 + phase) * units + j
        total = projected.padded([t, n, column]) + _recur(states[0], s - 1, n, weight, column)
        reset = _activate(gating, total, clip) * states[0].padded([s - 1, n, j])
        new = te.select(phase < 1, reset, blend(states[0], s - 2, t, n, j, total))
        return [te.select(s < 1, initial[n, j], new)]

    if bias is not None:
        return te.scan([steps + 1, batch, units], [projected.dtype], step)[0]
    (halves,) = te.scan([2 * steps + 1, batch, units], [projected.dtype], half_step, name="halves")
    return te.compute([steps + 1, batch, units], lambda t, n, j: halves[2 * t, n, j])


@define
def linear_recurrence(
    initial: Tensor, key: Tensor, value: Tensor, decay: Tensor, rate: Tensor | None = None
) -> Tensor:
    """The memory of linear attention, (batch, time + 1, depth, width).

    Each step scales the rows by `decay`, and adds the outer product of `key` and `value`; all
    three are (batch, time, ...). With a `rate`, it adds only that part of the value's difference
    from what the memory already gives for the key.
    """
    (batch, depth, width), steps = initial.shape, key.shape[1]
    misfit = "the keys, values and decays do not fit the initial state"
    require(key.shape == decay.shape == (batch, steps, depth), misfit)
    require(value.shape == (batch, steps, width), misfit)
    block = depth + 1

    def step(rows: Sequence[Tensor], n: Index, s: Index, j: Index) -> list[Expr]:
        """Each time has a block of rows: the memory's, then the vector that the next time adds."""
        t, row = s // block, s % block
        added = value.padded([n, t, j])
        if rate is not None:

            def recall(r: Index) -> Expr:
                at = [n, t, depth - 1 - r]
                return rows[0].padded([n, s - 1 - r, j]) * decay.padded(at) * key.padded(at)

            recalled = te.sum(depth, recall, bounds=(0, row // depth * depth))
            added = (added - recalled) * rate.padded([n, t])
        kept = rows[0].padded([n, s - block, j]) * decay.padded([n, t - 1, row])
        new = kept + key.padded([n, t - 1, row]) * rows[0].padded([n, s - row - 1, j])
        return [te.select(row < depth, te.select(t < 1, initial.padded([n, row, j]), new), added)]

    shape = [batch, (steps + 1) * block, width]
    (rows,) = te.scan(shape, [initial.dtype], step, axis=1, name="rows")
    return te.compute(
        [batch, steps + 1, depth, width], lambda n, t, d, j: rows[n, t * block + d, j]
    )
