"""onnxruntime's ops on weights that are quantised by blocks."""

import math

from ....dialects.graph import Value, const
from ....dialects.graph.movement import gather
from ....dialects.graph.packed import BITS
from ....dialects.graph.packed_matrix import PackedMatrix, unpacked
from ....dialects.graph.quantisation import dequantise_blocks
from ....dialects.graph.reductions import normal_axis
from ....errors import require
from ....runtime.rounding import ceil_div
from ...common.arranging import reshape
from ..conversion import Node
from ..registry import microsoft

# The `accuracy_level` that lets a runtime round the activations to int8.
_INT8_ACCURACY = 4
# What each code of bitsandbytes stands for, in its types FP4 and NF4.
_FP4 = tuple(sign * size / 12 for sign in (1, -1) for size in (0, 1 / 16, 8, 12, 4, 6, 2, 3))
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


def _matrix(
    data: Value, scales: Value, zeros: Value | None, shape: tuple[int, int], block: int, bits: int
) -> PackedMatrix:
    """Zero points are packed like the codes, or are floats. Without any, it is the middle code."""
    require(bits in BITS and block > 0, "it needs 2, 4 or 8 bits, and a block size")
    units, blocks = shape[0], ceil_div(shape[1], block)
    codes = reshape(data, [units, blocks, ceil_div(block * bits, 8)])
    if zeros is not None and zeros.dtype == "uint8":
        zeros = unpacked(reshape(zeros, [units, ceil_div(blocks * bits, 8)]), bits)[:, :blocks]
    zero = 2 ** (bits - 1) if zeros is None else reshape(zeros, [units, blocks])
    return PackedMatrix(codes, reshape(scales, [units, blocks]), zero, bits, block, shape[1])


@microsoft("MatMulNBits")
def matmul_n_bits(
    node: Node,
    a: Value,
    data: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    require(groups is None, "its input g_idx is not supported")
    require(not weight_prepacked, "its weights are laid out for a GPU; export it for the CPU")
    matrix = _matrix(data, scales, zero_points, (N, K), block_size, bits)
    product = matrix.dense(a, rounds_data=accuracy_level == _INT8_ACCURACY)
    return product if bias is None else product + bias


@microsoft("MatMulBnb4")
def matmul_bnb4(
    node: Node,
    a: Value,
    data: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Value:
    """Its blocks run on from row to row, and a byte has its first code in its high bits."""
    require(quant_type in (0, 1) and block_size > 0, "it needs FP4 or NF4, and a block size")
    require(data.size == ceil_div(N * K, 2), f"{data.size} bytes are not {N}x{K} codes")
    data, block = reshape((data >> 4) | (data << 4), [data.size]), math.gcd(K, block_size)
    bits = 4 if block % 2 == 0 else 8
    if bits == 8:  # Rows begin inside bytes, so each code takes one.
        data = unpacked(data, 4)[: N * K]
    levels = [*(_NF4 if quant_type else _FP4), *[0.0] * (2**bits - 16)]
    scales = reshape(scales, [ceil_div(N * K, block_size)])
    if block < block_size:
        scales = gather(scales, const(range(0, N * K, block), "int64") // block_size)
    codes = reshape(data, [N, K // block, block * bits // 8])
    matrix = PackedMatrix(codes, reshape(scales, [N, K // block]), 0, bits, block, K, levels)
    return matrix.dense(a) if transB else a @ matrix.rows(const(range(N), "int64"))


@microsoft("GatherBlockQuantized")
def gather_block_quantized(
    node: Node,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """An index out of range is an error, where onnxruntime gives zeros."""
    axis = normal_axis(quantize_axis, data.rank)
    if node.type_name(data) == "UINT8":
        require(bits in BITS and block_size > 0, "it needs 2, 4 or 8 bits, and a block size")
        depth = int(data.shape[-1]) * 8 // bits
        if (data.rank, gather_axis, axis, depth % block_size) == (2, 0, 1, 0):
            shape = int(data.shape[0]), depth
            return _matrix(data, scales, zero_points, shape, block_size, bits).rows(indices)
        data = unpacked(data, bits)
        if zero_points is None:
            zero_points = const(2 ** (bits - 1), "uint8")
        else:
            zero_points = unpacked(zero_points, bits)[..., : scales.shape[-1]]
    zero = const(0, data.dtype) if zero_points is None else zero_points
    table = dequantise_blocks(data, scales, zero, axis=axis, block=block_size)
    return gather(node.half_floats.as_written(table), indices, axis=gather_axis)
