"""Activations, by formulas that hold for large inputs too."""

import math

from ....dialects.graph import Value
from ....dialects.graph import elementwise as ops
from ....errors import require
from ..conversion import Node
from ..registry import converter
from .precision import in_float32


@converter("LeakyRelu")
def leaky_relu(node: Node, x: Value, *, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(x, alpha=alpha)


@converter("PRelu", since=7)
def prelu(node: Node, x: Value, slope: Value) -> Value:
    return ops.where(ops.less(x, 0), x * slope, x)


@converter("ThresholdedRelu")
@in_float32
def thresholded_relu(node: Node, x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(ops.greater(x, alpha), x, 0)


@converter("Elu")
@in_float32
def elu(node: Node, x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(ops.less(x, 0), ops.expm1(x) * alpha, x)


@converter("Selu", since=6)
@in_float32
def selu(
    node: Node, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return ops.where(ops.less(x, 0), ops.expm1(x) * alpha, x) * gamma


@converter("Celu")
@in_float32
def celu(node: Node, x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(ops.less(x, 0), ops.expm1(x / alpha) * alpha, x)


@converter("HardSigmoid")
@in_float32
def hard_sigmoid(node: Node, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.minimum(ops.maximum(x * alpha + beta, 0), 1)


@converter("HardSwish")
@in_float32
def hard_swish(node: Node, x: Value) -> Value:
    return ops.multiply(x, hard_sigmoid(node, x, alpha=1 / 6))


@converter("Softplus")
def softplus(node: Node, x: Value) -> Value:
    return ops.relu(x) + ops.log1p(ops.exp(-ops.abs_(x)))


@converter("Softsign")
def softsign(node: Node, x: Value) -> Value:
    return x / (ops.abs_(x) + 1)


@converter("Mish")
def mish(node: Node, x: Value) -> Value:
    return x * ops.tanh(softplus(node, x))


@converter("Swish")
@in_float32
def swish(node: Node, x: Value, *, alpha: float = 1.0) -> Value:
    return x * ops.sigmoid(x if alpha == 1 else x * alpha)


@converter("Gelu")
@in_float32
def gelu(node: Node, x: Value, *, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f'"{approximate}" is not an approximation of GELU')
    if approximate == "tanh":
        return x * 0.5 * (ops.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (ops.erf(x * math.sqrt(0.5)) + 1)


@converter("Shrink")
def shrink(node: Node, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x.astype("float32" if x.dtype in ("float16", "float32") else "float64")
    above = ops.where(ops.greater(real, lambd), real - bias, 0)
    return ops.where(ops.less(real, -lambd), real + bias, above).astype(x.dtype)
