"""Each importer's attention, as `graph.attention`; and its linear kin as a scan.

Queries, keys and values are (batch, heads, time, size). Several query heads may share a key head.
"""

import math
from dataclasses import dataclass

from ...dialects.element import FLOATS
from ...dialects.graph import Value, attention, const, normalisation, recurrent, sampling
from ...dialects.graph import elementwise as ops
from ...dialects.graph.agreement import as_named
from ...dialects.graph.attending import attended
from ...dialects.graph.contractions import matmul
from ...dialects.graph.movement import conform, gather
from ...dialects.graph.value import from_sizes
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, same
from .arranging import broadcast_to, concat, pad, positions, reshape, transpose
from .formulas import widen


def split_heads(data: Value, heads: int) -> Value:
    """(batch, time, heads * size) as (batch, heads, time, size)."""
    fits = data.rank == 3 and heads > 0 and data.shape[2] % heads == 0
    require(fits, f"a tensor of shape {data.shape} does not split into {heads} heads")
    batch, time, width = data.shape
    return transpose(reshape(data, [batch, time, heads, width // heads]), [0, 2, 1, 3])


def join_heads(data: Value) -> Value:
    batch, heads, time, size = data.shape
    return reshape(transpose(data, [0, 2, 1, 3]), [batch, time, heads * size])


def share_heads(data: Value, heads: Size) -> Value:
    """Each head as often as there are heads that share it."""
    own = data.shape[1]
    require(own and heads % own == 0, f"{heads} heads cannot share {own} heads evenly")
    repeats = [1, heads // own] + [1] * (data.rank - 2)
    return data if heads == own else sampling.repeat(data, repeats=repeats)


def like_other_pasts(past: Value) -> Value:
    """With one length for all the layers that name it alike, so that they share their kernels."""
    require(past.rank == 4, f"the past needs four axes, not the shape {past.shape}")
    batch, heads, length, size = past.shape
    shape = as_named(batch), heads, as_named(length), size
    return past if same(shape, past.shape) else conform(past, shape=shape)


def after_past(past: Value, new: Value) -> Value:
    return concat([like_other_pasts(past), new], 2)


def rotated(data: Value, places: Value, cos: Value, sin: Value, is_interleaved: bool) -> Value:
    """Rotary embeddings, for (batch, time) places in tables of a row for each."""
    require(cos.rank == 2 and cos.shape == sin.shape, "it needs two tables of one shape")
    rows = ops.where(places < 0, cos.shape[0], places)  # It may not count from the end.
    angles = (gather(table, rows).astype(data.dtype) for table in (cos, sin))
    return attention.rotary(data, *angles, interleaved=is_interleaved)


def lengthened(mask: Value | None, keys: Size) -> Value | None:
    """A mask that hides the keys which it was too short for."""
    if mask is None or not mask.rank:
        return mask
    demand(mask.shape[-1] <= keys, "the mask must not have more columns than there are keys")
    missing = {mask.rank - 1: (0, keys - mask.shape[-1])}
    return pad(mask, missing, -math.inf if mask.dtype in FLOATS else 0)


@dataclass(frozen=True)
class Sight:
    """Which keys each query sees. None is no limit."""

    mask: Value | None = None  # Bools that allow a key, or numbers that are added to its score.
    past: Size | Value = 0  # How many keys come before the first query's own, in each sequence.
    lengths: Value | None = None  # How many keys each sequence has.
    behind: int | None = None  # How far a query sees back.
    ahead: int | None = None  # How far it sees forward: 0 is causal.

    def bias(self, dtype: str) -> Value | None:
        """The mask, as what is added to the scores."""
        if (mask := self.mask) is None:
            return None
        if mask.dtype == "bool":
            return ops.where(mask, const(0, dtype), -math.inf)
        return mask.astype(dtype)

    def spans(self, batch: Size, queries: Size, keys: Size) -> Value | None:
        """The rules, as `graph.attention` takes them."""
        if self.lengths is None and self.behind is None and self.ahead is None:
            return None
        past = self.past if isinstance(self.past, Value) else from_sizes(self.past)
        own = positions(queries, 1) + _by_sequence(past)
        first = const(0, "int64") if self.behind is None else own - self.behind
        end = from_sizes(keys) if self.lengths is None else _by_sequence(self.lengths)
        if self.ahead is not None:
            end = ops.minimum(end, own + (self.ahead + 1))
        return concat([broadcast_to(side, [batch, queries, 1]) for side in (first, end)], 2)


def _by_sequence(numbers: Value) -> Value:
    return reshape(numbers.astype("int64"), [numbers.size, 1, 1])


def attend(
    query: Value,
    key: Value,
    value: Value,
    sight: Sight,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    sinks: Value | None = None,
) -> Value:
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    return attended(
        *(query, key, value),
        spans=sight.spans(batch, queries, keys),
        bias=sight.bias(widen(query).dtype),
        sinks=sinks,
        scale=_scale(query, scale),
        softcap=max(softcap, 0.0),
    )


def _scale(query: Value, scale: float | None) -> float:
    return 1 / math.sqrt(query.shape[3]) if scale is None else scale


def scores(
    query: Value, key: Value, sight: Sight, scale: float | None, softcap: float
) -> list[Value]:
    """What `attend` never stores: the scores raw, capped, biased, and after the softmax."""
    (batch, heads, queries, _), keys = query.shape, key.shape[2]
    columns = transpose(share_heads(widen(key), heads), [0, 1, 3, 2])
    raw = matmul(widen(query), columns) * _scale(query, scale)
    capped = ops.tanh(raw / softcap) * softcap if softcap > 0 else raw
    bias = sight.bias(raw.dtype)
    biased = capped if bias is None else capped + bias
    if (spans := sight.spans(batch, queries, keys)) is not None:
        first, end = spans[:, None, :, :1], spans[:, None, :, 1:]
        biased = ops.where((first <= positions(keys)) & (positions(keys) < end), biased, -math.inf)
    shares = normalisation.softmax(biased, axis=3)
    return [raw, capped, biased, ops.where(biased == -math.inf, 0, shares)]


def attend_linearly(
    query: Value, key: Value, value: Value, initial: Value, decay: Value, rate: Value | None
) -> tuple[Value, Value]:
    """The unscaled result, and the memory at every time, the initial one first.

    `graph.linear_recurrence` says what `decay` and `rate` do. They broadcast, as `initial` does.
    """
    batch, heads, steps, depth = key.shape
    width = value.shape[3]
    initial = broadcast_to(initial, [batch, heads, depth, width])
    operands = [initial, key, value, broadcast_to(decay, key.shape)]
    if rate is not None:
        operands.append(broadcast_to(rate, [batch, heads, steps]))
    flat = [reshape(operand, [batch * heads, *operand.shape[2:]]) for operand in operands]
    memory = reshape(recurrent.linear_recurrence(*flat), [batch, heads, steps + 1, depth, width])
    read = matmul(query[:, :, :, None], share_heads(memory[:, :, 1:], query.shape[1]))
    return read[:, :, :, 0], memory
