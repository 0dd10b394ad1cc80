"""The standard's attention ops: their inputs and attributes, as those of the shared formulas."""

import math

from ....dialects.graph import Value, const
from ....dialects.graph import elementwise as ops
from ....dialects.graph.attention import rotary
from ....dialects.graph.movement import gather
from ....errors import require
from ....runtime.extents import Size
from ...common.arranging import transpose
from ...common.attention import (
    Sight,
    after_past,
    attend,
    attend_linearly,
    join_heads,
    lengthened,
    scores,
    share_heads,
    split_heads,
)
from ...common.formulas import widen
from .. import weights
from ..conversion import Node
from ..registry import converter
from .precision import in_float32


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
        key, value = after_past(past_key, key), after_past(past_value, value)
    past: Size | Value = 0 if past_key is None else past_key.shape[2]
    past = past if lengths is None else lengths - query.shape[2]
    behind, ahead = (None if size < 0 else size for size in (left_window_size, right_window_size))
    sight = Sight(lengthened(mask, key.shape[2]), past, lengths, behind, 0 if is_causal else ahead)
    if weights.type_name(softmax_precision) == "DOUBLE":
        query = query.astype("float64")
    result = attend(query, key, value, sight, scale=scale, softcap=softcap)
    results = [(join_heads(result) if is_packed else result).astype(dtype), key, value]
    require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be from 0 to 3")
    if node.wants(3):
        shown = scores(query, key.astype(query.dtype), sight, scale, softcap)
        results.append(shown[qk_matmul_output_mode].astype(dtype))
    return results


@converter("RotaryEmbedding", since=23)
@in_float32
def rotary_embedding(
    node: Node,
    data: Value,
    cos: Value,
    sin: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = data if data.rank == 4 else split_heads(data, num_heads)
    pairs = int(rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (table[..., :pairs] for table in (cos, sin))
    require(cos.shape[-1] == pairs, f"it needs {pairs} angles, but has {cos.shape[-1]}")
    if places is not None:
        cos, sin = gather(cos, places), gather(sin, places)
    result = rotary(heads, cos, sin, interleaved=bool(interleaved))
    return result if data.rank == 4 else join_heads(result)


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
