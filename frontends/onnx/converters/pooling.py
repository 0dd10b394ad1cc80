"""Pooling over windows, and over whole images."""

from collections.abc import Sequence
from typing import Any

from ....dialects.graph import Value, pooling, reductions
from ..conversion import Node
from ..registry import converter
from .convolution import padding


def _window(
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> dict[str, Any]:
    """The attributes that all pools share, as the graph's."""
    return {
        "kernel": kernel_shape,
        "strides": strides,
        "dilations": dilations,
        "pads": padding(auto_pad, pads),
        "ceil_mode": bool(ceil_mode),
    }


@converter("MaxPool")
def max_pool(node: Node, data: Value, *, storage_order: int = 0, **window: Any) -> Value:
    return pooling.max_pool(data, **_window(**window))


@converter("AveragePool")
def average_pool(node: Node, data: Value, *, count_include_pad: int = 0, **window: Any) -> Value:
    return pooling.avg_pool(data, count_include_pad=bool(count_include_pad), **_window(**window))


@converter("GlobalAveragePool")
def global_average_pool(node: Node, data: Value) -> Value:
    return reductions.mean(data, axes=range(2, data.rank), keepdims=True)


@converter("GlobalMaxPool")
def global_max_pool(node: Node, data: Value) -> Value:
    return reductions.max_(data, axes=range(2, data.rank), keepdims=True)
