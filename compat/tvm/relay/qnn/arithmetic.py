"""Ops from codes to codes. Each rounds where Relay's does, and gives the type of its input."""

from collections.abc import Callable, Sequence

import numpy as np

from .....dialects.element import itemsize
from .....dialects.graph import Value, const
from .....errors import require
from .....frontends import builder as sw
from .....frontends.builder.calls import Numbers, Operand, op
from .....frontends.common.quantisation import scalar
from ...ir.layers import LAYERS
from .scaling import (
    codes_of,
    dequantize,
    fixed_point_product,
    quantize,
    requantize,
    saturated,
    scale_of,
    steps_of,
    zero_point_of,
)


def _binary(name: str) -> Callable[..., Value]:
    def function(
        lhs: Operand,
        rhs: Operand,
        lhs_scale: Operand,
        lhs_zero_point: Operand,
        rhs_scale: Operand,
        rhs_zero_point: Operand,
        output_scale: Operand,
        output_zero_point: Operand,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
    ) -> Value:
        """A product is rounded once. The terms of a sum are each rounded to the output's scale."""
        a, b, output = codes_of(lhs), codes_of(rhs), (output_scale, output_zero_point)
        require(a.dtype == b.dtype, f"the operands are {a.dtype} and {b.dtype}, not of one type")
        if name == "mul":
            scale = scale_of(lhs_scale) * scale_of(rhs_scale)
            require(scale.size == 1 or lhs_axis == rhs_axis, "lhs_axis and rhs_axis must be equal")
            steps = steps_of(a, lhs_zero_point, lhs_axis) * steps_of(b, rhs_zero_point, rhs_axis)
            return requantize(steps, scale, 0, *output, lhs_axis, out_dtype=a.dtype)
        left = requantize(a, lhs_scale, lhs_zero_point, *output, lhs_axis, out_dtype="int32")
        right = requantize(b, rhs_scale, rhs_zero_point, *output, rhs_axis, out_dtype="int32")
        steps = steps_of(right, output_zero_point, -1)
        return saturated(left + steps if name == "add" else left - steps, a.dtype)

    return op(function, name)


add, subtract, mul = map(_binary, ("add", "subtract", "mul"))


@op
def concatenate(
    data: Sequence[Operand],
    input_scales: Sequence[Operand],
    input_zero_points: Sequence[Operand],
    output_scale: Operand,
    output_zero_point: Operand,
    axis: int,
) -> Value:
    fits = len(data) == len(input_scales) == len(input_zero_points)
    require(fits, f"each of the {len(data)} inputs needs a scale and a zero point")
    inputs = zip(map(codes_of, data), input_scales, input_zero_points, strict=True)
    parts = [
        requantize(codes, scale, zero_point, output_scale, output_zero_point, out_dtype=codes.dtype)
        for codes, scale, zero_point in inputs
    ]
    return sw.concatenate(parts, axis)


@op
def leaky_relu(
    x: Operand,
    alpha: float,
    input_scale: Operand,
    input_zero_point: Operand,
    output_scale: Operand,
    output_zero_point: Operand,
) -> Value:
    codes, output = codes_of(x), (output_scale, output_zero_point)
    kept = requantize(codes, input_scale, input_zero_point, *output, out_dtype="int32")
    zero_point = scalar(zero_point_of(output_zero_point))
    leaked = fixed_point_product(kept, const(float(alpha), "float64"))
    leaked += fixed_point_product(zero_point, const(1.0 - alpha, "float64"))
    is_negative = steps_of(codes, input_zero_point, -1) < 0
    return saturated(sw.where(is_negative, leaked, kept), codes.dtype)


@op
def avg_pool2d(
    data: Operand,
    input_scale: Operand,
    input_zero_point: Operand,
    output_scale: Operand,
    output_zero_point: Operand,
    pool_size: Numbers,
    strides: Numbers,
    padding: Numbers,
    dilation: Numbers,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NHWC",
    out_layout: str = "",
) -> Value:
    """As in Relay, the padding is the code 0, and not the zero point."""
    codes, output = codes_of(data), (output_scale, output_zero_point)
    wide = requantize(codes, input_scale, input_zero_point, *output, out_dtype="int32")
    window = pool_size, strides, dilation, padding
    means = LAYERS["nn.avg_pool2d"](wide, *window, layout, out_layout, ceil_mode, count_include_pad)
    return saturated(means, codes.dtype)


def _by_table(name: str, formula: Callable[[Value], Value]) -> Callable[..., Value]:
    def function(
        x: Operand,
        scale: Operand,
        zero_point: Operand,
        output_scale: Operand,
        output_zero_point: Operand,
    ) -> Value:
        """Looks each code up in a table of the results of all 256."""
        codes = codes_of(x)
        require(itemsize(codes.dtype) == 1, f"the codes must be int8 or uint8, not {codes.dtype}")
        every = np.arange(256, dtype=np.uint8).view(codes.dtype)
        real = dequantize(every, scalar(scale_of(scale)), scalar(zero_point_of(zero_point)))
        table = quantize(formula(real), output_scale, output_zero_point, out_dtype=codes.dtype)
        return sw.take(table, codes.astype("int32") & 255, axis=0)

    return op(function, name)


abs = _by_table("abs", sw.abs)
erf = _by_table("erf", sw.erf)
exp = _by_table("exp", sw.exp)
hardswish = _by_table("hardswish", lambda x: x * sw.clip(x + 3, 0, 6) / 6)
log = _by_table("log", sw.log)
rsqrt = _by_table("rsqrt", sw.rsqrt)
sigmoid = _by_table("sigmoid", sw.sigmoid)
sqrt = _by_table("sqrt", sw.sqrt)
tanh = _by_table("tanh", sw.tanh)
