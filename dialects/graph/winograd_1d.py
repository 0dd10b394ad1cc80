"""Winograd's F(m,k) along one axis: `m` results of a `k`-tap kernel from `m + k - 1` products.

That count is the tile's *size*. With dilation, a tile takes every so many positions, and that many
tiles, its *phases*, interleave to cover one *block* of the axis.

As in two dimensions, a tile whose values are far apart takes the direct formula.
"""

import functools
import math
import operator
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ...errors import require
from ...runtime.extents import Size, may
from ...runtime.rounding import ceil_div
from .. import te
from ..te import Expr, Index, Layout, Tensor
from .definition import define
from .window import Window, windows

# A tile interpolates at 0, at both signs of each of these, and at infinity. They lost the fewest
# bits in a search over reciprocal pairs: 4e-7, 8e-7 and 2e-6 of the result, on normal data.
_PAIRS_BY_SIZE = {6: (2**-0.5, 2**0.5), 8: (0.5, 1.0, 2.0), 10: (1 / 2.25, 0.8, 1.25, 2.25)}
SIZES = tuple(_PAIRS_BY_SIZE)
# A tile may have this many times the energy of its weakest two neighbours. Up to the limit, the
# worst error measured was 3e-4 of the root of a window's sum of squared terms.
_MOST_UNEVEN = 2**9


def _finite_points(size: int) -> list[float]:
    return [0.0, *(sign * point for point in _PAIRS_BY_SIZE[size] for sign in (1, -1))]


def _powers(size: int, count: int) -> NDArray[np.float64]:
    """The first powers of each point. Infinity keeps only the highest."""
    finite = np.vander(_finite_points(size), count, increasing=True)
    return np.vstack([finite, np.eye(count)[-1]])


def _filtered(values: Sequence[Expr], roots: Sequence[float]) -> Expr:
    """The values, weighed by the coefficients of the polynomial with these roots."""
    *factors, _ = np.poly(roots)[::-1].tolist()
    *lower, total = values
    for factor, value in zip(factors, lower, strict=True):
        total = te.apply("fma", value, factor, total)
    return total


def _spread(values: Sequence[Expr]) -> list[Expr]:
    """The input transform. The two signs of a point share their even and their odd terms."""
    pairs = _PAIRS_BY_SIZE[len(values)]
    squares = [point * point for point in pairs]
    spread = [_filtered(values[0::2], squares)]
    for point in pairs:
        others = [other * other for other in pairs if other != point]
        even, odd = _filtered(values[2::2], others), _filtered(values[1:-1:2], others)
        spread += [te.apply("fma", odd, sign * point, even) for sign in (1, -1)]
    return [*spread, _filtered(values[1::2], squares)]


@define
def winograd_weight_1d(taps: Tensor, *, size: int) -> Tensor:
    """(kernel, channels, outputs) to (size, channels, outputs)."""
    fits = taps.rank == 3 and size in SIZES and 1 < taps.shape[0] < size
    require(fits, f"it takes a size out of {SIZES}, and a shorter kernel of at least 2 taps")
    kernel, channels, outputs = map(int, taps.shape)
    points = _finite_points(size)
    scales = [math.prod(point - other for other in points if other != point) for point in points]
    matrix = _powers(size, kernel) / np.array([*scales, 1])[:, None]
    table = te.constant(matrix.astype(taps.dtype))
    return te.compute(
        [size, channels, outputs],
        lambda a, c, k: te.sum(kernel, lambda r: table[a, r] * taps[r, c, k]),
    )


@define
def winograd_conv_1d(
    data: Tensor,
    weight: Tensor,
    taps: Tensor,
    gains: Tensor,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
) -> Tensor:
    """`conv` along one axis with no stride, where `weight` is `winograd_weight_1d(taps)`.

    `gains` has the size of each input channel's weights, so that the guard can compare channels
    whose units differ.
    """
    operands = data, weight, taps, gains
    require(all(each.dtype == "float32" for each in operands), "the operands must be float32")
    require(data.rank == weight.rank == taps.rank == 3, "the input and the weights need 3 axes")
    (size, channels, outputs), kernel = map(int, weight.shape), int(taps.shape[0])
    fits = size in SIZES and 1 < kernel < size and taps.shape[1:] == weight.shape[1:]
    require(fits, "the weight must be winograd_weight_1d of the taps")
    fits = data.shape[1] == channels and gains.shape == (channels,)
    require(fits, "the input, the weight and the gains must have as many channels")
    (window,) = windows(data.shape[2:], [kernel], dilations=dilations, pads=pads)
    tile, phases = size - kernel + 1, window.dilation
    tiles = data.shape[0], ceil_div(window.count, tile * phases), phases
    # Each position of the transformed tile is a matrix product of its own.
    layout = Layout.of(range(5), skewed=True)

    def spread(a: Index, n: Index, block: Index, phase: Index, c: Index) -> Expr:
        first = block * tile * phases + phase
        values = [data.padded([n, c, window.source(first, i)]) for i in range(size)]
        return te.pick(a, _spread(values))

    inputs = te.compute([size, *tiles, channels], spread, name="input", layout=layout)
    products = te.compute(
        [size, *tiles, outputs],
        lambda a, n, block, phase, k: te.sum(
            channels, lambda c: inputs[a, n, block, phase, c] * weight[a, c, k]
        ),
        name="product",
        layout=layout,
    )
    uneven = _uneven_tiles(data, gains, window, tile, tiles)
    # A table serves any dilation, where formulas would have to be unrolled over a whole block.
    powers = te.constant(_powers(size, tile).T.astype("float32"))

    def gather(n: Index, k: Index, x: Index) -> Expr:
        place, row = (n, x // (tile * phases), x % phases), x // phases % tile
        by_tile = products[0, *place, k] * powers[row, 0]
        for a in range(1, size):
            by_tile = te.apply("fma", products[a, *place, k], powers[row, a], by_tile)
        is_uneven = uneven[place]
        direct = te.sum(
            [kernel, channels],
            lambda r, c: data.padded([n, c, window.source(x, r)]) * taps[r, c, k],
            bounds=(0, kernel * te.as_index(is_uneven.astype("int32"), 2, checked=False)),
        )
        return te.select(is_uneven, direct, by_tile)

    return te.compute([data.shape[0], outputs, window.count], gather, name="output")


def _uneven_tiles(
    data: Tensor, gains: Tensor, window: Window, tile: int, tiles: Sequence[Size]
) -> Tensor:
    """A NaN, an infinity and a value whose square overflows all fail the one comparison."""
    batch, channels, length = data.shape

    def energy(n: Index, x: Index) -> Expr:
        def square(c: Index) -> Expr:
            value = data[n, c, x] * gains[c]
            return value * value

        return te.sum(channels, square)

    energies = te.compute([batch, length], energy, name="energy")
    # Padding of -0.0 adds nothing, and its bits are greater than those of any energy. So it is
    # never the weakest, unless a window may hold nothing else.
    has_empty_windows = may(window.before >= window.span) or may(window.after >= window.span)
    outside = 0.0 if has_empty_windows else -0.0

    def is_uneven(n: Index, block: Index, phase: Index) -> Expr:
        first, size = block * tile * window.dilation + phase, tile + window.kernel - 1
        own = [energies.padded([n, window.source(first, i)], outside) for i in range(size)]
        pairs = [a + b for a, b in pairwise(own)]
        bits = [te.apply("bitcast", pair, dtype="uint32") for pair in pairs]
        weakest = te.apply("bitcast", functools.reduce(te.minimum, bits), dtype="float32")
        total = functools.reduce(operator.add, pairs[::2])
        return ~(total * (1 / _MOST_UNEVEN) - weakest <= 0)

    return te.compute(tiles, is_uneven, name="guard")
