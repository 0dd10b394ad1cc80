"""The fused ops that onnxruntime writes when it saves an optimised model."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ....dialects.graph import Value, movement, reductions
from ....dialects.graph import elementwise as ops
from ....errors import Error, require
from ...common.arranging import move_axis, positions
from ..conversion import Node
from ..registry import converter, microsoft, sharing_attributes
from . import activations
from .arithmetic import clip_6
from .convolution import conv
from .matrices import gemm, scaled
from .normalisation import layer_normalization, rms_normalization

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Relu": lambda node, x: ops.relu(x),
    "Tanh": lambda node, x: ops.tanh(x),
    "Sigmoid": lambda node, x: ops.sigmoid(x),
    "Clip": lambda node, x, alpha, beta: clip_6(node, x, min=alpha, max=beta),
    "LeakyRelu": activations.leaky_relu,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "Elu": activations.elu,
    "Selu": activations.selu,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "ThresholdedRelu": activations.thresholded_relu,
}


def _activate(node: Node, x: Value, name: str, parameters: dict[str, float]) -> Value:
    require(not name or name in _ACTIVATIONS, f'the activation "{name}" is not supported')
    return _ACTIVATIONS[name](node, x, **parameters) if name else x


def _plus(first: Value, *others: Value | None) -> Value:
    return functools.reduce(ops.add, [other for other in others if other is not None], first)


@microsoft("FusedConv")
@sharing_attributes(conv)
def fused_conv(
    node: Node,
    data: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Value:
    result = conv(node, data, weight, bias, **window)
    parameters = dict(zip(("alpha", "beta"), activation_params, strict=False))
    return _activate(node, _plus(result, residual), activation, parameters)


@microsoft("FusedGemm")
@sharing_attributes(gemm)
def fused_gemm(
    node: Node,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    result = gemm(node, a, b, c, **product)
    return _activate(node, result, activation, {k: v for k, v in given.items() if v is not None})


@microsoft("FusedMatMul")
@microsoft("TransposeMatMul")
def fused_matmul(
    node: Node,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, transposed: int, batch_second: int) -> Value:
        x = move_axis(x, 0, -2) if batch_second else x
        return move_axis(x, -1, -2) if transposed and x.rank > 1 else x

    return scaled(arranged(a, transA, transBatchA) @ arranged(b, transB, transBatchB), alpha)


@microsoft("Gelu")
@microsoft("BiasGelu")
def bias_gelu(node: Node, x: Value, bias: Value | None = None) -> Value:
    return activations.gelu(node, _plus(x, bias))


@microsoft("FastGelu")
def fast_gelu(node: Node, x: Value, bias: Value | None = None) -> Value:
    return activations.gelu(node, _plus(x, bias), approximate="tanh")


@microsoft("QuickGelu")
def quick_gelu(node: Node, x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(node, x, alpha=alpha)


converter("SimplifiedLayerNormalization")(rms_normalization)


@microsoft("SkipLayerNormalization")
def skip_layer_normalization(
    node: Node,
    data: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = _plus(data, bias, skip)
    result = layer_normalization(node, total, scale, shift, epsilon=epsilon)[0]
    return [result, None, None, total]


@microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    node: Node,
    data: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value | None]:
    total = _plus(data, bias, skip)
    return [rms_normalization(node, total, scale, epsilon=epsilon), None, None, total]


@microsoft("EmbedLayerNormalization")
def embed_layer_normalization(
    node: Node,
    tokens: Value,
    segments: Value | None = None,
    word_table: Value | None = None,
    position_table: Value | None = None,
    segment_table: Value | None = None,
    scale: Value | None = None,
    shift: Value | None = None,
    mask: Value | None = None,
    places: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    if word_table is None or position_table is None or scale is None:
        raise Error("it needs embeddings of words and of positions, and a scale")
    places = positions(tokens.shape[1]) if places is None else places
    total = movement.gather(word_table, tokens) + movement.gather(position_table, places)
    if segments is not None and segment_table is not None:
        total += movement.gather(segment_table, segments)
    lengths = reductions.sum_(tokens * 0 if mask is None else mask, axes=[1])
    return [layer_normalization(node, total, scale, shift, epsilon=epsilon)[0], lengths, total]
