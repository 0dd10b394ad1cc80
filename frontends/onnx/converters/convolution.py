"""Convolutions."""

import math
from collections.abc import Sequence
from typing import Any

from ....dialects.graph import Value, const, contractions, indexed
from ....dialects.graph.subscript import Span, greater
from ....dialects.graph.window import counts, windows
from ....errors import require
from ....runtime.demands import demand
from ....runtime.extents import Size, product
from ...common.arranging import along, broadcast_to, positions, reshape, select
from ...common.transposed_conv import phased_conv
from ..conversion import Node
from ..registry import converter, sharing_attributes


def padding(auto_pad: str, pads: Sequence[int]) -> Sequence[int] | str:
    """ONNX's two attributes as the graph's one."""
    if auto_pad in ("NOTSET", ""):
        return pads
    require(auto_pad in ("VALID", "SAME_UPPER", "SAME_LOWER"), f'"{auto_pad}" is no auto_pad')
    require(not any(pads), f"it has both pads and auto_pad={auto_pad}. Remove one.")
    return () if auto_pad == "VALID" else auto_pad.lower()


def check_kernel(weight: Value, kernel_shape: Sequence[int]) -> None:
    fits = not kernel_shape or tuple(kernel_shape) == weight.shape[2:]
    require(fits, f"kernel_shape is {tuple(kernel_shape)}, but the weight is {weight.shape}")


def add_bias(result: Value, bias: Value | None) -> Value:
    return result if bias is None else result + along(bias, 1, result)


def convolve(
    data: Value,
    weight: Value,
    out_dtype: str = "",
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
        data,
        weight,
        strides=strides,
        dilations=dilations,
        pads=padding(auto_pad, pads),
        groups=group,
        out_dtype=out_dtype,
    )


@converter("Conv")
@sharing_attributes(convolve)
def conv(node: Node, data: Value, weight: Value, bias: Value | None = None, **window: Any) -> Value:
    return add_bias(convolve(data, weight, **window), bias)


def _transposed_margins(natural: Size, wanted: Size, auto_pad: str) -> tuple[Size, Size]:
    """What to crop from the two ends of an axis. One that is too short grows at its end."""
    excess = greater(natural - wanted, 0)
    before = excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2
    return before, natural - wanted - before


@converter("ConvTranspose")
def conv_transpose(
    node: Node,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[Size] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    check_kernel(weight, kernel_shape)
    require(data.rank == weight.rank >= 3, "the input and the weight need one rank, of at least 3")
    image, rank = data.shape[2:], data.rank - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    extra, given = output_padding or [0] * rank, padding(auto_pad, pads)
    fits = len(strides) == len(dilations) == len(extra) == rank and len(pads) in (0, 2 * rank)
    require(fits, f"its strides, dilations and pads are not those of {rank} spatial axes")
    require(min(*strides, *dilations) > 0, "its strides and dilations must be positive")
    if isinstance(given, str) and not output_shape:
        output_shape = [extent * stride for extent, stride in zip(image, strides, strict=True)]
    kept = []
    for axis, extent in enumerate(image):
        span = (weight.shape[2 + axis] - 1) * dilations[axis] + 1
        natural = (extent - 1) * strides[axis] + span + extra[axis]
        margins: tuple[Size, Size] = (pads[axis], pads[rank + axis]) if pads else (0, 0)
        if output_shape:
            margins = _transposed_margins(natural, output_shape[axis - rank], auto_pad)
        before, after = margins
        demand(natural > before + after, f"its pads leave nothing of spatial axis {axis}")
        kept.append(Span(before, natural - before - after))
    return add_bias(phased_conv(data, weight, strides, dilations, group, kept), bias)


@converter("Col2Im")
def col2im(
    node: Node,
    columns: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Add each block into a padded image, and crop that."""
    image, kernel = node.sizes(image_shape), node.ints(block_shape)
    geometry, taps = windows(image, kernel, strides, dilations, pads), math.prod(kernel)
    (batch, rows, blocks), rank = columns.shape, len(image)
    fits = rows % taps == 0 and blocks == product(counts(geometry))
    require(fits, f"columns of shape {columns.shape} are not the blocks of such an image")
    padded = [window.padded for window in geometry]
    places = const(0, "int64")
    for axis, window in enumerate(geometry):
        tap = positions(window.kernel, 2 * rank - axis - 1) * window.dilation
        start = positions(window.count, rank - axis - 1) * window.stride
        places = places * padded[axis] + tap + start
    planes = [batch, rows // taps]
    updates = reshape(columns, [*planes, taps * blocks])
    places = broadcast_to(reshape(places, [taps * blocks]), updates.shape)
    blank = broadcast_to(const(0, columns.dtype), [*planes, product(padded)])
    total = indexed.scatter_elements(blank, places, updates, axis=2, combine="add")
    inside = {axis: Span(w.before, w.size) for axis, w in enumerate(geometry, 2)}
    return select(reshape(total, planes + padded), inside)
