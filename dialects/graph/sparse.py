"""Layers whose weight is SciPy's `(data, indices, indptr)`: CSR, or BSR if `data` has three axes.

A row of the matrix is an output channel. Columns may be in any order, and repeated ones add up.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import Error, require
from ...runtime.extents import Size
from .. import te
from ..element import INTEGERS
from ..te import Expr, Index, Layout, Tensor
from .contractions import dot
from .definition import define
from .value import Value
from .window import counts, sources, windows


def _array(operand: Tensor | Value) -> NDArray[Any] | None:
    known = operand.constant
    return known.array if known is not None and known.is_loaded else None


def check_matrix(
    values: Tensor | Value, indices: Tensor | Value, indptr: Tensor | Value, columns: int
) -> tuple[int, int]:
    """The height and width of a block. Index arrays that are constants are checked in full."""
    message = f"the weight's data must be (entries,) or (blocks, rows, columns), not {values.shape}"
    require(values.rank in (1, 3) and 0 not in values.shape[1:], message)
    count, height, width = map(int, values.shape if values.rank == 3 else (values.size, 1, 1))
    for name, array in ("indices", indices), ("indptr", indptr):
        fits = array.rank == 1 and array.dtype in INTEGERS
        require(fits, f"{name} must be a vector of integers, not {array!r}")
    require(indices.size == count, f"data has {count} entries, but indices has {indices.size}")
    require(indptr.size > 0, "indptr needs one element more than the weight has rows")
    require(columns % width == 0, f"blocks {width} wide do not divide the {columns} columns")
    require(columns or not count, f"the weight has {count} entries, but the input has no columns")
    if (starts := _array(indptr)) is not None:
        if starts[0] != 0 or starts[-1] != count:
            raise Error(f"indptr must run from 0 to {count}, not from {starts[0]} to {starts[-1]}")
        if (falls := np.flatnonzero(starts[1:] < starts[:-1])).size:
            raise Error(f"indptr must not decrease, but does after indptr[{falls[0]}]")
    if (found := _array(indices)) is not None:
        wrong = np.flatnonzero((found < 0) | (found >= columns // width))
        if wrong.size:
            raise Error(
                f"indices[{wrong[0]}] is {found[wrong[0]]}, but the weight has "
                f"{columns // width} columns{' of blocks' * (values.rank == 3)}"
            )
    return height, width


def _checked(array: Tensor, name: str, extent: Size, element: Callable[[Index], Expr]) -> Tensor:
    """An index array that only the run can see goes through a stage that checks all of it."""
    if _array(array) is not None:
        return array
    return te.compute(
        array.shape,
        lambda i: te.index_value(te.as_index(element(i), extent)),
        name=name,
        layout=Layout.of([0]),
    )


class _Matrix:
    def __init__(self, values: Tensor, indices: Tensor, indptr: Tensor, columns: int) -> None:
        self.values, self.columns, self.count = values, columns, indices.size
        self.height, self.width = check_matrix(values, indices, indptr, columns)
        self.rows = (int(indptr.size) - 1) * self.height

        def start(row: Index) -> Expr:
            own, before = (indptr.padded(row - back).astype("int64") for back in (0, 1))
            fits = (before <= own) & ((row > 0) | te.equal(own, 0))
            fits &= (row < indptr.size - 1) | te.equal(own, self.count)
            return te.select(fits, own, -1)

        self.indptr = _checked(indptr, "indptr", self.count + 1, start)
        self.indices = _checked(indices, "indices", columns // self.width, lambda i: indices[i])

    def times(
        self, row: Index, element: Callable[[Index], Expr], data: Tensor, out_dtype: str
    ) -> Expr:
        """The sum of a row's entries, each times `element(its column)` of `data`."""

        def factors(entry: Index, across: Index) -> tuple[Expr, Expr]:
            block = te.as_index(self.indices[entry], self.columns // self.width, checked=False)
            position = (entry, row % self.height, across)[: self.values.rank]
            return element(block * self.width + across), self.values[position]

        low, high = (
            te.as_index(self.indptr.padded(row // self.height + end), self.count + 1, checked=False)
            for end in (0, 1)
        )
        return dot([self.count, self.width], factors, data, self.values, out_dtype, (low, high))


@define
def sparse_dense(
    data: Tensor, values: Tensor, indices: Tensor, indptr: Tensor, *, out_dtype: str = ""
) -> Tensor:
    """(..., depth) by a sparse (units, depth): `data @ weight.T`."""
    require(data.rank >= 1, "the input needs an axis")
    batch, depth = data.shape[:-1], int(data.shape[-1])
    matrix = _Matrix(values, indices, indptr, depth)
    return te.compute(
        [*batch, matrix.rows],
        lambda *i: matrix.times(i[-1], lambda k: data[*i[:-1], k % max(depth, 1)], data, out_dtype),
        # Vectors run along the batch, since all of it meets the same weights.
        layout=Layout.of([len(batch), *range(len(batch))]),
    )


@define
def sparse_conv2d(
    data: Tensor,
    values: Tensor,
    indices: Tensor,
    indptr: Tensor,
    *,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] | str = (),
    groups: int = 1,
    channels_last: bool = False,
    pad_value: float = 0,
    out_dtype: str = "",
) -> Tensor:
    """`conv` of (batch, channels, height, width), by a sparse (outputs, channels / groups * taps).

    Columns run over (channel, y, x) of the kernel, or with `channels_last` over (y, x, channel).
    """
    require(data.rank == 4, "the input needs 4 axes")
    geometry = windows(data.shape[2:], kernel, strides, dilations, pads)
    channels = int(data.shape[1])
    splits = type(groups) is int and groups > 0 and channels % groups == 0
    require(splits, f"{channels} input channels do not split into {groups} groups")
    depth = channels // groups
    matrix = _Matrix(values, indices, indptr, depth * math.prod(kernel))
    message = f"{matrix.rows} output channels do not split into {groups} groups"
    require(matrix.rows % groups == 0, message)

    def element(n: Index, k: Index, *pixel: Index) -> Expr:
        def source(column: Index) -> Expr:
            if channels_last:
                *taps, c = te.unravel(column, [*kernel, depth])
            else:
                c, *taps = te.unravel(column, [depth, *kernel])
            group = k // max(matrix.rows // groups, 1)
            channel = group * depth + c
            return data.padded([n, channel, *sources(geometry, pixel, taps)], pad_value)

        return matrix.times(k, source, data, out_dtype)

    shape = [data.shape[0], matrix.rows, *counts(geometry)]
    return te.compute(shape, element, layout=Layout.of(range(4)))
