"""onnxruntime's fused attention ops, as its CPU kernels compute them."""

import functools
from collections.abc import Sequence
from typing import Any

from ....dialects.graph import Value, const
from ....dialects.graph import elementwise as ops
from ....dialects.graph.attention import append, times_from
from ....dialects.graph.value import from_sizes
from ....errors import Error, require
from ....runtime.demands import demand
from ....runtime.extents import Size, compare, maximum, minimum
from ...common.arranging import broadcast_to, concat, positions, reshape, split, transpose
from ...common.attention import (
    Sight,
    after_past,
    attend,
    join_heads,
    lengthened,
    like_other_pasts,
    rotated,
    split_heads,
)
from ..conversion import Node
from ..registry import microsoft
from .precision import in_float32


def _padding_bias(mask: Value | None, query: Value, keys: Size, hidden: float) -> Value | None:
    """`mask` is each sequence's length, or marks the keys that it, or each query, may see."""
    if mask is None:
        return None
    batch, _, queries, _ = query.shape
    require(1 <= mask.rank <= 3, f"a mask of shape {mask.shape} is not supported")
    wanted = [(batch,), (batch, keys), (batch, queries, keys)][mask.rank - 1]
    for own, extent in zip(mask.shape, wanted, strict=True):
        demand(own == extent, f"a mask of shape {mask.shape} is not supported")
    seen = positions(keys) < mask.astype("int64")[:, None] if mask.rank == 1 else mask > 0
    by_head = seen[:, None] if seen.rank == 3 else seen[:, None, None]
    return ops.where(by_head, const(0, query.dtype), hidden)


def _attend_after_past(
    operands: Sequence[Value],
    past: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    hidden: float,
    scale: float,
    is_causal: int,
) -> list[Value]:
    """The result with its heads joined, and all the keys and values."""
    query, key, value = operands
    queries = query.shape[2]
    if is_causal:
        demand(compare(queries, "fills", key.shape[2]), "causal queries need a new key each")
    if past:
        key, value = after_past(past[0], key), after_past(past[1], value)
    keys = key.shape[2]
    biases = [b for b in (_padding_bias(mask, query, keys, hidden), bias) if b is not None]
    total = functools.reduce(ops.add, biases) if biases else None
    sight = Sight(total, keys - queries, ahead=0 if is_causal else None)
    return [join_heads(attend(query, key, value, sight, scale=scale or None)), key, value]


def _biased(parts: Sequence[Value], bias: Value | None) -> Sequence[Value]:
    if bias is None:
        return parts
    offsets = split(bias, [part.shape[-1] for part in parts], 0)
    return [part + offset for part, offset in zip(parts, offsets, strict=True)]


@microsoft("Attention")
@in_float32
def self_attention(
    node: Node,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """The past and the present are keys and values, stacked."""
    widths: Sequence[Size] = qkv_hidden_sizes or [weight.shape[1] // 3] * 3
    parts = _biased([data @ part for part in split(weight, widths, 1)], bias)
    settings = mask, attention_bias, mask_filter_value, scale, unidirectional
    return attend_to_self(node, parts, num_heads, past, *settings)


def attend_to_self(
    node: Node, parts: Sequence[Value], heads: int, past: Value | None, *settings: Any
) -> list[Value]:
    """`Attention`, once it has its queries, keys and values. `settings` begin with the mask."""
    result, key, value = _attend_after_past(
        [split_heads(part, heads) for part in parts],
        [] if past is None else [past[0], past[1]],
        *settings,
    )
    return [result, concat([key[None], value[None]], 0)] if node.wants(1) else [result]


@microsoft("MultiHeadAttention")
@in_float32
def multi_head_attention(
    node: Node,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """Keys and values of four axes are split into heads already, and have had their bias."""
    if query.rank == 5 or (key is not None and key.rank == 5):
        stacked = query if key is None else key
        parts = [stacked[:, :, :, n] for n in range(int(stacked.shape[3]))]
        query, key, value = [query, *(join_heads(transpose(p, [0, 2, 1, 3])) for p in parts)][-3:]
    if key is None or value is None:
        raise Error("it needs keys and values")
    if key.rank == 4:
        own = query if bias is None else query + bias[: query.shape[2]]
        operands = [split_heads(own, num_heads), key, value]
    else:
        operands = [split_heads(part, num_heads) for part in _biased([query, key, value], bias)]
    past = [each for each in (past_key, past_value) if each is not None]
    require(len(past) != 1, "past keys and values go together")
    return _attend_after_past(
        operands, past, mask, attention_bias, mask_filter_value, scale, unidirectional
    )


# onnxruntime takes `scale`, and does not use it.
@microsoft("RotaryEmbedding")
@in_float32
def rotary_embedding(
    node: Node,
    data: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    """One place, in a vector, is that of the first time."""
    require(not is_packed_batching, "is_packed_batching is not supported")
    if data.rank == 3 and not rotary_embedding_dim:
        num_heads = int(data.shape[2] // (2 * cos.shape[-1]))
    heads = data if data.rank == 4 else split_heads(data, num_heads)
    pairs = int(rotary_embedding_dim or heads.shape[3]) // 2
    require(cos.shape[-1] == pairs, f"it needs {pairs} angles, but has {cos.shape[-1]}")
    if places.rank < 2:
        places = (reshape(places, []) + positions(heads.shape[2]))[None]
    result = rotated(heads, places, cos, sin, bool(interleaved))
    return result if data.rank == 4 else join_heads(result)


def _dropped(tokens: Value, held: Size, window: int) -> Value:
    """How many of these a past of a fixed length has lost. When full, it keeps just a window."""
    run = from_sizes(held - window + 1)
    excess = ops.maximum(tokens - from_sizes(held), 0)
    return ops.floor_divide(excess + run - 1, run) * run


@microsoft("GroupQueryAttention")
@in_float32
def group_query_attention(
    node: Node,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lasts: Value | None = None,
    longest: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    attention_bias: Value | None = None,
    sinks: Value | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> list[Value]:
    """`lasts` is the position of each sequence's last token, and `longest` the most tokens.

    A first prompt is padded on the right. After it, new tokens go where each sequence ends.
    """
    if lasts is None or longest is None:
        raise Error("it needs seqlens_k and total_sequence_length")
    if key is None or value is None:
        every = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = split(every, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        query = split_heads(query, num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    (batch, _, count, _), total = query.shape, node.size(longest)
    require((past_key is None) == (past_value is None), "past keys and values go together")
    past_key, past_value = (
        new[:, :, :0] if past is None else like_other_pasts(past)
        for past, new in ((past_key, key), (past_value, value))
    )
    held = past_key.shape[2]
    if sliding_window_cache:
        is_plain = local_window_size > 0 and attention_bias is None
        require(is_plain, "sliding_window_cache needs a window, and no bias")
        demand(
            held >= local_window_size,
            f"this past has a fixed length. Start it as zeros for {local_window_size} tokens.",
        )
    else:
        misfit, overhang = abs(total - held - count), maximum(total - held, 0)
        demand(
            minimum(misfit, overhang) <= 0,
            "the attention mask must cover the past and the new tokens, or fit in the past",
        )
    ends, is_first = reshape(lasts, [batch]).astype("int64") + 1, from_sizes(total - count) == 0
    starts = ops.where(is_first, 0, ends - count)
    starts = ops.where((ends > 0) & (ends <= from_sizes(total)), starts, -1)
    if do_rotary:
        if cos is None or sin is None:
            raise Error("do_rotary needs cos_cache and sin_cache")
        demand(
            total <= cos.shape[0],
            f"the model's longest context is {cos.shape[0]} tokens. Start again from fewer.",
        )
        counted = positions(count) + (starts[:, None] if places is None else places[:1, :1])
        places = counted if places is None else ops.where(is_first, counted, places)
        query, key = (rotated(x, places, cos, sin, bool(rotary_interleaved)) for x in (query, key))
    if sliding_window_cache:  # From here on, times count from the oldest that the past still holds.
        before, after = (_dropped(tokens, held, local_window_size) for tokens in (starts, ends))
        starts, ends, total = starts - before, ends - before, held + count
    key = append(past_key, key, starts, length=total)
    value = append(past_value, value, starts, length=total)
    if sinks is None and smooth_softmax == 1:
        sinks = broadcast_to(const(0, query.dtype), [num_heads])
    behind = None if local_window_size < 0 else local_window_size - 1
    sight = Sight(
        lengthened(attention_bias, key.shape[2]), starts, ends, behind, 0 if causal else None
    )
    result = attend(query, key, value, sight, scale=scale or None, softcap=softcap, sinks=sinks)
    if sliding_window_cache:
        key, value = (times_from(x, after - before, length=held) for x in (key, value))
    return [join_heads(result), key, value]
