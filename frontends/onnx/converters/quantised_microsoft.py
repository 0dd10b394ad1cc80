"""What onnxruntime's quantisers write in the `com.microsoft` domain."""

from collections.abc import Callable
from typing import Any

from ....dialects.graph import Value, normalisation, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.quantisation import dequantise, quantise
from ....errors import Error, require
from ...common import quantisation
from ...common.arranging import concat, flatten, move_axis, reshape, transpose
from ...common.quantisation import integer_matmul, product_scale, rescaled, scalar, zero_or
from ..conversion import Node
from ..registry import REASONS, microsoft
from . import pooling, quantised

for _op in "QAttention", "QEmbedLayerNormalization", "DynamicQuantizeLSTM":
    REASONS["com.microsoft", _op] = (
        "it is not supported; leave this layer out of the quantiser's op_types_to_quantize"
    )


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
