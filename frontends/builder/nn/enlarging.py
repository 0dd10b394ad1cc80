"""Layers that make an image larger: transposed convolutions and upsampling."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....dialects.element import dtype_name
from ....dialects.graph import Value
from ....dialects.graph.subscript import Span
from ....errors import require
from ....runtime.demands import demand
from ...common.resizing import scaled
from ...common.transposed_conv import phased_conv
from .. import image
from ..calls import Numbers, Operand, expression, op, sizes_of, whole_number, whole_numbers
from ..shaping import reordered
from .contractions import filters
from .windows import both_ends, spatial_letters


def _transposed(rank: int) -> Callable[..., Value]:
    logical, filter_order = "NC" + spatial_letters(rank), "IO" + spatial_letters(rank)

    def conv_transpose(
        data: Operand,
        weight: Operand,
        strides: Numbers = 1,
        padding: Numbers = 0,
        dilation: Numbers = 1,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Numbers | None = None,
        data_layout: str = logical,
        kernel_layout: str = filter_order,
        out_layout: str = "",
        output_padding: Numbers = 0,
        out_dtype: Any = "",
    ) -> Value:
        """`padding` crops the result, and `output_padding` lengthens its ends."""
        x = reordered(expression(data), data_layout, logical, "data_layout")
        groups = whole_number(groups, "groups")
        steps = whole_numbers(strides, "strides", rank)
        gaps = whole_numbers(dilation, "dilation", rank)
        require(min(groups, *steps, *gaps) > 0, "groups, strides and dilation must be positive")
        extents = None if channels is None else (x.shape[1], channels // groups)
        w = filters(weight, x.dtype, kernel_layout, filter_order, extents, kernel_size)
        made = w.shape[1] * groups
        require(channels in (None, made), f"channels is {channels}, but the weight makes {made}")
        crops = both_ends(padding, rank)
        extra = sizes_of(output_padding, "output_padding", rank)
        require(all(amount >= 0 for amount in (*crops, *extra)), "padding cannot be negative")
        kept = []
        for i in range(rank):
            span = (w.shape[2 + i] - 1) * gaps[i] + 1
            whole = (x.shape[2 + i] - 1) * steps[i] + span + extra[i]
            kept.append(Span(crops[i], whole - crops[i] - crops[rank + i]))
            demand(kept[-1].count > 0, "the padding leaves nothing of the result")
        if out_dtype and np.can_cast(x.dtype, dtype_name(out_dtype)):
            x, w = x.astype(out_dtype), w.astype(out_dtype)
        y = phased_conv(x, w, steps, gaps, groups, kept).astype(out_dtype or x.dtype)
        return reordered(y, logical, out_layout or data_layout, "out_layout")

    return op(conv_transpose, f"conv{rank}d_transpose")


conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed, (1, 2, 3))


def _upsampled(
    data: Operand, scales: Sequence[float], layout: str, method: str, mode: str
) -> Value:
    x, rank = expression(data), len(scales)
    extents = reordered(x, layout, "NC" + spatial_letters(rank)).shape[2:]
    size = [scaled(extent, scale, 0.5) for extent, scale in zip(extents, scales, strict=True)]
    resize = image.resize2d if rank == 2 else image.resize3d
    return resize(x, size, None, layout, method.removeprefix("bi").removeprefix("tri"), mode)


@op
def upsampling(
    data: Operand,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Value:
    """The methods are "nearest_neighbor", "bilinear" and "bicubic"."""
    mode = "align_corners" if align_corners else "asymmetric"
    return _upsampled(data, [scale_h, scale_w], layout, method, mode)


@op
def upsampling3d(
    data: Operand,
    scale_d: float = 1,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Value:
    scales = [scale_d, scale_h, scale_w]
    return _upsampled(data, scales, layout, method, coordinate_transformation_mode)
