"""Softmax and the normalisations, by their stable formulas."""

from collections.abc import Callable, Sequence

from ...errors import require
from ...runtime.extents import Size, is_open, product
from .. import te
from ..element import least_normal_exponent
from ..te import Expr, Index, Tensor
from .definition import define
from .elementwise import broadcast_indices, require_float
from .reductions import normal_axis, reduce_axes


def _statistic(
    data: Tensor,
    axes: Sequence[int],
    combiner: str,
    term: Callable[[Sequence[Index]], Expr],
    name: str,
    finish: Callable[[Expr], Expr] = lambda total: total,
) -> Callable[[Sequence[Index]], Expr]:
    """Reduce `term` over the axes in a stage of its own, and give a way to load it back."""
    require_float(data)
    reduced = reduce_axes(
        data.shape,
        axes,
        True,
        lambda extents, place: finish(te.reduce(combiner, extents, lambda *r: term(place(*r)))),
        name,
    )
    return lambda i: reduced[broadcast_indices(reduced.shape, i)]


@define
def softmax(data: Tensor, *, axis: int = -1) -> Tensor:
    peak = _statistic(data, [axis], "max", lambda i: te.widen(data[i]), "max")

    def power(*i: Index) -> Expr:
        """A share that would be subnormal is 0: such numbers slow the products that follow."""
        shifted = te.widen(data[i]) - peak(i)
        lowest = least_normal_exponent(shifted.dtype)
        return te.select(shifted < lowest, 0, te.exp(te.maximum(shifted, lowest)))

    powers = te.compute(data.shape, power, name="exp")
    scale = _statistic(data, [axis], "add", lambda i: powers[i], "sum", lambda total: 1 / total)
    return te.compute(data.shape, lambda *i: (powers[i] * scale(i)).astype(data.dtype))


@define
def log_softmax(data: Tensor, *, axis: int = -1) -> Tensor:
    peak = _statistic(data, [axis], "max", lambda i: te.widen(data[i]), "max")

    def shifted(i: Sequence[Index]) -> Expr:
        return te.widen(data[i]) - peak(i)

    # The peak's own term, 1, stays out of the sum: it would round away the small ones.
    ties = _statistic(data, [axis], "add", lambda i: (shifted(i) >= 0).astype("int32"), "ties")

    def log_sum(extents: list[Size], place: Callable[..., list[Index]]) -> Expr:
        def term(r: Index) -> Expr:
            x = shifted(place(r))
            lowest = least_normal_exponent(x.dtype)
            return te.select((x >= 0) | (x < lowest), 0, te.exp(te.maximum(x, lowest)))

        rest = te.sum(extents, term)
        return te.apply("log1p", rest + (ties(place(Index.of(0))) - 1).astype(rest.dtype))

    logs = reduce_axes(data.shape, [axis], True, log_sum, "sum")
    return te.compute(
        data.shape,
        lambda *i: (shifted(i) - logs[broadcast_indices(logs.shape, i)]).astype(data.dtype),
    )


@define
def standardise(data: Tensor, *, axes: Sequence[int], epsilon: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)` over the axes, as in layer norm and its kin."""
    require_float(data)
    count = product(data.shape[normal_axis(axis, data.rank)] for axis in axes)

    def average(extents: list[Size], place: Callable[..., list[Index]]) -> Expr:
        """Distances from a typical element add up more exactly than the elements do.

        The mean of a constant row is then exact. A median of three passes over one outlier.
        """
        load = data.padded if is_open(*extents) else data.__getitem__  # An open axis may be empty.
        a, b, c = (
            te.widen(load(place(*(Index.of((extent - 1) * half // 2) for extent in extents))))
            for half in range(3)
        )
        typical = te.clip(a, te.minimum(b, c), te.maximum(b, c))
        return typical + te.sum(extents, lambda *r: te.widen(data[place(*r)]) - typical) / count

    means = reduce_axes(data.shape, axes, True, average, "mean")

    def centred(i: Sequence[Index]) -> Expr:
        return te.widen(data[i]) - means[broadcast_indices(means.shape, i)]

    scale = _statistic(
        data,
        axes,
        "add",
        lambda i: centred(i) * centred(i),
        "variance",
        lambda total: 1 / te.sqrt(total / count + epsilon),
    )
    return te.compute(data.shape, lambda *i: (centred(i) * scale(i)).astype(data.dtype))


@define
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Inference: the statistics are given, one for each position along `axis`."""
    axis = normal_axis(axis, data.rank)
    for name, tensor in ("scale", gamma), ("shift", beta), ("mean", mean), ("variance", variance):
        message = f"the input has {data.shape[axis]} channels, but the {name} is {tensor}"
        require(tensor.shape == (data.shape[axis],), message)

    def element(*i: Index) -> Expr:
        x = te.widen(data[i])
        g, b, m, v = (t[i[axis]].astype(x.dtype) for t in (gamma, beta, mean, variance))
        return ((x - m) / te.sqrt(v + epsilon) * g + b).astype(data.dtype)

    return te.compute(data.shape, element)
