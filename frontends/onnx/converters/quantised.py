"""The standard's quantisers, and its layers on integers."""

from collections.abc import Mapping
from typing import Any

from ....dialects.element import FLOATS
from ....dialects.graph import Value
from ....dialects.graph import elementwise as ops
from ....dialects.graph.quantisation import dequantise, dequantise_blocks, quantise
from ....errors import require
from ...common import quantisation
from ...common.formulas import widen
from ...common.quantisation import centred, per_axis, rescaled, scalar, with_parameters, zero_or
from .. import weights
from ..conversion import Node
from ..registry import converter, sharing_attributes
from .convolution import add_bias, convolve

_NARROW_CODES = {"INT2": (-2, 1), "UINT2": (0, 3), "INT4": (-8, 7), "UINT4": (0, 15)}


def _lacks_type(attributes: Mapping[str, Any]) -> str | None:
    for key in "output_dtype", "precision":
        name = weights.type_name(attributes.get(key) or 1)
        if name not in (*weights.DTYPES, *weights.NARROW, *weights.SMALL_FLOATS):
            return f"tensors of {name.lower()} are not supported"
    return None


@converter("QuantizeLinear", domain="com.microsoft")
@converter("QuantizeLinear", since=10, refuse=_lacks_type)
def quantize_linear(
    node: Node,
    data: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    stated = weights.type_name(output_dtype) if output_dtype else None
    name = (stated or "UINT8") if zero_point is None else node.type_name(zero_point)
    require(stated in (None, name), f"output_dtype is {stated}, but the zero point is {name}")
    form = weights.SMALL_FLOATS.get(name)
    zero = zero_or(zero_point, "float32" if form else (weights.DTYPES | weights.NARROW)[name])
    exact = weights.dtype_of(precision) if precision else scale.dtype
    exact = exact if exact in FLOATS else "float64"
    low, high = _NARROW_CODES.get(name, (None, None))

    def op(x: Value, scale: Value, zero: Value) -> Value:
        if form:
            steps = (x.astype(exact) / scale.astype(exact)).astype("float32")
            return form.rounded(ops.where(zero == 0, steps, steps + zero), bool(saturate), "up")
        codes = quantise(x.astype(exact), scale.astype(exact), zero, low=low, high=high)
        return node.half_floats.as_written(codes) if precision else codes

    return node.declare(with_parameters(op, data, scale, zero, axis, block_size), name)


def _scaled(codes: Value, scale: Value, zero: Value) -> Value:
    return (codes - zero) * widen(scale)


@converter("DequantizeLinear", domain="com.microsoft")
@converter("DequantizeLinear", since=10, refuse=_lacks_type)
def dequantize_linear(
    node: Node,
    codes: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = weights.dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = scale if dtype == scale.dtype else widen(scale)
    zero = zero_or(zero_point, codes.dtype)
    if codes.dtype in FLOATS:  # They stand for floats of 8 or 4 bits.
        real = with_parameters(_scaled, codes, scale, zero, axis, block_size).astype(dtype)
        return node.half_floats.stored(real) if dtype == "float16" and codes.is_constant else real
    if block_size and scale.size != 1:
        zero = scalar(zero) if zero.size == 1 else zero
        real = dequantise_blocks(codes, scale, zero, axis=axis, block=block_size)
    else:
        real = with_parameters(dequantise, codes, scale, zero, axis, block_size)
    return (node.half_floats.as_written(real) if node.is_constant(codes) else real).astype(dtype)


@converter("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(node: Node, data: Value) -> list[Value]:
    return list(quantisation.quantise_by_range(data))


@converter("MatMulInteger", since=10)
def matmul_integer(
    node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return quantisation.integer_matmul(a, b, a_zero, b_zero)


@converter("ConvInteger", since=10)
@sharing_attributes(convolve)
def conv_integer(
    node: Node,
    data: Value,
    weight: Value,
    data_zero: Value | None = None,
    weight_zero: Value | None = None,
    **window: Any,
) -> Value:
    data = centred(data, scalar(zero_or(data_zero, data.dtype)), 1)
    return convolve(data, centred(weight, weight_zero, 0), "int32", **window)


@converter("QLinearMatMul", since=10)
def qlinear_matmul(
    node: Node,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    sums = matmul_integer(node, a, b, a_zero, b_zero)
    return rescaled(sums, quantisation.product_scale(sums, a_scale, b_scale), y_scale, y_zero)


@converter("QLinearConv", since=10)
def qlinear_conv(
    node: Node,
    data: Value,
    data_scale: Value,
    data_zero: Value,
    weight: Value,
    weight_scale: Value,
    weight_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:
    sums = add_bias(conv_integer(node, data, weight, data_zero, weight_zero, **window), bias)
    scale = scalar(widen(data_scale)) * per_axis(widen(weight_scale), 1, sums)
    return rescaled(sums, scale, y_scale, y_zero)
