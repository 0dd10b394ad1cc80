"""`tvm.relay.testing.densenet`: Relay's DenseNet, where each layer reads only the last one."""

from collections.abc import Sequence
from typing import Any

from .....errors import require
from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)

# The first layer's channels, the growth rate, and the layers in each block. 69 is as in Relay.
_SIZES = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (69, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


def _norm_conv(x: Any, norm: str, name: str, channels: int, size: int) -> Any:
    window = {"kernel_size": size, "padding": size // 2}
    return layers.conv2d(layers.norm_relu(x, norm), name=name, channels=channels, **window)


def get_workload(
    densenet_size: int = 121,
    classes: int = 1000,
    batch_size: int = 4,
    image_shape: Sequence[int] = (3, 224, 224),
    dtype: str = "float32",
) -> Any:
    require(densenet_size in _SIZES, f"densenet_size is one of {list(_SIZES)}")
    width, growth, counts = _SIZES[densenet_size]
    x = relay.var("data", shape=(batch_size, *image_shape), dtype=dtype)
    x = layers.conv2d(x, name="conv1", channels=width, kernel_size=7, strides=2, padding=3)
    x = relay.nn.max_pool2d(layers.norm_relu(x, "batch1"), pool_size=3, strides=2, padding=1)
    for block, count in enumerate(counts):
        made = []
        for place in (f"{block}_{n}" for n in range(count)):
            x = _norm_conv(x, f"batch_1_{place}", f"conv2d_1_{place}", 4 * growth, 1)
            x = _norm_conv(x, f"batch_2_{place}", f"conv2d_2_{place}", growth, 3)
            made.append(x)
        x = relay.concatenate(made, axis=1)
        if block < len(counts) - 1:
            width = (width + count * growth) // 2
            x = _norm_conv(x, f"batch_t_{block}", f"conv_t_{block}", width, 1)
            x = relay.nn.avg_pool2d(x, pool_size=2, strides=2)
    x = relay.nn.batch_flatten(relay.nn.avg_pool2d(layers.norm_relu(x, "batch2"), pool_size=7))
    return create_workload(layers.network(layers.dense_add_bias(x, units=classes, name="dense")))
