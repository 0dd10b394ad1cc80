"""N-d pooling of (batch, channels, ...)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...errors import require
from ...limits import check_tensor
from ...runtime.demands import demand
from ...runtime.extents import is_open, proves, same
from .. import te
from ..element import FLOATS, limits, wide_dtype
from ..te import Expr, Index, Tensor
from .definition import define
from .window import Window, counts, sources, windows

# A window of more taps than this may be only so much longer than one that covers the image from any
# pixel. The rest would be padding, which a damaged attribute can make take hours.
_FREE_TAPS, _SPARE_TAPS = 2**15, 64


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
    if not is_open(*kernel) and math.prod(kernel) > _FREE_TAPS:
        for side, extent in zip(kernel, data.shape[2:], strict=True):
            fault = f"a window of {side} is far wider than the image"
            demand(side <= 2 * extent + _SPARE_TAPS, fault)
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
    lowest = limits(data.dtype)[0]
    return te.compute(
        [*data.shape[:2], *counts(geometry)],
        lambda n, c, *pixel: te.max(
            kernel, lambda *taps: data.padded([n, c, *sources(geometry, pixel, taps)], lowest)
        ),
    )


def _cells(window: Window, count_padding: bool, dtype: str) -> int | Tensor:
    """How many cells each position averages. The overhang of ceil mode never counts."""
    low, high = (-window.before, window.size + window.after) if count_padding else (0, window.size)
    fewest = 0 if dtype in FLOATS else 1

    def at(start: Any, larger: Callable[..., Any], smaller: Callable[..., Any]) -> Any:
        first = larger(-((start - low) // window.dilation), 0)
        last = smaller((high - 1 - start) // window.dilation, window.kernel - 1)
        return larger(last - first + 1, fewest).astype(dtype)

    if not is_open(window.count, window.before, high):
        row = at(
            np.arange(int(window.count)) * window.stride - window.before, np.maximum, np.minimum
        )
        return te.constant(row) if np.ptp(row) else int(row[0])
    end = (window.count - 1) * window.stride - window.before + window.span
    if same(low, -window.before) and proves(end <= high):
        return window.kernel
    return te.compute(
        [window.count],
        lambda p: at(te.index_value(window.source(p, 0)), te.maximum, te.minimum),
        name="cells",
        layout=te.Layout.of([0]),
    )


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
    cells = [_cells(window, count_include_pad, exact) for window in geometry]

    def element(n: Index, c: Index, *pixel: Index) -> Expr:
        total = te.sum(
            kernel, lambda *taps: data.padded([n, c, *sources(geometry, pixel, taps)]).astype(exact)
        )
        divisor: Expr = te.const(math.prod(row for row in cells if isinstance(row, int)), exact)
        for row, position in zip(cells, pixel, strict=True):
            if isinstance(row, Tensor):
                divisor *= row[position]
        return (total / divisor).astype(data.dtype)

    return te.compute([*data.shape[:2], *counts(geometry)], element)
