"""How an op's formula is written.

te.compute((rows, columns), lambda i, j: te.sum(depth, lambda k: a[i, k] * b[k, j]))
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import Error, require
from ...runtime.demands import demand, demanding
from ...runtime.extents import Size, as_size, proves, same
from ...runtime.extents import maximum as largest
from ..array import Constant
from ..element import limits
from ..index import Index, IndexLike, Var
from .expression import Accumulator, Const, Expr, Load, Operand, apply, const, lift, reduced, widen
from .layout import Layout
from .stage import Scatter, Stage, Tensor

Extents = Size | Sequence[Size]
Bounds = tuple[IndexLike, IndexLike]


def _axes(extents: Extents, body: Callable[..., Any], spare: str, skip: int = 0) -> tuple[Var, ...]:
    """Variables named after the body's own parameters, so that the IR reads like the source."""
    listed = extents if isinstance(extents, Sequence) else [extents]
    sizes = [as_size(extent) for extent in listed]
    for size in sizes:
        if not proves(size >= 0):
            demand(size >= 0, f"the shape {tuple(sizes)} has a negative extent")
    code = getattr(body, "__code__", None)
    names = list(code.co_varnames[skip : code.co_argcount]) if code else []
    names += [letter for letter in spare if letter not in names]
    return tuple(Var(names[i % len(names)], size) for i, size in enumerate(sizes))


def _indices(axes: Sequence[Var]) -> list[Index]:
    return [axis.index for axis in axes]


def compute_many(
    shape: Sequence[Size], body: Callable[..., Sequence[Operand]], *, name: str = ""
) -> tuple[Tensor, ...]:
    """Several tensors of one shape, computed together."""
    axes = _axes(shape, body, "ijklmn")
    bodies = tuple(lift(value) for value in body(*_indices(axes)))
    results = tuple(Tensor(tuple(a.extent for a in axes), value.dtype) for value in bodies)
    return Stage(name, axes, bodies, results).results


def compute(
    shape: Sequence[Size],
    body: Callable[..., Operand],
    *,
    name: str = "",
    layout: Layout | None = None,
) -> Tensor:
    """The tensor whose element at `(i, j, ...)` is `body(i, j, ...)`.

    `name` tells an op's stages apart. `layout` fixes what the compiler would otherwise choose.
    """
    axes = _axes(shape, body, "ijklmn")
    is_empty = any(same(axis.extent, 0) for axis in axes)
    with demanding() if is_empty else nullcontext():  # What never runs demands nothing.
        value = lift(body(*_indices(axes)))
    result = Tensor(tuple(axis.extent for axis in axes), value.dtype, layout)
    if layout is not None:
        layout.check(result.rank)
    return Stage(name, axes, (value,), (result,)).results[0]


def constant(array: NDArray[Any]) -> Tensor:
    """A table that a formula loads from."""
    known = Constant(np.array(array))
    return Tensor(known.shape, known.dtype, constant=known)


def scan(
    shape: Sequence[Size],
    dtypes: Sequence[str],
    body: Callable[..., Sequence[Operand]],
    *,
    axis: int = 0,
    name: str = "",
) -> tuple[Tensor, ...]:
    """Tensors computed in order along `axis`, by `body(results, i, j, ...)`.

    The body may load `results` anywhere at an earlier position along that axis:
    `lambda sums, i: [sums[0].padded(i - 1) + x[i]]`. So may a reduction whose `bounds` end at `i`.
    """
    axes = _axes(shape, body, "ijklmn", skip=1)
    results = tuple(Tensor(tuple(a.extent for a in axes), dtype) for dtype in dtypes)
    values = body(results, *_indices(axes))
    bodies = tuple(lift(value, dtype) for value, dtype in zip(values, dtypes, strict=True))
    stage = Stage(name, axes, bodies, results, scan_axis=axis)
    check_scan(stage)
    return results


def check_scan(stage: Stage) -> None:
    assert stage.scan_axis is not None
    require(0 <= stage.scan_axis < len(stage.axes), "the scan's axis is out of range")
    same = [body.dtype for body in stage.bodies] == [result.dtype for result in stage.results]
    require(same, "a scan's body must give the types that it declares")
    now = stage.axes[stage.scan_axis].index
    for node in stage.loads:
        if node.tensor.stage is stage:
            earlier = _is_negative(node.indices[stage.scan_axis] - now, stage)
            require(earlier, "a scan may load only earlier positions of its own results")


def _is_negative(index: Index, stage: Stage) -> bool:
    """By the ranges of its variables, or by the upper bound of a reduction that it moves with."""
    if proves(index.high < 0):
        return True
    for axis, factor in index.terms:
        own = [reduction for reduction in stage.reductions if reduction.axes[0] is axis]
        if factor > 0 and own and all(reduction.bounds for reduction in own):
            lasts = (index + (r.bounds[1] - 1 - axis.index) * factor for r in own)
            if all(proves(last.high < 0) for last in lasts):
                return True
    return False


def scatter(
    base: Tensor,
    extents: Sequence[Size],
    update: Callable[..., tuple[Sequence[IndexLike], Operand]],
    *,
    combine: str = "set",
    name: str = "",
) -> Tensor:
    """A copy of `base`, changed at each point of `extents` in turn.

    `update(i, j, ...)` gives a position and a value. `combine` is "set", "add", "mul", "min" or
    "max".
    """
    require(combine in ("set", "add", "mul", "min", "max"), f"scatter cannot {combine!r}")
    axes = _axes(extents, update, "ijklmn")
    position, given = update(*_indices(axes))
    value, result = lift(given, base.dtype), Tensor(base.shape, base.dtype)
    require(value.dtype == base.dtype, f"cannot scatter {value.dtype} into {base.dtype}")
    target = result[position]
    assert isinstance(target, Load)
    Stage(name, axes, (value,), (result,), scatter=Scatter(base, target.indices, combine))
    return result


def fold(
    extents: Extents,
    inits: Sequence[Operand],
    step: Callable[..., Sequence[Operand]],
    *,
    bounds: Bounds | None = None,
) -> tuple[Expr, ...]:
    """A reduction with any number of accumulators, in order: `step(accumulators, r, s, ...)`.

    `bounds=(low, high)` runs the first axis over only that part of its extent.
    """
    axes = _axes(extents, step, "rstuvw", skip=1)
    starts = [lift(init) for init in inits]
    accumulators = tuple(Accumulator(start.dtype) for start in starts)
    values = step(accumulators, *_indices(axes))
    require(len(values) == len(starts), "a fold's step must give one value for each accumulator")
    updates = [lift(value, start.dtype) for value, start in zip(values, starts, strict=True)]
    return reduced(axes, accumulators, starts, updates, _bounds(axes, bounds))


def _bounds(axes: Sequence[Var], bounds: Bounds | None) -> list[Index]:
    if bounds is None:
        return []
    low, high = map(Index.of, bounds)
    message = "a reduction's bounds must lie within the extent of its first axis"
    require(axes, message)
    demand(low.low >= 0, message)
    demand(high.high <= largest(axes[0].extent, 1), message)
    return [low, high]


def identity(combiner: str, dtype: str) -> Const:
    """The value that `combiner` leaves any other unchanged by."""
    least, greatest = limits(dtype)
    ones = -1 if least < 0 else greatest
    return const({"mul": 1, "min": greatest, "max": least, "and": ones}.get(combiner, 0), dtype)


def reduce(
    combiner: str, extents: Extents, term: Callable[..., Operand], *, bounds: Bounds | None = None
) -> Expr:
    """`term(r, s, ...)` combined by a primitive, in any order. float16 accumulates in float32."""
    if not callable(term):
        raise Error(
            "a reduction takes extents and a function, as te.max(n, lambda k: x[k]) does. "
            "For two values, use te.maximum, te.minimum or an operator."
        )
    axes = _axes(extents, term, "rstuvw")
    given = lift(term(*_indices(axes)))
    if bounds is None and all(same(axis.extent, 1) for axis in axes):
        return given
    value = widen(given)
    accumulator = Accumulator(value.dtype)
    start, update = identity(combiner, value.dtype), apply(combiner, accumulator, value)
    (result,) = reduced(axes, [accumulator], [start], [update], _bounds(axes, bounds))
    return result.astype(given.dtype)


def sum(extents: Extents, term: Callable[..., Operand], *, bounds: Bounds | None = None) -> Expr:
    return reduce("add", extents, term, bounds=bounds)


def max(extents: Extents, term: Callable[..., Operand], *, bounds: Bounds | None = None) -> Expr:
    return reduce("max", extents, term, bounds=bounds)


def min(extents: Extents, term: Callable[..., Operand], *, bounds: Bounds | None = None) -> Expr:
    return reduce("min", extents, term, bounds=bounds)


def select(condition: Operand, then: Operand, otherwise: Operand) -> Expr:
    """Both sides are evaluated, so each must load in range."""
    return apply("select", condition, then, otherwise)


def pick(index: Index, options: Sequence[Expr], starts: Sequence[Size] | None = None) -> Expr:
    """`options[index]`; with `starts`, the last option that starts at or before the index."""
    starts = range(len(options)) if starts is None else starts
    if len(options) == 1:
        return options[0]
    half = len(options) // 2
    below = pick(index, options[:half], starts[:half])
    return select(index >= starts[half], pick(index, options[half:], starts[half:]), below)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", a, b)


def clip(value: Operand, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(value, low), high)


def exp(value: Expr) -> Expr:
    return apply("exp", value)


def sqrt(value: Expr) -> Expr:
    return apply("sqrt", value)
