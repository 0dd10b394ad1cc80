"""How each of Relay's ops reads its operands, which decides what `FuseOps` may join."""

from enum import IntEnum


class OpPattern(IntEnum):
    """The values of an op's attribute "TOpPattern"."""

    ELEMWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    COMM_REDUCE = 3
    OUT_ELEMWISE_FUSABLE = 4
    TUPLE = 7
    OPAQUE = 8


# Ops that compute each element from the same element of one tensor.
UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not cast ceil clip copy cos cosh erf exp expm1
    fixed_point_multiply floor isfinite isinf isnan log log10 log1p log2 logical_not negative
    nn.leaky_relu nn.relu rint round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
"""
# The same, from several tensors that are broadcast against each other.
BROADCASTING = """
    add bitwise_and bitwise_or bitwise_xor divide equal floor_divide floor_mod greater
    greater_equal left_shift less less_equal logical_and logical_or logical_xor maximum minimum
    mod multiply not_equal power right_shift subtract trunc_divide trunc_mod where
"""
_NAMES = {
    OpPattern.ELEMWISE: f"""{UNARY}
        cast_like full full_like ones ones_like qnn.dequantize qnn.quantize qnn.requantize
        reinterpret trilu zeros zeros_like
    """,
    OpPattern.BROADCAST: f"""{BROADCASTING}
        broadcast_to broadcast_to_like expand_dims nn.bias_add nn.prelu qnn.add qnn.mul
        qnn.subtract repeat tile
    """,
    OpPattern.INJECTIVE: """
        adv_index concatenate einsum gather gather_nd image.resize1d image.resize2d image.resize3d
        layout_transform meshgrid ndarray_size nn.batch_flatten nn.batch_to_space_nd nn.bitpack
        nn.depth_to_space nn.dilate nn.mirror_pad nn.pad nn.space_to_batch_nd nn.space_to_depth
        nn.upsampling nn.upsampling3d qnn.concatenate reshape reshape_like reverse
        reverse_sequence sequence_mask slice_like split squeeze stack strided_slice take transpose
    """,
    OpPattern.COMM_REDUCE: "all any argmax argmin logsumexp max mean min prod std sum variance",
    OpPattern.OUT_ELEMWISE_FUSABLE: """
        nn.batch_matmul nn.batch_norm nn.bitserial_dense nn.dense nn.log_softmax nn.matmul
        nn.softmax nn.sparse_dense one_hot qnn.batch_matmul qnn.dense
    """,
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}


def kind_of(name: str) -> OpPattern:
    is_window = name.startswith(("nn.", "qnn.")) and ("conv" in name or "pool" in name)
    return _KINDS.get(name, OpPattern.OUT_ELEMWISE_FUSABLE if is_window else OpPattern.OPAQUE)
