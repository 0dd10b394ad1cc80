"""Activation functions."""

from ....dialects.graph import Value, elementwise, normalisation
from ...common import formulas
from ..calls import Operand, expression, one_axis, op, whole_number
from .contractions import per_channel


@op
def relu(data: Operand) -> Value:
    return elementwise.relu(expression(data))


@op
def leaky_relu(data: Operand, alpha: float = 0.01) -> Value:
    return elementwise.leaky_relu(expression(data), alpha=float(alpha))


@op
def prelu(data: Operand, alpha: Operand, axis: int = 1) -> Value:
    x = expression(data)
    return formulas.prelu(x, per_channel(alpha, x, one_axis(axis, x.rank), "alpha"))


@op
def softmax(data: Operand, axis: int = -1) -> Value:
    return normalisation.softmax(expression(data), axis=whole_number(axis, "axis"))


@op
def log_softmax(data: Operand, axis: int = -1) -> Value:
    return normalisation.log_softmax(expression(data), axis=whole_number(axis, "axis"))


@op
def dropout(data: Operand, rate: float = 0.5) -> Value:
    """At inference, the input itself."""
    return expression(data)
