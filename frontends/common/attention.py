"""Attention, as matrix products around a softmax, and its linear kin as a scan.

Queries, keys and values are (batch, heads, time, size). Several query heads may share a key head.
"""

import functools
import math
from dataclasses import dataclass

from ...dialects.graph import Value, const, normalisation, recurrent, reductions, sampling
from ...dialects.graph import elementwise as ops
from ...dialects.graph.contractions import matmul
from ...errors import require
from ...runtime.extents import Size
from .arranging import broadcast_to, pad, positions, reshape, transpose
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


def scores_of(query: Value, key: Value, scale: float | None) -> Value:
    products = matmul(query, transpose(key, [0, 1, 3, 2]))
    return products * (1 / math.sqrt(query.shape[3]) if scale is None else scale)


@dataclass(frozen=True)
class Sight:
    """Which keys each query sees. None is no limit."""

    mask: Value | None = None  # Bools that allow a key, or numbers that are added to its score.
    past: Size | None = None  # How many keys come before the first query's own.
    lengths: Value | None = None  # How many keys each sequence has. The queries are its last.
    behind: int | None = None  # How far a query sees back.
    ahead: int | None = None  # How far it sees forward, unless it is causal.
    is_causal: bool = False

    def bias(self, queries: Size, keys: Size, dtype: str) -> Value | None:
        """What is added to the scores: the mask, and minus infinity wherever a rule forbids."""
        allowed, bias = self._rules(queries, keys), const(0, dtype)
        if (mask := self.mask) is not None:
            missing = {mask.rank - 1: (0, keys - mask.shape[-1])} if mask.rank else {}
            if mask.dtype == "bool":
                allowed.append(pad(mask, missing))
            else:
                bias = pad(mask.astype(dtype), missing, -math.inf)
        if not allowed:
            return None if mask is None else bias
        return ops.where(functools.reduce(ops.bitwise_and, allowed), bias, -math.inf)

    def _rules(self, queries: Size, keys: Size) -> list[Value]:
        query_time, key_time, allowed = positions(queries, 1), positions(keys), []
        if self.past is not None:
            query_time += self.past
        if self.lengths is not None:
            ends = reshape(self.lengths, [self.lengths.size, 1, 1, 1])
            query_time += ends - queries
            allowed.append(key_time < ends)
        if self.is_causal:
            allowed.append(key_time <= query_time)
        elif self.ahead is not None:
            allowed.append(key_time <= query_time + self.ahead)
        if self.behind is not None:
            allowed.append(key_time >= query_time - self.behind)
        return allowed


def attend(
    query: Value,
    key: Value,
    value: Value,
    sight: Sight,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_dtype: str | None = None,
) -> tuple[Value, list[Value]]:
    """The result, and the scores at each step: raw, capped, biased, and after the softmax."""
    _, heads, queries, _ = query.shape
    raw = scores_of(widen(query), share_heads(widen(key), heads), scale)
    capped = ops.tanh(raw / softcap) * softcap if softcap > 0 else raw
    bias = sight.bias(queries, key.shape[2], raw.dtype)
    if bias is not None:
        ops.require_fills(bias.shape, raw.shape, f"the mask does not broadcast to {raw.shape}")
    biased = capped if bias is None else capped + bias
    shares = normalisation.softmax(biased.astype(softmax_dtype or raw.dtype), axis=3)
    shares = shares.astype(raw.dtype)
    result = matmul(shares, share_heads(value.astype(raw.dtype), heads))
    may_see_nothing = any(rule is not None for rule in (sight.mask, sight.lengths, sight.behind))
    if bias is not None and may_see_nothing:  # Such a query gives zeros, not the softmax's NaN.
        greatest = reductions.max_(bias, axes=[-1], keepdims=True) if bias.rank else bias
        result, shares = (ops.where(greatest == -math.inf, 0, x) for x in (result, shares))
    return result, [raw, capped, biased, shares]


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
