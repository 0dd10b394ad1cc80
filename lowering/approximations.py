"""Primitives that a target has no instruction for, rewritten in ones that it has.

libm's functions take one lane at a time, so the common float32 ones become branch-free polynomials
that vectorise with the rest of a body. The coefficients are minimax fits, lowest power first.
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
    if node.dtype == "float32" and node.name in _FUNCTIONS:
        return _FUNCTIONS[node.name](node.operands[0])
    return None


def _fma(a: Operand, b: Operand, c: Operand) -> Expr:
    return te.apply("fma", a, b, c)


def _bitcast(x: Expr, dtype: str) -> Expr:
    return te.apply("bitcast", x, dtype=dtype)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total: Expr = te.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _reduce(x: Expr, rounder: float = _ROUNDER) -> tuple[Expr, Expr]:
    """`r`, where `x` is `n ln 2 + r`; and bits whose lowest are `n` plus those of the rounder."""
    rounded = _fma(x, 1 / math.log(2), rounder)
    n = rounded - rounder
    return _fma(n, -_LN2_LOW, _fma(n, -_LN2_HIGH, x)), _bitcast(rounded, "int32")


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


def _half_expm1(x: Expr, high: float) -> Expr:
    r, bits = _reduce(te.clip(x, -20.0, high))
    half_power = _power(bits)  # 2^n itself could overflow.
    return _fma(half_power, r * _polynomial(r, _EXPM1), -(0.5 - half_power))  # Keeps -0.0.


def _expm1(x: Expr) -> Expr:
    return _half_expm1(x, _OVERFLOW) * 2


def _tanh(x: Expr) -> Expr:
    half = _half_expm1(x + x, 20.0)
    return half / (half + 1)


def _erf(x: Expr) -> Expr:
    """Past the fitted range the ratio stays put, so that the product grows and is clipped."""
    square = te.minimum(x * x, 3.9**2)
    return te.clip(x * _polynomial(square, _ERF_ABOVE) / _polynomial(square, _ERF_BELOW), -1, 1)


def _log(x: Expr, correction: Expr | None = None) -> Expr:
    """`x` is `2^n (1 + f)`. `correction` is added to a finite result."""
    is_subnormal = x < 2.0**-126
    bits = _bitcast(te.select(is_subnormal, x * 2**_MANTISSA_BITS, x), "int32")
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    f = _bitcast(bits - (exponent << _MANTISSA_BITS), "float32") - 1
    n = te.select(is_subnormal, exponent - _MANTISSA_BITS, exponent).astype("float32")
    rest = _fma(f * f, _polynomial(f, _LOG), f if correction is None else f + correction)
    finite = te.select(x < math.inf, _fma(n, math.log(2), rest), x)
    return te.select(x > 0, finite, te.select(te.equal(x, 0), -math.inf, math.nan))


def _log1p(x: Expr) -> Expr:
    """The correction puts back what rounding `1 + x` lost."""
    rounded = x + 1
    return te.select(te.equal(rounded, 1), x, _log(rounded, (x - (rounded - 1)) / rounded))


def _sine(x: Expr, phase: float) -> Expr:
    """Of `x` plus a part of a turn. Whole turns are dropped exactly, however large `x` is."""
    wide = x.astype("float64")

    def fraction(turns: Expr) -> Expr:
        return turns - te.apply("round", turns)

    *leading, last = _TURN_PARTS
    turns = functools.reduce(operator.add, (fraction(wide * part) for part in leading))
    turns = fraction(_fma(wide, last, turns) + phase)
    within_quarter = te.select(
        turns > 0.25, 0.5 - turns, te.select(turns < -0.25, -0.5 - turns, turns)
    )
    value = within_quarter * _polynomial(within_quarter * within_quarter, _SINE)
    return (
        value.astype("float32") if phase else te.select(te.equal(x, 0), x, value.astype("float32"))
    )


_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.25),
    "log1p": _log1p,
}
