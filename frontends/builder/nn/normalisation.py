"""Normalisation layers. `scale=False` leaves out gamma, and `center=False` beta."""

from collections.abc import Sequence

import numpy as np

from ....dialects.graph import Value, elementwise, normalisation, pooling
from ....errors import require
from ....runtime.extents import product
from ...common.arranging import move_axis, reshape
from .. import reductions
from ..calls import Numbers, OpenVar, Operand, Results, expression, one_axis, op
from .contractions import per_channel


def _settle(parameters: Sequence[Operand], x: Value, axis: int) -> None:
    """One with no shape gets it even if it is left out, since a script may still list it."""
    for parameter in parameters:
        if isinstance(parameter, OpenVar):
            expression(parameter, x.dtype, [x.shape[axis]])


@op
def batch_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    moving_mean: Operand,
    moving_var: Operand,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Results:
    """The result, the mean and the variance, as in Relay: most callers want `[0]`."""
    x = expression(data)
    axis = one_axis(axis, x.rank)
    shape = [x.shape[axis]]
    _settle([gamma, beta], x, axis)
    gamma = gamma if scale else np.ones([int(shape[0])], x.dtype)
    beta = beta if center else np.zeros([int(shape[0])], x.dtype)
    parameters = gamma, beta, moving_mean, moving_var
    factor, shift, mean, variance = (expression(given, x.dtype, shape) for given in parameters)
    y = normalisation.batch_norm(x, factor, shift, mean, variance, axis=axis, epsilon=epsilon)
    return Results([y, mean, variance])


def _affine(x: Value, gamma: Operand, beta: Operand, axis: int, center: bool, scale: bool) -> Value:
    _settle([gamma, beta], x, axis)
    if scale:
        x = x * per_channel(gamma, x, axis, "gamma")
    return x + per_channel(beta, x, axis, "beta") if center else x


def _standard(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return normalisation.standardise(x, axes=axes, epsilon=float(epsilon))


@op
def layer_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    x = expression(data)
    axis = one_axis(axis, x.rank)
    return _affine(_standard(x, [axis], epsilon), gamma, beta, axis, center, scale)


@op
def instance_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    x = expression(data)
    axis = one_axis(axis, x.rank)
    spatial = [i for i in range(1, x.rank) if i != axis]
    return _affine(_standard(x, spatial, epsilon), gamma, beta, axis, center, scale)


@op
def group_norm(
    data: Operand,
    gamma: Operand,
    beta: Operand,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    x = expression(data)
    axis = one_axis(axis, x.rank)
    channels = x.shape[axis]
    splits = num_groups > 0 and channels % num_groups == 0
    require(splits, f"{channels} channels do not split into {num_groups} groups")
    shape = [*x.shape[:axis], num_groups, channels // num_groups, *x.shape[axis + 1 :]]
    within = [i for i in range(1, x.rank + 1) if i != axis]
    y = reshape(_standard(reshape(x, shape), within, epsilon), x.shape)
    return _affine(y, gamma, beta, axis, center, scale)


@op
def l2_normalize(data: Operand, eps: float, axis: Numbers | None = None) -> Value:
    """`x / sqrt(max(sum(x * x), eps))`."""
    x = expression(data)
    squares = reductions.sum(x * x, axis, keepdims=True)
    return x / elementwise.sqrt(elementwise.maximum(squares, float(eps)))


@op
def lrn(
    data: Operand,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 0.00001,
    beta: float = 0.75,
) -> Value:
    """`x / (bias + alpha * mean(x * x)) ** beta`, the mean being over `size` neighbours."""
    x = expression(data)
    axis = one_axis(axis, x.rank)
    require(size > 0 and size % 2, f"size must be odd, not {size}")
    squares = move_axis(x * x, axis, -1)
    rows = reshape(squares, [1, product(squares.shape[:-1]), x.shape[axis]])
    means = pooling.avg_pool(rows, kernel=[size], pads=[size // 2] * 2, count_include_pad=True)
    means = move_axis(reshape(means, squares.shape), -1, axis)
    return x / (float(bias) + float(alpha) * means) ** float(beta)
