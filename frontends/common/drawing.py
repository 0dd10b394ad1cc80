"""Random numbers. Each draw's key comes from the seed, the call and the draws before it."""

from collections.abc import Sequence

import numpy as np

from ...dialects.graph import Value, const, control, random, reductions, scans
from ...dialects.graph import elementwise as ops
from ...dialects.graph.value import from_sizes
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size


def key(seed: float | None = None) -> Value:
    """A `seed` takes the place of the model's."""
    state, number = control.draw()
    first = state[:2] if seed is None else const(np.array([seed], "<f8").view("<u4"))
    call = state[2].astype("int64") | state[3].astype("int64") << 32
    return random.split_key(random.split_key(first, call), from_sizes(number))


def uniform(shape: Sequence[Size], dtype: str, seed: float | None = None) -> Value:
    return random.random_uniform(key(seed), shape=shape, dtype=dtype)


def normal(shape: Sequence[Size], dtype: str, seed: float | None = None) -> Value:
    return random.random_normal(key(seed), shape=shape, dtype=dtype)


def bernoulli(chances: Value, seed: float | None = None) -> Value:
    """True with each element's chance."""
    dtype = "float64" if chances.dtype == "float64" else "float32"
    return uniform(chances.shape, dtype, seed) < chances.astype(dtype)


def categorical(logits: Value, count: Size, seed: float | None = None) -> Value:
    """For each row, `count` of its positions, with the chances that its softmax gives."""
    require(logits.rank == 2, f"the input must be a matrix, not of shape {logits.shape}")
    rows, classes = logits.shape
    demand(classes >= 1, "there are no classes to draw from")
    exact = logits.astype("float64")
    weights = ops.exp(exact - reductions.max_(exact, axes=[1], keepdims=True))
    totals = scans.cumulative(weights, axis=1)
    points = uniform([rows, count, 1], "float64", seed) * totals[:, None, -1:]
    passed = reductions.sum_((totals[:, None] <= points).astype("int64"), axes=[2])
    return ops.minimum(passed, classes - 1)
