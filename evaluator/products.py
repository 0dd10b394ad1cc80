"""Sums of products, as matrix products."""

import math
from collections.abc import Sequence

import numpy as np

from .primitives import Array

# Past this, BLAS in float32 can be less accurate than the generated code that it is to judge.
_LONGEST_FLOAT32_SUM = 1 << 13


def contract(a: Array, b: Array, summed: Sequence[int], rank: int) -> Array:
    """The sum of `a * b` over the leading dimensions, of extents `summed`; `rank` others remain."""
    inner = list(range(len(summed)))
    outer = range(len(summed), len(summed) + rank)
    a, b = (x.reshape((1,) * (outer.stop - x.ndim) + x.shape) for x in (a, b))
    a, b = (np.broadcast_to(x, (*summed, *x.shape[outer.start :])) for x in (a, b))
    batch = [d for d in outer if (a.shape[d] > 1) == (b.shape[d] > 1)]
    rows, columns = ([d for d in outer if d not in batch and x.shape[d] > 1] for x in (a, b))
    if rows[-1:] > columns[-1:]:  # Keeps the result's innermost axis contiguous.
        a, b, rows, columns = b, a, columns, rows

    working = _working_type(a, b, math.prod(summed))
    product = _matrices(a, batch, rows, inner, working) @ _matrices(
        b, batch, inner, columns, working
    )
    if working != a.dtype:
        product = (product if a.dtype.kind == "f" else product.astype(np.int64)).astype(a.dtype)
    order = batch + rows + columns
    product = product.reshape([max(a.shape[d], b.shape[d]) for d in order])
    return np.asarray(product.transpose([order.index(d) for d in outer]))


def _working_type(a: Array, b: Array, terms: int) -> np.dtype[np.generic]:
    """BLAS has no integers, but a float holds every partial sum exactly if they are small."""
    if a.dtype.kind == "f":
        return np.dtype(np.float64 if terms > _LONGEST_FLOAT32_SUM else a.dtype)
    bound = terms * math.prod(max(-int(x.min()), int(x.max())) for x in (a, b))
    for candidate in np.float32, np.float64:
        if bound <= 2 ** (np.finfo(candidate).nmant + 1):
            return np.dtype(candidate)
    return np.dtype(a.dtype)


def _matrices(
    x: Array, batch: list[int], rows: list[int], columns: list[int], dtype: np.dtype[np.generic]
) -> Array:
    """`x` as (batch, rows, columns), copied in the order that reads it in the longest runs."""

    def run(dimensions: list[int]) -> tuple[bool, int]:
        last = next((d for d in reversed(dimensions) if x.shape[d] > 1), None)
        if last is None:
            return False, 0
        return x.shape[last] > 4, -abs(x.strides[last])

    swap = run(rows) > run(columns)
    groups = (batch, columns, rows) if swap else (batch, rows, columns)
    order = [d for group in groups for d in group]
    moved = x.transpose(order + [d for d in range(x.ndim) if d not in order])
    shape = [math.prod(x.shape[d] for d in group) for group in groups]
    dense = np.ascontiguousarray(moved, dtype).reshape(shape)
    return dense.swapaxes(1, 2) if swap else dense
