"""Activations, by formulas that hold for large inputs too."""

from ....dialects.graph import Value
from ....dialects.graph import elementwise as ops
from ....errors import require
from ...common import formulas
from ..conversion import Node
from ..registry import converter
from .precision import in_float32


@converter("LeakyRelu")
def leaky_relu(node: Node, x: Value, *, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(x, alpha=alpha)


@converter("PRelu", since=7)
def prelu(node: Node, x: Value, slope: Value) -> Value:
    return formulas.prelu(x, slope)


@converter("ThresholdedRelu")
@in_float32
def thresholded_relu(node: Node, x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(ops.greater(x, alpha), x, 0)


@converter("Elu")
@in_float32
def elu(node: Node, x: Value, *, alpha: float = 1.0) -> Value:
    return formulas.elu(x, alpha=alpha)


@converter("Selu", since=6)
@in_float32
def selu(
    node: Node, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return formulas.elu(x, alpha=alpha) * gamma


@converter("Celu")
@in_float32
def celu(node: Node, x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(ops.less(x, 0), ops.expm1(x / alpha) * alpha, x)


@converter("HardSigmoid")
@in_float32
def hard_sigmoid(node: Node, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return formulas.hard_sigmoid(x, alpha=alpha, beta=beta)


@converter("HardSwish")
@in_float32
def hard_swish(node: Node, x: Value) -> Value:
    return formulas.hard_swish(x)


@converter("Softplus")
def softplus(node: Node, x: Value) -> Value:
    return formulas.softplus(x)


@converter("Softsign")
def softsign(node: Node, x: Value) -> Value:
    return formulas.softsign(x)


@converter("Mish")
def mish(node: Node, x: Value) -> Value:
    return formulas.mish(x)


@converter("Swish")
@in_float32
def swish(node: Node, x: Value, *, alpha: float = 1.0) -> Value:
    return x * ops.sigmoid(x if alpha == 1 else x * alpha)


@converter("Gelu")
@in_float32
def gelu(node: Node, x: Value, *, approximate: str = "none") -> Value:
    require(approximate in ("none", "tanh"), f'"{approximate}" is not an approximation of GELU')
    return formulas.gelu(x, by_tanh=approximate == "tanh")


@converter("Shrink")
def shrink(node: Node, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x.astype("float32" if x.dtype in ("float16", "float32") else "float64")
    above = ops.where(ops.greater(real, lambd), real - bias, 0)
    return ops.where(ops.less(real, -lambd), real + bias, above).astype(x.dtype)
