"""Ops that go step by step: running totals, sorting and elimination."""

import math
from collections.abc import Sequence

from ...errors import require
from .. import te
from ..element import FLOATS
from ..te import Expr, Index, Tensor
from .definition import define
from .indexed import clamped_index
from .reductions import normal_axis

_IDENTITIES = {"add": 0, "mul": 1, "log_add_exp": -math.inf}


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    gap = te.select(te.equal(a, b), 0, abs(a - b))  # Two equal infinities are no NaN apart.
    return te.maximum(a, b) + te.apply("log1p", te.exp(-gap))


@define
def cumulative(data: Tensor, *, axis: int, combine: str = "add") -> Tensor:
    """Running totals by "add", "mul" or "log_add_exp". Those of float16 are kept in float32."""
    require(combine in _IDENTITIES, f"combine must be one of {', '.join(_IDENTITIES)}")
    axis = normal_axis(axis, data.rank)

    def step(totals: Sequence[Tensor], *i: Index) -> list[Expr]:
        before = totals[0].padded([*i[:axis], i[axis] - 1, *i[axis + 1 :]], _IDENTITIES[combine])
        term = te.widen(data[i])
        if combine == "log_add_exp":
            return [_log_add_exp(before, term)]
        return [te.apply(combine, before, term)]

    if data.dtype != "float16":
        return te.scan(data.shape, [data.dtype], step, axis=axis)[0]
    (totals,) = te.scan(data.shape, ["float32"], step, axis=axis, name="totals")
    return te.compute(data.shape, lambda *i: totals[i].astype(data.dtype))


def _precedes(a: Expr, b: Expr, largest: bool) -> Expr:
    """Whether `a` sorts strictly before `b`. NaN is greater than any number."""
    high, low = (a, b) if largest else (b, a)
    if a.dtype not in FLOATS:
        return high > low
    return (high > low) | (~te.equal(high, high) & te.equal(low, low))


def _select(rows: Tensor, k: int, largest: bool) -> tuple[Tensor, ...]:
    """Each of `k` passes finds the first element that sorts after the one found before it."""

    def find(found: Sequence[Tensor], row: Index, j: Index) -> Sequence[Expr]:
        last, last_at = found[0].padded([row, j - 1]), found[1].padded([row, j - 1], -1)

        def step(best: Sequence[Expr], r: Index) -> list[Expr]:
            value, at = rows[row, r], te.index_value(r, "int32")
            tied_and_later = ~_precedes(value, last, largest) & (at > last_at)
            is_left = (last_at < 0) | _precedes(last, value, largest) | tied_and_later
            better = is_left & ((best[1] < 0) | _precedes(value, best[0], largest))
            return [te.select(better, value, best[0]), te.select(better, at, best[1])]

        return te.fold(rows.shape[1], [te.const(0, rows.dtype), te.const(-1, "int32")], step)

    return te.scan([rows.shape[0], k], [rows.dtype, "int32"], find, axis=1, name="select")


def _merge_sort(rows: Tensor, passes: int, largest: bool) -> tuple[Tensor, ...]:
    """After pass `p`, runs of `2 ** p` are sorted. Each element finds its source by bisection."""
    count = rows.shape[1]

    def merge(runs: Sequence[Tensor], row: Index, p: Index, i: Index) -> list[Expr]:
        def earlier(which: int, position: Expr) -> Expr:
            return runs[which].padded([row, p - 1, clamped_index(position, count)])

        place = te.index_value(i, "int32")
        length = te.const(1, "int32") << te.index_value(p, "int32")
        start = place & -length
        middle, end = te.minimum(start + (length >> 1), count), te.minimum(start + length, count)

        # The elements before this one are those of the left run before some `cut`, and those of
        # the right run before `opposite(cut)`.
        def opposite(cut: Expr) -> Expr:
            return middle + place - cut

        def bisect(span: Sequence[Expr], _: Index) -> list[Expr]:
            low, high = span
            cut = low + ((high - low) >> 1)
            overtaken = _precedes(earlier(0, opposite(cut) - 1), earlier(0, cut), largest)
            rises = (low < high) & ~overtaken
            return [te.select(rises, cut + 1, low), te.select(rises, high, cut)]

        span = [te.maximum(start, middle + place - end), te.minimum(place, middle)]
        left = te.fold(passes, span, bisect, bounds=(0, p))[0]
        right = opposite(left)
        overtaken = (right < end) & _precedes(earlier(0, right), earlier(0, left), largest)
        source = te.select((left >= middle) | overtaken, right, left)
        return [
            te.select(p < 1, rows[row, i], earlier(0, source)),
            te.select(p < 1, place, earlier(1, source)),
        ]

    shape = [rows.shape[0], passes + 1, count]
    return te.scan(shape, [rows.dtype, "int32"], merge, axis=1, name="merge")


@define
def top_k(rows: Tensor, *, k: int, largest: bool = True) -> tuple[Tensor, ...]:
    """The first `k` of each row of a matrix once stably sorted, and their int64 positions."""
    require(rows.rank == 2, "the input must be a matrix")
    count = rows.shape[1]
    require(0 <= k <= count < 2**30, f"{k} elements cannot be taken from {count}")
    passes = (count - 1).bit_length()
    if k <= max(passes**2 // 2, 1):
        found, last = _select(rows, k, largest), []
    else:
        found, last = _merge_sort(rows, passes, largest), [passes]
    return te.compute_many(
        [rows.shape[0], k],
        lambda row, j: [found[0][row, *last, j], found[1][row, *last, j].astype("int64")],
    )


@define
def determinant(data: Tensor) -> Tensor:
    """Of each matrix in (batch, size, size), by Gaussian elimination with partial pivoting."""
    square = data.rank == 3 and data.shape[1] == data.shape[2] and data.dtype in FLOATS
    require(square, "the input must be a batch of square matrices of floats")
    batch, size, _ = data.shape

    def eliminate(steps: Sequence[Tensor], n: Index, s: Index, i: Index, j: Index) -> list[Expr]:
        """Step `s` clears column `s - 1` below the diagonal."""

        def old(row: Index, column: Index) -> Expr:
            return steps[0].padded([n, s - 1, row, column])

        def search(best: Sequence[Expr], r: Index) -> list[Expr]:
            better = (r >= s) & (abs(old(r, s - 1)) > best[0])
            return [te.select(better, abs(old(r, s - 1)), best[0]), te.select(better, r, best[1])]

        found = te.fold(size, [abs(old(s - 1, s - 1)), s - 1], search)[1]
        top = clamped_index(found, size)
        pivot, swaps = old(top, s - 1), ~te.equal(found, s - 1)
        here, lead = (te.select(te.equal(found, i), old(s - 1, c), old(i, c)) for c in (j, s - 1))
        below = here - te.select(te.equal(pivot, 0), 0, lead / pivot) * old(top, j)
        # A row that is swapped up is negated, which keeps the determinant's sign.
        above = te.select(i < s - 1, old(i, j), te.select(swaps, -old(top, j), old(top, j)))
        return [te.select(s < 1, te.widen(data[n, i, j]), te.select(i < s, above, below))]

    exact = max(data.dtype, "float32")
    (steps,) = te.scan([batch, size, size, size], [exact], eliminate, axis=1, name="eliminate")
    return te.compute(
        [batch],
        lambda n: te.reduce("mul", size, lambda r: steps[n, size - 1, r, r]).astype(data.dtype),
    )
