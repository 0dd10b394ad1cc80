"""rescale-in-floats: fixed-point scaling to 8-bit codes becomes a float32 multiply and add.

`rescale` needs 64-bit products, which halve a mobile network's speed. The offsets here put each
tie where its rounding has it. So a result differs, by one step, only where float32's own error
reaches across a tie: one or two in a million.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from ... import evaluator
from ...dialects import graph
from ...dialects.element import itemsize
from ...dialects.graph import GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.quantisation import centre, code_range, requantise, rescale
from ...targets import Target
from .codes import Codes, array_of, number_of, with_constant
from .graph_pass import GraphPass

# A larger bias, in steps of the result, would cancel with the sums and take their low bits along.
_LARGEST_BIAS = 2**10
# Of the 65,536 pairs of codes in a sum.
_MOST_WRONG_PAIRS = 2


@dataclass(frozen=True, eq=False)
class _Scaling:
    """`rescale(value << left, multiplier, shift)`, by constants."""

    value: Value
    left: NDArray[Any]
    multiplier: NDArray[Any]
    shift: NDArray[Any]
    twice: bool

    @staticmethod
    def of(result: Value) -> "_Scaling | None":
        if (op := graph.producer(result, rescale, sole=True)) is None:
            return None
        value, *constants = graph.operands(op)
        multiplier, shift = map(array_of, constants)
        left: Any = np.zeros((), np.int32)
        while (inner := graph.producer(value, ew.left_shift)) is not None:
            if (more := array_of(graph.operands(inner)[1])) is None:
                break
            value, left = graph.operands(inner)[0], left + more
        if multiplier is None or shift is None or not ((shift >= 0) & (shift < 32)).all():
            return None
        return _Scaling(value, np.asarray(left), multiplier, shift, op.attrs["twice"])

    @property
    def factor(self) -> NDArray[np.float64]:
        return np.asarray(self.multiplier * 2.0 ** (self.left - 31 - self.shift))

    def offsets(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """What to add to a product before it is rounded to even: away from zero, and always."""
        spacing = (self.multiplier & -self.multiplier) * 2.0 ** (self.left - 31 - self.shift)
        spacing, last_bit = np.minimum(abs(spacing), 0.5), 2.0 ** (-1 - self.shift)
        if not self.twice:
            return np.asarray(spacing / 2), np.zeros(())
        return np.where(self.shift > 0, last_bit, 0), np.asarray(np.minimum(spacing, last_bit) / 2)

    def exactly(self, values: NDArray[Any]) -> NDArray[Any]:
        operands = [values.astype(np.int32) << self.left, self.multiplier, self.shift]
        return evaluator.apply(rescale, operands, {"twice": self.twice})[0]


def _floats(array: Any) -> Value:
    return graph.wrap(np.asarray(array, np.float32))


class ScaleInFloats(graph.Pattern):
    """requantise(rescale(x + bias, m)) -> requantise(x * a + b), and so for sums and selects."""

    matches = (requantise,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        steps, zero = inputs
        cast, origin = graph.producer(steps, ew.cast, sole=True), number_of(zero)
        if cast is None or origin is None or itemsize(zero.dtype) > 1:
            return None
        low, high = code_range(zero.dtype, op.attrs["low"], op.attrs["high"])
        (whole,), ends = graph.operands(cast), (low - origin, high - origin)
        if (choice := graph.producer(whole, ew.where, sole=True)) is not None:
            condition, *sides = graph.operands(choice)
            first, second = (_in_floats(side, *ends) for side in sides)
            new = None if first is None or second is None else ew.where(condition, first, second)
        else:
            new = _in_floats(whole, *ends)
        return None if new is None else graph.rebuild(op, new, zero)


def _in_floats(whole: Value, low: int, high: int) -> Value | None:
    """Steps that round as the integers are, from `low` to `high`."""
    if (scaling := _Scaling.of(whole)) is None:
        return None
    if (both := graph.producer(scaling.value, ew.add, ew.subtract, sole=True)) is not None:
        sides = [*filter(None, map(_Scaling.of, graph.operands(both)))]
        if len(sides) == 2:
            return _sum(scaling, sides, 1 if both.DEFINITION is ew.add else -1, low, high)
    (x, bias), factor = with_constant(scaling.value, ew.add), scaling.factor
    if graph.producer(x, ew.add, ew.subtract):  # Its ties may be many, and finer than the offsets.
        return None
    if bias is None or abs(bias * factor).max(initial=0) > _LARGEST_BIAS:
        x, bias = scaling.value, np.zeros(())
    away, always = scaling.offsets()
    steps = x.astype("float32") * _floats(factor)
    if low >= 0:
        return steps + _floats(bias * factor + always + away)
    steps += _floats(bias * factor + always)
    return steps + ew.where(steps < 0, _floats(-away), _floats(away))


def _sum(
    outer: _Scaling, sides: Sequence[_Scaling], sign: int, low: int, high: int
) -> Value | None:
    """x * p + y * q, for the factors that get the fewest pairs of codes wrong."""
    makers = [graph.producer(side.value, centre) for side in sides]
    operands = [graph.operands(maker) for maker in makers if maker is not None]
    are_bytes = len(operands) == 2 and all(itemsize(x.dtype) == 1 for x, _ in operands)
    if not are_bytes or any(each.factor.ndim for each in (outer, *sides)):
        return None
    ends = [Codes.of(*pair).steps for pair in operands]
    xs, ys = np.ix_(*(np.arange(first, last + 1, dtype=np.float32) for first, last in ends))
    wanted = outer.exactly(sides[0].exactly(xs) + sign * sides[1].exactly(ys)).clip(low, high)
    exact = sides[0].factor * outer.factor, sign * sides[1].factor * outer.factor
    near = [[np.float32(each * (1 + n * 2.0**-23)) for n in (0, 1, -1, 2)] for each in exact]

    def wrong(factors: Sequence[np.float32]) -> int:
        return int((np.rint(xs * factors[0] + ys * factors[1]).clip(low, high) != wanted).sum())

    p, q = min(itertools.product(*near), key=wrong)
    x, y = (centre(*pair, dtype="float32") for pair in operands)
    return x * _floats(p) + y * _floats(q) if wrong([p, q]) <= _MOST_WRONG_PAIRS else None


@dataclass(frozen=True)
class RescaleInFloats(GraphPass):
    name = "rescale-in-floats"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [ScaleInFloats()]
