"""Reductions. `axis` is None for all axes, a number, or several; `exclude` takes the others."""

from collections.abc import Callable

from ...dialects.graph import Definition, Value, elementwise
from ...dialects.graph import reductions as ops
from ...runtime.extents import product
from ..common.arranging import reshape, transpose
from ..common.formulas import log_sum_exp
from .calls import Numbers, Operand, expression, op, several_axes


def _axes(data: Value, axis: Numbers | None, exclude: bool) -> list[int]:
    if axis is None:
        return list(range(data.rank))
    named = several_axes(axis, data.rank)
    return [i for i in range(data.rank) if (i in named) != bool(exclude)]


def _reduction(name: str, reduce: Callable[..., Value]) -> Callable[..., Value]:
    def function(
        data: Operand, axis: Numbers | None = None, keepdims: bool = False, exclude: bool = False
    ) -> Value:
        value = expression(data)
        return reduce(value, axes=_axes(value, axis, exclude), keepdims=bool(keepdims))

    return op(function, name)


def _search(definition: Definition) -> Callable[..., Value]:
    def function(
        data: Operand,
        axis: Numbers | None = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Value:
        """The int32 position of the extreme. Over several axes, they count as one flat axis."""
        value = expression(data)
        inner = _axes(value, axis, exclude)
        outer = [i for i in range(value.rank) if i not in inner]
        kept = [value.shape[i] for i in outer]
        count = product(value.shape[i] for i in inner)
        rows = reshape(transpose(value, outer + inner), [*kept, count])
        found = definition(rows, axis=-1, last=bool(select_last_index)).astype("int32")
        ones = [1 if i in inner else extent for i, extent in enumerate(value.shape)]
        return reshape(found, ones if keepdims else kept)

    return op(function, definition.name)


sum = _reduction("sum", ops.sum_)
prod = _reduction("prod", ops.prod)
max = _reduction("max", ops.max_)
min = _reduction("min", ops.min_)
mean = _reduction("mean", ops.mean)
all = _reduction("all", lambda data, **over: ops.min_(data.astype("bool"), **over))
any = _reduction("any", lambda data, **over: ops.max_(data.astype("bool"), **over))
argmax = _search(ops.argmax)
argmin = _search(ops.argmin)


@op
def variance(
    data: Operand,
    axis: Numbers | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Value:
    value = expression(data)
    axes = _axes(value, axis, exclude)
    centred = value - mean(value, axes, keepdims=True)
    count = product(value.shape[i] for i in axes)
    return sum(centred * centred, axes, keepdims) / (count - bool(unbiased))


@op
def std(
    data: Operand,
    axis: Numbers | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Value:
    return elementwise.sqrt(variance(data, axis, keepdims, exclude, unbiased))


@op
def logsumexp(data: Operand, axis: Numbers | None = None, keepdims: bool = False) -> Value:
    value = expression(data)
    return log_sum_exp(value, axes=_axes(value, axis, False), keepdims=bool(keepdims))
