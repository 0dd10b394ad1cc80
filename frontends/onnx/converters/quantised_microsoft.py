"""What onnxruntime's quantisers write in the `com.microsoft` domain."""

from collections.abc import Callable
from typing import Any

from ....dialects.graph import Value, normalisation, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.movement import gather
from ....dialects.graph.quantisation import dequantise, quantise
from ....errors import Error, require
from ...common import quantisation
from ...common.arranging import concat, flatten, move_axis, positions, reshape, split, transpose
from ...common.quantisation import integer_matmul, product_scale, rescaled, scalar, zero_or
from ..conversion import Node
from ..registry import microsoft
from . import pooling, quantised
from .attention_microsoft import attend_to_self
from .normalisation import layer_normalization
from .recurrent import CodedWeight, lstm


def _real(codes: Value | None, scale: Value | None, zero_point: Value | None) -> Value:
    if codes is None or scale is None:
        raise Error("one of its operands, or the scale of one, is missing")
    return dequantise(codes, scalar(scale), scalar(zero_or(zero_point, codes.dtype)))


def _codes(real: Value, scale: Value | None, zero_point: Value | None, like: Value) -> Value:
    if scale is None:
        raise Error("the scale of its result is missing")
    return quantise(real, scalar(scale), scalar(zero_or(zero_point, like.dtype)))


def _unary(name: str) -> Callable[[Callable[..., Value]], None]:
    """Register an op on codes by what it does to real numbers."""

    def register(body: Callable[..., Value]) -> None:
        @microsoft(name)
        def convert(
            node: Node,
            x: Value,
            x_scale: Value,
            x_zero: Value | None = None,
            y_scale: Value | None = None,
            y_zero: Value | None = None,
            **attributes: Any,
        ) -> Value:
            return _codes(body(node, _real(x, x_scale, x_zero), **attributes), y_scale, y_zero, x)

    return register


def _binary(name: str, op: Callable[[Value, Value], Value]) -> None:
    @microsoft(name)
    def convert(node: Node, *inputs: Value) -> Value:
        require(len(inputs) in (7, 8), f"it takes 7 or 8 inputs, not {len(inputs)}")
        a, a_scale, a_zero, b, b_scale, b_zero, y_scale, *y_zero = inputs
        real = op(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
        return _codes(real, y_scale, next(iter(y_zero), None), a)


def _channels_first(op: Callable[..., Value]) -> Callable[..., Value]:
    def body(node: Node, x: Value, *others: Value, channels_last: int = 0, **window: Any) -> Value:
        if not channels_last:
            return op(node, x, *others, **window)
        return move_axis(op(node, move_axis(x, -1, 1), *others, **window), 1, -1)

    return body


def _average_pool(node: Node, x: Value, *, count_include_pad: int = 0, **window: Any) -> Value:
    """Unlike `AveragePool`, it counts the overhang of ceil mode as padding."""
    if count_include_pad:
        return pooling.mean_of_whole_windows(x, **window)
    return pooling.average_pool(node, x, **window)


@microsoft("NhwcMaxPool")
def nhwc_max_pool(node: Node, codes: Value, **window: Any) -> Value:
    return move_axis(pooling.max_pool(node, move_axis(codes, -1, 1), **window)[0], 1, -1)


_binary("QLinearAdd", ops.add)
_binary("QLinearMul", ops.multiply)
_unary("QLinearSigmoid")(lambda node, x: ops.sigmoid(x))
_unary("QLinearLeakyRelu")(lambda node, x, *, alpha=0.01: ops.leaky_relu(x, alpha=alpha))
_unary("QLinearAveragePool")(_channels_first(_average_pool))
_unary("QLinearGlobalAveragePool")(_channels_first(pooling.global_average_pool))
_unary("QLinearReduceMean")(
    lambda node, x, *, axes, keepdims: reductions.mean(x, axes=axes, keepdims=bool(keepdims))
)


@microsoft("QLinearConv")
def qlinear_conv(node: Node, *inputs: Value, **attributes: Any) -> Value:
    is_whole = len(inputs) in (8, 9) and all(given is not None for given in inputs)
    require(is_whole, "the input, the weight and the result each need a scale and a zero point")
    return _channels_first(quantised.qlinear_conv)(node, *inputs, **attributes)


@_unary("QLinearSoftmax")
def _softmax(node: Node, x: Value, *, opset: int, axis: int = -1) -> Value:
    """Before opset 13, the axes from `axis` on count as one."""
    if opset >= 13:
        return normalisation.softmax(x, axis=axis)
    return reshape(normalisation.softmax(flatten(x, axis), axis=1), x.shape)


@microsoft("QLinearConcat")
def qlinear_concat(node: Node, y_scale: Value, y_zero: Value, *inputs: Value, axis: int) -> Value:
    require(inputs and len(inputs) % 3 == 0, "each part needs its scale and its zero point")
    parts = [_real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _codes(concat(parts, axis), y_scale, y_zero, inputs[0])


@microsoft("QLinearWhere")
def qlinear_where(node: Node, condition: Value, *inputs: Value) -> Value:
    require(len(inputs) == 8, "each side and the result need a scale and a zero point")
    real = ops.where(condition, _real(*inputs[:3]), _real(*inputs[3:6]))
    return _codes(real, inputs[6], inputs[7], inputs[0])


@microsoft("QGemm")
def qgemm(
    node: Node,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """Without a scale for the result, it is a float."""
    require(a.rank == b.rank == 2, f"it needs two matrices, not {a.shape} and {b.shape}")
    a = transpose(a, [1, 0]) if transA else a
    b = transpose(b, [1, 0]) if transB else b
    sums = integer_matmul(a, b, a_zero, b_zero)
    sums = sums if bias is None else sums + bias
    scale = product_scale(sums, a_scale * alpha, b_scale)
    if y_scale is None:
        return sums.astype("float32") * scale
    return rescaled(sums, scale, y_scale, zero_or(y_zero, a.dtype))


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    node: Node,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = integer_matmul(a, b, a_zero, b_zero)
    real = (sums.astype("float32") * product_scale(sums, a_scale, b_scale)).astype(a_scale.dtype)
    return real if bias is None else real + bias


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    node: Node,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    codes, a_scale, a_zero = quantisation.quantise_by_range(a)
    return matmul_integer_to_float(node, codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@microsoft("QAttention")
def qattention(
    node: Node,
    data: Value,
    weight: Value,
    bias: Value,
    data_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    data_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """`Attention`, whose first product alone is on codes."""
    is_plain = not do_rotary and not past_present_share_buffer
    require(is_plain, "do_rotary and past_present_share_buffer are not supported")
    operands = data, weight, data_scale, weight_scale, data_zero, weight_zero, bias
    projected = matmul_integer_to_float(node, *operands)
    parts = split(projected.astype("float32"), [weight.shape[1] // 3] * 3, -1)
    past = None if past is None else past.astype("float32")
    settings = mask, None, mask_filter_value, scale, unidirectional
    results = attend_to_self(node, parts, num_heads, past, *settings)
    return [result.astype(projected.dtype) for result in results]


@microsoft("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(node: Node, *inputs: Value, **attributes: Any) -> list[Value]:
    """The input is quantised. The state is not, so its product is in floats."""
    is_whole = len(inputs) == 12 and all(x is not None for x in (*inputs[:3], *inputs[8:]))
    require(is_whole, "it needs X, W and R, and a scale and a zero point for both weights")
    data, weight, recurrence, *optional = inputs[:8]
    coded, real = CodedWeight(weight, *inputs[8:10]), CodedWeight(recurrence, *inputs[10:]).real()
    return lstm(node, data, coded, real, *optional, **attributes)


@microsoft("QEmbedLayerNormalization")
def qembed_layer_normalization(
    node: Node, tokens: Value, *inputs: Value | None, epsilon: float = 1e-12
) -> list[Value]:
    """After the segments come three tables, a scale and a shift, the mask, and their parameters."""
    require(len(inputs) == 17, f"it takes 18 inputs, not {len(inputs) + 1}")
    segments, mask = inputs[0], inputs[6]

    def real(number: int, rows: Value | None = None) -> Value:
        codes = inputs[1 + number]
        codes = codes if rows is None or codes is None else gather(codes, rows)
        return _real(codes, inputs[7 + number], inputs[12 + number])

    total = real(0, tokens) + real(1, positions(tokens.shape[1]))
    if segments is not None:
        total += real(2, segments)
    lengths = reductions.sum_(tokens * 0 if mask is None else mask, axes=[1])
    return [layer_normalization(node, total, real(3), real(4), epsilon=epsilon)[0], lengths]
