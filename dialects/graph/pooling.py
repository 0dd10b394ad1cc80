"""N-d pooling of (batch, channels, ...)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import require
from ...limits import check_tensor
from .. import te
from ..element import FLOATS, limits, wide_dtype
from ..te import Expr, Index, Tensor
from .definition import define
from .window import Window, counts, sources, windows


def pool_windows(
    data: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int] | str,
    ceil_mode: bool,
) -> tuple[Window, ...]:
    """The windows of a pool. Attributes alone decide their size and number, so both are checked."""
    require(data.rank >= 3, "the input needs a batch, channels and at least one spatial axis")
    geometry = windows(data.shape[2:], kernel, strides, dilations, pads, ceil_mode)
    check_tensor("the result", [*data.shape[:2], *counts(geometry)], data.dtype)
    check_tensor("a window", kernel, data.dtype)
    return geometry


@define
def max_pool(
    data: Tensor,
    *,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    ceil_mode: bool = False,
) -> Tensor:
    """Padding never wins."""
    geometry = pool_windows(data, kernel, strides, dilations, pads, ceil_mode)
    least = limits(data.dtype)[0]
    return te.compute(
        [*data.shape[:2], *counts(geometry)],
        lambda n, c, *pixel: te.max(
            kernel, lambda *taps: data.padded([n, c, *sources(geometry, pixel, taps)], least)
        ),
    )


def _cells(window: Window, count_padding: bool) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    """How many cells each position averages. The overhang of ceil mode never counts."""
    low, high = (-window.before, window.size + window.after) if count_padding else (0, window.size)
    starts: Any = np.arange(window.count) * window.stride - window.before
    first = np.maximum(-((starts - low) // window.dilation), 0)
    last = np.minimum((high - 1 - starts) // window.dilation, window.kernel - 1)
    return np.asarray(np.maximum(last - first + 1, 0), np.int64)


@define
def avg_pool(
    data: Tensor,
    *,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Tensor:
    """Integers are summed in 64 bits. Their mean truncates, and is 0 where no cell counts."""
    geometry = pool_windows(data, kernel, strides, dilations, pads, ceil_mode)
    exact = wide_dtype(data.dtype) if data.dtype in FLOATS else "int64"
    cells = [_cells(window, count_include_pad).astype(exact) for window in geometry]
    if data.dtype not in FLOATS:
        cells = [np.maximum(row, 1) for row in cells]

    def element(n: Index, c: Index, *pixel: Index) -> Expr:
        total = te.sum(
            kernel, lambda *taps: data.padded([n, c, *sources(geometry, pixel, taps)]).astype(exact)
        )
        divisor: Expr = te.const(math.prod(row[0] for row in cells if np.ptp(row) == 0), exact)
        for row, position in zip(cells, pixel, strict=True):
            if np.ptp(row):
                divisor *= te.constant(row)[position]
        return (total / divisor).astype(data.dtype)

    return te.compute([*data.shape[:2], *counts(geometry)], element)
