"""Special functions that are no primitive."""

import functools
import math

import numpy as np
from numpy.polynomial import Polynomial

from .. import te
from ..te import Expr
from .elementwise import elementwise, require_float

# The size at which erfc leaves each type's normal numbers, and a degree that fits it so far.
_REACH = {"float32": 9.3, "float64": 26.55}
_DEGREE = {"float32": 9, "float64": 22}
# `size / (size + _BEND)` maps all sizes to [0, 1), where the scaled erfc is nearly a polynomial.
_BEND = 3.0


@functools.cache
def _scaled_erfc(dtype: str) -> Polynomial:
    """`erfc(size) * exp(size**2) * (size + _BEND)`, of the mapped size."""
    reach, degree = _REACH[dtype], _DEGREE[dtype]
    mapped = (1 - np.cos(np.linspace(0, np.pi, 8 * degree))) / 2 * reach / (reach + _BEND)
    # With only float32's bits, a size has an exact square.
    sizes = (_BEND * mapped / (1 - mapped)).astype(np.float32).astype(np.float64)
    scaled = [math.erfc(size) * math.exp(size * size) * (size + _BEND) for size in sizes]
    return Polynomial.fit(sizes / (sizes + _BEND), scaled, degree)


@elementwise
def erfc(x: Expr) -> Expr:
    """`1 - erf(x)`, which keeps its relative accuracy where it is small."""
    require_float(x)
    size = te.minimum(abs(te.widen(x)), 28)  # Beyond, every type gives 0.
    fit, inverse = _scaled_erfc(size.dtype), 1 / (size + _BEND)
    offset, scale = map(float, fit.mapparms())
    place = size * inverse * scale + offset
    scaled: Expr = te.const(0, size.dtype)
    for coefficient in reversed(fit.coef):
        scaled = te.apply("fma", scaled, place, float(coefficient))
    tail = te.exp(-size * size) * (scaled * inverse)
    return te.select(x < 0, 2 - tail, tail).astype(x.dtype)
