"""Primitives that a target has no instruction for, rewritten in ones that it has.

libm's functions take one lane at a time, so the float32 ones become branch-free polynomials that
vectorise with the rest of a body. Coefficients are minimax fits or series, lowest power first.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

from ..dialects import te
from ..dialects.te.expression import Apply, Const, Expr, Operand
from ..targets.target import Target
from . import half_floats

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 0.693145751953125
_LN2_LOW = math.log(2) - _LN2_HIGH
# A sum with this is rounded to a whole number n, and its low bits are the exponent of 2^(n - 1).
_ROUNDER = 1.5 * 2**23 + 126
_MANTISSA_BITS = 23
# e^x is 0 below the first and infinite above the second. From the third up, 2^(n - 1) is normal.
_UNDERFLOW, _OVERFLOW, _ONE_FACTOR = -104.0, 89.0, -86.9

# e^r and (e^r - 1) / r, for |r| <= ln(2) / 2.
_EXP = (1.0, 0.9999997, 0.49999148, 0.1666765, 0.041898157, 0.008289483)
_EXPM1 = (1.0, 0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646)
# (log(1 + f) - f) / f^2, for 1 + f from sqrt(1/2) to sqrt(2).
_LOG = (
    *(-0.4999999, 0.33333948, -0.25001782, 0.19962151),
    *(-0.16570109, 0.14916925, -0.1430936, 0.087394305),
)
_ROOT_HALF_BITS = 0x3F3504F3
# erf(x) / x as a ratio of polynomials in x^2, for |x| <= 3.9.
_ERF_ABOVE = (1.1283791, 0.18966673, 0.052668076, 0.003738343, 0.0002850623, 2.0664766e-06)
_ERF_BELOW = (1.0, 0.50142056, 0.11381892, 0.014914271, 0.0011573758, 3.827006e-05)
# 2^232 / (2 pi). In parts of 29 bits, its products with a float32 are exact in float64.
_TURN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EAF7
_TURN_PARTS = (
    *((_TURN >> 232 - end) % 2**29 / 2**end for end in range(29, 146, 29)),
    _TURN % 2 ** (232 - 145) / 2**232,
)
# sin(2 pi v) / v as a polynomial in v^2, for |v| <= 1/4.
_SINE = (6.28318527383, -41.3416774859, 81.6022316507, -76.5750005107, 39.7109752439)
# (atan(z) - z) / z^3 as a polynomial in z^2, for |z| <= 1.
_ARCTANGENT = (
    *(-0.33333153, 0.19993773, -0.14211056, 0.10666004),
    *(-0.075522125, 0.043211833, -0.01636791, 0.0029206877),
)
# From here up, x^2 + 1 is x^2. Below its reciprocal, sinh(x) is x.
_LARGE = 2.0**13


def legalise(node: Expr, target: Target) -> Expr | None:
    """A `Rewriter` rule: what replaces a node whose operands are legal, or None if it is legal."""
    if not isinstance(node, Apply) or node.name in ("select", "bitcast"):
        return None
    if "float16" in (node.dtype, node.operands[0].dtype):
        if node.name == "cast":
            return half_floats.cast(node.operands[0], node.dtype, target)
        if node.name == "fma" and target.has("fullfp16"):
            return None
        wide = te.apply(node.name, *[half_floats.cast(x, "float32", target) for x in node.operands])
        legal = legalise(wide, target)
        return half_floats.cast(wide if legal is None else legal, node.dtype, target)
    functions = _ON_BARE_METAL if target.is_microcontroller else _FUNCTIONS
    if node.dtype == "float32" and node.name in functions:
        return functions[node.name](*node.operands)
    return None


def _fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return te.apply("fma", a, b, c)


def _bitcast(x: Expr, dtype: str) -> Expr:
    return te.apply("bitcast", x, dtype=dtype)


def _signed_as(x: Expr, size: Expr) -> Expr:
    sign = _bitcast(x, "uint32") & 1 << 31
    return _bitcast(_bitcast(size, "uint32") | sign, "float32")


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total: Expr = te.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _doublings(x: Expr, rounder: float) -> tuple[Expr, Expr]:
    """`n`, the nearest to `x / ln 2`; and bits whose lowest are `n` plus those of the rounder."""
    rounded = _fma(x, 1 / math.log(2), rounder)
    return rounded - rounder, _bitcast(rounded, "int32")


def _reduce(x: Expr, rounder: float = _ROUNDER) -> tuple[Expr, Expr]:
    """`r`, where `x` is `n ln 2 + r`; and the bits of `_doublings`."""
    n, bits = _doublings(x, rounder)
    return _fma(n, -_LN2_LOW, _fma(n, -_LN2_HIGH, x)), bits


def _power(exponent: Expr) -> Expr:
    """The power of two whose biased exponent stands in the low bits."""
    return _bitcast(exponent << _MANTISSA_BITS, "float32")


def _exp(x: Expr) -> Expr:
    """2^n takes two factors to reach the subnormal numbers, unless a `max` keeps it above them."""
    match x:
        case Apply(name="max", operands=(_, Const(value=least))) if least >= _ONE_FACTOR:
            r, bits = _reduce(te.minimum(x, _OVERFLOW))
            return _polynomial(r, [2 * coefficient for coefficient in _EXP]) * _power(bits)
    r, bits = _reduce(te.clip(x, _UNDERFLOW, _OVERFLOW), _ROUNDER + 128)
    half = bits >> 1
    # A product that underflows is slow on many CPUs, and one with 0 is not.
    return _polynomial(r, _EXP) * _power(half) * te.select(x < _UNDERFLOW, 0, _power(bits - half))


def _halved_expm1(x: Expr, high: float, times: int = 1) -> Expr:
    """It is halved that many times, since 2^n itself could overflow."""
    r, bits = _reduce(te.clip(x, -20.0, high), _ROUNDER + 1 - times)
    power = _power(bits)
    return _fma(power, r * _polynomial(r, _EXPM1), -(0.5**times - power))  # Keeps -0.0.


def _expm1(x: Expr) -> Expr:
    return _halved_expm1(x, _OVERFLOW) * 2


def _tanh(x: Expr) -> Expr:
    half = _halved_expm1(x + x, 20.0)
    return half / (half + 1)


def _half_growth(x: Expr) -> Expr:
    """(e^|x| - 1) / 2, which is finite a little beyond where e^|x| is."""
    return _halved_expm1(abs(x), _OVERFLOW + 0.5, times=2) * 2


def _sinh(x: Expr) -> Expr:
    half = _half_growth(x)
    bounded = te.minimum(half, _LARGE**2)
    size = _fma(bounded / (bounded + 0.5), 0.5, half)
    return te.select(abs(x) < 1 / _LARGE, x, _signed_as(x, size))


def _cosh(x: Expr) -> Expr:
    half = _half_growth(x) + 0.5
    return half + 0.25 / half


def _erf(x: Expr) -> Expr:
    """Past the fitted range the ratio stays put, so that the product grows and is clipped."""
    square = te.minimum(x * x, 3.9**2)
    return te.clip(x * _polynomial(square, _ERF_ABOVE) / _polynomial(square, _ERF_BELOW), -1, 1)


def _split(x: Expr) -> tuple[Expr, Expr]:
    """`n` and `f`, where `x` is `2^n (1 + f)`, and `1 + f` is from sqrt(1/2) to sqrt(2)."""
    is_subnormal = x < 2.0**-126
    bits = _bitcast(te.select(is_subnormal, x * 2**_MANTISSA_BITS, x), "int32")
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    f = _bitcast(bits - (exponent << _MANTISSA_BITS), "float32") - 1
    return te.select(is_subnormal, exponent - _MANTISSA_BITS, exponent).astype("float32"), f


def _log(x: Expr, correction: Expr | None = None) -> Expr:
    """`correction` is added to a finite result."""
    n, f = _split(x)
    rest = _fma(f * f, _polynomial(f, _LOG), f if correction is None else f + correction)
    finite = te.select(x < math.inf, _fma(n, math.log(2), rest), x)
    return te.select(x > 0, finite, te.select(te.equal(x, 0), -math.inf, math.nan))


def _log1p(x: Expr) -> Expr:
    """The correction puts back what rounding `1 + x` lost."""
    rounded = x + 1
    return te.select(te.equal(rounded, 1), x, _log(rounded, (x - (rounded - 1)) / rounded))


def _area(size: Expr, excess: Expr) -> Expr:
    """log(1 + excess). For a large size that is log(2 size), and the excess may have overflowed."""
    is_large = size > _LARGE
    logarithm = _log1p(te.select(is_large, size - 1, excess))
    return te.select(is_large, logarithm + math.log(2), logarithm)


def _asinh(x: Expr) -> Expr:
    size, square = abs(x), x * x
    return _signed_as(x, _area(size, size + square / (1 + te.apply("sqrt", square + 1))))


def _acosh(x: Expr) -> Expr:
    above = x - 1
    area = _area(x, above + te.apply("sqrt", _fma(above, above, above + above)))
    return te.select(x < 1, math.nan, area)


def _atanh(x: Expr) -> Expr:
    return _signed_as(x, _log1p(2 * abs(x) / (1 - abs(x))) * 0.5)


def _angle(rise: Expr, run: Expr) -> Expr:
    """Of a point in the first quadrant."""
    is_steep = rise > run
    z = te.select(is_steep, run, rise) / te.select(is_steep, rise, run)
    angle = _fma(z * z * z, _polynomial(z * z, _ARCTANGENT), z)
    return te.select(is_steep, math.pi / 2 - angle, angle)


def _other_side(x: Expr) -> Expr:
    """sqrt(1 - x^2), with no cancellation near 1."""
    return te.apply("sqrt", (1 - x) * (1 + x))


def _acos(x: Expr) -> Expr:
    angle = _angle(_other_side(x), abs(x))
    return te.select(x < 0, math.pi - angle, angle)


def _sine(x: Expr, phase: float) -> Expr:
    """Of `x` plus a part of a turn, in float64. Whole turns are dropped exactly, however many."""
    wide = x.astype("float64")

    def fraction(turns: Expr) -> Expr:
        return turns - te.apply("round", turns)

    *leading, last = _TURN_PARTS
    turns = functools.reduce(operator.add, (fraction(wide * part) for part in leading))
    turns = fraction(_fma(wide, last, turns) + phase)
    within_quarter = te.select(
        turns > 0.25, 0.5 - turns, te.select(turns < -0.25, -0.5 - turns, turns)
    )
    return within_quarter * _polynomial(within_quarter * within_quarter, _SINE)


def _keeping_zero(x: Expr, wide: Expr) -> Expr:
    return te.select(te.equal(x, 0), x, wide.astype("float32"))


def _exact_sum(larger: Expr, smaller: Expr) -> tuple[Expr, Expr]:
    """The rounded sum, and what the rounding lost."""
    total = larger + smaller
    return total, larger - total + smaller


def _long_log(x: Expr) -> tuple[Expr, Expr]:
    """Two floats whose sum is log(x) to 30 bits. log(1 + f) is 2 atanh(s), for s = f / (2 + f)."""
    n, f = _split(x)
    below, lost = _exact_sum(te.const(2, "float32"), f)
    s = f / below
    s_low = _fma(-s, lost, _fma(-s, below, f)) / below
    tail = s * s * s * _polynomial(s * s, [2 / odd for odd in range(3, 13, 2)])
    high, low = _exact_sum(n * _LN2_HIGH, s + s)
    return _exact_sum(high, _fma(n, _LN2_LOW, _fma(s_low, _fma(s, s + s, 2), low)) + tail)


def _long_exp(high: Expr, low: Expr) -> Expr:
    """Of the sum of two floats, so closely that a result which float32 holds comes out exactly."""
    clipped = te.clip(high, _UNDERFLOW, _OVERFLOW)
    n, bits = _doublings(clipped, _ROUNDER + 128)
    low = _fma(n, -_LN2_LOW, te.select(te.equal(clipped, high), low, 0))
    r, r_low = _exact_sum(_fma(n, -_LN2_HIGH, clipped), low)
    head, lost = _exact_sum(te.const(1, "float32"), r)
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, 9)])
    power = head + _fma(r * r, series, _fma(r_low, head, lost))
    return power * _power(bits >> 1) * _power(bits - (bits >> 1))


def _pow(x: Expr, y: Expr) -> Expr:
    """e^(y log x), which needs more bits than a float has, and so a multiply-add that is fused."""
    size = abs(x)
    high, low = _long_log(size)
    high = te.select(te.equal(size, 0), -math.inf, te.select(size < math.inf, high, size))
    product = y * high
    power = _long_exp(product, _fma(y, low, _fma(y, high, -product)))

    def is_whole(value: Expr) -> Expr:
        return te.equal(te.apply("round", value), value)

    power = te.select(te.equal(y, 0) | te.equal(size, 1), 1, power)
    power = te.select((x < 0) & (size < math.inf) & ~is_whole(y), math.nan, power)
    return te.select(is_whole(y) & ~is_whole(y * 0.5), _signed_as(x, power), power)


def _fmod(x: Expr, y: Expr) -> Expr:
    """Long division of the mantissas, 40 bits at a time, across exponents up to 253 apart."""

    def parts(value: Expr) -> tuple[Expr, Expr]:
        bits = _bitcast(abs(value), "int32")
        exponent = te.maximum(bits >> _MANTISSA_BITS, 1)
        return (bits - (exponent - 1 << _MANTISSA_BITS)).astype("uint64"), exponent

    (rest, exponent), (divisor, least) = parts(x), parts(y)
    for done in range(0, 253, 40):
        shift = te.clip(exponent - least - done, 0, 40).astype("uint64")
        rest = te.apply("rem", rest << shift, te.maximum(divisor, 1))
    size = rest.astype("int32").astype("float32") * 2.0**-_MANTISSA_BITS * _power(least)
    result = te.select(abs(x) < abs(y), x, _signed_as(x, size))
    return te.select((abs(x) < math.inf) & (abs(y) > 0), result, math.nan)


_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "log1p": _log1p,
    "sin": lambda x: _keeping_zero(x, _sine(x, 0)),
    "cos": lambda x: _sine(x, 0.25).astype("float32"),
    "tan": lambda x: _keeping_zero(x, _sine(x, 0) / _sine(x, 0.25)),
    "asin": lambda x: _signed_as(x, _angle(abs(x), _other_side(x))),
    "acos": _acos,
    "atan": lambda x: _signed_as(x, _angle(abs(x), te.const(1, "float32"))),
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
}
# Firmware need not have libm.
_ON_BARE_METAL = _FUNCTIONS | {"pow": _pow, "rem": _fmod}
