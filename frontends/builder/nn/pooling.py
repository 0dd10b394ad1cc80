"""Pooling in one, two and three dimensions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....dialects.element import INTEGERS
from ....dialects.graph import Definition, Value, movement, pooling, reductions
from ....errors import require
from ....runtime.extents import Size, is_open
from ....runtime.rounding import ceil_div
from ...common.arranging import reshape
from ..calls import Numbers, Operand, expression, op, whole_numbers
from ..shaping import reordered, sliced
from .windows import Padding, pads, spatial_letters, steps


def _pool(definition: Definition, rank: int) -> Callable[..., Value]:
    logical = "NC" + spatial_letters(rank)

    def pool(
        data: Operand,
        pool_size: Numbers = 1,
        strides: Numbers = 1,
        dilation: Numbers = 1,
        padding: Padding = 0,
        layout: str = logical,
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Value:
        counting: dict[str, Any] = {"count_include_pad": True} if count_include_pad else {}
        y = definition(
            reordered(expression(data), layout, logical),
            kernel=whole_numbers(pool_size, "pool_size", rank),
            strides=steps(strides, "strides", rank),
            dilations=steps(dilation, "dilation", rank),
            pads=pads(padding, rank),
            ceil_mode=bool(ceil_mode),
            **counting,
        )
        return reordered(y, logical, out_layout or layout, "out_layout")

    return op(pool, f"{definition.name}{rank}d")


def _global(kind: str, reduce: Definition, rank: int) -> Callable[..., Value]:
    logical = "NC" + spatial_letters(rank)

    def pool(data: Operand, layout: str = logical, out_layout: str = "") -> Value:
        x = reordered(expression(data), layout, logical)
        y = reduce(x, axes=range(2, x.rank), keepdims=True)
        return reordered(y, logical, out_layout or layout, "out_layout")

    return op(pool, f"global_{kind}_pool{rank}d")


def _cells(size: Size, count: int) -> list[slice]:
    return [slice(i * size // count, ceil_div((i + 1) * size, count)) for i in range(count)]


def _is_even(size: Size, count: int) -> bool:
    """Whether all cells have one size, which is known now."""
    return isinstance(size, int) and size % count == 0


def _by_cells(reduce: Definition, x: Value, axis: int, count: int) -> Value:
    cells = _cells(x.shape[axis], count)
    parts = [reduce(sliced(x, axis, cell), axes=[axis], keepdims=True) for cell in cells]
    return movement.concat(*parts, axis=axis)


def _integer_means(x: Value, counts: Sequence[int]) -> Value:
    """One division for each cell, since a mean of means would truncate twice."""
    sums, areas = x.astype("int64"), np.ones((), np.int64)
    for axis, count in enumerate(counts, 2):
        size = int(x.shape[axis])
        areas = np.multiply.outer(areas, [cell.stop - cell.start for cell in _cells(size, count)])
        if size % count:
            sums = _by_cells(reductions.sum_, sums, axis, count)
        else:
            split = [*sums.shape[:axis], count, size // count, *sums.shape[axis + 1 :]]
            sums = reductions.sum_(reshape(sums, split), axes=[axis + 1])
    return (sums / areas).astype(x.dtype)


def _adaptive(windowed: Definition, reduce: Definition, rank: int) -> Callable[..., Value]:
    logical = "NC" + spatial_letters(rank)

    def pool(
        data: Operand,
        output_size: Numbers | None = None,
        layout: str = logical,
        out_layout: str = "",
    ) -> Value:
        """Of `n` cells over `size` elements, cell `i` covers floor(i * size / n) up to
        ceil((i + 1) * size / n)."""
        x = reordered(expression(data), layout, logical)
        sizes = x.shape[2:]
        if output_size is None and is_open(*sizes):
            return reordered(x, logical, out_layout or layout, "out_layout")
        counts = whole_numbers(sizes if output_size is None else output_size, "output_size", rank)
        require(min(counts) > 0, f"output_size must be positive, not {counts}")
        if reduce is reductions.mean and x.dtype in INTEGERS:
            return reordered(_integer_means(x, counts), logical, out_layout or layout, "out_layout")
        pairs = list(zip(sizes, counts, strict=True))
        kernel = [int(size // n) if _is_even(size, n) else 1 for size, n in pairs]
        if max(kernel) > 1:
            x = windowed(x, kernel=kernel, strides=kernel)
        for axis, (size, n) in enumerate(pairs, 2):
            if not _is_even(size, n):
                x = _by_cells(reduce, x, axis, n)
        return reordered(x, logical, out_layout or layout, "out_layout")

    return op(pool, f"adaptive_{windowed.name}{rank}d")


_RANKS = 1, 2, 3
max_pool1d, max_pool2d, max_pool3d = (_pool(pooling.max_pool, rank) for rank in _RANKS)
avg_pool1d, avg_pool2d, avg_pool3d = (_pool(pooling.avg_pool, rank) for rank in _RANKS)
global_max_pool1d, global_max_pool2d, global_max_pool3d = (
    _global("max", reductions.max_, rank) for rank in _RANKS
)
global_avg_pool1d, global_avg_pool2d, global_avg_pool3d = (
    _global("avg", reductions.mean, rank) for rank in _RANKS
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive(pooling.max_pool, reductions.max_, rank) for rank in _RANKS
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive(pooling.avg_pool, reductions.mean, rank) for rank in _RANKS
)
