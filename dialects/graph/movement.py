"""Ops that only move elements."""

import itertools
from collections.abc import Iterator, Sequence

from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, is_open, product, same
from .. import te
from ..te import Expr, Index, Tensor
from .definition import define
from .elementwise import broadcast_load, require_fills
from .reductions import normal_axes, normal_axis


def _leading_groups(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[int, int]]:
    """How many axes of each shape make up each run whose products agree, as far as runs go."""
    pairs = itertools.product(range(len(old) + 1), range(len(new) + 1))
    for taken, made in sorted(pairs, key=sum)[1:]:
        if same(product(old[:taken]), product(new[:made])):
            return [(taken, made), *_leading_groups(old[taken:], new[made:])]
    return []


def _groups(old: Sequence[Size], new: Sequence[Size]) -> Iterator[tuple[slice, slice]]:
    """Runs of axes that a reshape turns into each other. Only a call shows that for one of them."""
    if not is_open(*old, *new):  # The index simplifier finds the runs.
        yield slice(None), slice(None)
        return
    leading = _leading_groups(old, new)
    old_rest, new_rest = old[sum(n for n, _ in leading) :], new[sum(n for _, n in leading) :]
    trailing = _leading_groups(old_rest[::-1], new_rest[::-1])[::-1]
    middle = (
        len(old_rest) - sum(n for n, _ in trailing),
        len(new_rest) - sum(n for _, n in trailing),
    )
    source = target = 0
    for taken, made in (*leading, middle, *trailing):
        yield slice(source, source + taken), slice(target, target + made)
        source, target = source + taken, target + made


@define
def reshape(data: Tensor, *, shape: Sequence[Size]) -> Tensor:
    misfit = f"{data.size} elements do not fill the shape {tuple(shape)}"
    if is_open(*data.shape, *shape) and same(data.size * product(shape), 0):
        demand(product(shape) == data.size, misfit)
        return te.compute(shape, lambda *i: te.const(0, data.dtype))
    groups = list(_groups(data.shape, shape))
    for old, new in groups:
        demand(product(shape[new]) == product(data.shape[old]), misfit)

    def element(*i: Index) -> Expr:
        runs = (te.unravel(te.ravel(i[new], shape[new]), data.shape[old]) for old, new in groups)
        return data[[index for run in runs for index in run]]

    return te.compute(shape, element)


@define
def conform(data: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """The same tensor, with its open extents written as others that they must equal."""
    require(len(shape) == data.rank, f"{tuple(shape)} is not its shape")
    for old, new in zip(data.shape, shape, strict=True):
        demand(old == new, f"the shapes must agree, but {old} and {new} meet")
    return te.compute(shape, lambda *i: data[i])


@define
def transpose(data: Tensor, *, axes: Sequence[int]) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of the input."""
    order = normal_axes(axes, data.rank)
    require(len(order) == data.rank, f"{tuple(axes)} does not list all {data.rank} axes")
    return te.compute(
        [data.shape[axis] for axis in order],
        lambda *i: data[[i[order.index(axis)] for axis in range(data.rank)]],
    )


@define
def broadcast_to(data: Tensor, *, shape: Sequence[Size]) -> Tensor:
    require_fills(data.shape, shape, f"the input does not broadcast to {tuple(shape)}")
    return te.compute(shape, lambda *i: broadcast_load(data, i, shape))


@define
def slice_(
    data: Tensor, *, starts: Sequence[Size], steps: Sequence[int], shape: Sequence[Size]
) -> Tensor:
    """Along each axis, `shape` elements from `starts` on, `steps` apart. Steps may be negative."""
    require(len(starts) == len(steps) == len(shape) == data.rank, "each axis needs its bounds")
    if same(product(shape), 0):
        return te.compute(shape, lambda *i: te.const(0, data.dtype))
    return te.compute(
        shape, lambda *i: data[[a + j * step for j, a, step in zip(i, starts, steps, strict=True)]]
    )


@define
def pad(data: Tensor, *, pads: Sequence[Size], value: float = 0) -> Tensor:
    """`pads` is all the starts, then all the ends. A negative one crops."""
    require(len(pads) == 2 * data.rank, f"padding needs {2 * data.rank} numbers, not {len(pads)}")
    before, after = pads[: data.rank], pads[data.rank :]
    return te.compute(
        [sum(parts) for parts in zip(before, data.shape, after, strict=True)],
        lambda *i: data.padded([j - start for j, start in zip(i, before, strict=True)], value),
    )


@define
def concat(*parts: Tensor, axis: int) -> Tensor:
    require(parts, "there is nothing to concatenate")
    axis = normal_axis(axis, parts[0].rank)
    misfit = f"the parts must have one type, and differ only along axis {axis}"
    for part in parts[1:]:
        require((part.dtype, part.rank) == (parts[0].dtype, parts[0].rank), misfit)
        for other in set(range(part.rank)) - {axis}:
            demand(part.shape[other] == parts[0].shape[other], misfit)
    filled = [part for part in parts if not same(part.shape[axis], 0)] or [parts[0]]
    *starts, extent = itertools.accumulate((part.shape[axis] for part in filled), initial=0)

    def element(*i: Index) -> Expr:
        options = [
            part.padded([*i[:axis], i[axis] - start, *i[axis + 1 :]])
            for part, start in zip(filled, starts, strict=True)
        ]
        return te.pick(i[axis], options, starts)

    return te.compute([*parts[0].shape[:axis], extent, *parts[0].shape[axis + 1 :]], element)


def wrapped_index(value: Expr, extent: Size) -> Index:
    """An index from data, checked at run time. A negative one counts from the end."""
    if value.dtype.startswith("int"):
        value = value.astype("int64")
        value = te.select(value < 0, value + extent, value)
    return te.as_index(value, extent)


@define
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """NumPy's `take`."""
    axis = normal_axis(axis, data.rank)
    end = axis + indices.rank
    return te.compute(
        [*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :]],
        lambda *i: data[*i[:axis], wrapped_index(indices[i[axis:end]], data.shape[axis]), *i[end:]],
    )
