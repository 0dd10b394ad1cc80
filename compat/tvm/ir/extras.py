"""Relay's ops that the builder lacks, or has with fewer arguments, written with the builder's."""

from collections.abc import Callable, Sequence
from typing import Any

from ....dialects.graph import Value
from ....dialects.graph.value import from_sizes
from ....errors import require
from ....frontends import builder as sw
from ....frontends.builder.calls import (
    Numbers,
    Operand,
    Results,
    expression,
    expressions,
    op,
    whole_numbers,
)
from ....frontends.builder.shaping import sliced
from ....frontends.common import einsum as summation
from ....frontends.common.arranging import positions, reshape

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _named(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS[name] = op(function, name.rpartition(".")[2])
        return function

    return add


# The exact functions serve for Relay's approximations. A hint to its compiler changes no value.
for _name, _function in {
    "fast_erf": sw.erf,
    "fast_exp": sw.exp,
    "fast_tanh": sw.tanh,
    "nn.fast_softmax": sw.nn.softmax,
    "annotation.stop_fusion": sw.copy,
    "annotation.checkpoint": sw.copy,
}.items():
    _named(_name)(_function)


@_named("nn.dropout")
def _dropout(data: Operand, rate: float = 0.5) -> Results:
    """The input, and a mask that keeps all of it."""
    return Results([expression(data), sw.ones_like(data)])


@_named("gather_nd")
def _gather_nd(
    data: Operand, indices: Operand, batch_dims: int = 0, index_rank: int | None = None
) -> Value:
    count = expression(indices).shape[0]
    require(index_rank in (None, count), f"index_rank is {index_rank}, but there are {count}")
    return sw.gather_nd(data, indices, batch_dims)


@_named("variance")
def _variance(
    data: Operand,
    axis: Numbers | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
    with_mean: Operand = None,
) -> Value:
    if with_mean is None:
        return sw.variance(data, axis, keepdims, exclude, unbiased)
    centred = sw.subtract(data, with_mean)
    squares = sw.sum(centred * centred, axis, keepdims, exclude)
    return squares / (centred.size // squares.size - bool(unbiased))


@_named("mean_variance")
def _mean_variance(
    data: Operand,
    axis: Numbers | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Results:
    over = axis, keepdims, exclude
    return Results([sw.mean(data, *over), sw.variance(data, *over, unbiased)])


@_named("mean_std")
def _mean_std(
    data: Operand, axis: Numbers | None = None, keepdims: bool = False, exclude: bool = False
) -> Results:
    over = axis, keepdims, exclude
    return Results([sw.mean(data, *over), sw.std(data, *over)])


@_named("einsum")
def _einsum(data: Sequence[Operand], equation: str) -> Value:
    return summation.einsum(equation, expressions(*data))


@_named("ndarray_size")
def _ndarray_size(data: Operand, dtype: Any = "int32") -> Value:
    return from_sizes(expression(data).size, dtype)


@_named("meshgrid")
def _meshgrid(data: Sequence[Operand], indexing: str = "ij") -> Results:
    require(indexing in ("ij", "xy"), f'indexing is "ij" or "xy", not {indexing!r}')
    vectors = [expression(each) for each in data]
    require(all(each.rank <= 1 for each in vectors), "the inputs must be vectors or scalars")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].size for axis in axes]
    columns = (
        reshape(vector, [vector.size, *[1] * (len(axes) - 1 - axis)])
        for vector, axis in zip(vectors, axes, strict=True)
    )
    return Results(sw.broadcast_to(column, shape) for column in columns)


@_named("adv_index")
def _adv_index(inputs: Sequence[Operand]) -> Value:
    """NumPy's `data[first, second, ...]`."""
    data, *indices = map(expression, inputs)
    require(indices, "it needs the data and at least one tensor of indices")
    wide = [each.astype("int64") for each in indices]
    spread = [sw.broadcast_to_like(each, sum(wide)) for each in wide]
    return sw.gather_nd(data, sw.stack(spread))


@_named("trilu")
def _trilu(data: Operand, k: Operand, upper: bool = True) -> Value:
    x = expression(data)
    require(x.rank >= 2, f"a matrix needs two axes, not {x!r}")
    diagonals = positions(x.shape[-1], 0) - positions(x.shape[-2], 1)
    edge = reshape(expression(k), []).astype(diagonals.dtype)
    return sw.where(diagonals >= edge if upper else diagonals <= edge, x, sw.zeros_like(x))


@_named("sequence_mask")
def _sequence_mask(
    data: Operand, valid_length: Operand, mask_value: float = 0, axis: int = 0
) -> Value:
    """Of the first two axes, `axis` is time and the other is the batch."""
    x, lengths = expression(data), expression(valid_length)
    require(axis in (0, 1) and x.rank >= 2, "the time axis must be 0 or 1, beside a batch axis")
    times = positions(x.shape[axis], x.rank - 1 - axis).astype(lengths.dtype)
    ends = reshape(lengths, [x.shape[1 - axis], *[1] * (x.rank - 2 + axis)])
    return sw.where(times < ends, x, mask_value)


@_named("collapse_sum_to")
def _collapse_sum_to(data: Operand, shape: Numbers) -> Value:
    """Sums over the axes along which this shape would be broadcast."""
    x, wanted = expression(data), whole_numbers(shape, "shape")
    padded = (1,) * (x.rank - len(wanted)) + wanted
    sums = sw.sum(x, [axis for axis, extent in enumerate(padded) if extent == 1], keepdims=True)
    require(sums.shape == padded, f"the shape {wanted} does not broadcast to {x!r}")
    return reshape(sums, wanted)


@_named("collapse_sum_like")
def _collapse_sum_like(data: Operand, collapse_type: Operand) -> Any:
    return _collapse_sum_to(data, expression(collapse_type).shape)


@_named("nn.dilate")
def _dilate(data: Operand, strides: Sequence[int], dilation_value: float = 0.0) -> Value:
    """The elements are `strides` apart, with `dilation_value` between them."""
    x = expression(data)
    for axis, stride in enumerate(whole_numbers(strides, "strides", x.rank)):
        require(stride > 0, f"strides must be positive, not {strides}")
        gaps = [(0, stride - 1 if each == axis + 1 else 0) for each in range(x.rank + 1)]
        spaced = sw.nn.pad(sw.expand_dims(x, axis + 1), gaps, dilation_value)
        extent = x.shape[axis] * stride
        x = reshape(spaced, [*x.shape[:axis], extent, *x.shape[axis + 1 :]])
        x = sliced(x, axis, slice(extent - stride + 1))
    return x


@_named("nn.cross_entropy_with_logits")
def _cross_entropy_with_logits(predictions: Operand, targets: Operand) -> Any:
    """The predictions are logarithms of probabilities."""
    x, y = expressions(predictions, targets)
    require(x.rank == 2 and x.shape == y.shape, "it needs two matrices of one shape")
    return -sw.sum(x * y) / x.shape[0]


@_named("nn.cross_entropy")
def _cross_entropy(predictions: Operand, targets: Operand) -> Any:
    return _cross_entropy_with_logits(sw.log(predictions), targets)
