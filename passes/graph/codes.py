"""What the passes for integer layers know of an operand: its codes, zero point and range."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...dialects import graph
from ...dialects.element import INTEGERS, limits
from ...dialects.graph import GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import conv, dense, matmul
from ...dialects.graph.quantisation import centre, code_range, quantise, requantise

# For each layer, the axis of its weight and of its result that holds the outputs.
_OUTPUT_AXES = {conv: (0, 1), dense: (0, -1), matmul: (-1, -1)}
LAYERS = tuple(_OUTPUT_AXES)
# An 8-bit code less its zero point is at most this far from 0.
_MOST_STEPS = 255
# How far from whole the rounding of float32 can leave a count of that many steps.
_ROUNDING = 2**-14


def output_axes(layer: GraphOp) -> tuple[int, int]:
    return _OUTPUT_AXES[layer.DEFINITION]


def is_plain_3x3(layer: GraphOp) -> bool:
    """Whether it is a 3x3 convolution with no stride, dilation or groups, as Winograd needs."""
    if layer.DEFINITION is not conv or graph.operands(layer)[1].shape[2:] != (3, 3):
        return False
    return {*layer.attrs["strides"], *layer.attrs["dilations"], layer.attrs["groups"]} == {1}


def array_of(value: Value) -> NDArray[Any] | None:
    known = value.constant
    return known.array if known is not None and known.is_loaded else None


def number_of(value: Value) -> Any:
    """A constant of rank 0 as a Python number, and anything else as None."""
    array = array_of(value)
    return array.item() if array is not None and not value.rank else None


def with_constant(value: Value, kind: graph.Definition) -> tuple[Value, NDArray[Any] | None]:
    """`kind(x, constant)` as x and the constant, if nothing else reads it."""
    if (op := graph.producer(value, kind, sole=True)) is not None:
        other, last = sorted(graph.operands(op), key=lambda operand: operand.constant is not None)
        if (array := array_of(last)) is not None:
            return other, array
    return value, None


@dataclass(frozen=True, eq=False)
class Codes:
    """An integer operand as `value - zero`, where the value is from `low` to `high`."""

    value: Value
    zero: Value
    low: int
    high: int

    @staticmethod
    def of(value: Value, zero: Value | None = None) -> "Codes":
        low, high = code_range(value.dtype, None, None)
        if (array := array_of(value)) is not None and array.size:
            low, high = int(array.min()), int(array.max())
        elif (op := graph.producer(value, quantise, requantise)) is not None:
            low, high = code_range(value.dtype, op.attrs["low"], op.attrs["high"])
        return Codes(value, graph.const(0, value.dtype) if zero is None else zero, low, high)

    @staticmethod
    def behind(operand: Value) -> "Codes":
        """Looks through `centre`, and through casts that keep every value."""
        if (op := graph.producer(operand, centre)) is not None and not op.attrs["dtype"]:
            value, zero = graph.operands(op)
            if value.shape == operand.shape:
                return Codes.of(value, zero)
        if (op := graph.producer(operand, ew.cast)) is not None:
            (value,) = graph.operands(op)
            if value.dtype in INTEGERS and np.can_cast(value.dtype, operand.dtype):
                return Codes.behind(value)
        return Codes.of(operand)

    @property
    def zeros(self) -> tuple[int, int]:
        """The least and the greatest zero point."""
        known = Codes.of(self.zero)
        return known.low, known.high

    @property
    def steps(self) -> tuple[int, int]:
        """The range of `value - zero`."""
        return self.low - self.zeros[1], self.high - self.zeros[0]

    @property
    def magnitude(self) -> int:
        return max(map(abs, self.steps))


def holds(dtype: str, low: int, high: int) -> bool:
    least, greatest = limits(dtype)
    return least <= low and high <= greatest


def whole_rows(rows: NDArray[Any]) -> tuple[NDArray[np.int16], NDArray[np.float32]] | None:
    """Each row as the least whole numbers, up to 255, and a scale that takes them back to it.

    A row's largest element starts as one step. An element that then falls between two steps shows
    by how much to multiply that count. A few columns settle most counts, and cheaply.
    """
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    if rows.dtype != np.float32 or not np.isfinite(largest).all():
        return None
    largest[largest == 0] = 1
    counts, factors = np.ones(len(rows), np.float32), np.arange(1, _MOST_STEPS + 1)
    for part in rows[:, :32], rows:
        while True:
            steps = part / largest[:, None]
            steps *= counts[:, None]
            whole = np.rint(steps)
            errors = np.abs(np.subtract(steps, whole, out=steps), out=steps).max(axis=1)
            if not (off := np.flatnonzero(errors > _ROUNDING)).size:
                break
            worst = part[off, steps[off].argmax(axis=1)].astype(np.float64) / largest[off]
            tried = np.outer(counts[off], factors)
            multiples = worst[:, None] * tried
            fits = (np.abs(multiples - np.rint(multiples)) <= _ROUNDING) & (tried <= _MOST_STEPS)
            if not fits[:, 1:].any(axis=1).all():
                return None
            counts[off] *= factors[1:][fits[:, 1:].argmax(axis=1)]
    return whole.astype(np.int16), largest / counts
