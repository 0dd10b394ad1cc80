"""Attention, and the ops that feed it: rotary embeddings, and a past that grows.

Queries, keys and values are (batch, heads, time, size).
"""

import math
from collections.abc import Callable, Sequence

from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, maximum
from ...runtime.rounding import ceil_div
from .. import te
from ..element import least_normal_exponent
from ..te import Expr, Index, Layout, Tensor
from .definition import define
from .elementwise import broadcast_load, require_fills, require_float

# This many rows of scores skip the same keys. Most heights of a tile divide it.
BAND = 24
# A band's keys begin at a whole panel, and end at a whole vector or at the last key.
FIRST_KEY_STEP, _LAST_KEY_STEP = 64, 16
# No score makes up for a bias this far below another. Exporters mask with -3.4e38 or less.
HIDING = 1e30
_OPTIONAL = ("spans", "bias", "sinks")
_IN_ROWS = Layout.of(range(4), skewed=True)

_Bounds = Callable[[Index, Index], tuple[Index, Index] | None]


@define
def rotary(data: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False) -> Tensor:
    """Turns pairs of each head's leading elements. `cos` and `sin` are (batch, time, pairs).

    A pair is two neighbours if `interleaved`, and otherwise lies `pairs` apart.
    """
    require(data.rank == 4 and cos.rank == sin.rank == 3, "it needs four axes, and angles of three")
    (batch, _, time, size), pairs = data.shape, int(cos.shape[2])
    require(0 < 2 * pairs <= size, f"a head of {size} elements does not hold {pairs} pairs")
    angles = batch, time, pairs
    for table in cos, sin:
        require_fills(table.shape, angles, f"the angles do not broadcast to {angles}")

    def element(b: Index, h: Index, t: Index, d: Index) -> Expr:
        def turned(pair: Index, other: Index, sign: int) -> Expr:
            c, s = (broadcast_load(table, [b, t, pair], angles) for table in (cos, sin))
            own, partner = data[b, h, t, d] * c, data.padded([b, h, t, other]) * s
            return own + partner if sign > 0 else own - partner

        pair, apart = (d // 2 % pairs, 1) if interleaved else (d % pairs, pairs)
        is_second = d % 2 >= 1 if interleaved else d >= pairs
        both = te.select(is_second, turned(pair, d - apart, 1), turned(pair, d + apart, -1))
        return te.select(d >= 2 * pairs, data[b, h, t, d], both)

    return te.compute(data.shape, element)


@define
def append(past: Tensor, new: Tensor, starts: Tensor, *, length: Size) -> Tensor:
    """The first `starts[b]` times of each sequence's past, the new ones, and then zeros."""
    fits = past.rank == new.rank == 4 and past.dtype == new.dtype and starts.rank == 1
    require(fits, "it needs two tensors of one type and four axes, and a vector")
    (batch, heads, held, size), misfit = past.shape, "the past must differ only in its length"
    for own, other in (batch, new.shape[0]), (heads, new.shape[1]), (size, new.shape[3]):
        demand(own == other, misfit)

    def element(b: Index, h: Index, t: Index, d: Index) -> Expr:
        start = te.as_index(starts[b], held + 1)
        return te.select(t >= start, new.padded([b, h, t - start, d]), past.padded([b, h, t, d]))

    return te.compute([batch, heads, maximum(length, held), size], element)


@define
def times_from(data: Tensor, starts: Tensor, *, length: Size) -> Tensor:
    """`length` times of each sequence, from its own start on, and zeros past its end."""
    require(data.rank == 4 and starts.rank == 1, "it needs four axes, and a vector")
    batch, heads, held, size = data.shape
    return te.compute(
        [batch, heads, length, size],
        lambda b, h, t, d: data.padded([b, h, te.as_index(starts[b], held + 1) + t, d]),
    )


@define
def unmasked_spans(bias: Tensor) -> Tensor:
    """For `attention`, the spans outside which a (batch, heads, queries, keys) bias hides all."""
    require(bias.rank == 4, "the bias needs four axes")
    batch, heads, queries, keys = bias.shape

    def least_seen(b: Index, h: Index, i: Index) -> Expr:
        return te.max(keys, lambda j: te.widen(bias[b, h, i, j])) - HIDING

    floors = te.compute([batch, heads, queries], least_seen, name="max")

    def reach(name: str, distance: Callable[[Index], Index]) -> Tensor:
        def farthest(b: Index, i: Index) -> Expr:
            def own(h: Index, j: Index) -> Expr:
                is_hidden = te.widen(bias[b, h, i, j]) < floors[b, h, i]
                return te.select(is_hidden, 0, te.index_value(distance(j), "int32"))

            return te.maximum(te.max([heads, keys], own), 0).astype("int64")

        return te.compute([batch, queries], farthest, name=name)

    back, forth = reach("first", lambda j: keys - j), reach("end", lambda j: j + 1)
    return te.compute(
        [batch, queries, 2], lambda b, i, side: te.pick(side, [keys - back[b, i], forth[b, i]])
    )


def _bands(spans: Tensor, group: int, keys: Size) -> _Bounds:
    """For a sequence and a row, bounds on the keys that any row of its band sees."""
    batch, queries, _ = spans.shape
    rows, last = queries * group, te.index_value(keys)

    def edges(b: Index, band: Index) -> list[Expr]:
        def seen(side: int, fill: int) -> Callable[[Index], Expr]:
            return lambda r: spans.padded([b, (band * BAND + r) // group, side], fill)

        first = te.clip(te.min(BAND, seen(0, 2**62)), 0, last) / FIRST_KEY_STEP
        steps = (te.clip(te.max(BAND, seen(1, 0)), 0, last) + _LAST_KEY_STEP - 1) / _LAST_KEY_STEP
        return [first, te.minimum(steps * _LAST_KEY_STEP, last)]

    firsts, ends = te.compute_many([batch, ceil_div(rows, BAND)], edges, name="bands")

    def bounds(b: Index, row: Index) -> tuple[Index, Index]:
        at, most = (b, row // BAND), keys // FIRST_KEY_STEP + 1
        first = te.as_index(firsts[at], most, checked=False) * FIRST_KEY_STEP
        return first, te.as_index(ends[at], keys + 1, checked=False)

    return bounds


@define
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *others: Tensor,
    scale: float,
    softcap: float = 0.0,
    given: Sequence[str] = (),
    hides: bool = False,
    undefined: str = "",
) -> Tensor:
    """`softmax(query @ key.T * scale) @ value`. Neighbouring query heads may share a key head.

    `given` names the other operands, of which there may be:
    - "spans", int64 (batch, queries, 2): a query sees the keys from the first number up to the
      second. Those that no query near it sees are skipped.
    - "bias", which broadcasts to (batch, heads, queries, keys) and is added to the capped scores.
      With `hides`, one below -1e30 takes the place of its score, which may then be NaN.
    - "sinks": for each head, the score of one more key, whose value is 0.

    A query that sees none of its keys gives 0, and one with a NaN score gives NaN. If `undefined`
    is "zero" or "nan", both give that.
    """
    named = dict(zip(given, others, strict=True))
    require(set(named) <= set(_OPTIONAL), f"its other operands may be {', '.join(_OPTIONAL)}")
    require(undefined in ("", "zero", "nan"), '`undefined` may be "zero" or "nan"')
    spans, bias, sinks = map(named.get, _OPTIONAL)
    group = _check(query, key, value, spans, bias, sinks)
    (batch, heads, queries, depth), (_, shared, keys, width) = query.shape, value.shape
    exact = te.widen(te.const(0, query.dtype)).dtype
    # A row is one head of one query, so that a single query fills a tile with its group's heads.
    outer = batch, shared, queries * group
    bounds: _Bounds = _bands(spans, group, keys) if spans else lambda b, row: None

    def head(h: Index, row: Index) -> Index:
        return h * group + row % group

    def of_row(b: Index, h: Index, row: Index, d: Index) -> Expr:
        return query[b, head(h, row), row // group, d].astype(exact)

    rows = te.compute([*outer, depth], of_row, name="rows", layout=_IN_ROWS if group > 1 else None)
    limits = None
    if spans is not None:

        def limit(b: Index, row: Index, side: Index) -> Expr:
            return te.clip(spans[b, row // group, side], 0, 2**31 - 1).astype("int32")

        limits = te.compute([batch, outer[2], 2], limit, name="limits", layout=Layout.of(range(3)))

    def score(b: Index, h: Index, row: Index, j: Index) -> Expr:
        total = te.sum(depth, lambda d: rows[b, h, row, d] * key[b, h, j, d].astype(exact)) * scale
        if softcap:
            total = te.apply("tanh", total / softcap) * softcap
        if bias is not None:
            at = b, head(h, row), row // group, j
            added = broadcast_load(bias, at, (batch, heads, queries, keys)).astype(exact)
            total = te.select(added < -HIDING, added, total + added) if hides else total + added
        if limits is None:
            return total
        position = te.index_value(j, "int32")
        is_seen = (limits[b, row, 0] <= position) & (position < limits[b, row, 1])
        return te.select(is_seen, total, -math.inf)

    scores = te.compute([*outer, keys], score, name="scores", layout=_IN_ROWS)

    def peak(b: Index, h: Index, row: Index) -> Expr:
        most = te.max(keys, lambda j: scores[b, h, row, j], bounds=bounds(b, row))
        if sinks is not None:
            most = te.maximum(most, sinks[head(h, row)].astype(exact))
        return te.select(te.equal(most, -math.inf), 0, most)

    peaks = te.compute(outer, peak, name="max")

    def power(shifted: Expr) -> Expr:
        """A share that would be subnormal is 0: such numbers slow the products that follow."""
        lowest = least_normal_exponent(exact)
        return te.select(shifted < lowest, 0, te.exp(te.maximum(shifted, lowest)))

    powers = te.compute(
        scores.shape, lambda *i: power(scores[i] - peaks[i[:3]]), name="exp", layout=_IN_ROWS
    )

    def factor(b: Index, h: Index, row: Index) -> Expr:
        total = te.sum(keys, lambda j: powers[b, h, row, j], bounds=bounds(b, row))
        if sinks is not None:
            total += power(sinks[head(h, row)].astype(exact) - peaks[b, h, row])
        if undefined == "nan":  # With no keys at all, the sum of values is 0.
            total = te.select(te.index_value(keys) > 0, total, 1)
        return te.select(te.equal(total, 0), math.nan if undefined == "nan" else 0, 1 / total)

    factors = te.compute(outer, factor, name="sum")

    def mix(b: Index, h: Index, row: Index, e: Index) -> Expr:
        def term(j: Index) -> Expr:
            return powers[b, h, row, j] * value[b, h, j, e].astype(exact)

        share = factors[b, h, row]
        total = te.sum(keys, term, bounds=bounds(b, row)) * share
        return te.select(te.equal(share, share), total, 0) if undefined == "zero" else total

    mixed = te.compute([*outer, width], mix, name="values", layout=_IN_ROWS)
    return te.compute(
        [batch, heads, queries, width],
        lambda b, h, i, e: mixed[b, h // group, i * group + h % group, e].astype(query.dtype),
    )


def _check(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    spans: Tensor | None,
    bias: Tensor | None,
    sinks: Tensor | None,
) -> int:
    """Gives how many query heads share each key head."""
    require(query.rank == key.rank == value.rank == 4, "queries, keys and values need four axes")
    for operand in query, key, value:
        require_float(operand)
    (batch, heads, queries, depth), (_, shared, keys, _) = query.shape, key.shape
    for own, other in zip(key.shape[:3], value.shape[:3], strict=True):
        demand(own == other, "keys and values may differ only in their last axis")
    demand(key.shape[0] == batch, "queries and keys must have one batch")
    demand(key.shape[3] == depth, f"queries have {depth} elements, but keys {key.shape[3]}")
    if spans is not None:
        require(spans.dtype == "int64" and spans.rank == 3, "the spans must be int64, of rank 3")
        for own, wanted in zip(spans.shape, (batch, queries, 2), strict=True):
            demand(own == wanted, "the spans must be (batch, queries, 2)")
    if bias is not None:
        whole = batch, heads, queries, keys
        require_fills(bias.shape, whole, f"the mask does not broadcast to {whole}")
    require(sinks is None or sinks.shape == (heads,), "each head needs a sink of its own")
    if heads == shared:
        return 1
    require(shared and heads % shared == 0, f"{heads} heads cannot share {shared} heads evenly")
    return int(heads // shared)
