"""`tvm.relay.testing.mobilenet`: MobileNet V1."""

from collections.abc import Sequence
from typing import Any

from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)

# Each block's output channels and stride: those that all have, and then the two endings.
_FIRST = (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)
_DEEP = *[(512, 1)] * 5, (1024, 2), (1024, 1)
_SHALLOW = (1024, 2), (1024, 2)


def mobile_net(
    num_classes: int = 1000,
    data_shape: Sequence[int] = (1, 3, 224, 224),
    dtype: str = "float32",
    alpha: float = 1.0,
    is_shallow: bool = False,
    layout: str = "NCHW",
) -> relay.Function:
    """`alpha` scales the number of channels."""
    plain = {"data_layout": layout, "kernel_layout": layers.conv_kernel_layout(layout)}
    depthwise = plain | {"kernel_layout": layers.conv_kernel_layout(layout, is_depthwise=True)}
    window, axis, width = {"kernel_size": 3, "padding": 1}, layout.index("C"), int(32 * alpha)
    x = relay.var("data", shape=data_shape, dtype=dtype)
    x = layers.conv2d(x, name="conv_block_1_conv", channels=width, strides=2, **window, **plain)
    x = layers.norm_relu(x, "conv_block_1_bn")  # Along axis 1 in any layout, as in Relay.
    for number, (channels, stride) in enumerate(_FIRST + (_SHALLOW if is_shallow else _DEEP), 1):
        name = f"separable_conv_block_{number}"
        shape = (width, 1, 3, 3) if layout == "NCHW" else (3, 3, width, 1)
        weight = relay.var(f"{name}_weight", shape=shape, dtype=dtype)
        x = layers.conv2d(
            x, weight, channels=width, groups=width, strides=stride, **window, **depthwise
        )
        x, width = layers.norm_relu(x, f"{name}_bn1", axis=axis), int(channels * alpha)
        x = layers.conv2d(x, name=f"{name}_conv2", channels=width, kernel_size=1, **plain)
        x = layers.norm_relu(x, f"{name}_bn2", axis=axis)
    x = relay.nn.batch_flatten(relay.nn.global_avg_pool2d(x, layout=layout))
    x = relay.nn.dense(x, relay.var("fc_weight"), units=num_classes)
    return layers.network(relay.nn.softmax(relay.nn.bias_add(x, relay.var("fc_bias"))))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Any:
    return create_workload(
        mobile_net(num_classes, (batch_size, *image_shape), dtype, layout=layout)
    )
