"""Winograd's F(2,3) and F(4,3): a 3x3 convolution in 2.25 or 4 times fewer products.

F(4,3) interpolates at 0, ±1/√2, ±√2 and infinity, which loses fewer bits than the usual ±1 and ±2.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...errors import require
from .. import te
from ..te import Expr, Index, Layout, Tensor
from .definition import define
from .window import counts, windows

_A, _B = math.sqrt(0.5), math.sqrt(2)
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, _A, -_A, _B, -_B)}
Transform = Callable[[Sequence[Expr]], list[Expr]]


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


@define
def winograd_weight(weight: Tensor, *, tile: int) -> Tensor:
    """(outputs, channels, 3, 3) to (tile + 2, tile + 2, channels, outputs)."""
    require(
        tile in _POINTS and weight.shape[2:] == (3, 3), "it takes a 3x3 kernel, and tile 2 or 4"
    )
    points, (outputs, channels) = _POINTS[tile], weight.shape[:2]
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    matrix = np.array([*rows, [0, 0, 1]])
    table = te.constant(np.einsum("ar,bs->abrs", matrix, matrix).astype(weight.dtype))
    return te.compute(
        [tile + 2, tile + 2, channels, outputs],
        lambda a, b, c, k: te.sum([3, 3], lambda r, s: table[a, b, r, s] * weight[k, c, r, s]),
    )


@define
def winograd_conv(data: Tensor, weight: Tensor, *, pads: Sequence[int] | str = ()) -> Tensor:
    """`conv` with a 3x3 kernel and no stride, from weights that `winograd_weight` transformed."""
    return by_tiles(data, weight, pads, _spread, _gather, data.dtype)


def by_tiles(
    data: Tensor,
    weight: Tensor,
    pads: Sequence[int] | str,
    inward: Transform,
    outward: Transform,
    sum_dtype: str,
) -> Tensor:
    """The three stages: transform the input's tiles, multiply, and transform back."""
    require(data.rank == weight.rank == 4, "the input and the weight need 4 axes")
    size, _, channels, outputs = weight.shape
    fits = size - 2 in _POINTS and weight.shape[1] == size and channels == data.shape[1]
    require(fits, "the weight must come from winograd_weight, for as many channels")
    tile, batch = size - 2, data.shape[0]
    down, across = geometry = windows(data.shape[2:], (3, 3), pads=pads)
    tiles = [-(-count // tile) for count in counts(geometry)]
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
    return te.compute(
        [batch, outputs, *counts(geometry)],
        lambda n, k, y, x: _both_ways(
            outward,
            size,
            lambda a, b: products[a, b, n, y // tile, x // tile, k],
            y % tile,
            x % tile,
        ),
        name="output",
    )
