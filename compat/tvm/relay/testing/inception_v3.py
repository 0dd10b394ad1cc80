"""`tvm.relay.testing.inception_v3`: Inception V3, for 299x299 images."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ... import relay
from ...names import lacking
from . import layers
from .init import create_workload

__getattr__ = lacking(__name__)


class _Conv(NamedTuple):
    """It keeps the image's size, unless it has a stride or is not `padded`."""

    channels: int
    size: tuple[int, int] = (1, 1)
    stride: int = 1
    padded: bool = True


_3X3, _ROW, _COLUMN = (3, 3), (1, 7), (7, 1)


def _conv(x: Any, name: str, layer: _Conv) -> Any:
    padding = [n // 2 for n in layer.size] if layer.padded and layer.stride == 1 else 0
    window = {"kernel_size": layer.size, "strides": layer.stride, "padding": padding}
    x = layers.conv2d(x, name=f"{name}_conv1", channels=layer.channels, **window)
    return layers.norm_relu(x, f"{name}_bn", epsilon=2e-5, scale=False)


def _numbered(name: str, number: int) -> str:
    return f"{name}_{number}" if number else name


def _tower(x: Any, name: str, *convs: _Conv) -> Any:
    for number, layer in enumerate(convs):
        x = _conv(x, _numbered(f"{name}_conv", number), layer)
    return x


def _mean(x: Any, size: int = 3, padding: int = 1) -> Any:
    return relay.nn.avg_pool2d(x, pool_size=size, padding=padding, count_include_pad=True)


def _halved(x: Any) -> Any:
    return relay.nn.max_pool2d(x, pool_size=3, strides=2)


def _square(x: Any, name: str, pooled: int) -> list[Any]:
    return [
        _tower(x, name, _Conv(64)),
        _tower(x, f"{name}_tower", _Conv(48), _Conv(64, (5, 5))),
        _tower(x, f"{name}_tower_1", _Conv(64), _Conv(96, _3X3), _Conv(96, _3X3)),
        _tower(_mean(x), f"{name}_tower_2", _Conv(pooled)),
    ]


def _first_reduction(x: Any, name: str) -> list[Any]:
    return [
        _tower(x, name, _Conv(384, _3X3, 2)),
        _tower(x, f"{name}_tower", _Conv(64), _Conv(96, _3X3), _Conv(96, _3X3, 2)),
        _halved(x),
    ]


def _crossed(x: Any, name: str, width: int) -> list[Any]:
    point, row, column = _Conv(width), _Conv(width, _ROW), _Conv(width, _COLUMN)
    return [
        _tower(x, name, _Conv(192)),
        _tower(x, f"{name}_tower", point, row, _Conv(192, _COLUMN)),
        _tower(x, f"{name}_tower_1", point, column, row, column, _Conv(192, _ROW)),
        _tower(_mean(x), f"{name}_tower_2", _Conv(192)),
    ]


def _second_reduction(x: Any, name: str) -> list[Any]:
    crossed = _Conv(192), _Conv(192, _ROW), _Conv(192, _COLUMN)
    return [
        _tower(x, f"{name}_tower", _Conv(192), _Conv(320, _3X3, 2)),
        _tower(x, f"{name}_tower_1", *crossed, _Conv(192, _3X3, 2)),
        _halved(x),
    ]


def _forked(x: Any, name: str, takes_mean: bool) -> list[Any]:
    parts = [_tower(x, name, _Conv(320))]
    for tower, convs in ("tower", [_Conv(384)]), ("tower_1", [_Conv(448), _Conv(384, _3X3)]):
        trunk = _tower(x, f"{name}_{tower}", *convs)
        parts.append(_conv(trunk, f"{name}_{tower}_mixed_conv", _Conv(384, (1, 3))))
        parts.append(_conv(trunk, f"{name}_{tower}_mixed_conv_1", _Conv(384, (3, 1))))
    pooled = _mean(x) if takes_mean else relay.nn.max_pool2d(x, pool_size=3, padding=1)
    return [*parts, _tower(pooled, f"{name}_tower_2", _Conv(192))]


_STEM = (
    _Conv(32, _3X3, 2),
    _Conv(32, _3X3, padded=False),
    _Conv(64, _3X3),
    _Conv(80),
    _Conv(192, _3X3, padded=False),
)
_BLOCKS: list[Callable[[Any, str], list[Any]]] = [
    *(partial(_square, pooled=width) for width in (32, 64, 64)),
    _first_reduction,
    *(partial(_crossed, width=width) for width in (128, 160, 160, 192)),
    _second_reduction,
    *(partial(_forked, takes_mean=choice) for choice in (True, False)),
]


def get_net(
    batch_size: int, num_classes: int, image_shape: Sequence[int], dtype: str
) -> relay.Function:
    x = relay.var("data", shape=(batch_size, *image_shape), dtype=dtype)
    for number, layer in enumerate(_STEM):
        x = _conv(x, _numbered("conv", number), layer)
        if number in (2, 4):
            x = _halved(x)
    for number, block in enumerate(_BLOCKS):
        x = relay.concatenate(block(x, _numbered("mixed", number)), axis=1)
    x = relay.nn.batch_flatten(_mean(x, size=8, padding=0))
    x = layers.dense_add_bias(x, bias=relay.var("fc2_bias"), units=num_classes, name="fc1")
    return layers.network(relay.nn.softmax(x))


def get_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    image_shape: Sequence[int] = (3, 299, 299),
    dtype: str = "float32",
) -> Any:
    return create_workload(get_net(batch_size, num_classes, image_shape, dtype))
