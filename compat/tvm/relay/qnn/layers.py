"""Sums of products of codes less their zero points. The scales only describe the result."""

from typing import Any

import numpy as np

from .....dialects.element import itemsize, limits
from .....dialects.graph import Value, wrap
from .....dialects.graph.quantisation import centre
from .....frontends.builder import nn
from .....frontends.builder.calls import Numbers, Operand, expression, op
from .....frontends.builder.nn.contractions import filters
from .....frontends.builder.shaping import reordered
from .....frontends.common.arranging import move_axis
from .....frontends.common.quantisation import per_axis
from .scaling import codes_of, steps_of, zero_point_of


def _centred(given: Value, zero_point: Operand, axis: int) -> Value:
    """As `centre` where the zero point is itself a code, since that leads to the int8 kernels."""
    codes, known = codes_of(given), zero_point_of(zero_point).constant
    if known is not None and itemsize(codes.dtype) <= 2:
        least, greatest = limits(codes.dtype)
        if np.all((least <= known.array) & (known.array <= greatest)):
            return centre(codes, per_axis(wrap(known.array.astype(codes.dtype)), axis, codes))
    return steps_of(codes, zero_point, axis)


@op
def conv2d(
    data: Operand,
    kernel: Operand,
    input_zero_point: Operand,
    kernel_zero_point: Operand,
    input_scale: Operand,
    kernel_scale: Operand,
    kernel_size: Numbers | None,
    channels: int | None,
    strides: Numbers = (1, 1),
    padding: Numbers = (0, 0),
    dilation: Numbers = (1, 1),
    groups: int = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: Any = "int32",
) -> Value:
    """The padding is the input's zero point."""
    x = reordered(expression(data), data_layout, "NCHW", "data_layout")
    extents = None if channels is None else (channels, x.shape[1] // max(groups, 1))
    w = filters(kernel, x.dtype, kernel_layout, "OIHW", extents, kernel_size)
    return nn.conv2d(
        _centred(x, input_zero_point, 1),
        _centred(w, kernel_zero_point, 0),
        strides,
        padding,
        dilation,
        groups,
        channels,
        out_layout=out_layout or data_layout,
        out_dtype=out_dtype or "int32",
    )


@op
def conv2d_transpose(
    data: Operand,
    weight: Operand,
    input_zero_point: Operand,
    kernel_zero_point: Operand,
    input_scale: Operand,
    kernel_scale: Operand,
    strides: Numbers = (1, 1),
    padding: Numbers = (0, 0),
    dilation: Numbers = (1, 1),
    groups: int = 1,
    channels: int | None = None,
    kernel_size: Numbers | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "IOHW",
    out_layout: str = "",
    output_padding: Numbers = (0, 0),
    out_dtype: Any = "int32",
) -> Value:
    x = reordered(expression(data), data_layout, "NCHW", "data_layout")
    extents = None if channels is None else (x.shape[1], channels // max(groups, 1))
    w = filters(weight, x.dtype, kernel_layout, "IOHW", extents, kernel_size)
    return nn.conv2d_transpose(
        _centred(x, input_zero_point, 1),
        _centred(w, kernel_zero_point, 1),
        strides,
        padding,
        dilation,
        groups,
        channels,
        out_layout=out_layout or data_layout,
        output_padding=output_padding,
        out_dtype=out_dtype or "int32",
    )


@op
def dense(
    data: Operand,
    weight: Operand,
    input_zero_point: Operand,
    kernel_zero_point: Operand,
    input_scale: Operand,
    kernel_scale: Operand,
    units: int | None,
    out_dtype: Any = "int32",
) -> Value:
    x = expression(data)
    w = expression(weight, x.dtype, None if units is None else [units, *x.shape[-1:]])
    operands = _centred(x, input_zero_point, -1), _centred(w, kernel_zero_point, 0)
    return nn.dense(*operands, units, out_dtype or "int32")


@op
def batch_matmul(
    x: Operand,
    y: Operand,
    x_zero_point: Operand,
    y_zero_point: Operand,
    x_scale: Operand,
    y_scale: Operand,
    out_dtype: Any = "int32",
) -> Value:
    """`y` is (batch, columns, depth)."""
    rows = _centred(expression(x), x_zero_point, -2)
    columns = _centred(move_axis(expression(y), -1, -2), y_zero_point, -1)
    return nn.batch_matmul(rows, columns, out_dtype or "int32", transpose_b=False)
