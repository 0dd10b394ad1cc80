"""`tvm.relay.testing.dqn`: the deep Q-network for Atari games."""

from collections.abc import Sequence
from typing import Any

from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)


def get_net(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> relay.Function:
    x = relay.var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for number, (channels, size, stride) in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 1):
        window = {"channels": channels, "kernel_size": size, "strides": stride}
        x = layers.conv_bias_relu(x, f"conv{number}", layout, **window)
    x = relay.nn.relu(layers.dense_add_bias(relay.nn.batch_flatten(x), units=512, name="dense1"))
    return layers.network(layers.dense_add_bias(x, units=num_actions, name="dense2"))


def get_workload(
    batch_size: int,
    num_actions: int = 18,
    image_shape: Sequence[int] = (4, 84, 84),
    dtype: str = "float32",
    layout: str = "NCHW",
) -> Any:
    return create_workload(get_net(batch_size, num_actions, image_shape, dtype, layout))
