"""`tvm.relay.testing.resnet`: ResNet with pre-activation, for images or for clips."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .....errors import require
from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)

_KERNEL_LAYOUTS = {"NCHW": "OIHW", "NHWC": "HWIO", "NCDHW": "OIDHW", "NDHWC": "DHWIO"}
# The units in each stage, by the number of layers.
_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}
# Up to these heights a network has three stages, and starts without shrinking the image.
_THREE_STAGES, _SMALL_START = 28, 32


def _conv(x: Any, name: str, layout: str, channels: int, size: Any, stride: Any = 1) -> Any:
    layer = layers.conv3d if "D" in layout else layers.conv2d
    window = {"kernel_size": size, "strides": stride, "padding": np.floor_divide(size, 2)}
    layouts = {"data_layout": layout, "kernel_layout": _KERNEL_LAYOUTS[layout]}
    return layer(x, name=name, channels=channels, **window, **layouts)


def _norm(x: Any, name: str, layout: str, scale: bool = True) -> Any:
    axis = 1 if "D" in layout else layout.index("C")  # For clips, Relay's is 1 in any layout.
    return layers.batch_norm_infer(x, name=name, epsilon=2e-5, axis=axis, scale=scale)


def _unit(x: Any, name: str, layout: str, width: int, stride: int | None, is_narrow: bool) -> Any:
    """A stage's first unit has a stride, and a convolution on its shortcut."""
    narrow = [(width // 4, 1), (width // 4, 3), (width, 1)]
    y = shortcut = x
    for number, (channels, size) in enumerate(narrow if is_narrow else [(width, 3)] * 2, 1):
        y = relay.nn.relu(_norm(y, f"{name}_bn{number}", layout))
        if stride:
            shortcut = _conv(y, f"{name}_sc", layout, width, 1, stride)
        y, stride = _conv(y, f"{name}_conv{number}", layout, channels, size, stride or 1), None
    return y + shortcut


def _height(data_shape: Sequence[int], layout: str) -> int:
    fits = layout in _KERNEL_LAYOUTS and len(layout) == len(data_shape)
    require(fits, f"the layout {layout!r} does not suit an input of shape {tuple(data_shape)}")
    return data_shape[layout.index("H")]


def resnet(
    units: Sequence[int],
    num_stages: int,
    filter_list: Sequence[int],
    num_classes: int,
    data_shape: Sequence[int],
    bottle_neck: bool = True,
    layout: str = "NCHW",
    dtype: str = "float32",
) -> relay.Function:
    """`filter_list` has the first layer's channels, and then each stage's."""
    fits = len(units) == num_stages < len(filter_list)
    require(fits, f"{num_stages} stages need as many units, and one more in filter_list")
    is_small, is_clip = _height(data_shape, layout) <= _SMALL_START, "D" in layout
    x = _norm(relay.var("data", shape=data_shape, dtype=dtype), "bn_data", layout, scale=False)
    if is_small:
        x = _conv(x, "conv0", layout, filter_list[0], 3)
    else:
        size, stride = ((3, 7, 7), (1, 2, 2)) if is_clip else (7, 2)
        x = _conv(x, "conv0", layout, filter_list[0], size, stride)
        x = relay.nn.relu(_norm(x, "bn0", layout))
        if not is_clip:
            x = relay.nn.max_pool2d(x, pool_size=3, strides=2, padding=1, layout=layout)
    for stage, count in enumerate(units, 1):
        for unit in range(1, count + 1):
            step = min(stage, 2) if unit == 1 else None
            x = _unit(x, f"stage{stage}_unit{unit}", layout, filter_list[stage], step, bottle_neck)
    pool = relay.nn.global_avg_pool3d if is_clip else relay.nn.global_avg_pool2d
    x = relay.nn.batch_flatten(pool(relay.nn.relu(_norm(x, "bn1", layout)), layout=layout))
    return layers.network(relay.nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc1")))


def of_depth(
    depth: int, classes: int, data_shape: Sequence[int], layout: str, dtype: str
) -> relay.Function:
    units: Sequence[int]
    if _height(data_shape, layout) <= _THREE_STAGES:
        first, is_narrow = 16, depth >= 164
        count, spare = divmod(depth - 2, 9 if is_narrow else 6)
        rule = "6n + 2 below 164, or 9n + 2 from there on"
        require(count > 0 and not spare, f"for so small an image, num_layers is {rule}")
        units = [count] * 3
    else:
        require(depth in _UNITS, f"num_layers is one of {list(_UNITS)}, not {depth}")
        first, is_narrow, units = 64, depth >= 50, _UNITS[depth]
    widths = [first * 2**stage * (4 if is_narrow else 1) for stage in range(len(units))]
    return resnet(
        units, len(units), [first, *widths], classes, data_shape, is_narrow, layout, dtype
    )


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> relay.Function:
    return of_depth(num_layers, num_classes, (batch_size, *image_shape), layout, dtype)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> Any:
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
