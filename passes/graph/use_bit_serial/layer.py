"""A layer on codes, and the arithmetic that turns counts of differing bits into its sums.

Let an activation's code be `a`, and `m` that code with all its bits set. Let a weight's code be
`u`, the sum of its planes' bits times their factors, which add up to `t`. A bit of 0 counts `a` and
a bit of 1 counts `m - a`, so each product counts `a * (t - 2u) + m * u`. That gives `a * u` from
the count, a sum of the weights and a sum of the activations. The last drops out where weights lie
evenly around zero. Padding holds code 0, so only the taps inside the data add what that stands for.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....dialects import graph
from ....dialects.graph import Value, reductions
from ....dialects.graph.bit_planes import (
    CHANNELS,
    bit_plane_conv,
    borders,
    or_pool,
    pack_codes,
    possible_borders,
)
from ....dialects.graph.contractions import conv, dense, matmul
from ....dialects.graph.movement import reshape, transpose
from ....dialects.graph.pooling import max_pool
from ....dialects.graph.window import Window, counts, windows
from ....runtime.extents import is_open, product
from ....runtime.rounding import round_up
from ....runtime.sizes import hint
from .grids import Grid

# With fewer channels, packing each pixel by itself would leave its bytes mostly empty.
_FEWEST_TO_PACK = 32


@dataclass(frozen=True)
class Packing:
    """A method of `bit_plane_conv`, the bits in a digit, and the bytes that hold one pixel."""

    method: str
    digit: int
    length: int


@dataclass(frozen=True)
class Layer:
    """Codes (batch, channels, ...) by codes (outputs, channels, ...), over a `window`."""

    data: Value
    activations: Grid
    weight: Value
    weights: Grid
    window: dict[str, Any]

    @property
    def filters(self) -> tuple[int, ...]:
        return tuple(map(int, self.weight.shape))

    @property
    def geometry(self) -> tuple[Window, ...]:
        return windows(self.data.shape[2:], self.weight.shape[2:], **self.window)

    @property
    def rows(self) -> int:
        return hint(self.data.shape[0] * product(counts(self.geometry)))

    @property
    def taps(self) -> int:
        return math.prod(self.filters[2:])

    @property
    def is_ternary(self) -> bool:
        return self.weights.top == 2 and self.weights.low == -self.weights.step

    def unflattened(self) -> "Layer":
        """A dense layer on flattened pixels, as a convolution, so that they stay as they are."""
        node = self.data.node
        if self.data.rank != 2 or node is None or node.definition is not reshape:
            return self
        (data,) = node.operands
        if data.rank < 3 or data.shape[0] != self.data.shape[0] or data.shape[1] % _FEWEST_TO_PACK:
            return self
        if is_open(*data.shape[1:]):
            return self
        weight = reshape(self.weight, shape=[self.weight.shape[0], *data.shape[1:]])
        return replace(self, data=data, weight=weight)

    def in_bytes(self) -> Value | None:
        """The sums by 8-bit products, if the numbers fit in bytes and the sums in int32."""
        data, weight = _numbers(self.data, self.activations), _numbers(self.weight, self.weights)
        reach = math.prod(max(-grid.low, grid.high) for grid in (self.activations, self.weights))
        if data is None or weight is None or reach * self.filters[1] * self.taps >= 2**31:
            return None
        return (conv if data.rank > 2 else dense)(data, weight, out_dtype="int32", **self.window)

    def on_bit_planes(self, packing: Packing) -> Value:
        """The sums of the products of the numbers that the codes stand for."""
        a, w = self.activations, self.weights
        ones = 2 ** (round_up(a.bits, packing.digit)) - 1
        reach = 4 * (a.step * ones + abs(a.low)) * (w.step * w.top + abs(w.low))
        dtype = "int32" if reach * self.filters[1] * self.taps < 2**31 - 2 else "int64"
        # Until `shift` is known, each of these is twice its part of the result.
        if packing.method == "ternary":
            negative = (self.weight == 0).astype("uint8")
            bits, planes = negative | (self.weight != 1).astype("uint8") << 1, [1]
            factor, by_activations = 2 * a.step * w.step, 0
            offsets = _tap_sums(negative, dtype) * (-factor * ones)
        else:
            bits, planes = _planes(self.weight, w)
            factor, by_activations = -a.step * w.step, a.step * (w.step * w.top + 2 * w.low)
            offsets = _tap_sums(self.weight, dtype) * (-factor * ones)
        offsets = reductions.sum_(offsets, axes=[0], keepdims=True)
        kinds, any_size = [1] * len(self.geometry), is_open(*self.data.shape[2:])
        if a.low:
            inside = [possible_borders(w) if any_size else borders(w)[0] for w in self.geometry]
            kinds = [len(each) for each in inside]
            taps = np.ones((1, 1), dtype)
            for each in inside:
                taps = np.kron(taps, each)
            whole = _tap_sums(self.weight, dtype) * w.step + w.low * self.filters[1]
            offsets += matmul(taps, whole) * (2 * a.low)
        shift = (factor | by_activations) & 1
        if not shift:
            factor, by_activations, offsets = factor // 2, by_activations // 2, offsets >> 1
        sizes = {"length": packing.length, "channels": CHANNELS[packing.method]}
        return bit_plane_conv(
            _packed(self.data, bits=a.bits, digit=packing.digit, **sizes),
            pack_codes(bits, bits=w.bits, **sizes),
            reshape(offsets, shape=[*kinds, self.weight.shape[0]]),
            *([self._window_sums(dtype) * by_activations] if by_activations else []),
            method=packing.method,
            planes=planes,
            digit=packing.digit,
            factor=factor,
            shift=shift,
            any_size=any_size,
            **self.window,
        )

    def _window_sums(self, dtype: str) -> Value:
        pixels = reductions.sum_(self.data.astype(dtype), axes=[1], keepdims=True)
        if self.data.rank == 2:
            return pixels
        return conv(pixels, np.ones((1, 1, *self.filters[2:]), dtype), **self.window)


def _numbers(codes: Value, grid: Grid) -> Value | None:
    least = -128 if grid.low < 0 else 0
    if grid.low < least or grid.high > least + 255:
        return None
    numbers = codes if grid.step == 1 else codes * grid.step
    if grid.low:
        numbers += grid.low % 256  # The codes are uint8, and wrap.
    return numbers.astype("int8" if least else "uint8")


def _planes(codes: Value, grid: Grid) -> tuple[Value, list[int]]:
    """The codes as bits, and the bits' factors. The last is just enough to reach the top code."""
    half = 2 ** (grid.bits - 1)
    last = grid.top - half + 1
    if last != half:
        codes += (codes >= half).astype("uint8") * graph.const(half - last, "uint8")
    return codes, [*(2**plane for plane in range(grid.bits - 1)), last]


def _tap_sums(codes: Value, dtype: str) -> Value:
    """(taps, outputs): the sums of weights over their input channels."""
    sums = reductions.sum_(codes.astype(dtype), axes=[1], keepdims=False)
    return transpose(reshape(sums, shape=[codes.shape[0], product(codes.shape[2:])]), axes=[1, 0])


def _packed(codes: Value, **attributes: int) -> Value:
    """The maximum of single bits is their `or`, so pooling comes after packing."""
    node = codes.node
    if attributes["bits"] == 1 and node is not None and node.definition is max_pool:
        with graph.source(node.source):
            return or_pool(_packed(node.operands[0], **attributes), **node.attributes)
    return pack_codes(codes, **attributes)
