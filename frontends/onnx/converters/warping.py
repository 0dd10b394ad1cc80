"""Ops that read an image at places that come from data."""

import math
from collections.abc import Sequence

import numpy as np

from ....dialects.graph import Value, const, contractions, numeric, sampling
from ....dialects.graph import elementwise as ops
from ....dialects.graph.resizing import cubic
from ....dialects.graph.value import from_sizes
from ....dialects.graph.window import counts, windows
from ....errors import require
from ....runtime.extents import product
from ...common.arranging import broadcast_to, concat, positions, reshape
from ..conversion import Node
from ..registry import converter
from .convolution import add_bias, check_kernel
from .precision import in_float32


def _taps(at: Value, mode: str) -> tuple[Value, Value]:
    """The pixels around each of (batch, points, 1) places along one axis, and their weights."""
    if mode == "nearest":
        return ops.round_(at), broadcast_to(const(1, at.dtype), at.shape)
    reach = 1 if mode == "linear" else 2
    places = ops.floor(at) + const(np.arange(1 - reach, reach + 1), at.dtype)
    distance = abs(places - at)
    if mode == "linear":
        return places, 1 - distance
    return places, ops.where(distance <= 1, *cubic(distance, -0.75))


def _reflected(at: Value, low: float, high: float | Value) -> Value:
    if not isinstance(high, Value) and high == low:
        return at * 0
    reflected = high - abs((at - low) % (2 * (high - low)) - (high - low))
    return ops.where(high == low, 0, reflected) if isinstance(high, Value) else reflected


@converter("GridSample")
def grid_sample(
    node: Node,
    data: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = mode.removeprefix("bi")
    require(mode in ("nearest", "linear", "cubic"), f'"{mode}" is not a mode of sampling')
    require(padding_mode in ("zeros", "border", "reflection"), f'"{padding_mode}" is no padding')
    batch, channels, *image = data.shape
    fits = grid.rank == data.rank and (grid.shape[0], grid.shape[-1]) == (batch, len(image))
    require(fits, f"a grid of shape {grid.shape} does not fit an input of shape {data.shape}")
    exact = "float64" if "float64" in (data.dtype, grid.dtype) else "float32"
    points = reshape(grid.astype(exact), [batch, product(grid.shape[1:-1]), len(image)])
    tables = []
    for axis, extent in enumerate(image):
        size = extent if isinstance(extent, int) else from_sizes(extent, exact)
        low, high = (0.0, size - 1.0) if align_corners else (-0.5, size - 0.5)
        at = (points[:, :, -1 - axis, None] + 1) * ((high - low) / 2) + low
        places, weights = _taps(at, mode)
        if padding_mode == "reflection":
            if mode == "nearest":
                places = ops.round_(_reflected(at, low, high))
            places = _reflected(places, low, high)
        if padding_mode != "zeros":
            places = ops.minimum(ops.maximum(places, 0), extent - 1)
        tables += [places.astype("int32"), weights]
    result = sampling.sample(data.astype(exact), *tables)
    return reshape(result, [batch, channels, *grid.shape[1:-1]]).astype(data.dtype)


@converter("RoiAlign")
@in_float32
def roi_align(
    node: Node,
    data: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    known = coordinate_transformation_mode in ("half_pixel", "output_half_pixel")
    require(known, f'"{coordinate_transformation_mode}" is not a coordinate transformation')
    require(rois.shape[1:] == (4,), f"the regions must be rows of four, not of shape {rois.shape}")
    centred = node.version >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = rois * spatial_scale - (0.5 if centred else 0.0)  # Left, top, right and bottom.
    start, span = corners[:, 1::-1], corners[:, 3:1:-1] - corners[:, 1::-1]
    regions = concat([start, span if centred else ops.maximum(span, 1)], 1)
    size = output_height, output_width
    samples = max(sampling_ratio, 0)
    return sampling.roi_align(data, regions, batch_indices, size=size, samples=samples, mode=mode)


@converter("MaxRoiPool")
def max_roi_pool(
    node: Node, data: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    require(rois.shape[1:] == (5,), f"the regions must be rows of five, not of shape {rois.shape}")
    require(len(pooled_shape) == 2, "pooled_shape needs a height and a width")
    scaled = rois[:, 1:].astype("float32") * spatial_scale  # Left, top, right and bottom.
    whole = scaled.astype("int64").astype("float32")
    corners = ops.where(abs(scaled - whole) >= 0.5, whole + numeric.sign(scaled), whole)
    start, span = corners[:, 1::-1], corners[:, 3:1:-1] - corners[:, 1::-1] + 1
    regions = concat([start, ops.maximum(span, 1)], 1)
    return sampling.roi_pool(data, regions, rois[:, 0].astype("int64"), size=pooled_shape)


@converter("DeformConv")
@in_float32
def deform_conv(
    node: Node,
    data: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """Sample every tap of every window, and then take a 1x1 convolution of the samples."""
    check_kernel(weight, kernel_shape)
    contractions.check_conv(data.shape, weight.shape, group)
    (batch, channels, *image), (outputs, depth, *kernel) = data.shape, map(int, weight.shape)
    geometry = windows(image, kernel, strides, dilations, pads)
    taps, pixels, sets = math.prod(kernel), counts(geometry), batch * offset_group
    wanted = (batch, offset_group * taps * len(image), *pixels)
    require(offset.shape == wanted, f"the offsets must be of shape {wanted}, not {offset.shape}")
    offsets = reshape(offset, [sets, taps, len(image), product(pixels)])
    points = [sets, taps * product(pixels), 1]
    tables = []
    for axis, window in enumerate(geometry):
        tap = np.indices(kernel)[axis].reshape(-1, 1) * window.dilation
        pixel = broadcast_to(positions(window.count, len(image) - 1 - axis), pixels)
        regular = reshape(pixel, [product(pixels)]) * window.stride - window.before + tap
        at = reshape(offsets[:, :, axis] + regular.astype(offset.dtype), points)
        places, weights = _taps(at, "linear")
        if mask is not None and axis == 0:
            weights *= reshape(mask, points)
        tables += [places.astype("int32"), weights]
    samples = sampling.sample(reshape(data, [sets, channels // offset_group, *image]), *tables)
    columns = reshape(samples, [batch, channels * taps, *pixels])
    flat = reshape(weight, [outputs, depth * taps] + [1] * len(image))
    return add_bias(contractions.conv(columns, flat, groups=group), bias)
