"""`tvm.relay.testing.squeezenet`: SqueezeNet 1.0 and 1.1."""

from collections.abc import Sequence
from typing import Any

from .....errors import require
from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)

# What each fire module squeezes to. It expands to 8 times as many channels.
_SQUEEZED = 16, 16, 32, 32, 48, 48, 64, 64
# The first layer's channels and size, and the modules that a pool comes before.
_VERSIONS = {"1.0": (96, 7, (1, 4, 8)), "1.1": (64, 3, (1, 3, 5))}


def _conv(x: Any, name: str, channels: int, size: int, stride: int = 1) -> Any:
    window = {"kernel_size": size, "strides": stride, "padding": size // 2}
    return layers.conv_bias_relu(x, name, "NCHW", channels=channels, **window)


def get_net(
    batch_size: int, image_shape: Sequence[int], num_classes: int, version: str, dtype: str
) -> relay.Function:
    require(version in _VERSIONS, f'version is "1.0" or "1.1", not {version!r}')
    channels, size, pooled = _VERSIONS[version]
    x = relay.var("data", shape=(batch_size, *image_shape), dtype=dtype)
    x = _conv(x, "conv1", channels, size, stride=2)
    for number, width in enumerate(_SQUEEZED, 1):
        if number in pooled:
            x = relay.nn.max_pool2d(x, pool_size=3, strides=2)
        x = _conv(x, f"fire{number}_input_conv", width, 1)
        left = _conv(x, f"fire{number}_left_conv", 4 * width, 1)
        right = _conv(x, f"fire{number}_right_conv", 4 * width, 3)
        x = relay.concatenate([left, right], axis=1)
    x = relay.nn.global_avg_pool2d(_conv(relay.nn.dropout(x), "conv_final", num_classes, 1))
    return layers.network(relay.nn.softmax(relay.nn.batch_flatten(x)))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    version: str = "1.0",
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Any:
    return create_workload(get_net(batch_size, image_shape, num_classes, version, dtype))
