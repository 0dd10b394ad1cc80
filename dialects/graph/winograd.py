"""Winograd's F(2,3) and F(4,3): a 3x3 convolution in 2.25 or 4 times fewer products.

F(4,3) interpolates at 0, ±1/√2, ±√2 and infinity, which loses fewer bits than the usual ±1 and ±2.

The algorithm mixes a tile's pixels, so each result's rounding error follows the largest value in
the tile, not in its own window. A tile where those two are far apart takes the direct formula.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from ...errors import require
from ...runtime.extents import maximum
from ...runtime.rounding import ceil_div
from .. import te
from ..te import Expr, Index, Layout, Tensor
from .definition import define
from .window import Window, counts, sources, windows

_A, _B = math.sqrt(0.5), math.sqrt(2)
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, _A, -_A, _B, -_B)}
Transform = Callable[[Sequence[Expr]], list[Expr]]
# A tile may have this many times the energy of its weakest 2x2 block. Even data has 9 times, and at
# the limit the worst error measured was 3e-4 of the root of its window's sum of squared terms.
_MOST_UNEVEN = 2**12
# What float32's rounding can leave of a tap that was 0, as a share of the values that it came from.
_RESIDUE = 2**-21


def _fma(factor: float, a: Expr, b: Expr) -> Expr:
    return te.apply("fma", a, factor, b)


def _spread(d: Sequence[Expr]) -> list[Expr]:
    """The input transform, along one axis."""
    if len(d) == 4:
        return [d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]]
    values = [_fma(-2.5, d[2], d[0] + d[4])]
    for point, other in (_A, 2.0), (_B, 0.5):
        even, odd = _fma(-other, d[2], d[4]), _fma(-other, d[1], d[3])
        values += [_fma(point, odd, even), _fma(-point, odd, even)]
    return [*values, _fma(-2.5, d[3], d[1] + d[5])]


def _gather(m: Sequence[Expr]) -> list[Expr]:
    """The output transform, along one axis."""
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    sums, differences = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], m[3] - m[4])
    return [
        m[0] + sums[0] + sums[1],
        _fma(_A, differences[0], differences[1] * _B),
        _fma(0.5, sums[0], sums[1] * 2),
        _fma(_A**3, differences[0], _fma(_B**3, differences[1], m[5])),
    ]


def _both_ways(
    transform: Transform, size: int, element: Callable[[int, int], Expr], row: Index, column: Index
) -> Expr:
    """One element of a 2-D transform. Unrolled over rows and columns, the elements share work."""
    down = [te.pick(row, transform([element(i, j) for i in range(size)])) for j in range(size)]
    return te.pick(column, transform(down))


def _denominator(point: float, tile: int) -> float:
    return math.prod(point - other for other in _POINTS[tile] if other != point)


@define
def winograd_weight(weight: Tensor, *, tile: int) -> Tensor:
    """(outputs, channels, 3, 3) to (tile + 2, tile + 2, channels, outputs)."""
    fits = tile in _POINTS and weight.shape[2:] == (3, 3)
    require(fits, "it takes a 3x3 kernel, and tile 2 or 4")
    outputs, channels = weight.shape[:2]
    rows = [np.array([1, p, p * p]) / _denominator(p, tile) for p in _POINTS[tile]]
    matrix = np.array([*rows, [0, 0, 1]])
    table = te.constant(np.einsum("ar,bs->abrs", matrix, matrix).astype(weight.dtype))
    return te.compute(
        [tile + 2, tile + 2, channels, outputs],
        lambda a, b, c, k: te.sum([3, 3], lambda r, s: table[a, b, r, s] * weight[k, c, r, s]),
    )


@define
def winograd_conv(
    data: Tensor, weight: Tensor, gains: Tensor | None = None, *, pads: Sequence[int] | str = ()
) -> Tensor:
    """`conv` with a 3x3 kernel and no stride, from weights that `winograd_weight` transformed.

    `gains` has the size of each input channel's weights, so that the guard can compare channels
    whose units differ. Without it, all count the same.
    """
    require(data.dtype == weight.dtype == "float32", "the input and the weight must be float32")
    fits = gains is None or (gains.shape, gains.dtype) == (data.shape[1:2], data.dtype)
    require(fits, "the gains must be one float32 for each channel of the input")
    guard = functools.partial(_Guard, data, weight, gains)
    return by_tiles(data, weight, pads, _spread, _gather, data.dtype, guard)


class _Guard:
    """Finds the tiles that Winograd's algorithm would spoil, and computes those directly."""

    def __init__(
        self, data: Tensor, weight: Tensor, gains: Tensor | None, geometry: Sequence[Window]
    ) -> None:
        self.data, self.weight, self.gains, self.geometry = data, weight, gains, geometry
        self.tile = int(weight.shape[0]) - 2
        self.is_uneven = self._uneven_tiles(self._block_energies())

    def _block_energies(self) -> Tensor:
        """Sums of squares over all channels of 2x2 pixels. Each 3x3 window holds one such block."""
        data, geometry = self.data, self.geometry
        blocks = [maximum(w.count // 2, (w.before + w.size - 1) // 2) + 1 for w in geometry]

        def energy(n: Index, y: Index, x: Index) -> Expr:
            def square(i: Index, j: Index, c: Index) -> Expr:
                value = data.padded([n, c, *sources(geometry, (2 * y, 2 * x), (i, j))])
                value = value if self.gains is None else value * self.gains[c]
                return value * value

            return te.sum([2, 2, data.shape[1]], square)

        return te.compute([data.shape[0], *blocks], energy, name="energy")

    def _uneven_tiles(self, energies: Tensor) -> Tensor:
        """A NaN, an infinity and a value whose square overflows all fail the one comparison."""
        step = self.tile // 2

        def is_uneven(n: Index, y: Index, x: Index) -> Expr:
            # Past the edge, -0.0 adds nothing, and its bits are greater than those of any energy.
            blocks = [
                energies.padded([n, y * step + i, x * step + j], -0.0)
                for i, j in np.ndindex(step + 1, step + 1)
            ]
            bits = [te.apply("bitcast", block, dtype="uint32") for block in blocks]
            weakest = te.apply("bitcast", functools.reduce(te.minimum, bits), dtype="float32")
            total = functools.reduce(operator.add, blocks)
            return ~(total * (1 / _MOST_UNEVEN) - weakest <= 0)

        tiles = [ceil_div(count, self.tile) for count in counts(self.geometry)]
        return te.compute([self.data.shape[0], *tiles], is_uneven, name="guard")

    def _tap(self, k: Index, c: Index, r: Index, s: Index) -> Expr:
        """An element of the 3x3 kernel, from the transformed one, so that no second copy is kept.

        Along one axis, the points 0 and infinity give the outer taps, and the difference between
        the first pair of opposite points gives the middle one.
        """
        tile, point = self.tile, _POINTS[self.tile][1]
        factors = _denominator(0, tile), _denominator(point, tile) / (2 * point), 1
        scales = [te.const(factor, "float32") for factor in factors]

        def row(tap: Index) -> Index:
            return tap + tap // 2 * (tile - 1)

        def unmixed(tap: Index, element: Callable[[Index | int], Expr]) -> Expr:
            is_middle = te.equal(tap, 1).astype("float32")
            return te.apply("fma", -is_middle, element(2), element(row(tap)))

        value = unmixed(r, lambda a: unmixed(s, lambda b: self.weight[a, b, c, k]))
        is_zero = abs(value) < abs(self.weight[row(r), row(s), c, k]) * _RESIDUE
        return te.select(is_zero, 0, value) * (te.pick(r, scales) * te.pick(s, scales))

    def __call__(self, by_tile: Expr, n: Index, k: Index, y: Index, x: Index) -> Expr:
        data, is_uneven = self.data, self.is_uneven[n, y // self.tile, x // self.tile]
        direct = te.sum(
            [3, 3, data.shape[1]],
            lambda r, s, c: (
                data.padded([n, c, *sources(self.geometry, (y, x), (r, s))]) * self._tap(k, c, r, s)
            ),
            bounds=(0, 3 * te.as_index(is_uneven.astype("int32"), 2, checked=False)),
        )
        return te.select(is_uneven, direct, by_tile)


def by_tiles(
    data: Tensor,
    weight: Tensor,
    pads: Sequence[int] | str,
    inward: Transform,
    outward: Transform,
    sum_dtype: str,
    guard: Callable[[Sequence[Window]], _Guard] | None = None,
) -> Tensor:
    """The three stages: transform the input's tiles, multiply, and transform back."""
    require(data.rank == weight.rank == 4, "the input and the weight need 4 axes")
    size, _, channels, outputs = map(int, weight.shape)
    fits = size - 2 in _POINTS and weight.shape[1] == size and channels == data.shape[1]
    require(fits, "the weight must come from winograd_weight, for as many channels")
    tile, batch = size - 2, data.shape[0]
    down, across = geometry = windows(data.shape[2:], (3, 3), pads=pads)
    tiles = [ceil_div(count, tile) for count in counts(geometry)]
    # Each position of the transformed tile is a matrix product of its own.
    layout = Layout.of(range(6), skewed=True)

    def spread(a: Index, b: Index, n: Index, y: Index, x: Index, c: Index) -> Expr:
        def element(i: int, j: int) -> Expr:
            return data.padded([n, c, down.source(y * tile, i), across.source(x * tile, j)])

        return _both_ways(inward, size, element, a, b)

    inputs = te.compute([size, size, batch, *tiles, channels], spread, name="input", layout=layout)
    products = te.compute(
        [size, size, batch, *tiles, outputs],
        lambda a, b, n, y, x, k: te.sum(
            channels,
            lambda c: (
                inputs[a, b, n, y, x, c].astype(sum_dtype) * weight[a, b, c, k].astype(sum_dtype)
            ),
        ),
        name="product",
        layout=layout,
    )
    guarded = guard(geometry) if guard else None

    def gather(n: Index, k: Index, y: Index, x: Index) -> Expr:
        def element(a: int, b: int) -> Expr:
            return products[a, b, n, y // tile, x // tile, k]

        value = _both_ways(outward, size, element, y % tile, x % tile)
        return guarded(value, n, k, y, x) if guarded else value

    return te.compute([batch, outputs, *counts(geometry)], gather, name="output")
