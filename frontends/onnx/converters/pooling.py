"""Pooling over windows, and over whole images."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ....dialects.graph import Value, const, indexed, pooling, reductions, sampling
from ....dialects.graph import elementwise as ops
from ....dialects.graph.subscript import Span, greater
from ....dialects.graph.window import Window, windows
from ....errors import Error, require
from ....runtime.extents import Size, product
from ...common.arranging import broadcast_to, reshape, select
from ..conversion import Node
from ..registry import converter
from .convolution import padding
from .precision import in_float32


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
        "ceil_mode": bool(ceil_mode) and auto_pad in ("NOTSET", "", "VALID"),
    }


@converter("MaxPool")
def max_pool(node: Node, data: Value, *, storage_order: int = 0, **window: Any) -> list[Value]:
    settings = _window(**window)
    results = [pooling.max_pool(data, **settings)]
    if node.wants(1):
        results.append(sampling.argmax_pool(data, column_major=bool(storage_order), **settings))
    return results


def _overhang(window: Window) -> Size:
    """How far the last window of ceil mode reaches beyond the padding."""
    end = (window.count - 1) * window.stride + window.span
    return greater(end - window.padded, 0)


def mean_of_whole_windows(data: Value, **window: Any) -> Value:
    """Each window's sum over the kernel's size: the padding counts, and so does any overhang."""
    settings = _window(**window)
    geometry = windows(data.shape[2:], **settings)
    ends = [w.after + _overhang(w) for w in geometry]
    settings |= {"pads": [w.before for w in geometry] + ends, "ceil_mode": False}
    mean = pooling.avg_pool(data, count_include_pad=True, **settings)
    return select(mean, {axis: Span(0, w.count) for axis, w in enumerate(geometry, 2)})


@converter("AveragePool")
def average_pool(node: Node, data: Value, *, count_include_pad: int = 0, **window: Any) -> Value:
    settings = _window(**window)
    result = pooling.avg_pool(data, count_include_pad=bool(count_include_pad), **settings)
    geometry = windows(data.shape[2:], **settings)
    if count_include_pad and any(w.dilation > 1 and _overhang(w) for w in geometry):
        raise Error(
            "a dilated window overhangs the input in ceil mode. With count_include_pad, ONNX's own "
            "tests count the overhang and onnxruntime does not. Make it explicit in `pads`, or "
            "clear count_include_pad."
        )
    return result


@converter("GlobalAveragePool")
def global_average_pool(node: Node, data: Value) -> Value:
    return reductions.mean(data, axes=range(2, data.rank), keepdims=True)


@converter("GlobalMaxPool")
def global_max_pool(node: Node, data: Value) -> Value:
    return reductions.max_(data, axes=range(2, data.rank), keepdims=True)


def _lp_norm(data: Value, p: float, total: Callable[[Value], Value]) -> Value:
    require(p > 0, f"p must be positive, not {p}")
    if p == 2:
        return ops.sqrt(total(data * data))
    return total(abs(data)) if p == 1 else total(abs(data) ** p) ** (1 / p)


@converter("LpPool", since=2)
@in_float32
def lp_pool(node: Node, data: Value, *, p: int = 2, **window: Any) -> Value:
    def total(x: Value) -> Value:
        return mean_of_whole_windows(x, **window) * math.prod(window["kernel_shape"])

    return _lp_norm(data, p, total)


@converter("GlobalLpPool", since=2)
@in_float32
def global_lp_pool(node: Node, data: Value, *, p: int = 2) -> Value:
    return _lp_norm(data, p, lambda x: reductions.sum_(x, axes=range(2, x.rank), keepdims=True))


@converter("LpNormalization")
@in_float32
def lp_normalization(node: Node, data: Value, *, axis: int = -1, p: int = 2) -> Value:
    norm = _lp_norm(data, p, lambda x: reductions.sum_(x, axes=[axis], keepdims=True))
    return data / ops.where(ops.equal(norm, 0), 1, norm)


@converter("MaxUnpool")
def max_unpool(
    node: Node,
    data: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    rank = data.rank - 2
    strides, pads = strides or [1] * rank, pads or [0] * 2 * rank
    axes = zip(data.shape[2:], strides, kernel_shape, pads[:rank], pads[rank:], strict=True)
    image = [(n - 1) * stride + taps - before - after for n, stride, taps, before, after in axes]
    shape = node.sizes(output_shape, [*data.shape[:2], *image])
    blank = broadcast_to(const(0, data.dtype), [product(shape)])
    places, values = reshape(indices, [data.size]), reshape(data, [data.size])
    return reshape(indexed.scatter_elements(blank, places, values), shape)
