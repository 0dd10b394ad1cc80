"""The standard's quantisers, and its layers on integers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ....dialects.element import FLOATS, INTEGERS
from ....dialects.graph import Value, const, contractions, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.quantisation import centre, dequantise, quantise, requantise
from ....dialects.graph.reductions import normal_axis
from ....errors import require
from ....runtime.rounding import ceil_div
from ...arranging import along, pad, reshape, select, unsqueeze
from .. import weights
from ..conversion import Node
from ..registry import converter
from .convolution import add_bias, check_kernel, padding
from .precision import widen

_NARROW_CODES = {"INT2": (-2, 1), "UINT2": (0, 3), "INT4": (-8, 7), "UINT4": (0, 15)}


def zero_or(zero_point: Value | None, dtype: str) -> Value:
    return const(0, dtype) if zero_point is None else zero_point


def scalar(value: Value) -> Value:
    require(value.size == 1, f"one scale or zero point is needed, not a tensor of {value.shape}")
    return reshape(value, [])


def per_axis(value: Value, axis: int, like: Value) -> Value:
    """One number for the whole tensor, or one for each position along an axis."""
    return scalar(value) if value.size == 1 else along(value, axis, like)


def with_parameters(
    op: Callable[..., Value], data: Value, scale: Value, zero: Value, axis: int, block_size: int
) -> Value:
    """`op(data, scale, zero)`, with parameters for the tensor, along an axis, or for blocks."""
    require(block_size >= 0, f"block_size cannot be {block_size}")
    if not block_size or scale.size == 1:
        return op(data, per_axis(scale, axis, data), per_axis(zero, axis, data))
    axis = normal_axis(axis, data.rank)
    before, extent, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    blocks = ceil_div(extent, block_size)
    wanted = (*before, blocks, *after)
    fits = scale.shape == wanted and (zero.shape == wanted or zero.size == 1)
    require(fits, f"blocks of {block_size} need scales and zero points of shape {wanted}")
    size = min(block_size, extent)
    split = reshape(pad(data, {axis: (0, -extent % size)}), [*before, blocks, size, *after])
    parameters = (scalar(p) if p.size == 1 else unsqueeze(p, [axis + 1]) for p in (scale, zero))
    whole = reshape(op(split, *parameters), [*before, blocks * size, *after])
    return select(whole, {axis: range(extent)})


def _lacks_type(attributes: Mapping[str, Any]) -> str | None:
    for key in "output_dtype", "precision":
        name = weights.type_name(attributes.get(key) or 1)
        if name not in weights.DTYPES and name not in weights.NARROW:
            return f"tensors of {name.lower()} are not supported"
    return None


# `saturate` concerns only the 8-bit floats, which are refused.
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
    name = stated or "UINT8" if zero_point is None else node.type_name(zero_point)
    require(stated in (None, name), f"output_dtype is {stated}, but the zero point is {name}")
    zero = zero_or(zero_point, (weights.DTYPES | weights.NARROW)[name])
    exact = weights.dtype_of(precision) if precision else scale.dtype
    exact = exact if exact in FLOATS else "float64"
    low, high = _NARROW_CODES.get(name, (None, None))

    def op(x: Value, scale: Value, zero: Value) -> Value:
        codes = quantise(x.astype(exact), scale.astype(exact), zero, low=low, high=high)
        return node.half_floats.as_written(codes) if precision else codes

    return node.declare(with_parameters(op, data, scale, zero, axis, block_size), name)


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

    def op(codes: Value, scale: Value, zero: Value) -> Value:
        real = dequantise(codes, scale, zero)
        return node.half_floats.as_written(real) if node.is_constant(codes) else real

    return with_parameters(op, codes, scale, zero, axis, block_size).astype(dtype)


@converter("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(node: Node, data: Value) -> list[Value]:
    """A tensor of zeros gets a scale of 1, as in onnxruntime."""
    least = ops.minimum(reductions.min_(data, axes=range(data.rank)), 0)
    greatest = ops.maximum(reductions.max_(data, axes=range(data.rank)), 0)
    scale = ops.where(least == greatest, 1, (greatest - least) / 255)
    zero_point = quantise(-least, scale, const(0, "uint8"))
    return [quantise(data, scale, zero_point), scale, zero_point]


def _centred(codes: Value, zero_point: Value | None, axis: int) -> Value:
    """A vector of zero points lies along `axis`. One of a higher rank broadcasts as it is."""
    require(codes.dtype in INTEGERS, f"its operands must be integers, not {codes.dtype}")
    return centre(codes, _spread(zero_or(zero_point, codes.dtype), axis, codes))


def _spread(value: Value, axis: int, like: Value) -> Value:
    if value.rank < 2 or value.size == 1:
        return per_axis(value, axis, like)
    fits = ops.broadcast_shape(value.shape, like.shape) == like.shape
    require(fits, f"parameters of shape {value.shape} do not broadcast to {like.shape}")
    return value


@converter("MatMulInteger", since=10)
def matmul_integer(
    node: Node, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    left, right = _centred(a, a_zero, -2), _centred(b, b_zero, -1)
    left, right = left[None] if a.rank == 1 else left, right[:, None] if b.rank == 1 else right
    sums = contractions.matmul(left, right, out_dtype="int32")
    sums = sums[..., 0, :] if a.rank == 1 else sums
    return sums[..., 0] if b.rank == 1 else sums


@converter("ConvInteger", since=10)
def conv_integer(
    node: Node,
    data: Value,
    weight: Value,
    data_zero: Value | None = None,
    weight_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    check_kernel(weight, kernel_shape)
    return contractions.conv(
        _centred(data, scalar(zero_or(data_zero, data.dtype)), 1),
        _centred(weight, weight_zero, 0),
        strides=strides,
        dilations=dilations,
        pads=padding(auto_pad, pads),
        groups=group,
        out_dtype="int32",
    )


def product_scale(sums: Value, a_scale: Value, b_scale: Value) -> Value:
    """The scale of a matrix product, from one for each row and one for each column."""
    return _spread(widen(a_scale), -2, sums) * _spread(widen(b_scale), -1, sums)


def rescaled(sums: Value, scale: Value, y_scale: Value, y_zero: Value) -> Value:
    """Integer sums of this scale, as the codes of another. The scales are combined first."""
    return requantise(sums.astype("float32") * (scale / scalar(widen(y_scale))), scalar(y_zero))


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
    return rescaled(sums, product_scale(sums, a_scale, b_scale), y_scale, y_zero)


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
