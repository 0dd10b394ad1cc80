"""Softmax, and the normalisations."""

import math
from collections.abc import Callable, Sequence

from ....dialects.graph import Value, normalisation, pooling, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.reductions import normal_axis
from ....errors import require
from ....runtime.extents import is_open, product, same
from ...common.arranging import along, flatten, move_axis, pad, positions, reshape
from ...common.formulas import widen
from .. import weights
from ..conversion import Node
from ..registry import convert_each, converter
from .precision import in_float32


def _hardmax(data: Value, *, axis: int) -> Value:
    if same(data.size, 0):
        return data
    # An open axis may be empty, and `argmax` needs an element.
    padded = pad(data, {axis: (0, int(is_open(data.shape[axis])))}, -math.inf)
    winner = reductions.argmax(padded, axis=axis, keepdims=True)
    return ops.equal(positions(data.shape[axis], data.rank - axis - 1), winner).astype(data.dtype)


def _over_rows(op: Callable[..., Value], node: Node, data: Value, *, axis: int = 1) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    if normal_axis(axis, data.rank) == data.rank - 1:
        return op(data, axis=data.rank - 1)
    return reshape(op(flatten(data, axis), axis=1), data.shape)


def _over_axis(op: Callable[..., Value], node: Node, data: Value, *, axis: int = -1) -> Value:
    return op(data, axis=normal_axis(axis, data.rank))


_SOFTMAXES: dict[str, Callable[..., Value]] = {
    "Softmax": normalisation.softmax,
    "LogSoftmax": normalisation.log_softmax,
    "Hardmax": _hardmax,
}
convert_each(_SOFTMAXES, _over_rows)
convert_each(_SOFTMAXES, _over_axis, since=13)


@converter("BatchNormalization", since=7)
def batch_normalization(
    node: Node,
    data: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    """In training it uses the batch's own statistics. Before opset 14, further outputs say so.

    Those are the running mean and variance, and then the batch's mean and inverse deviation.
    """
    has_more = any(node.op.outputs[1:])
    require(training_mode or not has_more or node.version < 14, "only training has more outputs")
    x, statistics = data, [scale, bias, mean, variance]
    if not spatial or data.rank < 2:
        x, statistics = flatten(data, 1), [reshape(value, [value.size]) for value in statistics]
    if not (training_mode or has_more):
        return [reshape(normalisation.batch_norm(x, *statistics, epsilon=epsilon), data.shape)]
    wide, axes = widen(x), [0, *range(2, x.rank)]
    own_mean = reductions.mean(wide, axes=axes)
    centred = wide - along(own_mean, 1, x)
    own_variance = reductions.mean(centred * centred, axes=axes)
    result = normalisation.batch_norm(x, *statistics[:2], own_mean, own_variance, epsilon=epsilon)
    running = [
        old.astype(own.dtype) * momentum + own * (1 - momentum)
        for old, own in zip(statistics[2:], (own_mean, own_variance), strict=True)
    ]
    more = *running, own_mean, 1 / ops.sqrt(own_variance + epsilon)
    return [reshape(result, data.shape), *(reshape(v, mean.shape).astype(mean.dtype) for v in more)]


def _stashed(data: Value, stash_type: int) -> Value:
    """The input in the type of its statistics, unless that would lose precision."""
    return data.astype("float64") if weights.type_name(stash_type) == "DOUBLE" else widen(data)


def _scale_and_shift(data: Value, scale: Value, bias: Value | None) -> Value:
    misfit = f"the scale or bias does not broadcast to {data.shape}"
    for parameter in (scale,) if bias is None else (scale, bias):
        ops.require_fills(parameter.shape, data.shape, misfit)
    result = data * scale.astype(data.dtype)
    return result if bias is None else result + bias.astype(data.dtype)


@converter("LayerNormalization")
def layer_normalization(
    node: Node,
    data: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes, x = range(normal_axis(axis, data.rank), data.rank), _stashed(data, stash_type)
    standard = normalisation.standardise(x, axes=axes, epsilon=epsilon)
    results = [_scale_and_shift(standard, scale, bias).astype(data.dtype)]
    if node.wants(1) or node.wants(2):
        mean = reductions.mean(x, axes=axes, keepdims=True)
        inverse = 1 / _root_mean_square(x - mean, axes, epsilon)
        results += [value.astype(weights.dtype_of(stash_type)) for value in (mean, inverse)]
    return results


def _root_mean_square(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return ops.sqrt(reductions.mean(x * x, axes=axes, keepdims=True) + epsilon)


@converter("RMSNormalization")
def rms_normalization(
    node: Node,
    data: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axes, x = range(normal_axis(axis, data.rank), data.rank), _stashed(data, stash_type)
    normal = x * (1 / _root_mean_square(x, axes, epsilon))
    return _scale_and_shift(normal, scale, None).astype(scale.dtype)


@converter("InstanceNormalization")
@in_float32
def instance_normalization(
    node: Node, data: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    standard = normalisation.standardise(data, axes=range(2, data.rank), epsilon=epsilon)
    return standard * along(scale, 1, data) + along(bias, 1, data)


@converter("GroupNormalization")
def group_normalization(
    node: Node,
    data: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    batch, channels, *image = data.shape
    splits = num_groups > 0 and channels % num_groups == 0
    require(splits, f"{channels} channels do not split into {num_groups} groups")
    x = reshape(_stashed(data, stash_type), [batch, num_groups, channels // num_groups, *image])
    x = normalisation.standardise(x, axes=range(2, x.rank), epsilon=epsilon)
    if node.version >= 21:  # Before that, the scale and the bias are those of a whole group.
        x = reshape(x, data.shape)
    x = _scale_and_shift(x, along(scale, 1, x), along(bias, 1, x))
    return reshape(x, data.shape).astype(data.dtype)


@converter("MeanVarianceNormalization", since=9)
@in_float32
def mean_variance_normalization(
    node: Node, data: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    """Not by the standard's own body, whose mean of squares less a squared mean cancels."""
    chosen = axes or range(data.rank)
    centred = data - reductions.mean(data, axes=chosen, keepdims=True)
    return centred / (_root_mean_square(centred, chosen, 0) + epsilon)


@converter("LRN")
@in_float32
def local_response_normalization(
    node: Node,
    data: Value,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Value:
    batch, channels, *image = data.shape
    pixels = product(image)
    squares = reshape(move_axis(data * data, 1, -1), [batch, pixels, channels])
    pads = [(size - 1) // 2, size // 2]
    mean = pooling.avg_pool(squares, kernel=[size], pads=pads, count_include_pad=True)
    energy = move_axis(reshape(mean, [batch, *image, channels]), -1, 1)
    return data * (energy * alpha + bias) ** -beta
