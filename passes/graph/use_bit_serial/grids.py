"""Finds the evenly spaced whole numbers, and the scale, behind the values of a quantised tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..codes import whole_rows

_MOST_CODE = 255


@dataclass(frozen=True)
class Grid:
    """Codes from 0 to `top` stand for `low + step * code`. Codes for ±1 are `Grid(-1, 2, 1)`."""

    low: int
    step: int
    top: int

    @property
    def bits(self) -> int:
        return self.top.bit_length()

    @property
    def high(self) -> int:
        return self.low + self.step * self.top


@dataclass(frozen=True)
class Quantised:
    """An array whose row `i` is `scales[i]` times the grid's numbers for its `codes`."""

    codes: NDArray[np.uint8]
    grid: Grid
    scales: NDArray[np.float32]


def on_grid(array: NDArray[Any]) -> Quantised | None:
    """The array as 8-bit codes or fewer, if it is that to within its own rounding."""
    rows = array.reshape(len(array), -1)
    if array.dtype.kind == "f":
        if (found := whole_rows(rows)) is None:
            return None
        whole, scales = found
        # A row of zeros may borrow another's codes, since ±1 has no code for 0.
        is_zero = ~whole.any(axis=1)
        whole[is_zero], scales[is_zero] = whole[np.argmin(is_zero)], 0
    elif max(-int(rows.min()), int(rows.max())) < 2**14:
        whole, scales = rows.astype(np.int16), np.ones(len(rows), np.float32)
    else:
        return None
    low = int(whole.min())
    whole -= low
    present = np.flatnonzero(np.bincount(whole.reshape(-1)))
    step = max(int(np.gcd.reduce(present)), 1)
    grid = Grid(low, step, max(int(present[-1]) // step, 1))
    if grid.top > _MOST_CODE:
        return None
    return Quantised((whole // step).astype(np.uint8).reshape(array.shape), grid, scales)
