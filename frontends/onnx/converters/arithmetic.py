"""Elementwise arithmetic, logic, comparisons and casts."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ....dialects.element import FLOATS, itemsize
from ....dialects.graph import Value, const, numeric
from ....dialects.graph import elementwise as ops
from ....errors import require
from ....runtime.extents import same
from ...common.arranging import broadcast_to
from .. import weights
from ..conversion import Node
from ..half_floats import rounded_to_bfloat16
from ..registry import convert_each, converter
from ..weights import BFLOAT16
from .precision import in_float32

_CAST_TYPES = (*weights.DTYPES, *weights.IN_FLOAT32)
_UNARY: dict[str, Callable[..., Value]] = {
    "Abs": ops.abs_, "Neg": ops.negative, "Sqrt": ops.sqrt, "Exp": ops.exp, "Log": ops.log,
    "Expm1": ops.expm1, "Log1p": ops.log1p, "Floor": ops.floor, "Ceil": ops.ceil,
    "Round": ops.round_, "Sin": ops.sin, "Cos": ops.cos, "Tan": ops.tan, "Asin": ops.asin,
    "Acos": ops.acos, "Atan": ops.atan, "Sinh": ops.sinh, "Cosh": ops.cosh, "Tanh": ops.tanh,
    "Asinh": ops.asinh, "Acosh": ops.acosh, "Atanh": ops.atanh, "Sign": numeric.sign,
    "Not": ops.bitwise_not, "BitwiseNot": ops.bitwise_not, "Relu": ops.relu,
    "Sigmoid": ops.sigmoid, "Reciprocal": lambda x: 1 / x, "IsNaN": lambda x: ops.not_equal(x, x),
}  # fmt: skip
_BINARY = {
    "Add": ops.add, "Sub": ops.subtract, "Mul": ops.multiply, "Div": ops.divide,
    "And": ops.bitwise_and, "Or": ops.bitwise_or, "Xor": ops.bitwise_xor,
    "BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor,
    "Equal": ops.equal, "Less": ops.less, "LessOrEqual": ops.less_equal, "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
}  # fmt: skip
_VARIADIC = {"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}


def _unary(op: Callable[..., Value], node: Node, x: Value) -> Value:
    return op(x)


def _binary(op: Callable[..., Value], node: Node, a: Value, b: Value) -> Value:
    return op(a, b)


def _variadic(op: Callable[..., Value], node: Node, first: Value, *others: Value) -> Value:
    return functools.reduce(op, others, first)


convert_each(_UNARY, _unary)
convert_each(_BINARY, _binary)
convert_each(_VARIADIC, _variadic)


@converter("Mean")
def mean(node: Node, first: Value, *others: Value) -> Value:
    return functools.reduce(ops.add, others, first) / (1 + len(others))


@converter("Erf")
def erf(node: Node, x: Value) -> Value:
    return ops.erf(x if x.dtype in FLOATS else x.astype("float64")).astype(x.dtype)


@converter("Mod")
def mod(node: Node, a: Value, b: Value, *, fmod: int = 0) -> Value:
    return ops.fmod(a, b) if fmod else ops.floor_mod(a, b)


@converter("Pow")
def power(node: Node, base: Value, exponent: Value) -> Value:
    if same(exponent.size, 1) and node.is_constant(exponent) and node.item(exponent) in (1, 2, 3):
        repeated = functools.reduce(ops.multiply, [base] * int(node.item(exponent)))
        return broadcast_to(repeated, ops.broadcast_shape(base.shape, exponent.shape))
    if base.dtype not in FLOATS and exponent.dtype not in FLOATS:
        return numeric.integer_power(base, exponent)
    if exponent.dtype not in FLOATS and not _fits_float32(node, exponent):
        return _large_power(base.astype("float64"), exponent).astype(base.dtype)
    is_single = base.dtype in ("float16", "float32") and exponent.dtype != "float64"
    exact = "float32" if is_single else "float64"
    return ops.power(base.astype(exact), exponent.astype(exact)).astype(base.dtype)


def _fits_float32(node: Node, integers: Value) -> bool:
    if itemsize(integers.dtype) <= 2:
        return True
    if not same(integers.size, 1) or not node.is_constant(integers):
        return False
    return bool(abs(node.item(integers)) <= 2**24)


def _large_power(base: Value, exponent: Value) -> Value:
    """A float64 to an integer power, none of whose bits is lost: the last decides the sign."""
    if itemsize(exponent.dtype) < 8:
        return ops.power(base, exponent.astype("float64"))
    # A float64 holds 53 bits. Both parts have the exponent's sign, so 0 never meets infinity.
    low = ops.fmod(exponent, 2 ** (64 - 53))
    high = exponent - low
    return ops.power(base, high.astype("float64")) * ops.power(base, low.astype("float64"))


@converter("BitShift")
def bit_shift(node: Node, x: Value, count: Value, *, direction: str) -> Value:
    require(direction in ("LEFT", "RIGHT"), f'the direction is "{direction}", not LEFT or RIGHT')
    return ops.left_shift(x, count) if direction == "LEFT" else ops.right_shift(x, count)


@converter("Where")
def where(node: Node, condition: Value, then: Value, otherwise: Value) -> Value:
    return ops.where(condition, then, otherwise)


@converter("IsInf")
def is_inf(node: Node, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    x = node.half_floats.rounded(x)
    if detect_negative and detect_positive:
        return ops.equal(ops.abs_(x), np.inf)
    if detect_negative or detect_positive:
        return ops.equal(x, np.inf if detect_positive else -np.inf)
    return broadcast_to(const(False), x.shape)


_FLOAT_MAX = float(np.finfo(np.float32).max)


@converter("Clip", since=6)
@in_float32
def clip_6(node: Node, x: Value, *, min: float = -_FLOAT_MAX, max: float = _FLOAT_MAX) -> Value:
    return ops.minimum(ops.maximum(x, min), max)


@converter("Clip", since=11)
def clip(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def _lacks_type(attributes: Mapping[str, Any]) -> str | None:
    name = weights.type_name(attributes["to"]) if "to" in attributes else "FLOAT"
    return None if name in _CAST_TYPES else f"a cast to {name.lower()} is not supported"


@converter("Cast", since=6, refuse=_lacks_type)
def cast(node: Node, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if weights.type_name(to) in weights.IN_FLOAT32:
        return _narrowed(node, x, weights.type_name(to), saturate, round_mode)
    dtype = weights.dtype_of(to)
    if dtype == "float16" and x.dtype != dtype and node.is_folded(x):
        return node.half_floats.stored(x)
    return _cast(node, x, dtype)


def _cast(node: Node, x: Value, dtype: str) -> Value:
    if node.type_name(x) not in weights.DTYPES:  # A new value, which no longer stands for that.
        return ops.cast(x, dtype=dtype)
    return node.half_floats.cast(x, dtype)


def _narrowed(node: Node, x: Value, name: str, saturate: int, round_mode: str) -> Value:
    """A cast to one of the floats that float32 stands for."""
    if node.type_name(x) == name:
        return x
    wide = _cast(node, x, "float32")
    if name == BFLOAT16:
        return node.declare(rounded_to_bfloat16(wide), name)
    return node.declare(weights.SMALL_FLOATS[name].rounded(wide, bool(saturate), round_mode), name)


@converter("CastLike")
def cast_like(
    node: Node, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    name = node.type_name(like)
    require(name in _CAST_TYPES, f"a cast to {name.lower()} is not supported")
    if name in weights.IN_FLOAT32:
        return _narrowed(node, x, name, saturate, round_mode)
    return _cast(node, x, like.dtype)


@converter("BitCast", refuse=_lacks_type)
def bit_cast(node: Node, x: Value, *, to: int) -> Value:
    for name in node.type_name(x), weights.type_name(to):
        is_whole = name in weights.DTYPES or name == BFLOAT16
        require(is_whole, f"a bit cast of {name.lower()} is not supported")
    bits = numeric.to_bfloat16(x) if node.type_name(x) == BFLOAT16 else x
    if weights.type_name(to) == BFLOAT16:
        return node.declare(numeric.from_bfloat16(numeric.bitcast(bits, dtype="uint16")), BFLOAT16)
    return numeric.bitcast(bits, dtype=weights.dtype_of(to))
