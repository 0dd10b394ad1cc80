"""The standard's attention ops: their inputs and attributes, as those of the shared formulas."""

import math

from ....dialects.graph import Value, const
from ....dialects.graph import elementwise as ops
from ....errors import require
from ...common.arranging import concat, transpose
from ...common.attention import Sight, attend, attend_linearly, join_heads, share_heads, split_heads
from ...common.formulas import widen
from .. import weights
from ..conversion import Node
from ..registry import converter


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
    if past_key is not None and past_value is not None:
        require(lengths is None, "it has both past keys and the lengths of an outer cache")
        key, value = concat([past_key, key], 2), concat([past_value, value], 2)
    past = None if past_key is None else past_key.shape[2]
    behind, ahead = (None if size < 0 else size for size in (left_window_size, right_window_size))
    sight = Sight(mask, past, lengths, behind, ahead, bool(is_causal))
    exact = "float64" if weights.type_name(softmax_precision) == "DOUBLE" else None
    result, scores = attend(
        query, key, value, sight, scale=scale, softcap=softcap, softmax_dtype=exact
    )
    require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be from 0 to 3")
    result = join_heads(result) if is_packed else result
    return [result.astype(dtype), key, value, scores[qk_matmul_output_mode].astype(dtype)]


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
    ungated, gated = ("linear", "gated") if rate is None else ("delta", "gated_delta")
    rule = ungated if decay is None else gated
    require(update_rule == rule, f'its inputs are those of the rule "{rule}", not "{update_rule}"')
    heads, exact = v_num_heads or kv_num_heads, widen(query).dtype
    queries = split_heads(widen(query), q_num_heads)
    queries = share_heads(queries, heads) if v_num_heads else queries
    keys = share_heads(split_heads(widen(key), kv_num_heads), heads)
    values = split_heads(widen(value), heads)
    initial = const(0, exact) if past is None else past.astype(exact)
    fades = const(1, exact) if decay is None else ops.exp(split_heads(widen(decay), heads))
    rates = None if rate is None else transpose(widen(rate), [0, 2, 1])
    read, memory = attend_linearly(queries, keys, values, initial, fades, rates)
    result = join_heads(read * (scale or 1 / math.sqrt(keys.shape[3])))
    kept = memory.astype(query.dtype if past is None else past.dtype)
    every = transpose(kept[:, :, 1:], [0, 2, 1, 3, 4])
    return [result.astype(query.dtype), kept[:, :, -1], every]
