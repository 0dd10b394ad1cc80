"""Winograd's F(2,3) and F(4,3) on integers, exactly.

The weights' transform is scaled until it is whole, so the sums come out times a constant, modulo
2**32. Its odd part is undone by its inverse, and its power of two by a shift, which loses top bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import require
from .. import te
from ..te import Expr, Tensor
from .definition import define
from .elementwise import elementwise
from .winograd import by_tiles


@dataclass(frozen=True)
class Scheme:
    """`matrix` transforms weights along one axis. Sums come out times `odd << shift`."""

    matrix: tuple[tuple[int, int, int], ...]
    data_growth: int  # The most by which the input's transform multiplies a value's size.
    odd: int
    shift: int

    def is_exact(self, data: int, weight: int, result: int) -> bool:
        """Whether it serves operands and results up to these sizes."""
        weight_growth = max(sum(map(abs, row)) for row in self.matrix) ** 2
        fits = max(data * self.data_growth, weight * weight_growth) < 2**15
        return fits and result << self.shift < 2**31


_F2 = (2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)
# F(4,3) interpolates at 0, ±1, ±2 and infinity. Its last row leaves a factor of 4 to `_gather`.
_F4 = (6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)
SCHEMES = {
    2: Scheme(_F2, data_growth=4, odd=1, shift=2),
    4: Scheme(_F4, data_growth=100, odd=9, shift=6),
}


def _spread(d: Sequence[Expr]) -> list[Expr]:
    if len(d) == 4:
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]
    near = d[4] - d[2] * 4, d[3] - d[1] * 4
    far = d[4] - d[2], (d[3] - d[1]) * 2
    return [
        (d[0] - d[2]) * 4 + far[0],
        *(near[0] + near[1], near[0] - near[1], far[0] + far[1], far[0] - far[1]),
        d[5] - d[3] - far[1] * 2,
    ]


def _gather(m: Sequence[Expr]) -> list[Expr]:
    if len(m) == 4:
        return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]
    sums, differences = (m[1] + m[2], m[3] + m[4]), (m[1] - m[2], (m[3] - m[4]) * 2)
    return [
        m[0] + sums[0] + sums[1],
        differences[0] + differences[1],
        sums[0] + sums[1] * 4,
        differences[0] + (differences[1] + m[5]) * 4,
    ]


@define
def integer_winograd_weight(weight: Tensor, *, tile: int) -> Tensor:
    """(outputs, channels, 3, 3) to int16 (tile + 2, tile + 2, channels, outputs)."""
    fits = tile in SCHEMES and weight.shape[2:] == (3, 3)
    require(fits, "it takes a 3x3 kernel, and tile 2 or 4")
    matrix, (outputs, channels) = np.array(SCHEMES[tile].matrix), weight.shape[:2]
    # Floats hold these sums exactly, and NumPy folds them many times faster.
    table = te.constant(np.einsum("ar,bs->abrs", matrix, matrix).astype(np.float32))
    return te.compute(
        [tile + 2, tile + 2, channels, outputs],
        lambda a, b, c, k: te.sum(
            [3, 3], lambda r, s: table[a, b, r, s] * weight[k, c, r, s].astype("float32")
        ).astype("int16"),
    )


@define
def integer_winograd_conv(
    data: Tensor, weight: Tensor, *, pads: Sequence[int] | str = ()
) -> Tensor:
    """The sums of a 3x3 `conv` with no stride, still scaled. `integer_winograd_sums` ends it."""
    require(data.dtype == weight.dtype == "int16", "the input and the weight must be int16")
    return by_tiles(data, weight, pads, _spread, _gather, "int32")


@elementwise
def integer_winograd_sums(scaled: Expr, *, tile: int) -> Expr:
    require(tile in SCHEMES and scaled.dtype == "int32", "it takes int32, and tile 2 or 4")
    scheme = SCHEMES[tile]
    inverse = np.array(pow(scheme.odd, -1, 2**32)).astype(np.int32).item()
    return (scaled * inverse) >> scheme.shift
