"""`tvm.relay.testing.resnet_3d`: ResNet for video clips."""

from collections.abc import Sequence
from typing import Any

from ... import relay
from ...names import lacking
from .init import create_workload
from .resnet import of_depth

__getattr__ = lacking(__name__)


def get_net(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Sequence[int] = (3, 16, 112, 112),
    layout: str = "NCDHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> relay.Function:
    return of_depth(num_layers, num_classes, (batch_size, *image_shape), layout, dtype)


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Sequence[int] = (3, 16, 112, 112),
    layout: str = "NCDHW",
    dtype: str = "float32",
    **kwargs: Any,
) -> Any:
    return create_workload(get_net(batch_size, num_classes, num_layers, image_shape, layout, dtype))
