"""Casts to and from float16, for targets that convert only through float32, or not at all."""

from ..dialects import te
from ..dialects.te.expression import Const, Expr
from ..targets.target import Target

_EXTRA_BITS = 13  # float32's mantissa has this many more.
_EXTRA_BIAS = (127 - 15) << 23
_HALF_INFINITY, _HALF_NAN, _HALF_LEAST_NORMAL, _HALF_SIGN = 0x7C00, 0x7E00, 0x0400, 0x8000
_INFINITY = 0x7F800000


def cast(x: Expr, dtype: str, target: Target) -> Expr:
    """`x.astype(dtype)`, correctly rounded, in casts that the target has."""
    if x.dtype == dtype or "float16" not in (x.dtype, dtype):
        return x.astype(dtype)
    is_native = target.converts_half_floats
    if isinstance(x, Const) and x.dtype == "float16":
        return te.const(x.value, "float32").astype(dtype)
    if x.dtype == "float16":
        return (x.astype("float32") if is_native else _widen(x)).astype(dtype)
    single = _round_to_odd(x) if x.dtype == "float64" else x.astype("float32")
    return single.astype(dtype) if is_native else _narrow(single)


def _bitcast(x: Expr, dtype: str) -> Expr:
    return te.apply("bitcast", x, dtype=dtype)


def _round_to_odd(x: Expr) -> Expr:
    """float64 as float32 whose last bit is set if inexact, so that rounding again does no harm."""
    nearest = x.astype("float32")
    bits, back = _bitcast(nearest, "int32"), nearest.astype("float64")
    truncated = te.select(abs(back) > abs(x), bits - 1, bits)
    return _bitcast(te.select(te.equal(back, x), bits, truncated | 1), "float32")


def _widen(x: Expr) -> Expr:
    bits = _bitcast(x, "uint16").astype("int32")
    size = bits & (_HALF_SIGN - 1)
    moved = size << _EXTRA_BITS
    normal = te.select(size < _HALF_INFINITY, moved + _EXTRA_BIAS, moved | _INFINITY)
    subnormal = _bitcast(size.astype("float32") * 2.0**-24, "int32")
    result = te.select(size < _HALF_LEAST_NORMAL, subnormal, normal)
    return _bitcast(result | ((bits & _HALF_SIGN) << 16), "float32")


def _narrow(x: Expr) -> Expr:
    bits = _bitcast(x, "int32")
    size = bits & 0x7FFFFFFF
    to_even = ((size >> _EXTRA_BITS) & 1) + ((1 << _EXTRA_BITS - 1) - 1 - _EXTRA_BIAS)
    normal = te.minimum((size + to_even) >> _EXTRA_BITS, _HALF_INFINITY)
    # The last place of 0.5 is worth 2^-24, as a subnormal float16's is: the adder rounds for us.
    subnormal = _bitcast(_bitcast(size, "float32") + 0.5, "int32") & 0xFFFF
    is_subnormal = size < _EXTRA_BIAS + (_HALF_LEAST_NORMAL << _EXTRA_BITS)
    result = te.select(size > _INFINITY, _HALF_NAN, te.select(is_subnormal, subnormal, normal))
    return _bitcast((result | ((bits >> 16) & _HALF_SIGN)).astype("uint16"), "float16")
