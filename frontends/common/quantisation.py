"""Quantised tensors, with a scale and a zero point for the whole, along an axis, or by blocks."""

from collections.abc import Callable

from ...dialects.element import INTEGERS
from ...dialects.graph import Value, const, reductions
from ...dialects.graph import elementwise as ops
from ...dialects.graph.quantisation import centre, quantise, requantise
from ...dialects.graph.reductions import normal_axis
from ...dialects.graph.subscript import Span
from ...dialects.graph.value import matrix_product
from ...errors import require
from ...runtime.extents import is_open
from ...runtime.rounding import ceil_div
from ...runtime.sizes import hint
from .arranging import along, pad, reshape, select, unsqueeze
from .formulas import widen

# The range of rows this long is found row by row, which threads can share.
_LONG_ROW = 64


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
    size = block_size if is_open(extent) else min(block_size, extent)
    split = reshape(pad(data, {axis: (0, -extent % size)}), [*before, blocks, size, *after])
    parameters = (scalar(p) if p.size == 1 else unsqueeze(p, [axis + 1]) for p in (scale, zero))
    whole = reshape(op(split, *parameters), [*before, blocks * size, *after])
    return select(whole, {axis: Span(0, extent)})


def quantise_by_range(data: Value) -> tuple[Value, Value, Value]:
    """uint8 codes that span the data and 0, their scale and zero point. Zeros have the scale 1."""
    least = greatest = data
    if data.rank > 1 and hint(data.shape[-1]) >= _LONG_ROW:
        least, greatest = reductions.min_(data, axes=[-1]), reductions.max_(data, axes=[-1])
    least = ops.minimum(reductions.min_(least, axes=range(least.rank)), 0)
    greatest = ops.maximum(reductions.max_(greatest, axes=range(greatest.rank)), 0)
    scale = ops.where(least == greatest, 1, (greatest - least) / 255)
    zero_point = quantise(-least, scale, const(0, "uint8"))
    return quantise(data, scale, zero_point), scale, zero_point


def centred(codes: Value, zero_point: Value | None, axis: int) -> Value:
    """A vector of zero points lies along `axis`. One of a higher rank broadcasts as it is."""
    require(codes.dtype in INTEGERS, f"its operands must be integers, not {codes.dtype}")
    return centre(codes, _spread(zero_or(zero_point, codes.dtype), axis, codes))


def _spread(value: Value, axis: int, like: Value) -> Value:
    if value.rank < 2 or value.size == 1:
        return per_axis(value, axis, like)
    misfit = f"parameters of shape {value.shape} do not broadcast to {like.shape}"
    ops.require_fills(value.shape, like.shape, misfit)
    return value


def integer_matmul(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    """The int32 sums. A zero point may be one for each row of `a`, or each column of `b`."""
    return matrix_product(centred(a, a_zero, -2), centred(b, b_zero, -1), out_dtype="int32")


def product_scale(sums: Value, a_scale: Value, b_scale: Value) -> Value:
    """The scale of a matrix product, from one for each row and one for each column."""
    return _spread(widen(a_scale), -2, sums) * _spread(widen(b_scale), -1, sums)


def rescaled(sums: Value, scale: Value, y_scale: Value, y_zero: Value) -> Value:
    """Integer sums of this scale, as the codes of another. The scales are combined first."""
    return requantise(sums.astype("float32") * (scale / scalar(widen(y_scale))), scalar(y_zero))
