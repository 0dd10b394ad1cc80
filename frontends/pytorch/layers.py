"""Convolutions, products, attention, norms, pools and resizing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...dialects.element import FLOATS
from ...dialects.graph import (
    Value,
    const,
    contractions,
    normalisation,
    pooling,
    reductions,
    sampling,
)
from ...dialects.graph import elementwise as ops
from ...dialects.graph.resizing import Filter, Stretch
from ...dialects.graph.value import from_sizes, matrix_product
from ...errors import Error, require
from ...runtime.extents import Size, is_open, product, same
from .. import builder as b
from ..common import attention, einsum, formulas, resizing
from ..common.arranging import along, broadcast_to, common_shape, reshape
from ..common.table import Converter
from .arithmetic import scaled
from .converter import Call, convert_each, converts

TRAINING = "it is in training mode. Call `.eval()` on the module before it is exported or compiled."
# Up to this sum of its height and width, PyTorch resizes to an image by another kernel.
_SMALL_IMAGE = 128


def _each(given: Sequence[int], rank: int) -> list[int]:
    """One number may stand for all the axes."""
    return [*given] * rank if len(given) == 1 else [*given]


def _biased(y: Value, bias: Value | None, axis: int) -> Value:
    return y if bias is None else y + along(bias, axis, y)


@converts("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    *window: Any,
) -> Value:
    strides, pads, dilations, is_transposed, extra, groups = window
    strides, pads, dilations, extra = (
        _each(n, x.rank - 2) for n in (strides, pads, dilations, extra)
    )
    if is_transposed:
        layer = (b.nn.conv1d_transpose, b.nn.conv2d_transpose, b.nn.conv3d_transpose)[x.rank - 3]
        y = layer(x, weight, strides, pads, dilations, groups, output_padding=extra)
    else:
        settings = {"strides": strides, "dilations": dilations, "pads": pads * 2, "groups": groups}
        y = contractions.conv(x, weight, **settings)
    return _biased(y, bias, 1)


@converts("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    y = contractions.dense(x, weight) if weight.rank == 2 else matrix_product(x, weight)
    return y if bias is None else y + bias


@converts("addmm baddbmm")
def _add_product(call: Call, start: Value, x: Value, y: Value, beta: Any, alpha: Any) -> Value:
    """With a `beta` of 0, not even a NaN in `start` counts."""
    result = scaled(call, matrix_product(x, y), alpha)
    return (
        result if isinstance(beta, int | float) and not beta else result + scaled(call, start, beta)
    )


@converts("scaled_dot_product_attention")
def _attention(call: Call, *arguments: Any) -> Value:
    """Any axes before the heads are the batch."""
    *operands, mask, dropout, is_causal, scale, _ = arguments
    require(not dropout, TRAINING)
    rank = max(x.rank for x in operands)
    query, key, value = (b.expand_dims(x, 0, max(rank, 4) - x.rank) for x in operands)
    outer = common_shape(query.shape[:-3], key.shape[:-3])

    def batched(x: Value) -> Value:
        return reshape(broadcast_to(x, [*outer, *x.shape[-3:]]), [product(outer), *x.shape[-3:]])

    if mask is not None and mask.rank > 3 and rank > 4:
        mask = batched(mask)
    if same(query.shape[-3], 1):
        query = broadcast_to(query, [*query.shape[:-3], key.shape[-3], *query.shape[-2:]])
    sight = attention.Sight(mask, ahead=0 if is_causal else None)
    y = attention.attend(batched(query), batched(key), batched(value), sight, scale=scale)
    return reshape(y, [*outer, *y.shape[1:]][-rank:])


def _softmax(op: Callable[..., Value]) -> Converter:
    def convert(call: Call, x: Value, dim: int, *_: Any) -> Value:
        return reshape(op(call.cast(x if x.rank else x[None]), axis=dim), x.shape)

    return convert


@converts("_safe_softmax")
def _safe_softmax(call: Call, x: Value, dim: int) -> Value:
    """A row that is all masked gives zeros."""
    is_masked = reductions.max_(x, axes=[dim], keepdims=True) == -math.inf
    return ops.where(is_masked, 0, normalisation.softmax(call.cast(x), axis=dim))


def _standardised(x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """With the mean and the reciprocal of the deviation."""
    mean = reductions.mean(x, axes=axes, keepdims=True)
    variance = reductions.mean((x - mean) * (x - mean), axes=axes, keepdims=True)
    standard = normalisation.standardise(x, axes=axes, epsilon=epsilon)
    return [standard, mean, 1 / ops.sqrt(variance + epsilon)]


@converts("native_layer_norm")
def _layer_norm(
    call: Call, x: Value, shape: Sequence[Size], weight: Any, bias: Any, epsilon: float
) -> list[Value]:
    y, *statistics = _standardised(x, range(x.rank - len(shape), x.rank), epsilon)
    y = y if weight is None else y * weight
    return [y if bias is None else y + bias, *statistics]


def _by_channel(y: Value, weight: Value | None, bias: Value | None) -> Value:
    return _biased(y if weight is None else y * along(weight, 1, y), bias, 1)


@converts("native_group_norm")
def _group_norm(call: Call, x: Value, weight: Any, bias: Any, *settings: Any) -> list[Value]:
    *_, groups, epsilon = settings
    split = reshape(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    y, *statistics = _standardised(split, range(2, split.rank), epsilon)
    rows = [reshape(each, split.shape[:2]) for each in statistics]
    return [_by_channel(reshape(y, x.shape), weight, bias), *rows]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(call: Call, x: Value, weight: Any, bias: Any, *settings: Any) -> list[Value]:
    mean, variance, _, epsilon = settings
    weight = b.ones_like(mean) if weight is None else weight
    bias = b.zeros_like(mean) if bias is None else bias
    y = normalisation.batch_norm(x, weight, bias, mean, variance, epsilon=epsilon)
    return [y, mean[:0], mean[:0]]


@converts("_native_batch_norm_legit.no_stats")
def _own_statistics(call: Call, x: Value, weight: Any, bias: Any, *settings: Any) -> list[Value]:
    y, *statistics = _standardised(x, [0, *range(2, x.rank)], settings[-1])
    return [_by_channel(y, weight, bias), *(reshape(each, [x.shape[1]]) for each in statistics)]


@converts("_native_batch_norm_legit_functional")
def _training(call: Call, *_: Any) -> Value:
    raise Error(TRAINING)


@converts("native_dropout")
def _dropout(call: Call, x: Value, rate: float, trains: bool | None) -> list[Value]:
    require(trains is False or not rate, TRAINING)
    return [x, broadcast_to(call.cast(True, "bool"), x.shape)]


def _on_images(rank: int, converter: Converter) -> Converter:
    """The converter gets a batch, also where there is only one image."""

    def convert(call: Call, x: Value, *settings: Any) -> Any:
        if x.rank > rank + 1:
            return converter(call, x, *settings)
        made = converter(call, x[None], *settings)
        return made[0] if isinstance(made, Value) else [x if x is None else x[0] for x in made]

    return convert


def _window(x: Value, kernel: Any, strides: Any, pads: Any, ceil_mode: bool) -> dict[str, Any]:
    rank = x.rank - 2
    return {
        "kernel": _each(kernel, rank),
        "strides": _each(strides or kernel, rank),
        "pads": _each(pads, rank) * 2,
        "ceil_mode": ceil_mode,
    }


def _max_pool(call: Call, x: Value, *settings: Any) -> list[Value]:
    """Each index counts within its own image."""
    kernel, strides, pads, dilations, ceil_mode = settings
    window = _window(x, kernel, strides, pads, ceil_mode) | {
        "dilations": _each(dilations, x.rank - 2)
    }
    places = sampling.argmax_pool(x, **window) % from_sizes(product(x.shape[2:]))
    return [pooling.max_pool(x, **window), places]


def _average_pool(call: Call, x: Value, *settings: Any) -> Value:
    *window, counts_padding, divisor = settings
    geometry = _window(x, *window)
    if divisor is None:
        return pooling.avg_pool(x, count_include_pad=counts_padding, **geometry)
    require(not geometry["ceil_mode"], "divisor_override is not supported with ceil_mode")
    mean = pooling.avg_pool(x, count_include_pad=True, **geometry)
    return mean * float(math.prod(geometry["kernel"]) / divisor)


def _adaptive(pool: Callable[..., Value], call: Call, x: Value, sizes: Sequence[Size]) -> Any:
    y = pool(x, [int(size) for size in sizes])
    return [y, None] if "max" in call.node.op else y


def _resize(kind: Filter | float, call: Call, x: Value, sizes: Any, *settings: Any) -> Value:
    """By a filter, or from the nearest pixel to a place that lies `kind` past each one's start.

    A given scale, and not the ratio of the sizes, decides where each pixel comes from.
    """
    *aligned, scales = settings
    olds, scales = x.shape[2:], scales or [None] * (x.rank - 2)
    news = sizes or [_scaled_size(call, *pair) for pair in zip(olds, scales, strict=True)]
    mode = "align_corners" if any(aligned) else "half_pixel"
    stretches = {n + 2: Stretch(old, news[n], mode, scales[n]) for n, old in enumerate(olds)}
    for axis in resizing.cheapest_order(stretches):
        if not isinstance(kind, Filter):
            is_plain = x.rank == 4 and not kind
            step = _nearest_step(call, stretches[axis], sum(news) if is_plain else None)
            x = resizing.nearest_in_float32(x, axis, news[axis - 2], centre=kind, step=step)
        elif not resizing.is_identity(stretch := _filtered(call, stretches[axis], kind)):
            require(x.dtype in FLOATS, f"it cannot interpolate {x.dtype}. Convert that to floats.")
            x = resizing.interpolate(x, axis, stretch, kind)
    return x


def _nearest_step(call: Call, stretch: Stretch, sides: Size | None) -> float | Value | None:
    """In a small image, PyTorch ignores the scale of an axis that stays or doubles."""
    if stretch.scale is None:
        return None
    if sides is None or stretch.scale in (1, 2) or not 1 < stretch.scale < 3:
        return float(1 / stretch.scale)
    whole = int(stretch.scale)
    is_whole = call.cast(stretch.new - stretch.old * whole, "int64") == 0
    is_small = call.cast(sides, "int64") <= _SMALL_IMAGE
    return ops.where(is_whole & is_small, const(1 / whole), 1 / stretch.scale)


def _filtered(call: Call, stretch: Stretch, kind: Filter) -> Stretch:
    """An axis that keeps its size is copied, whatever its scale, except by the plain cubic."""
    old, new, scale = stretch.old, stretch.new, stretch.scale
    if stretch.transformation == "align_corners":
        require(not kind.antialias, "`antialias` is not supported with `align_corners`")
    elif scale is not None and 1 < scale < 2 and (kind.antialias or not kind.a):
        if not is_open(old, new):
            return replace(stretch, scale=None) if old == new else stretch
        is_kept = call.cast(new - old, "int64") == 0
        return replace(stretch, scale=ops.where(is_kept, const(1.0), scale))
    return stretch


def _scaled_size(call: Call, old: Size, scale: Any) -> Size:
    if isinstance(scale, float) and is_open(old) and resizing.stays_open(scale):
        return resizing.scaled(old, scale)
    return call.walk.sizes((call.cast(old, "float64") * scale).astype("int64"))[0]


for _rank, _kind in enumerate(["linear1d", "bilinear2d", "trilinear3d"], 1):
    _POOLS: dict[str, Converter] = {
        f"_adaptive_avg_pool{_rank}d": partial(
            _adaptive, getattr(b.nn, f"adaptive_avg_pool{_rank}d")
        ),
        f"adaptive_max_pool{_rank}d": partial(
            _adaptive, getattr(b.nn, f"adaptive_max_pool{_rank}d")
        ),
        f"avg_pool{_rank}d": _average_pool,
        f"max_pool{_rank}d_with_indices": _max_pool,
    }
    if _rank > 1:  # PyTorch writes those of one axis as those of two.
        convert_each({op: _on_images(_rank, converter) for op, converter in _POOLS.items()})
    convert_each(
        {
            f"_upsample_nearest_exact{_rank}d.vec": partial(_resize, 0.5),
            f"upsample_{_kind}.vec": partial(_resize, Filter()),
            f"upsample_nearest{_rank}d.vec": partial(_resize, 0.0),
        }
    )

convert_each(
    {
        "_log_softmax": _softmax(normalisation.log_softmax),
        "_prelu_kernel": lambda call, x, slope: formulas.prelu(x, slope),
        "_softmax": _softmax(normalisation.softmax),
        "bmm dot matmul mm mv": lambda call, x, y: matrix_product(x, y),
        "einsum": lambda call, equation, operands, _: einsum.einsum(equation, operands),
        "upsample_bicubic2d.vec": partial(_resize, Filter(-0.75)),
        "_upsample_bicubic2d_aa.vec": partial(_resize, Filter(-0.5, True, True)),
        "_upsample_bilinear2d_aa.vec": partial(_resize, Filter(None, True, True)),
    }
)
