"""Random numbers as a pure function of a key, by Threefry-2x32 with 20 rounds.

Element `i`, in row-major order, is made from counter `i` alone, so no schedule changes it. A key
should be either split or drawn from, and only once: both count from 0.
"""

import math
from collections.abc import Callable, Sequence

from ...errors import require
from ...runtime.extents import Size
from .. import te
from ..element import FLOATS
from ..te import Expr, Tensor
from .definition import define

# From Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_INJECTIONS = 5

# The terms of a series that reach each type's precision.
_SINE_TERMS = {"float32": 6, "float64": 11}
_LOG_TERMS = 10
_MANTISSA_BITS = 52
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


def _threefry(key: Tensor, counter: Expr) -> tuple[Expr, Expr]:
    """The first word of the block is the low half of the int64 counter."""
    words = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    a, b = counter.astype("uint32") + words[0], (counter >> 32).astype("uint32") + words[1]
    for injection in range(1, _INJECTIONS + 1):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            a += b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + words[injection % 3], b + (words[(injection + 1) % 3] + injection)
    return a, b


def _require_key(key: Tensor) -> None:
    require(key.dtype == "uint32" and key.shape == (2,), f"a key is two uint32, not {key}")


def _drawn(
    key: Tensor, shape: Sequence[Size], dtype: str, formula: Callable[[Expr, Expr], Expr]
) -> Tensor:
    _require_key(key)
    require(dtype in FLOATS, f"random numbers are floats, not {dtype}")
    return te.compute(
        shape, lambda *i: formula(*_threefry(key, te.index_value(te.ravel(i, shape)))).astype(dtype)
    )


def _fraction(word: Expr, bits: int, dtype: str) -> Expr:
    """The word's top bits, after the point. x86 converts only signed integers on vectors."""
    return (word >> (32 - bits)).astype("int32").astype(dtype) * 2.0**-bits


def _odd_series(x: Expr, coefficients: Sequence[float]) -> Expr:
    total: Expr = te.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * (x * x) + coefficient
    return total * x


def _sine(angle: Expr) -> Expr:
    """Within a quarter turn of 0."""
    terms = range(_SINE_TERMS[angle.dtype])
    return _odd_series(angle, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])


def _log(x: Expr) -> Expr:
    """Of a positive, normal number. The primitive is vectorised only for float32."""
    if x.dtype == "float32":
        return te.apply("log", x)
    bits = te.apply("bitcast", x, dtype="int64")
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    rest = te.apply("bitcast", bits - (exponent << _MANTISSA_BITS), dtype="float64")
    series = _odd_series((rest - 1) / (rest + 1), [2 / (2 * n + 1) for n in range(_LOG_TERMS)])
    return exponent.astype("int32").astype("float64") * math.log(2) + series


@define
def split_key(key: Tensor, number: Tensor) -> Tensor:
    """Another key for each int64 `number`."""
    _require_key(key)
    require(number.dtype == "int64" and not number.rank, f"the number is one int64, not {number}")
    first, second = _threefry(key, number[()])
    return te.compute([2], lambda i: te.select(te.index_value(i, "int32") < 1, first, second))


@define
def random_uniform(key: Tensor, *, shape: Sequence[Size], dtype: str) -> Tensor:
    """In [0, 1). Each has as many random bits as the type holds, so none is rounded up to 1."""

    def uniform(first: Expr, second: Expr) -> Expr:
        if dtype == "float64":
            return _fraction(first, 27, dtype) + _fraction(second, 26, dtype) * 2.0**-27
        return _fraction(first, 11 if dtype == "float16" else 24, "float32")

    return _drawn(key, shape, dtype, uniform)


@define
def random_normal(key: Tensor, *, shape: Sequence[Size], dtype: str) -> Tensor:
    """Standard normal, by Box and Muller's transform. None is further than 6.67 from 0."""
    exact = "float64" if dtype == "float64" else "float32"

    def normal(first: Expr, second: Expr) -> Expr:
        # The middle of each of 2^31 intervals, so never 0.
        level, turn = (_fraction(word, 31, exact) + 2.0**-32 for word in (first, second))
        # Over half a turn, the sine takes its values as often as over a whole one.
        return te.sqrt(_log(level) * -2) * _sine((turn - 0.5) * math.pi)

    return _drawn(key, shape, dtype, normal)
