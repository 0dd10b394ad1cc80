"""From real numbers to codes, back, and from one scale to another, with Relay's rounding.

The graph's `quantise` rounds ties to even, and its `rescale` may be done in floats. So these are
written with plain arithmetic, which every optimisation level keeps exact.
"""

from typing import Any

import numpy as np

from .....dialects.element import FLOATS, INTEGERS, dtype_name, itemsize, limits
from .....dialects.graph import Value
from .....errors import require
from .....frontends import builder as sw
from .....frontends.builder.calls import Operand, expression, op
from .....frontends.common.quantisation import per_axis, scalar
from .config import current_requantize_config

# Of a float64: the bits of its fraction, and the stored exponent of a number from 1/2 up to 1.
_FRACTION_BITS, _HALF_EXPONENT = 52, 1022
_MULTIPLIER_BITS, _LONGEST_SHIFT = 31, 62


def codes_of(given: Operand) -> Value:
    codes = expression(given)
    require(codes.dtype in INTEGERS, f"it takes integer codes, not {codes!r}. Use `quantize`.")
    return codes


def scale_of(given: Operand) -> Value:
    scale = expression(given, "float32")
    require(scale.dtype == "float32", f"a scale must be float32, not {scale!r}")
    return scale


def zero_point_of(given: Operand) -> Value:
    zero_point = expression(given, "int32" if isinstance(given, int) else None)
    require(zero_point.dtype in INTEGERS, f"a zero point must be an integer, not {zero_point!r}")
    return zero_point.astype("int32")


def _divisor(given: Operand) -> Value:
    scale = scale_of(given)
    if scale.constant is not None:
        is_usable = np.isfinite(scale.constant.array) & (scale.constant.array != 0)
        require(is_usable.all(), "the output's scale must be finite, and not 0")
    return scale


def steps_of(codes: Value, zero_point: Operand, axis: int) -> Value:
    """`codes - zero_point`, in int32."""
    return codes.astype("int32") - per_axis(zero_point_of(zero_point), axis, codes)


def saturated(x: Value, out_dtype: Any) -> Value:
    dtype = dtype_name(out_dtype)
    fits = dtype in INTEGERS and np.can_cast(dtype, "int32")
    require(fits, f"codes are int32 or a narrower integer, not {dtype}")
    return (x if itemsize(dtype) == 4 else sw.clip(x, *limits(dtype))).astype(dtype)


def fixed_point_product(x: Value, factor: Value, rounding: str = "UPWARD") -> Value:
    """int32 `x` times a float64 factor that is first rounded to 31 bits.

    A tie goes up, or for "TONEAREST" away from zero. The factor is taken apart by graph ops, so
    it need not be known yet. A constant one is taken apart while compiling.
    """
    bits = sw.reinterpret(abs(factor), "int64")
    leading = 1 << _FRACTION_BITS
    significand = (bits & (leading - 1)) | leading
    dropped = _FRACTION_BITS + 1 - _MULTIPLIER_BITS
    magnitude = (significand + (1 << (dropped - 1))) >> dropped
    shift = _MULTIPLIER_BITS + _HALF_EXPONENT - (bits >> _FRACTION_BITS)
    multiplier = sw.where(shift > _LONGEST_SHIFT, 0, sw.where(factor < 0, -magnitude, magnitude))
    shift = sw.clip(shift, 1, _LONGEST_SHIFT)
    product = x.astype("int64") * multiplier
    if rounding == "TONEAREST":
        product -= (product < 0).astype("int64")
    return expression((product + (1 << (shift - 1))) >> shift).astype("int32")


@op
def quantize(
    data: Operand,
    output_scale: Operand,
    output_zero_point: Operand,
    axis: int = -1,
    out_dtype: Any = "int8",
) -> Value:
    """`round(data / scale) + zero_point`, with ties away from zero."""
    x = expression(data)
    require(x.dtype == "float32", f"the input must be float32, not {x!r}")
    scale = _divisor(output_scale)
    # Unless TVM folds the op, it multiplies by one scale's reciprocal. That can move a tie.
    if scale.constant is not None and not scale.rank and not x.is_constant:
        steps = sw.round(x * (1 / float(scale.constant.array)))
    else:
        steps = sw.round(x / per_axis(scale, axis, x))
    zero_point = per_axis(zero_point_of(output_zero_point), axis, x)
    return saturated(steps + zero_point.astype("float32"), out_dtype)


@op
def dequantize(
    data: Operand,
    input_scale: Operand,
    input_zero_point: Operand,
    axis: int = -1,
    out_dtype: Any = "float32",
) -> Value:
    codes, dtype = codes_of(data), dtype_name(out_dtype)
    require(dtype in FLOATS, f"out_dtype must be a float type, not {dtype}")
    steps = steps_of(codes, input_zero_point, axis).astype("float32")
    real = steps * per_axis(scale_of(input_scale), axis, codes)
    if dtype == "float16":
        largest = float(np.finfo(dtype).max)
        real = sw.clip(real, -largest, largest)
    return real.astype(dtype)


@op
def requantize(
    data: Operand,
    input_scale: Operand,
    input_zero_point: Operand,
    output_scale: Operand,
    output_zero_point: Operand,
    axis: int = -1,
    rounding: str = "None",
    compute_dtype: str = "None",
    out_dtype: Any = "int8",
) -> Value:
    """The same real numbers, as codes of another scale. The input's may be one for each channel."""
    config = current_requantize_config().overridden(rounding, compute_dtype)
    codes, zero_point = codes_of(data), scalar(zero_point_of(output_zero_point))
    old = per_axis(scale_of(input_scale), axis, codes).astype("float64")
    factor = old / scalar(_divisor(output_scale)).astype("float64")
    if config.compute_dtype == "int64":
        steps = steps_of(codes, input_zero_point, axis)
        scaled = fixed_point_product(steps, factor, config.rounding)
        return saturated(scaled + zero_point, out_dtype)
    dtype = config.compute_dtype
    origin = per_axis(zero_point_of(input_zero_point), axis, codes)
    steps = codes.astype(dtype) - origin.astype(dtype)
    real = steps * factor.astype(dtype) + zero_point.astype(dtype)
    whole = sw.floor(real + 0.5) if config.rounding == "UPWARD" else sw.round(real)
    return saturated(whole, out_dtype)
