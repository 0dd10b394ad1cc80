"""Elementwise ops. They broadcast, and a Python number takes the type of the other operand."""

import math
from collections.abc import Callable
from typing import Any

from ...dialects.element import FLOATS, dtype_name, limits
from ...dialects.graph import Value, numeric
from ...dialects.graph import elementwise as ops
from ...errors import require
from ..common.formulas import logarithm
from .calls import Operand, expression, expressions, known, op


def _unary(name: str, formula: Callable[[Value], Value]) -> Callable[..., Value]:
    def function(data: Operand) -> Value:
        return formula(expression(data))

    return op(function, name)


def _binary(name: str, formula: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def function(lhs: Operand, rhs: Operand) -> Value:
        return formula(*expressions(lhs, rhs))

    return op(function, name)


def _truth(x: Value) -> Value:
    return x.astype("bool")


def _trunc(x: Value) -> Value:
    return ops.where(x < 0, ops.ceil(x), ops.floor(x)) if x.dtype in FLOATS else x


def _round_half_away(x: Value) -> Value:
    if x.dtype not in FLOATS:
        return x
    whole = _trunc(x)
    return ops.where(ops.abs_(x - whole) >= 0.5, whole + numeric.sign(x), whole)


abs = _unary("abs", ops.abs_)
acos = _unary("acos", ops.acos)
acosh = _unary("acosh", ops.acosh)
asin = _unary("asin", ops.asin)
asinh = _unary("asinh", ops.asinh)
atan = _unary("atan", ops.atan)
atanh = _unary("atanh", ops.atanh)
bitwise_not = _unary("bitwise_not", ops.bitwise_not)
ceil = _unary("ceil", ops.ceil)
copy = _unary("copy", lambda x: x)
cos = _unary("cos", ops.cos)
cosh = _unary("cosh", ops.cosh)
erf = _unary("erf", ops.erf)
exp = _unary("exp", ops.exp)
expm1 = _unary("expm1", ops.expm1)
floor = _unary("floor", ops.floor)
isfinite = _unary("isfinite", lambda x: ops.abs_(x) < math.inf)
isinf = _unary("isinf", lambda x: ops.equal(ops.abs_(x), math.inf))
isnan = _unary("isnan", lambda x: ops.not_equal(x, x))
log = _unary("log", ops.log)
log10 = _unary("log10", lambda x: logarithm(x, 10))
log1p = _unary("log1p", ops.log1p)
log2 = _unary("log2", lambda x: logarithm(x, 2))
logical_not = _unary("logical_not", lambda x: ~_truth(x))
negative = _unary("negative", ops.negative)
rint = _unary("rint", ops.round_)
round = _unary("round", _round_half_away)
rsqrt = _unary("rsqrt", lambda x: 1 / ops.sqrt(x))
sigmoid = _unary("sigmoid", ops.sigmoid)
sign = _unary("sign", numeric.sign)
sin = _unary("sin", ops.sin)
sinh = _unary("sinh", ops.sinh)
sqrt = _unary("sqrt", ops.sqrt)
tan = _unary("tan", ops.tan)
tanh = _unary("tanh", ops.tanh)
trunc = _unary("trunc", _trunc)

add = _binary("add", ops.add)
bitwise_and = _binary("bitwise_and", ops.bitwise_and)
bitwise_or = _binary("bitwise_or", ops.bitwise_or)
bitwise_xor = _binary("bitwise_xor", ops.bitwise_xor)
divide = _binary("divide", ops.divide)
equal = _binary("equal", ops.equal)
floor_divide = _binary("floor_divide", ops.floor_divide)
floor_mod = _binary("floor_mod", ops.floor_mod)
greater = _binary("greater", ops.greater)
greater_equal = _binary("greater_equal", ops.greater_equal)
left_shift = _binary("left_shift", ops.left_shift)
less = _binary("less", ops.less)
less_equal = _binary("less_equal", ops.less_equal)
logical_and = _binary("logical_and", lambda a, b: _truth(a) & _truth(b))
logical_or = _binary("logical_or", lambda a, b: _truth(a) | _truth(b))
logical_xor = _binary("logical_xor", lambda a, b: _truth(a) ^ _truth(b))
maximum = _binary("maximum", ops.maximum)
minimum = _binary("minimum", ops.minimum)
mod = _binary("mod", ops.fmod)
multiply = _binary("multiply", ops.multiply)
not_equal = _binary("not_equal", ops.not_equal)
power = _binary("power", lambda a, b: a**b)
right_shift = _binary("right_shift", ops.right_shift)
subtract = _binary("subtract", ops.subtract)
trunc_divide = _binary("trunc_divide", lambda a, b: _trunc(a / b))
trunc_mod = _binary("trunc_mod", ops.fmod)


@op
def where(condition: Operand, x: Operand, y: Operand) -> Value:
    """`x` where the condition is not zero, else `y`."""
    return ops.where(_truth(expression(condition)), *expressions(x, y))


@op
def clip(a: Operand, a_min: float, a_max: float) -> Value:
    """Bounds beyond the range of the type are no bounds."""
    value = expression(a)
    low, high = known(a_min, "a_min"), known(a_max, "a_max")
    require(low <= high, f"a_min, {low}, is above a_max, {high}")
    least, greatest = limits(value.dtype)
    low, high = (min(max(bound, least), greatest) for bound in (low, high))
    return ops.minimum(ops.maximum(value, low), high)  # As importers do, and integer layers fuse.


@op
def cast(data: Operand, dtype: Any) -> Value:
    """Floats truncate to integers and saturate, NaN giving 0. Integers wrap."""
    return expression(data).astype(dtype)


@op
def reinterpret(data: Operand, dtype: Any) -> Value:
    """The same bits as another type of the same width."""
    return numeric.bitcast(expression(data), dtype=dtype_name(dtype))


@op
def cast_like(data: Operand, dtype_like: Operand) -> Value:
    return expression(data).astype(expression(dtype_like).dtype)
