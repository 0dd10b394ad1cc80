"""The int8 scheme: a QDQ pair before each layer, and weights with a scale for each output.

A QDQ layer runs on integers only if its data has one scale. So a `Mul` first brings each channel
to its own steps, and the weights are scaled back. That equalises the channels across any
activation, which rescaling two layers' weights can do only across a ReLU.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..dialects.graph.quantisation import HALF_RANGE
from ..runtime.feeds import Array
from .calibration import Statistics
from .layers import Layer, Site
from .network import Edit
from .plans import Range
from .rounding import rounded

# Narrower groups, such as a depthwise layer's, multiply in float32 anyway, and only lose by codes.
_NARROWEST_GROUP = 4
# Inputs unlike the samples are taken to stray by this many steps, in a channel that seemed idle.
_UNSEEN_STEPS = 1


@dataclass(frozen=True)
class Width:
    """How much a range allows for inputs that are unlike the samples.

    A channel's range reaches past its extreme by `beyond` times the gap between that and a usual
    sample's extreme. So it grows where samples differ. A channel that was nearly idle gets more,
    until its rounding costs `floor` times as much as that of an average channel.
    """

    beyond: float
    floor: float


# The widest first. On photographs unlike the samples, clipping costs far more than rounding does.
WIDTHS = Width(4, 1), Width(3, 0.5), Width(1, 0.25)
# A pooled tensor shows one value of a channel for each sample, too few to trust a narrow range.
_POOLED = Width(6, 1)
# A site is slight if it has less than this share of an average site's time, and of all weights.
_SLIGHT_COST, _SLIGHT_WEIGHTS = 0.2, 0.02


def takes(layer: Layer) -> bool:
    return (
        layer.groups == 1 or min(layer.channels, layer.outputs) >= _NARROWEST_GROUP * layer.groups
    )


def worthwhile(members: Sequence[Statistics]) -> list[Statistics]:
    """Without slight layers on pooled tensors, such as squeeze-and-excitation's.

    They save no time, and another kind of photograph may wake channels that no sample did.
    """
    least_cost = _SLIGHT_COST * sum(each.cost for each in members) / len(members)
    fewest_weights = _SLIGHT_WEIGHTS * sum(each.site.weights for each in members)
    return [
        each
        for each in members
        if not each.is_pooled or each.cost >= least_cost or each.site.weights >= fewest_weights
    ]


@dataclass(frozen=True, eq=False)
class Int8Plan:
    """For each layer, `codes` are as its matrices, and `scales` are groups x outputs x 1."""

    site: Site
    range: Range
    codes: tuple[Array, ...]
    scales: tuple[Array, ...]

    def weights(self) -> Iterator[Array]:
        for layer, codes, scales in zip(self.site.layers, self.codes, self.scales, strict=True):
            yield layer.stored(codes * scales / layer.along_depth(self.range.steps))

    def write(self, edit: Edit) -> None:
        site, first = self.site, self.site.layers[0]
        stem = f"{first.name}/input"
        factors = edit.constant(f"{stem}_factors", site.along_channels(1 / self.range.steps))
        one = edit.constant(f"{stem}_scale", np.float32(1))
        zero = edit.constant(f"{stem}_zero_point", np.uint8(self.range.zero_point))
        data = edit.add(first.index, "Mul", [site.tensor, factors], f"{stem}_steps")
        data = edit.add(first.index, "QuantizeLinear", [data, one, zero], f"{stem}_codes")
        data = edit.add(first.index, "DequantizeLinear", [data, one, zero], f"{stem}_rounded")
        for layer, codes, scales in zip(site.layers, self.codes, self.scales, strict=True):
            stem = f"{layer.name}/weight"
            operands = [
                edit.constant(f"{stem}_codes", layer.stored(codes)),
                edit.constant(f"{stem}_scales", scales.ravel()),
                edit.constant(f"{stem}_zero_points", np.zeros(layer.outputs, np.int8)),
            ]
            axis = layer.output_axis
            weight = edit.add(layer.index, "DequantizeLinear", operands, stem, axis=axis)
            edit.keep(layer.index, data, weight)


def plan(statistics: Statistics, width: Width) -> Int8Plan:
    """Weights take half of int8's range, so that no engine's sums of two products saturate."""
    site, range_ = statistics.site, _range(statistics, _POOLED if statistics.is_pooled else width)
    codes, scales = [], []
    for layer in site.layers:
        matrices, steps = layer.matrices, layer.along_depth(range_.steps)
        largest = np.abs(matrices * steps).max(axis=2, keepdims=True)
        scale = np.maximum(largest, 1e-6 * largest.max() + np.float32(1e-30)) / HALF_RANGE
        moments, unseen = statistics.moments(layer), _UNSEEN_STEPS * steps[:, 0]
        codes.append(rounded(matrices, scale / steps, (-HALF_RANGE, HALF_RANGE), moments, unseen))
        scales.append(scale)
    return Int8Plan(site, range_, tuple(codes), tuple(scales))


def _range(statistics: Statistics, width: Width) -> Range:
    """With the zero point that makes the layers' results least noisy."""
    site = statistics.site
    low, high = (_reach(np.abs(ends), width) for ends in (statistics.lows, statistics.highs))
    shares = (_by_channel(layer) for layer in site.layers)
    importance = np.sqrt(sum(share / share.sum() for share in shares)) + 1e-12
    zero_points = np.arange(1, 255)[:, None] if low.any() else np.zeros((1, 1), int)
    steps = np.maximum(high / (255 - zero_points), low / np.maximum(zero_points, 1))
    noises = np.sqrt(np.square(steps * importance).mean(axis=1))
    best = noises.argmin()
    widest = steps[best].max()
    least = (width.floor * noises[best] / importance).clip(1e-6 * widest + 1e-20, widest + 1e-20)
    chosen = np.maximum(steps[best], least)
    return Range(chosen.astype(np.float32), int(zero_points[best, 0]))


def _reach(extremes: Array, width: Width) -> Array:
    most = extremes.max(axis=0)
    return np.asarray(most + width.beyond * (most - np.median(extremes, axis=0)))


def _by_channel(layer: Layer) -> Array:
    """The sum of the squared weights that each channel of the data meets."""
    squares = np.square(layer.matrices, dtype=np.float64).sum(axis=1)
    return np.asarray(squares.reshape(layer.channels, -1).sum(axis=1))
