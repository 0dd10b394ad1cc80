"""The layers that FINN and hls4ml leave in a QONNX file: streamlined ones, and channels-last."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....dialects.graph import Value, const, pooling, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.bit_planes import threshold
from ....dialects.graph.patches import patches
from ....dialects.graph.searching import count_reached
from ....errors import require
from ....runtime.demands import demand
from ....runtime.extents import same
from ...common.arranging import move_axis, pad, reshape
from ..conversion import Node
from ..registry import REASONS, UNDECLARED_DOMAINS, converter, sharing_attributes
from .convolution import conv
from .normalisation import batch_normalization
from .pooling import max_pool
from .qonnx import DOMAINS, general

CHANNELS_LAST = ("qonnx.custom_op.channels_last", "finn.custom_op.channels_last")
# Comparing a vector with this many thresholds is quicker than bisecting for each lane.
_MOST_COMPARED = 15

UNDECLARED_DOMAINS.update(CHANNELS_LAST)
REASONS[DOMAINS[0], "GenericPartition"] = REASONS["finn.custom_op.fpgadataflow", "*"] = (
    "it belongs to an FPGA build; compile the file from before the conversion to hardware layers"
)


def _channels_first(body: Callable[[Value], Value], data: Value) -> Value:
    require(data.rank >= 2, f"an input of shape {data.shape} has no channels")
    return move_axis(body(move_axis(data, -1, 1)), 1, -1)


@sharing_attributes(conv)
def _conv(
    node: Node, data: Value, weight: Value, bias: Value | None = None, **window: Any
) -> Value:
    return _channels_first(lambda x: conv(node, x, move_axis(weight, -1, 1), bias, **window), data)


@general("MaxPoolNHWC")
def _max_pool(node: Node, data: Value, **window: Any) -> Value:
    return _channels_first(lambda x: max_pool(node, x, **window)[0], data)


@sharing_attributes(batch_normalization)
def _batch_norm(
    node: Node,
    data: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    **settings: Any,
) -> Value:
    statistics = scale, bias, mean, variance
    return _channels_first(lambda x: batch_normalization(node, x, *statistics, **settings)[0], data)


for _domain in CHANNELS_LAST:
    converter("Conv", domain=_domain)(_conv)
    converter("MaxPool", domain=_domain)(_max_pool)
    converter("BatchNormalization", domain=_domain)(_batch_norm)


def _channel_axis(data: Value, thresholds: Value, layout: str) -> int:
    """With no layout, three axes are NWC. Older files mean NCW, so the shapes may overrule that."""
    if not layout and data.rank == 3 and same(data.shape[2], thresholds.shape[0]):
        return 2
    return min(layout.index("C") if "C" in layout else 1, data.rank - 1)


@general("MultiThreshold")
def multi_threshold(
    node: Node,
    data: Value,
    thresholds: Value,
    *,
    data_layout: str = "",
    out_bias: float = 0.0,
    out_dtype: str = "",
    out_scale: float = 1.0,
) -> Value:
    """How many of its channel's thresholds each element reaches. One row may serve all channels."""
    require(data.rank and thresholds.rank == 2, "it needs channels, and a matrix of thresholds")
    rows, count = map(int, thresholds.shape)
    axis = _channel_axis(data, thresholds, data_layout)
    if rows != 1:
        misfit = f"axis {axis} has {data.shape[axis]} channels, but {rows} have thresholds"
        demand(data.shape[axis] == rows, f"{misfit}. Check its data_layout.")
    exact = np.result_type(data.dtype, thresholds.dtype, "float32").name
    x, shape = data.astype(exact), [rows, *[1] * (data.rank - axis - 1)] if rows != 1 else []
    if not count or not node.is_constant(thresholds):
        reached = x[..., None] >= reshape(thresholds.astype(exact), [*shape, count])
        codes = reductions.sum_(reached.astype("int32"), axes=[-1])
    else:
        limits = np.sort(node.array(thresholds).astype(exact)).reshape(*shape, count)
        if count <= _MOST_COMPARED:
            codes = threshold(x, 1, *map(const, np.moveaxis(limits, -1, 0)))
        else:
            codes = count_reached(x, limits)
    result = codes.astype(exact) if out_scale == 1 else codes.astype(exact) * out_scale
    return (result + out_bias if out_bias else result).astype(data.dtype)


def _each(given: int | Sequence[int], count: int) -> Sequence[int]:
    """Older files give one number for all the axes."""
    return [given] * count if isinstance(given, int) else given


@general("Im2Col")
def im2col(
    node: Node,
    data: Value,
    *,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int],
    depthwise: int = 0,
    dilations: int | Sequence[int] = 1,
    input_shape: str = "",
    pad_amount: int | Sequence[int] = 0,
    pad_value: int = 0,
) -> Value:
    """`depthwise` is a hint for hardware, and changes no result."""
    require(data.rank == 4, f"it needs an NHWC image, not the shape {data.shape}")
    pads = _each(pad_amount, 4)
    require(len(pads) == 4 and min(pads) >= 0, "its pad_amount must be 4 numbers from 0 up")
    if pad_value:
        data, pads = pad(data, {1: (pads[0], pads[2]), 2: (pads[1], pads[3])}, pad_value), ()
    kernel, strides = _each(kernel_size, 2), _each(stride, 2)
    return patches(data, kernel=kernel, strides=strides, dilations=_each(dilations, 2), pads=pads)


@general("XnorPopcountMatMul")
def xnor_popcount_matmul(node: Node, a: Value, b: Value) -> Value:
    """How many bits agree: `a * b + (1 - a) * (1 - b)`, arranged so that `a` is used as it is."""
    require(b.rank == 2, f"its second operand must be a matrix, not of shape {b.shape}")
    return a @ (b * 2 - 1) + reductions.sum_(1 - b, axes=[0])


@general("QuantAvgPool2d")
def quant_avg_pool(
    node: Node,
    data: Value,
    *,
    ibits: int,
    kernel: int,
    obits: int,
    stride: int,
    data_layout: str = "NCHW",
    signed: int = 0,
) -> Value:
    """A window's sum, shifted down so that the greatest possible one has `obits`."""
    require(data_layout in ("NCHW", "NHWC"), f'its data_layout cannot be "{data_layout}"')
    require(1 <= ibits <= 64 and 1 <= obits <= 64, "its bit widths must be from 1 to 64")

    def pooled(x: Value) -> Value:
        mean = pooling.avg_pool(x, kernel=[kernel] * 2, strides=[stride] * 2)
        shift = max(((2**ibits - 1) * kernel**2).bit_length() - obits, 0)
        return ops.floor(ops.round_(mean * kernel**2) * 2.0**-shift)

    return pooled(data) if data_layout == "NCHW" else _channels_first(pooled, data)


@general("DebugMarker")
def debug_marker(node: Node, data: Value, *, export_debug_name: str = "") -> Value:
    return data
