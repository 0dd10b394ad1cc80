"""Floats of 8 bits or fewer. Each is held in the float32 of the same value."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...dialects.graph import Value, const, numeric
from ...dialects.graph import elementwise as ops
from ...errors import require

_EXPONENT_BITS = 0x7F800000  # Of a float32.


def _power_below(x: Value) -> Value:
    """The greatest power of two that is at most a float32's size. It is 0 for a subnormal one."""
    return numeric.bitcast(numeric.bitcast(x, dtype="int32") & _EXPONENT_BITS, dtype="float32")


def with_mantissa(
    x: Value,
    bits: NDArray[np.float64] | int,
    bias: NDArray[np.float64] | int,
    rounding: Callable[[Value], Value] = ops.round_,
) -> Value:
    """A float32 rounded to this many bits, and to fewer below `2 ** (1 - bias)`. None overflows."""
    least = np.clip(2.0 ** (1 - bias), 2.0 ** (bits - 126), 2.0**127)
    power = ops.clip(_power_below(x), const(least, "float32"), 2.0**127)
    step = power * const(2.0**-bits, "float32")
    return rounding(x / step) * step


@dataclass(frozen=True)
class SmallFloat:
    """A format. `beyond` is what a size above `largest` becomes, if it has infinity or NaN."""

    exponent: int
    mantissa: int
    bias: int
    largest: float
    beyond: float | None = math.nan
    has_negative_zero: bool = True  # Otherwise that code is NaN.

    @property
    def bits(self) -> int:
        return 1 + self.exponent + self.mantissa

    def values(self) -> NDArray[np.float32]:
        """What each code stands for."""
        exponents, fractions = np.divmod(np.arange(2 ** (self.bits - 1)), 2**self.mantissa)
        sizes = (exponents > 0) + fractions / 2**self.mantissa
        sizes = sizes * 2.0 ** (np.maximum(exponents, 1) - self.bias)
        if (over := np.flatnonzero(sizes > self.largest)).size:
            sizes[over], sizes[over[0]] = math.nan, self.beyond
        table = np.concatenate([sizes, -sizes]).astype(np.float32)
        if not self.has_negative_zero:
            table[len(sizes)] = math.nan
        return table

    def rounded(self, x: Value, saturate: bool, mode: str) -> Value:
        """The nearest, with ties to even. `mode` concerns only `PowersOfTwo`."""
        near = with_mantissa(x, self.mantissa, self.bias)
        if not self.has_negative_zero:
            near = ops.where(near == 0, 0, near)
        if self.beyond is None:
            near = ops.where(near == near, near, self.largest)
        if saturate or self.beyond is None:
            return ops.clip(near, -self.largest, self.largest)
        return ops.where(abs(near) > self.largest, near * self.beyond, near)


class PowersOfTwo:
    """The format e8m0, which has no sign, no mantissa and no zero."""

    bits = 8
    _LEAST, _LARGEST = 2.0**-127, 2.0**127

    def values(self) -> NDArray[np.float32]:
        return np.append(self._LEAST * 2.0 ** np.arange(255), math.nan).astype(np.float32)

    def rounded(self, x: Value, saturate: bool, mode: str) -> Value:
        """The size, rounded "up", "down" or to the "nearest", which takes a tie up."""
        require(mode in ("up", "down", "nearest"), f'"{mode}" is not a round_mode')
        size = abs(x)
        power = ops.maximum(_power_below(size), self._LEAST)
        if mode != "down":
            power = ops.where(
                size > power if mode == "up" else size >= power * 1.5, power * 2, power
            )
        is_kept = size == size if saturate else (size >= self._LEAST) & (power <= self._LARGEST)
        return ops.where(is_kept, ops.minimum(power, self._LARGEST), math.nan)
