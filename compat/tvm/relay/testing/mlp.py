"""`tvm.relay.testing.mlp`: three dense layers."""

from collections.abc import Sequence
from typing import Any

from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)


def get_net(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> relay.Function:
    x = relay.nn.batch_flatten(relay.var("data", shape=(batch_size, *image_shape), dtype=dtype))
    for name, units in ("fc1", 128), ("fc2", 64):
        x = relay.nn.relu(layers.dense_add_bias(x, units=units, name=name))
    return layers.network(relay.nn.softmax(layers.dense_add_bias(x, units=num_classes, name="fc3")))


def get_workload(
    batch_size: int,
    num_classes: int = 10,
    image_shape: Sequence[int] = (1, 28, 28),
    dtype: str = "float32",
) -> Any:
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
