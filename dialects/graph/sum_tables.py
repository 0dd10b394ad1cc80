"""Products with 2-bit weights, by tables of partial sums.

A *group* is four rounded activations. Its table holds the sum of each subset of them, so one bit
plane of four weights looks up its own sum. It gives the integers that `rounded_dense` does.
"""

import functools
import operator

import numpy as np
from numpy.typing import NDArray

from ...errors import require
from .. import te
from ..te import Expr, Index, Tensor
from .definition import define
from .packed import in_rows, scaled_blocks

ENTRIES = 16
# A block's sum is in 16 bits, and a group adds at most 3 times 255.
MOST_GROUPS = 84
_KEYS = np.arange(ENTRIES, dtype=np.uint8)


def plane_words(codes: NDArray[np.uint8]) -> NDArray[np.uint16]:
    """Each two bytes of codes as a word: a byte for each plane, with a nibble for each group."""
    every = np.arange(256, dtype=np.uint16)
    bits = [
        ((every >> 2 * part + plane) & 1) << 8 * plane + part for part, plane in np.ndindex(4, 2)
    ]
    spread = np.bitwise_or.reduce(bits)
    return np.asarray(spread[codes[..., ::2]] | spread[codes[..., 1::2]] << 4)


def looked_up(first: Expr, second: Expr, word: Expr, key: Expr) -> Expr:
    """What one entry of two groups' tables adds, for a word of weights."""

    def times(shift: int) -> Expr:
        low, high = (te.equal((word >> at) & 15, key.astype("uint16")) for at in (shift, shift + 8))
        return low.astype("uint16") + high.astype("uint16") * 2

    return first.astype("uint16") * times(0) + second.astype("uint16") * times(4)


@define
def sum_tables(codes: Tensor, steps: Tensor) -> list[Tensor]:
    """For what `round_blocks` gives: the tables, and what to add to the blocks' offsets.

    A table is lifted by its least entry, so that it fits in uint8.
    """
    fits = codes.dtype == "int8" and codes.rank >= 3 and codes.shape[-2] == 4
    require(fits, "the input must come from `round_blocks`, for 2 bits")
    *outer, parts, groups = codes.shape
    absent = te.constant(np.array([(_KEYS >> part & 1) - 1 for part in range(parts)]).view(np.int8))

    def entry(*i: Index) -> Expr:
        *block, group, subset = i
        flipped = (
            (codes[*block, p, group] ^ absent[p, subset]) - absent[p, subset] for p in range(parts)
        )
        return functools.reduce(operator.add, (te.maximum(x, 0) for x in flipped)).astype("uint8")

    def drop(*i: Index) -> Expr:
        below = te.sum([parts, groups], lambda p, g: te.minimum(codes[*i, p, g], 0).astype("int32"))
        return (below * 3).astype("float32") * steps[i]

    shape = [*outer, groups, ENTRIES]
    tables = te.compute(shape, entry, layout=in_rows(shape))
    return [tables, te.compute(outer, drop, name="drops", layout=in_rows(outer))]


@define
def table_dense(
    tables: Tensor, steps: Tensor, offsets: Tensor, words: Tensor, scales: Tensor, *others: Tensor
) -> Tensor:
    """`rounded_dense` on `sum_tables` and `plane_words`.

    With zero points, the `others` are those and then the drops. Else the offsets hold the drops.
    """
    fits = tables.dtype == "uint8" and words.dtype == "uint16" and words.rank == 3
    require(fits and tables.rank >= 3, "it needs tables of bytes, and words of weights")
    (units, blocks, pairs), keys = words.shape, te.constant(_KEYS)
    fits = tables.shape[-3:] == (blocks, 2 * pairs, ENTRIES) and 2 * pairs <= MOST_GROUPS
    require(fits, f"the tables do not fit {words}")

    def whole(row: list[Index], unit: Index, b: Index) -> Expr:
        def term(pair: Index, entry: Index) -> Expr:
            first, second = (tables[*row, b, 2 * pair + n, entry] for n in (0, 1))
            return looked_up(first, second, words[unit, b, pair], keys[entry])

        return te.sum([pairs, ENTRIES], term)

    return scaled_blocks(whole, units, steps, offsets, scales, *others)
