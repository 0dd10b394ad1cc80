"""Converters of convolutions, pooling, normalisation, matrix products and resizing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...dialects.graph import Value
from ...dialects.graph.subscript import Span
from ...dialects.graph.window import windows
from ...errors import require
from ...runtime.extents import Size, is_open, maximum
from .. import builder as b
from ..builder.nn.windows import pads
from ..builder.shaping import reordered
from ..common import resizing
from ..common.transposed_conv import phased_conv
from .converter import CONVERTERS, Attributes, converts, numbers
from .simplify import DILATED


class _Window:
    """The attributes that convolutions and pools share. Each lists all axes, in `layout` order."""

    def __init__(self, attribute: Attributes, rank: int) -> None:
        self.letters = "DHW"[-rank:]
        self.layout = attribute.choice("data_format", f"N{self.letters}C", f"NC{self.letters}")
        self._attribute = attribute

    def of(self, values: Sequence[Any]) -> list[Any]:
        """The entries for the spatial axes."""
        count = len(self.layout)
        require(len(values) == count, f"{self.layout} needs {count} entries, not {tuple(values)}")
        return [values[self.layout.index(letter)] for letter in self.letters]

    def spatial(self, name: str, values: Sequence[int] | None = None, idle: int = 1) -> list[int]:
        if values is None:
            values = self._attribute(name, [idle] * len(self.layout))
        entries = self.of(values)
        others = [values[self.layout.index(letter)] for letter in "NC"]
        require(others == [idle] * 2, f"{name} must be {idle} for the batch and the channels")
        return entries

    def padding(self) -> str | list[int]:
        kind = self._attribute.choice("padding", "VALID", "SAME", "EXPLICIT")
        explicit = self._attribute("explicit_paddings", ())
        if kind != "EXPLICIT":
            require(not explicit, f"explicit_paddings do not go with {kind} padding")
            return str(kind)
        return [n for side in (0, 1) for n in self.spatial("the padding", explicit[side::2], 0)]


def _convolve(op: str, attribute: Attributes, x: Value, weight: Value, **changes: Any) -> Value:
    window = _Window(attribute, 3 if op == "Conv3D" else 2)
    channels = x.shape[window.layout.index("C")]
    if op == "DepthwiseConv2dNative":
        require(weight.shape[2] == channels, f"{weight!r} is not a filter for {channels} channels")
        weight = b.reshape(weight, [0, 0, 1, -1])
    settings = {
        "strides": window.spatial("strides"),
        "dilation": window.spatial("dilations"),
        "padding": window.padding(),
        "groups": 1 if is_open(channels) else max(int(channels // weight.shape[-2]), 1),
        "data_layout": window.layout,
        "kernel_layout": f"{window.letters}IO",
    }
    # The builder would read any other depthwise shape as Relay's, and not refuse it.
    fits = settings["groups"] * weight.shape[-2] == channels
    require(fits, f"the input has {channels} channels, but the filter has {weight.shape[-2]}")
    return (b.nn.conv3d if op == "Conv3D" else b.nn.conv2d)(x, weight, **settings | changes)


CONVERTERS.update(
    {op: partial(_convolve, op) for op in ("Conv2D", "Conv3D", "DepthwiseConv2dNative")}
)


@converts(DILATED)
def _dilated(attribute: Attributes, x: Value, weight: Value, *settings: Value) -> Value:
    op = attribute("op")
    block, paddings, last_block, crops = map(numbers, settings)
    pairs = zip(paddings, crops, strict=False)
    net = [pad[side] - crop[side] for pad, crop in pairs for side in (0, 1)]
    if (
        block == last_block
        and len(net) == 2 * len(block) == 2 * (x.rank - 2)
        and all(n >= 0 for n in net)
    ):
        return _convolve(op, attribute, x, weight, dilation=block, padding=net[::2] + net[1::2])
    convolved = _convolve(op, attribute, b.nn.space_to_batch_nd(x, block, paddings), weight)
    return b.nn.batch_to_space_nd(convolved, last_block, crops)


def transposed_conv(
    x: Value, weight: Value, sizes: Sequence[Size], *, groups: int, **window: Any
) -> Value:
    """The gradient of the convolution that takes an image of these sizes to `x`, channels first."""
    forward = windows(sizes, weight.shape[2:], **window)
    fits = [w.count for w in forward] == [*x.shape[2:]]
    require(fits, f"no convolution takes an image of {tuple(sizes)} to {x.shape[2:]}")
    strides, dilations = [w.stride for w in forward], [w.dilation for w in forward]
    kept = [Span(w.before, w.size) for w in forward]
    return phased_conv(x, weight, strides, dilations, groups, kept)


def _transposed(rank: int, attribute: Attributes, shape: Value, weight: Value, x: Value) -> Value:
    window, wanted = _Window(attribute, rank), numbers(shape)
    channels = wanted[window.layout.index("C")] if len(wanted) > rank else weight.shape[-2]
    logical = f"NC{window.letters}"
    y = transposed_conv(
        reordered(x, window.layout, logical),
        reordered(weight, f"{window.letters}OI", f"IO{window.letters}"),
        wanted if len(wanted) == rank else window.of(wanted),
        groups=int(channels // weight.shape[-2]),
        strides=window.spatial("strides"),
        dilations=window.spatial("dilations"),
        pads=pads(window.padding(), rank),
    )
    y = reordered(y, logical, window.layout)
    require(len(wanted) == rank or list(y.shape) == wanted, f"the result is {y!r}, not {wanted}")
    return y


CONVERTERS.update(
    Conv2DBackpropInput=partial(_transposed, 2), Conv3DBackpropInputV2=partial(_transposed, 3)
)


def _pool(
    pool: Callable[..., Value],
    rank: int,
    attribute: Attributes,
    x: Value,
    ksize: Value | None = None,
    strides: Value | None = None,
) -> Value:
    window = _Window(attribute, rank)
    kernel = window.spatial("ksize", attribute("ksize") if ksize is None else numbers(ksize))
    steps = window.spatial("strides", None if strides is None else numbers(strides))
    return pool(x, kernel, steps, padding=window.padding(), layout=window.layout)


CONVERTERS.update(
    AvgPool=partial(_pool, b.nn.avg_pool2d, 2),
    AvgPool3D=partial(_pool, b.nn.avg_pool3d, 3),
    MaxPool=partial(_pool, b.nn.max_pool2d, 2),
    MaxPoolV2=partial(_pool, b.nn.max_pool2d, 2),
    MaxPool3D=partial(_pool, b.nn.max_pool3d, 3),
)


@converts("BiasAdd", "BiasAddV1")
def _bias_add(attribute: Attributes, x: Value, bias: Value) -> Value:
    channels_last = attribute.choice("data_format", "NHWC", "NCHW") == "NHWC"
    return b.nn.bias_add(x, bias, -1 if channels_last else 1)


@converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(
    attribute: Attributes, x: Value, gamma: Value, beta: Value, mean: Value, variance: Value
) -> list[Value]:
    """With `is_training`, the statistics are the batch's own. It gives the running ones too."""
    share = attribute("exponential_avg_factor", 1.0)
    layout = attribute.choice("data_format", "NHWC", "NCHW", "NDHWC", "NCDHW")
    axis = 1 if layout.startswith("NC") else -1
    running = [mean, variance]
    if attribute("is_training", True):
        wide, count = x.astype(gamma.dtype), x.size // maximum(x.shape[axis], 1)
        mean, variance = b.mean(wide, axis, exclude=True), b.variance(wide, axis, exclude=True)
        own = [mean, variance * count / maximum(count - 1, 1)]
        pairs = zip(running, own, strict=True)
        running = own if share == 1 else [old * (1 - share) + new * share for old, new in pairs]
    y = b.nn.batch_norm(x, gamma, beta, mean, variance, axis, attribute("epsilon", 1e-4))[0]
    return [y, *running]


@converts("LRN")
def _lrn(attribute: Attributes, x: Value) -> Value:
    size = 2 * attribute("depth_radius", 5) + 1
    alpha = attribute("alpha", 1.0) * size
    return b.nn.lrn(x, size, -1, attribute("bias", 1.0), alpha, attribute("beta", 0.5))


@converts("MatMul")
def _matmul(attribute: Attributes, x: Value, y: Value) -> Value:
    swaps = attribute("transpose_a", False), attribute("transpose_b", False)
    return b.nn.matmul(x, y, None, "", *swaps)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(attribute: Attributes, x: Value, y: Value) -> Value:
    swaps = attribute("adj_x", False), attribute("adj_y", False)
    return b.nn.matmul(x, y, None, attribute("Tout", ""), *swaps)


def _coordinates(attribute: Attributes) -> str:
    corners, centres = attribute("align_corners", False), attribute("half_pixel_centers", False)
    require(not (corners and centres), "align_corners and half_pixel_centers cannot both be set")
    if corners:
        return "align_corners"
    return "half_pixel" if centres else "asymmetric"


@converts("ResizeBilinear")
def _resize_bilinear(attribute: Attributes, x: Value, size: Value) -> Value:
    mode = _coordinates(attribute)
    return b.image.resize2d(
        x.astype("float32"), attribute.walk.sizes(size), None, "NHWC", "linear", mode
    )


@converts("ResizeNearestNeighbor")
def _resize_nearest(attribute: Attributes, x: Value, size: Value) -> Value:
    mode = _coordinates(attribute)
    require(x.rank == 4, f"the input needs 4 axes, not {x!r}")
    for axis, count in zip((1, 2), attribute.walk.sizes(size), strict=True):
        centre = 0.5 if mode == "half_pixel" else 0.0
        x = resizing.nearest_in_float32(
            x, axis, count, centre=centre, aligns=mode == "align_corners"
        )
    return x
