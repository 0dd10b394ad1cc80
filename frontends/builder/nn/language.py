"""The layers of language models. Queries, keys and values are (batch, heads, time, size)."""

import numpy as np

from ....dialects.array import Constant
from ....dialects.element import INTEGERS
from ....dialects.graph import Value
from ....dialects.graph.attention import rotary as turned
from ....dialects.graph.packed_matrix import PackedMatrix
from ....errors import require
from ....runtime.rounding import ceil_div
from ...common.attention import Sight, attend
from ..calls import Operand, expression, op, whole_number


@op
def packed_dense(
    data: Operand,
    codes: Operand,
    scales: Operand,
    zero_points: Operand = 0,
    *,
    block_size: int,
    bits: int | None = None,
    round_data: bool = False,
) -> Value:
    """`dense`, where a weight is `(code - zero point) * scale`, with those of its block.

    `codes` is an array (units, features) of integers, which is stored in the fewest of 2, 4 and 8
    bits. With `bits`, it is packed already: uint8 (units, blocks, bytes), low bits first. Scales
    and zero points are (units, blocks). `round_data` rounds each block of the data to int8.
    """
    x, given, block = expression(data), expression(codes), whole_number(block_size, "block_size")
    require(x.rank and block > 0, "the input needs an axis, and block_size must be positive")
    factors, depth = expression(scales, x.dtype), int(x.shape[-1])
    if bits is not None:
        zero = zero_points if type(zero_points) in (int, float) else expression(zero_points)
        matrix = PackedMatrix(given, factors, zero, whole_number(bits, "bits"), block, depth)
        return matrix.dense(x, rounds_data=round_data)
    fits = given.constant is not None and given.dtype in INTEGERS and given.rank == 2 and given.size
    require(fits, "codes must be a matrix of integers, or with `bits`, packed bytes")
    assert given.constant is not None
    known = (
        zero_points.constant
        if isinstance(zero_points, Value)
        else Constant(np.asarray(zero_points))
    )
    require(known is not None, "without `bits`, zero_points must be constant")
    assert known is not None
    zeros, wanted = known.array, (given.shape[0], ceil_div(given.shape[1], block))
    require(zeros.shape in ((), wanted), f"zero_points must be a number, or of shape {wanted}")
    return PackedMatrix.of(given.constant.array, factors, zeros, block).dense(
        x, rounds_data=round_data
    )


@op
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
) -> Value:
    """`softmax(query @ key.T * scale + mask) @ value`. Query heads may share a key head.

    The queries are the last of the keys' times. `window` is how many keys a causal query sees, with
    its own. A mask of bools allows keys. A query that sees nothing gives zeros.
    """
    q, k, v = map(expression, (query, key, value))
    require(all(x.rank == 4 for x in (q, k, v)), "queries, keys and values need four axes")
    behind = None if window is None else whole_number(window, "window") - 1
    require(behind is None or (causal and behind >= 0), "a window needs `causal`, and a key")
    past = k.shape[2] - q.shape[2]
    sight = Sight(
        None if mask is None else expression(mask), past, None, behind, 0 if causal else None
    )
    return attend(q, k, v, sight, scale=scale, softcap=softcap)


@op
def rotary(data: Operand, cos: Operand, sin: Operand, *, interleaved: bool = False) -> Value:
    """Rotary embeddings. `cos` and `sin` are (time, pairs), or (batch, time, pairs)."""
    x = expression(data)
    tables = (expression(table, x.dtype) for table in (cos, sin))
    angles = (table[None] if table.rank == 2 else table for table in tables)
    return turned(x, *angles, interleaved=bool(interleaved))
