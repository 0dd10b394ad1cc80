"""Ops that are a few graph ops each, by formulas that hold for large inputs too."""

import math
from collections.abc import Sequence

import numpy as np

from ...dialects.graph import Value, numeric, reductions, sorting
from ...dialects.graph import elementwise as ops
from ...runtime.extents import Size, product
from .arranging import move_axis, reshape

# From the paper that introduced SELU (Klambauer and others, 2017).
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def widen(value: Value) -> Value:
    """float16 as float32; anything else as it is."""
    return value.astype("float32") if value.dtype == "float16" else value


def logarithm(x: Value, base: int) -> Value:
    """Whole at a power of the base. There the quotient may fall short, and a `floor` then by 1."""
    quotient = ops.log(widen(x)) / math.log(base)
    whole = ops.round_(quotient)
    is_whole = abs(quotient - whole) <= abs(whole) * (2 * float(np.finfo(whole.dtype).eps))
    return ops.where(is_whole, whole, quotient).astype(x.dtype)


def prelu(x: Value, slope: Value) -> Value:
    return ops.where(x < 0, x * slope, x)


def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x < 0, ops.expm1(x) * alpha, x)


def softplus(x: Value) -> Value:
    return ops.relu(x) + ops.log1p(ops.exp(-abs(x)))


def softsign(x: Value) -> Value:
    return x / (abs(x) + 1)


def gelu(x: Value, *, by_tanh: bool = False) -> Value:
    if by_tanh:
        return x * 0.5 * (ops.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (ops.erf(x * math.sqrt(0.5)) + 1)


def hard_sigmoid(x: Value, *, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return ops.minimum(ops.maximum(x * alpha + beta, 0), 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)


def mish(x: Value) -> Value:
    return x * ops.tanh(softplus(x))


def has_sign_bit(x: Value) -> Value:
    """Whether a float is negative, or is -0."""
    return numeric.bitcast(x, dtype=x.dtype.replace("float", "int")) < 0


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    acute = ops.atan(ops.where(rise == run, (rise > 0).astype(y.dtype), rise / run))
    angle = ops.where(has_sign_bit(x), math.pi - acute, acute)
    return ops.where(has_sign_bit(y), -angle, angle)


def hypot(x: Value, y: Value) -> Value:
    long, short = ops.maximum(abs(x), abs(y)), ops.minimum(abs(x), abs(y))
    ratio = ops.where(long == short, 1, short / long)
    is_infinite = (abs(x) == math.inf) | (abs(y) == math.inf)
    return ops.where(is_infinite, math.inf, long * ops.sqrt(ratio * ratio + 1))


def squared_distances(a: Value, b: Value) -> Value:
    """From each row of `a` to each of `b`. By differences, since those of squares would cancel."""
    gaps = a[:, :, None] - move_axis(b, 0, 1)
    return reductions.sum_(gaps * gaps, axes=[1])


def log_sum_exp(x: Value, *, axes: Sequence[int], keepdims: bool) -> Value:
    """Shifted by the greatest element, where that is finite, so that nothing overflows."""
    peak = reductions.max_(x, axes=axes, keepdims=True)
    shift = ops.where(abs(peak) < math.inf, peak, 0)
    total = reductions.sum_(ops.exp(x - shift), axes=axes, keepdims=keepdims)
    return ops.log(total) + reshape(shift, total.shape)


def top_k(data: Value, count: Size, axis: int, largest: bool) -> list[Value]:
    """The first `count` along an axis once it is stably sorted, and their int64 positions."""
    moved = move_axis(data, axis, -1)
    *outer, extent = moved.shape
    rows = reshape(moved, [product(outer), extent])
    found = sorting.top_k.results(rows, k=count, largest=largest)
    return [move_axis(reshape(result, [*outer, count]), -1, axis) for result in found]
