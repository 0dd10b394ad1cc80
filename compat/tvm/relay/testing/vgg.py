"""`tvm.relay.testing.vgg`: VGG with 11, 13, 16 or 19 layers."""

from collections.abc import Sequence
from typing import Any

from .....errors import require
from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)

_WIDTHS = 64, 128, 256, 512, 512
# The convolutions at each width, by the number of layers.
_COUNTS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def get_net(
    batch_size: int,
    image_shape: Sequence[int],
    num_classes: int,
    dtype: str,
    num_layers: int = 11,
    batch_norm: bool = False,
) -> relay.Function:
    require(num_layers in _COUNTS, f"num_layers is one of {list(_COUNTS)}, not {num_layers}")
    x = relay.var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for stage, (width, count) in enumerate(zip(_WIDTHS, _COUNTS[num_layers], strict=True), 1):
        for place in (f"{stage}_{n + 1}" for n in range(count)):
            x = layers.conv2d(x, name=f"conv{place}", channels=width, kernel_size=3, padding=1)
            x = relay.nn.bias_add(x, relay.var(f"conv{place}_bias"))
            x = layers.norm_relu(x, f"bn{place}") if batch_norm else relay.nn.relu(x)
        x = relay.nn.max_pool2d(x, pool_size=2, strides=2)
    x = relay.nn.batch_flatten(x)
    for name in "fc6", "fc7":
        x = relay.nn.dropout(relay.nn.relu(layers.dense_add_bias(x, units=4096, name=name)))
    return layers.network(relay.nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc8")))


def get_workload(
    batch_size: int,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
    num_layers: int = 11,
    batch_norm: bool = False,
) -> Any:
    net = get_net(batch_size, image_shape, num_classes, dtype, num_layers, batch_norm)
    return create_workload(net)
