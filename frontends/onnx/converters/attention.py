"""Attention, as matrix products around a softmax, and its linear kin as a scan."""

import functools
import math

from ....dialects.graph import (
    Value,
    const,
    contractions,
    normalisation,
    recurrent,
    reductions,
    sampling,
)
from ....dialects.graph import elementwise as ops
from ....errors import require
from ...arranging import broadcast_to, concat, pad, positions, reshape, transpose
from .. import weights
from ..conversion import Node
from ..registry import converter
from .precision import widen


def split_heads(data: Value, heads: int) -> Value:
    """(batch, time, heads * size) as (batch, heads, time, size)."""
    fits = data.rank == 3 and heads > 0 and data.shape[2] % heads == 0
    require(fits, f"a tensor of shape {data.shape} does not split into {heads} heads")
    batch, time, width = data.shape
    return transpose(reshape(data, [batch, time, heads, width // heads]), [0, 2, 1, 3])


def join_heads(data: Value) -> Value:
    batch, heads, time, size = data.shape
    return reshape(transpose(data, [0, 2, 1, 3]), [batch, time, heads * size])


def _shared(data: Value, heads: int) -> Value:
    """Each head as often as there are heads that share it."""
    own = data.shape[1]
    require(own and heads % own == 0, f"{heads} heads cannot share {own} heads evenly")
    repeats = [1, heads // own] + [1] * (data.rank - 2)
    return data if heads == own else sampling.repeat(data, repeats=repeats)


def scores_of(query: Value, key: Value, scale: float | None) -> Value:
    products = contractions.matmul(query, transpose(key, [0, 1, 3, 2]))
    return products * (1 / math.sqrt(query.shape[3]) if scale is None else scale)


def _bias(mask: Value | None, allowed: list[Value], keys: int, dtype: str) -> Value | None:
    """What is added to the scores: the mask, and minus infinity wherever a rule forbids."""
    bias = const(0, dtype)
    if mask is not None:
        missing = {mask.rank - 1: (0, keys - mask.shape[-1])} if mask.rank else {}
        if mask.dtype == "bool":
            allowed = [*allowed, pad(mask, missing)]
        else:
            bias = pad(mask.astype(dtype), missing, -math.inf)
    if not allowed:
        return None if mask is None else bias
    return ops.where(functools.reduce(ops.bitwise_and, allowed), bias, -math.inf)


@converter("Attention", since=23)
def attention(
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
) -> list[Value]:
    dtype, is_packed = query.dtype, query.rank == 3
    require(query.rank == key.rank == value.rank in (3, 4), "Q, K and V need 3 or 4 axes each")
    require((past_key is None) == (past_value is None), "past keys and values go together")
    if is_packed:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    _, heads, queries, _ = query.shape
    time = positions(queries, 1)  # Of each query, among the keys.
    if past_key is not None and past_value is not None:
        key, value = concat([past_key, key], 2), concat([past_value, value], 2)
        time += past_key.shape[2]
    keys, allowed = positions(key.shape[2]), []
    if lengths is not None:
        require(past_key is None, "it has both past keys and the lengths of an outer cache")
        ends = reshape(lengths, [lengths.size, 1, 1, 1])
        time += ends - queries
        allowed.append(keys < ends)
    if is_causal or right_window_size >= 0:
        allowed.append(keys <= (time if is_causal else time + right_window_size))
    if left_window_size >= 0:
        allowed.append(keys >= time - left_window_size)

    raw = scores_of(widen(query), _shared(widen(key), heads), scale)
    capped = ops.tanh(raw / softcap) * softcap if softcap > 0 else raw
    bias = _bias(mask, allowed, key.shape[2], raw.dtype)
    biased = capped if bias is None else capped + bias
    require(biased.shape == raw.shape, f"the mask does not broadcast to {raw.shape}")
    exact = "float64" if weights.type_name(softmax_precision) == "DOUBLE" else raw.dtype
    shares = normalisation.softmax(biased.astype(exact), axis=3).astype(raw.dtype)
    result = contractions.matmul(shares, _shared(value.astype(raw.dtype), heads))
    if bias is not None and (mask is not None or lengths is not None or left_window_size >= 0):
        # A query that may see no key gives zeros, where the softmax gives NaN.
        greatest = reductions.max_(bias, axes=[-1], keepdims=True) if bias.rank else bias
        result, shares = (ops.where(ops.equal(greatest, -math.inf), 0, x) for x in (result, shares))
    require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be from 0 to 3")
    stage = [raw, capped, biased, shares][qk_matmul_output_mode]
    result = join_heads(result) if is_packed else result
    return [result.astype(dtype), key, value, stage.astype(dtype)]


@converter("LinearAttention", since=27)
def linear_attention(
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    rate: Value | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,  # A hint, with no effect on the result.
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
) -> list[Value]:
    rule = ["linear", "gated", "delta", "gated_delta"][(decay is not None) + 2 * (rate is not None)]
    require(update_rule == rule, f'its inputs are those of the rule "{rule}", not "{update_rule}"')
    heads, exact = v_num_heads or kv_num_heads, widen(query).dtype
    q = split_heads(widen(query), q_num_heads)
    q = _shared(q, heads) if v_num_heads else q
    k, v = _shared(split_heads(widen(key), kv_num_heads), heads), split_heads(widen(value), heads)
    (batch, _, steps, depth), width = k.shape, v.shape[3]
    fades = const(1, exact) if decay is None else ops.exp(split_heads(widen(decay), heads))
    initial = const(0, exact) if past is None else past.astype(exact)
    operands = [broadcast_to(initial, [batch, heads, depth, width]), k, v]
    operands.append(broadcast_to(fades, k.shape))
    if rate is not None:
        operands.append(broadcast_to(transpose(widen(rate), [0, 2, 1]), [batch, heads, steps]))
    flat = [reshape(operand, [batch * heads, *operand.shape[2:]]) for operand in operands]
    memory = reshape(recurrent.linear_recurrence(*flat), [batch, heads, steps + 1, depth, width])
    read = contractions.matmul(q[:, :, :, None], _shared(memory[:, :, 1:], q.shape[1]))
    result = join_heads(read[:, :, :, 0] * (scale or 1 / math.sqrt(depth)))
    kept = memory.astype(query.dtype if past is None else past.dtype)
    every = transpose(kept[:, :, 1:], [0, 2, 1, 3, 4])
    return [result.astype(query.dtype), kept[:, :, steps], every]
