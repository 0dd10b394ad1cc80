"""The scalar dialect's primitives on arrays. Callers silence NumPy's floating-point warnings."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dialects.element import INTEGERS, limits
from ..dialects.scalar import WORD_PRODUCTS

Array = NDArray[Any]

_ERF_STEPS = 256  # Knots in each unit: five terms of the series then reach float64's precision.
_ERF_LIMIT = 6.0  # From here on, erf rounds to 1.


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    quotient = np.floor_divide(a - _remainder(a, b), b)
    return np.where(b == -1, -a, quotient) if a.dtype.kind == "i" else quotient


def _remainder(a: Array, b: Array) -> Any:
    return np.fmod(a, np.abs(b) if a.dtype.kind == "i" else b)  # The least integer by -1 may trap.


def _word_product(types: tuple[str, str], a: Array, b: Array, total: Array) -> Any:
    for shift in range(0, 32, 8 * np.dtype(types[0]).itemsize):
        x, y = (
            (word >> shift).astype(t).astype(np.int32)
            for word, t in zip((a, b), types, strict=True)
        )
        total = total + x * y
    return total


def _popcount(a: Array) -> Any:
    return np.bitwise_count(a.view(f"u{a.itemsize}")).astype(a.dtype)


@cache
def _erf_series() -> list[Array]:
    """Taylor coefficients at each knot. The derivatives are Hermite polynomials by a Gaussian."""
    x = np.arange(_ERF_LIMIT * _ERF_STEPS + 1) / _ERF_STEPS
    derivatives = [np.array([math.erf(knot) for knot in x]), np.exp(-x * x) * 2 / math.pi**0.5]
    for n in range(4):
        derivatives.append(-2 * (x * derivatives[-1] + n * derivatives[-2]))
    return [derivative / math.factorial(n) for n, derivative in enumerate(derivatives)]


def _erf(x: Array) -> Any:
    size = np.minimum(np.abs(x), _ERF_LIMIT)
    knot = np.rint(np.fmin(size, _ERF_LIMIT) * _ERF_STEPS).astype(np.intp)
    offset, total = size - knot / _ERF_STEPS, 0.0
    for coefficients in reversed(_erf_series()):
        total = total * offset + coefficients[knot]
    return np.copysign(total, x)


def _in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Rounds once, so that a folded constant does not depend on NumPy's choice of SIMD routine."""
    return lambda *xs: function(*[x.astype(np.float64) for x in xs]).astype(xs[0].dtype)


def _cast(value: Array, dtype: str) -> Array:
    if value.dtype.kind != "f" or dtype not in INTEGERS:
        return value.astype(dtype)
    low, high = limits(dtype)
    wide, beyond = value.astype(np.float64), float(high + 1)
    inside = np.clip(np.where(np.isnan(wide), 0, wide), low, math.nextafter(beyond, 0))
    return np.where(wide >= beyond, np.array(high, dtype), inside.astype(dtype))


COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}

TABLE: dict[str, Callable[..., Any]] = {
    **COMBINERS,
    "sub": np.subtract,
    "div": _divide,
    "rem": _remainder,
    "neg": np.negative,
    "abs": np.abs,
    "fma": _in_float64(lambda a, b, c: a * b + c),
    "pow": _in_float64(np.float_power),
    "not_nan": np.positive,
    "half_range": np.positive,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "exp": _in_float64(np.exp),
    "expm1": _in_float64(np.expm1),
    "log": _in_float64(np.log),
    "log1p": _in_float64(np.log1p),
    "erf": _in_float64(_erf),
    "sin": _in_float64(np.sin),
    "cos": _in_float64(np.cos),
    "tan": _in_float64(np.tan),
    "asin": _in_float64(np.arcsin),
    "acos": _in_float64(np.arccos),
    "atan": _in_float64(np.arctan),
    "sinh": _in_float64(np.sinh),
    "cosh": _in_float64(np.cosh),
    "tanh": _in_float64(np.tanh),
    "asinh": _in_float64(np.arcsinh),
    "acosh": _in_float64(np.arccosh),
    "atanh": _in_float64(np.arctanh),
    "not": np.invert,
    "shl": np.left_shift,  # NumPy too reads the count as unsigned, and shifts every bit out.
    "shr": np.right_shift,
    "popcount": _popcount,
    **{name: partial(_word_product, types) for name, types in WORD_PRODUCTS.items()},
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
    "cast": _cast,
    "bitcast": np.ndarray.view,
}


def primitive(name: str, operands: Sequence[Array], dtype: str) -> Array:
    """One primitive on operands that broadcast. `dtype` is the result's."""
    if name in ("cast", "bitcast"):
        return np.asarray(TABLE[name](operands[0], dtype))
    return np.asarray(TABLE[name](*operands))
