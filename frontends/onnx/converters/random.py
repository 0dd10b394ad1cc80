"""Ops that draw random numbers. A node's own `seed` takes the place of the model's."""

from collections.abc import Sequence

from ....dialects.element import wide_dtype
from ....dialects.graph import Value, const
from ....dialects.graph import elementwise as ops
from ....runtime.extents import Size
from ...common import drawing
from ...common.arranging import broadcast_to, reshape
from .. import weights
from ..conversion import Node
from ..registry import converter

_FLOAT, _INT32 = 1, 6


@converter("RandomUniform")
def random_uniform(
    node: Node,
    *,
    shape: Sequence[Size],
    dtype: int = _FLOAT,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return drawing.uniform(shape, weights.dtype_of(dtype), seed) * (high - low) + low


@converter("RandomNormal")
def random_normal(
    node: Node,
    *,
    shape: Sequence[Size],
    dtype: int = _FLOAT,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    own = weights.dtype_of(dtype)
    return (drawing.normal(shape, wide_dtype(own), seed) * scale + mean).astype(own)


def _type(dtype: int | None, like: Value) -> int:
    return weights.code_of(like.dtype) if dtype is None else dtype


@converter("RandomUniformLike")
def random_uniform_like(
    node: Node,
    like: Value,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    own = _type(dtype, like)
    return random_uniform(node, shape=like.shape, dtype=own, low=low, high=high, seed=seed)


@converter("RandomNormalLike")
def random_normal_like(
    node: Node,
    like: Value,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    own = _type(dtype, like)
    return random_normal(node, shape=like.shape, dtype=own, mean=mean, scale=scale, seed=seed)


@converter("Bernoulli")
def bernoulli(
    node: Node, chances: Value, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    return drawing.bernoulli(chances, seed).astype(weights.dtype_of(_type(dtype, chances)))


@converter("Multinomial")
def multinomial(
    node: Node,
    logits: Value,
    *,
    dtype: int = _INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Value:
    return drawing.categorical(logits, sample_size, seed).astype(weights.dtype_of(dtype))


@converter("Dropout", since=7)
def dropout(
    node: Node,
    data: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> list[Value]:
    """It drops only in training mode, as a model does that samples its predictions."""
    if training is None or any(x is not None and _is_zero(node, x) for x in (training, rate)):
        kept = const(1, data.dtype) if node.version < 10 else const(True)
        return [data, broadcast_to(kept, data.shape)]
    given = const(0.5) if rate is None else reshape(rate, ()).astype("float32")
    chance = ops.where(reshape(training, ()), given, 0)
    kept = drawing.uniform(data.shape, "float32", seed) >= chance
    return [ops.where(kept, data * (1 / (1 - chance)).astype(data.dtype), 0), kept]


def _is_zero(node: Node, value: Value) -> bool:
    return node.is_constant(value) and not node.item(value)
