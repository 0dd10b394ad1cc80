"""Reductions over axes. Their results keep each reduced axis, with extent 1, if `keepdims`."""

from collections.abc import Callable, Sequence

from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, maximum, product
from .. import te
from ..element import FLOATS, wide_dtype
from ..te import Expr, Index, Tensor
from .definition import define
from .value import Definition


def normal_axis(axis: int, rank: int) -> int:
    fits = type(axis) is int and -rank <= axis < rank
    require(fits, f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def normal_axes(axes: Sequence[int], rank: int) -> list[int]:
    result = [normal_axis(axis, rank) for axis in axes]
    require(len(set(result)) == len(result), f"an axis stands twice in {tuple(axes)}")
    return result


def reduce_axes(
    shape: Sequence[Size],
    axes: Sequence[int],
    keepdims: bool,
    reduction: Callable[[list[Size], Callable[..., list[Index]]], Expr],
    name: str = "",
) -> Tensor:
    """Call `reduction(extents, place)` for each result; `place(*taps)` gives the full indices."""
    inner = sorted(normal_axes(axes, len(shape)))
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in inner]

    def element(*outer: Index) -> Expr:
        def place(*taps: Index) -> list[Index]:
            known = dict(zip(kept, outer, strict=True)) | dict(zip(inner, taps, strict=True))
            return [known[axis] for axis in range(len(shape))]

        return reduction([shape[axis] for axis in inner], place)

    return te.compute([1 if axis in inner else shape[axis] for axis in kept], element, name=name)


def _reduction(name: str, combiner: str) -> Definition:
    def body(data: Tensor, *, axes: Sequence[int], keepdims: bool = False) -> Tensor:
        return reduce_axes(
            data.shape,
            axes,
            keepdims,
            lambda extents, place: te.reduce(combiner, extents, lambda *r: data[place(*r)]),
        )

    return define(body, name)


sum_ = _reduction("sum", "add")
prod = _reduction("prod", "mul")
max_ = _reduction("max", "max")
min_ = _reduction("min", "min")


@define
def mean(data: Tensor, *, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """Integers are summed in 64 bits. Their mean truncates, and is 0 over an empty axis."""
    exact = wide_dtype(data.dtype) if data.dtype in FLOATS else "int64"
    exact = "uint64" if data.dtype == "uint64" else exact

    def average(extents: list[Size], place: Callable[..., list[Index]]) -> Expr:
        total = te.sum(extents, lambda *r: data[place(*r)].astype(exact))
        count = product(extents)
        return (total / (count if data.dtype in FLOATS else maximum(count, 1))).astype(data.dtype)

    return reduce_axes(data.shape, axes, keepdims, average)


def _arg_reduction(name: str, beats: Callable[[Expr, Expr], Expr]) -> Definition:
    def body(data: Tensor, *, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
        """The int64 position of the extreme: the first of equals, or the `last`. NaN wins."""
        demand(data.shape[normal_axis(axis, data.rank)] > 0, "the axis is empty")

        def search(extents: list[Size], place: Callable[..., list[Index]]) -> Expr:
            def step(best: Sequence[Expr], r: Index) -> list[Expr]:
                value = data[place(r)]
                new, old = (best[0], value) if last else (value, best[0])
                wins = beats(new, old) | (~te.equal(new, new) & te.equal(old, old))
                better = ~wins if last else wins
                return [te.select(better, value, best[0]), te.select(better, r, best[1])]

            return te.fold(extents, [data[place(Index.of(0))], 0], step)[1]

        return reduce_axes(data.shape, [axis], keepdims, search)

    return define(body, name)


argmax = _arg_reduction("argmax", lambda new, old: new > old)
argmin = _arg_reduction("argmin", lambda new, old: new < old)
