"""Ops that go step by step: running totals and elimination."""

import math
from collections.abc import Sequence

from ...errors import require
from .. import te
from ..element import FLOATS, wide_dtype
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

    exact = wide_dtype(data.dtype)
    (steps,) = te.scan([batch, size, size, size], [exact], eliminate, axis=1, name="eliminate")
    return te.compute(
        [batch],
        lambda n: te.reduce("mul", size, lambda r: steps[n, size - 1, r, r]).astype(data.dtype),
    )
