"""What the models of `ai.onnx.ml` share: rows of features in, and scores and labels out."""

import math
from collections.abc import Sequence

from ...dialects.graph import Value, const, movement, normalisation, numeric, reductions
from ...dialects.graph import elementwise as ops
from ...errors import require
from ..common.arranging import concat
from .conversion import Node
from .operands import Refused

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
# What SOFTMAX_ZERO takes for zero.
_TINY = 1e-7
# The constant of Winitzki's approximation to the inverse of erf.
_WINITZKI = 0.147


def rows_of(data: Value, *, allows_float64: bool = False) -> Value:
    """A matrix of floats. A vector is one row."""
    require(data.rank in (1, 2), f"it needs rows of features, not the shape {data.shape}")
    data = data if allows_float64 and data.dtype == "float64" else data.astype("float32")
    return data if data.rank == 2 else data[None]


def _probit(chance: Value) -> Value:
    """By the approximation that onnxruntime and ONNX's reference use."""
    x = chance * 2 - 1
    log = ops.log((1 - x) * (1 + x))
    middle = log * 0.5 + 2 / (math.pi * _WINITZKI)
    size = ops.sqrt(ops.sqrt(middle * middle - log / _WINITZKI) - middle)
    return numeric.sign(x) * size * math.sqrt(2)


def transformed(scores: Value, name: str) -> Value:
    """As in onnxruntime, a single score is changed by PROBIT alone."""
    require(name in TRANSFORMS, f'its post_transform "{name}" is not one of {TRANSFORMS}')
    if name == "PROBIT":
        return _probit(scores)
    if name == "NONE" or scores.shape[1] == 1:
        return scores
    if name == "LOGISTIC":
        return ops.sigmoid(scores)
    if name == "SOFTMAX":
        return normalisation.softmax(scores)
    powers = ops.exp(scores - reductions.max_(scores, axes=[1], keepdims=True))
    powers = ops.where(abs(scores) > _TINY, powers, 0)
    return powers / reductions.sum_(powers, axes=[1], keepdims=True)


def both_classes(score: Value, name: str, *, is_chance: bool) -> Value:
    """The scores of two classes, from the second's chance or margin. LOGISTIC takes a margin."""
    pair = concat([1 - score if is_chance and name != "LOGISTIC" else -score, score], 1)
    return pair if name in ("SOFTMAX", "SOFTMAX_ZERO") else transformed(pair, name)


def class_count(numbers: Sequence[int], names: Sequence[str]) -> int:
    require(numbers or names, "it has no class labels")
    return len(numbers or names)


def labels(node: Node, classes: Value, numbers: Sequence[int]) -> Value | Refused:
    """The label of each row's class. Without `numbers`, the labels are strings."""
    if numbers:
        return movement.gather(const(numbers, "int64"), classes.astype("int64"))
    return Refused(
        f'the labels of node "{node.op.name}" are strings, which no tensor here can hold. Train it '
        f'on integer labels, or pass outputs=["{node.op.outputs[-1]}"] for its scores alone.'
    )
