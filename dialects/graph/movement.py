"""Ops that only move elements."""

import itertools
import math
from collections.abc import Sequence

from ...errors import require
from .. import te
from ..te import Expr, Index, Tensor
from .definition import define
from .elementwise import broadcast_indices, broadcast_shape
from .reductions import normal_axes, normal_axis


@define
def reshape(data: Tensor, *, shape: Sequence[int]) -> Tensor:
    fits = math.prod(shape) == data.size
    require(fits, f"{data.size} elements do not fill the shape {tuple(shape)}")
    return te.compute(shape, lambda *i: data[te.unravel(te.ravel(i, shape), data.shape)])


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
def broadcast_to(data: Tensor, *, shape: Sequence[int]) -> Tensor:
    fits = broadcast_shape(data.shape, shape) == tuple(shape)
    require(fits, f"the input does not broadcast to {tuple(shape)}")
    return te.compute(shape, lambda *i: data[broadcast_indices(data.shape, i)])


@define
def slice_(
    data: Tensor, *, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Along each axis, `shape` elements from `starts` on, `steps` apart. Steps may be negative."""
    require(len(starts) == len(steps) == len(shape) == data.rank, "each axis needs its bounds")
    if not math.prod(shape):
        return te.compute(shape, lambda *i: te.const(0, data.dtype))
    return te.compute(
        shape, lambda *i: data[[a + j * step for j, a, step in zip(i, starts, steps, strict=True)]]
    )


@define
def pad(data: Tensor, *, pads: Sequence[int], value: float = 0) -> Tensor:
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
    others = {(part.dtype, part.rank, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    require(len(others) == 1, f"the parts must have one type, and differ only along axis {axis}")
    filled = [part for part in parts if part.shape[axis]] or [parts[0]]
    *starts, extent = itertools.accumulate((part.shape[axis] for part in filled), initial=0)

    def element(*i: Index) -> Expr:
        options = [
            part.padded([*i[:axis], i[axis] - start, *i[axis + 1 :]])
            for part, start in zip(filled, starts, strict=True)
        ]
        return te.pick(i[axis], options, starts)

    return te.compute([*parts[0].shape[:axis], extent, *parts[0].shape[axis + 1 :]], element)


def wrapped_index(value: Expr, extent: int) -> Index:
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
