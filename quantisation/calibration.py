"""What the float model's layers read, over the samples: its ranges, and its correlations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..runtime.feeds import Array
from .layers import Layer, Site

# Correlations are kept within spans of this much depth, which bounds their memory and time.
SPAN = 768
# How many positions of each sample count towards the correlations.
_POSITIONS = 512
_FEWEST_POSITIONS = 4
# Fetching a float32 weight takes about as long as this many multiply-adds.
_WEIGHT_COST = 4


@dataclass
class Moments:
    """The summed product of each two values under a layer's weights, by span and group."""

    sums: list[Array]
    rows: int = 0

    def add(self, patches: Array) -> None:
        """`patches` is groups x rows x depth."""
        self.rows += patches.shape[1]
        for total, span in zip(self.sums, spans(patches.shape[2]), strict=True):
            total += patches[..., span].transpose(0, 2, 1) @ patches[..., span]


def spans(depth: int) -> Iterator[slice]:
    return (slice(start, min(start + SPAN, depth)) for start in range(0, depth, SPAN))


@dataclass
class Statistics:
    """Of one site. `lows` and `highs` hold each sample's extremes, by channel, taken with 0."""

    site: Site
    lows: list[Array] = field(default_factory=list)
    highs: list[Array] = field(default_factory=list)
    samples: int = 0
    positions: int = 0
    is_finite: bool = True
    _moments: dict[object, Moments] = field(default_factory=dict)

    @property
    def is_usable(self) -> bool:
        return self.is_finite and bool(np.any([*self.lows, *self.highs]))

    @property
    def is_pooled(self) -> bool:
        """Whether a sample shows hardly more than one value of each channel."""
        return self.positions < _FEWEST_POSITIONS * self.samples

    @property
    def cost(self) -> float:
        """The layers' time for a sample, in multiply-adds."""
        return self.site.weights * (self.positions / self.samples + _WEIGHT_COST)

    def moments(self, layer: Layer) -> Moments:
        """Layers of one geometry, as attention's three are, share theirs."""
        if (key := (layer.groups, layer.kernel, layer.dilations)) not in self._moments:
            widths = [span.stop - span.start for span in spans(layer.depth)]
            sums = [np.zeros((layer.groups, width, width), np.float32) for width in widths]
            self._moments[key] = Moments(sums)
        return self._moments[key]

    def add(self, data: Array, random: np.random.Generator) -> None:
        self.samples += 1
        if not data.size:
            return
        data = np.moveaxis(data, -1 - self.site.spatial, -1)
        rows = data.reshape(-1, self.site.channels)
        low, high = rows.min(axis=0, initial=0), rows.max(axis=0, initial=0)
        # Squares of more than this would overflow as they are summed.
        self.is_finite &= bool(np.abs([low, high]).max() < 1e15)
        if not self.is_finite:
            return
        self.lows.append(low)
        self.highs.append(high)
        self.positions += len(rows)
        for layer in {id(self.moments(layer)): layer for layer in self.site.layers}.values():
            self.moments(layer).add(_patches(data, layer, random))


def _patches(data: Array, layer: Layer, random: np.random.Generator) -> Array:
    """What the weights meet at some positions of the data, whose channels are last.

    Strides and the exact padding hardly change their statistics, and are ignored.
    """
    reaches = [(k - 1) * d + 1 for k, d in zip(layer.kernel, layer.dilations, strict=True)]
    places = data.shape[:-1] or (1,)
    data = data.reshape(*places, -1)
    if layer.kernel:
        padded = np.pad(data, [(0, 0), *((r // 2, (r - 1) // 2) for r in reaches), (0, 0)])
        windows = sliding_window_view(padded, tuple(reaches), tuple(range(1, len(places))))
        whole = [slice(None)] * data.ndim
        data = windows[(*whole, *(slice(None, None, d) for d in layer.dilations))]
    count = math.prod(places)
    some = np.sort(random.choice(count, min(count, _POSITIONS), replace=False))
    chosen = data[np.unravel_index(some, places)]
    return np.ascontiguousarray(chosen.reshape(len(chosen), layer.groups, -1).transpose(1, 0, 2))
