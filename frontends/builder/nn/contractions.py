"""Convolutions and matrix products. Integer results wrap to `out_dtype`, by default the input's."""

from collections.abc import Callable
from typing import Any

from ....dialects.element import dtype_name
from ....dialects.graph import Value, contractions
from ....errors import require
from ....runtime.extents import Size
from ...common.arranging import reshape, transpose
from ..calls import Numbers, Operand, expression, one_axis, op, whole_number, whole_numbers
from ..shaping import reordered
from .windows import Padding, pads, spatial_letters, steps


def result_type(out_dtype: Any) -> str:
    return dtype_name(out_dtype) if out_dtype else ""


def filters(
    weight: Operand,
    dtype: str,
    kernel_layout: str,
    order: str,
    channels: tuple[Size, Size] | None,
    kernel_size: Numbers | None,
) -> Value:
    """The weight with its axes in `order`. `channels` are its first two extents, if known."""
    valid = isinstance(kernel_layout, str) and sorted(kernel_layout) == sorted(order)
    require(valid, f"kernel_layout must be the letters {order} in some order: {kernel_layout!r}")
    rank, shape = len(order) - 2, None
    kernel = None if kernel_size is None else whole_numbers(kernel_size, "kernel_size", rank)
    if channels is not None and kernel is not None:
        extents = dict(zip(order, [*channels, *kernel], strict=True))
        shape = [extents[letter] for letter in kernel_layout]
    value = reordered(expression(weight, dtype, shape), kernel_layout, order, "kernel_layout")
    message = f"kernel_size is {kernel}, but the weight, read as {kernel_layout}, has"
    require(kernel in (None, value.shape[2:]), f"{message} {value.shape[2:]}")
    return value


def _convolution(rank: int) -> Callable[..., Value]:
    logical, filter_order = "NC" + spatial_letters(rank), "OI" + spatial_letters(rank)

    def conv(
        data: Operand,
        weight: Operand,
        strides: Numbers = 1,
        padding: Padding = 0,
        dilation: Numbers = 1,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Numbers | None = None,
        data_layout: str = logical,
        kernel_layout: str = filter_order,
        out_layout: str = "",
        out_dtype: Any = "",
    ) -> Value:
        """A depthwise weight may also have the input's channels as O and the multiplier as I."""
        x = reordered(expression(data), data_layout, logical, "data_layout")
        groups = whole_number(groups, "groups")
        require(groups > 0, f"groups must be positive, not {groups}")
        extents = None if channels is None else (channels, x.shape[1] // groups)
        w = filters(weight, x.dtype, kernel_layout, filter_order, extents, kernel_size)
        if groups > 1 and groups == x.shape[1] == w.shape[0]:
            w = reshape(w, [groups * w.shape[1], 1, *w.shape[2:]])
        message = f"channels is {channels}, but the weight, read as {kernel_layout}, has"
        require(channels in (None, w.shape[0]), f"{message} {w.shape[0]}")
        y = contractions.conv(
            x,
            w,
            strides=steps(strides, "strides", rank),
            dilations=steps(dilation, "dilation", rank),
            pads=pads(padding, rank),
            groups=groups,
            out_dtype=result_type(out_dtype),
        )
        return reordered(y, logical, out_layout or data_layout, "out_layout")

    return op(conv, f"conv{rank}d")


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))


@op
def dense(data: Operand, weight: Operand, units: int | None = None, out_dtype: Any = "") -> Value:
    """`data @ weight.T`: the weight is (units, features)."""
    x = expression(data)
    w = expression(weight, x.dtype, None if units is None else [units, *x.shape[-1:]])
    y = contractions.dense(x, w, out_dtype=result_type(out_dtype))
    require(units in (None, y.shape[-1]), f"units is {units}, but the weight has {y.shape[-1]}")
    return y


def _swapped(value: Value, swap: bool) -> Value:
    require(value.rank >= 2, f"a matrix needs two axes, not {value!r}")
    axes = [*range(value.rank - 2), -1, -2]
    return transpose(value, axes) if swap else value


@op
def matmul(
    tensor_a: Operand,
    tensor_b: Operand,
    units: int | None = None,
    out_dtype: Any = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    a = _swapped(expression(tensor_a), transpose_a)
    shape = None
    if units is not None:
        shape = [units, a.shape[-1]] if transpose_b else [a.shape[-1], units]
    b = _swapped(expression(tensor_b, a.dtype, shape), transpose_b)
    require(units in (None, b.shape[-1]), f"units is {units}, but tensor_b has {b.shape[-1]}")
    return contractions.matmul(a, b, out_dtype=result_type(out_dtype))


@op
def batch_matmul(
    tensor_a: Operand,
    tensor_b: Operand,
    out_dtype: Any = "",
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Value:
    """Mind the default: `tensor_b` is (batch, columns, depth)."""
    return matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)


def per_channel(parameter: Operand, data: Value, axis: int, name: str) -> Value:
    """One number for each position along an axis of `data`, shaped to broadcast against it."""
    extent = data.shape[axis]
    value = expression(parameter, data.dtype, [extent])
    require(value.shape == (extent,), f"axis {axis} has extent {extent}, but {name} is {value!r}")
    return reshape(value, [extent, *[1] * (data.rank - 1 - axis)])


@op
def bias_add(data: Operand, bias: Operand, axis: int = 1) -> Value:
    x = expression(data)
    return x + per_channel(bias, x, one_axis(axis, x.rank), "the bias")
