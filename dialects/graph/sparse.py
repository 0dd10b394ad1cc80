"""Layers whose weight is SciPy's `(data, indices, indptr)`: CSR, or BSR if `data` has three axes.

A row of the matrix is an output channel. Columns may be in any order, and repeated ones add up.

With `words`, which names one of `WORD_PRODUCTS`, each entry is an int32 that holds the weights of 2
or 4 neighbouring channels, and a column counts such words.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import Error, require
from ...runtime.extents import Size
from .. import te
from ..element import INTEGERS, itemsize
from ..scalar import WORD_PRODUCTS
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
        self, row: Index, element: Callable[[Index], Expr], data: Tensor, out_dtype: str, words: str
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
        extents = self.count, self.width
        if not words:
            return dot(extents, factors, data, self.values, out_dtype, (low, high))
        require(self.values.dtype == "int32", "words of weights must be int32")
        total = te.sum(extents, lambda *r: te.apply(words, *factors(*r), 0), bounds=(low, high))
        return total.astype(out_dtype or "int32")


def word_length(words: str) -> int:
    """How many channels share a word."""
    require(words in WORD_PRODUCTS, f"words must be one of {', '.join(WORD_PRODUCTS)}")
    return 4 // itemsize(WORD_PRODUCTS[words][0])


def as_words(array: NDArray[Any], words: str) -> NDArray[np.int32]:
    """Integers along the last axis, a few to an int32."""
    return np.ascontiguousarray(array.astype(f"<u{4 // word_length(words)}")).view("<i4")


def _word(parts: Sequence[Expr]) -> Expr:
    bits = 32 // len(parts)
    fields = (
        part.astype(f"uint{bits}").astype("int32") << n * bits for n, part in enumerate(parts)
    )
    return functools.reduce(operator.or_, fields)


def _in_words(data: Tensor, axis: int, words: str, layout: Layout) -> Tensor:
    length = word_length(words)
    fits = data.dtype in INTEGERS and np.can_cast(data.dtype, WORD_PRODUCTS[words][0])
    require(fits, f"{words} cannot take an input of {data.dtype}")
    channels = int(data.shape[axis])
    require(channels % length == 0, f"{channels} channels do not fill words of {length}")

    def word(*i: Index) -> Expr:
        return _word([data[*i[:axis], i[axis] * length + n, *i[axis + 1 :]] for n in range(length)])

    shape = [*data.shape[:axis], channels // length, *data.shape[axis + 1 :]]
    return te.compute(shape, word, name="words", layout=layout)


@define
def sparse_dense(
    data: Tensor,
    values: Tensor,
    indices: Tensor,
    indptr: Tensor,
    *,
    out_dtype: str = "",
    words: str = "",
) -> Tensor:
    """(..., depth) by a sparse (units, depth): `data @ weight.T`."""
    require(data.rank >= 1, "the input needs an axis")
    # Vectors run along the batch, since all of it meets the same weights.
    layout = Layout.of([data.rank - 1, *range(data.rank - 1)])
    data = _in_words(data, data.rank - 1, words, layout) if words else data
    batch, depth = data.shape[:-1], int(data.shape[-1])
    matrix = _Matrix(values, indices, indptr, depth)
    return te.compute(
        [*batch, matrix.rows],
        lambda *i: matrix.times(
            i[-1], lambda k: data[*i[:-1], k % max(depth, 1)], data, out_dtype, words
        ),
        layout=layout,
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
    words: str = "",
) -> Tensor:
    """`conv` of (batch, channels, height, width), by a sparse (outputs, channels / groups * taps).

    Columns run over (channel, y, x) of the kernel, or with `channels_last` over (y, x, channel).
    """
    require(data.rank == 4, "the input needs 4 axes")
    if words:
        data = _in_words(data, 1, words, Layout.of(range(4)))
        pad_value = int(as_words(np.full(word_length(words), int(pad_value)), words)[0])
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

        return matrix.times(k, source, data, out_dtype, words)

    shape = [data.shape[0], matrix.rows, *counts(geometry)]
    return te.compute(shape, element, layout=Layout.of(range(4)))
