"""Gathers and scatters. Each position comes from data, may count from the end, and is checked."""

from collections.abc import Sequence

from ...errors import require
from ...runtime.extents import Size
from .. import te
from ..te import Expr, Index, Tensor
from .definition import define
from .movement import wrapped_index
from .reductions import normal_axis


def clamped_index(position: Expr, extent: Size) -> Index:
    """A computed position, moved into range so that it needs no check."""
    return te.as_index(te.clip(position, 0, extent - 1), extent, checked=False)


def _along(data: Tensor, indices: Tensor, axis: int, i: Sequence[Index]) -> list[Index]:
    """The position `i`, with its index along `axis` looked up."""
    require(indices.rank == data.rank, "the indices must have as many axes as the data")
    axis = normal_axis(axis, data.rank)
    fits = all(indices.shape[a] <= data.shape[a] for a in range(data.rank) if a != axis)
    require(fits, f"the indices are larger than the data, on another axis than {axis}")
    return [*i[:axis], wrapped_index(indices[i], data.shape[axis]), *i[axis + 1 :]]


def _coordinates(indices: Tensor, i: Sequence[Index], extents: Sequence[Size]) -> list[Index]:
    """The position that the last axis of `indices` spells out."""
    count = int(indices.shape[-1])
    require(count <= len(extents), f"{count} coordinates are given for {len(extents)} axes")
    return [wrapped_index(indices[*i, axis], extents[axis]) for axis in range(count)]


@define
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """NumPy's `take_along_axis`."""
    return te.compute(indices.shape, lambda *i: data[_along(data, indices, axis, i)])


@define
def gather_nd(data: Tensor, indices: Tensor, *, batch_axes: int = 0) -> Tensor:
    """The last axis of `indices` holds coordinates. The first `batch_axes` are the data's own."""
    fits = 0 <= batch_axes < indices.rank and indices.shape[:batch_axes] == data.shape[:batch_axes]
    require(fits, f"the data and the indices do not share {batch_axes} batch axes")
    outer, extents = indices.rank - 1, data.shape[batch_axes:]
    return te.compute(
        [*indices.shape[:-1], *extents[int(indices.shape[-1]) :]],
        lambda *i: data[*i[:batch_axes], *_coordinates(indices, i[:outer], extents), *i[outer:]],
    )


@define
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, combine: str = "set"
) -> Tensor:
    """NumPy's `put_along_axis`, on a copy. `combine` is "set", "add", "mul", "min" or "max"."""
    require(updates.shape == indices.shape, "the updates must have the shape of the indices")
    return te.scatter(
        data,
        updates.shape,
        lambda *i: (_along(data, indices, axis, i), updates[i]),
        combine=combine,
    )


@define
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, combine: str = "set") -> Tensor:
    """A copy of the data, changed where `gather_nd` would read."""
    require(indices.rank, "the indices need an axis")
    outer, shape = indices.rank - 1, (*indices.shape[:-1], *data.shape[int(indices.shape[-1]) :])
    require(updates.shape == shape, f"the updates must have the shape {shape}")
    return te.scatter(
        data,
        shape,
        lambda *i: ([*_coordinates(indices, i[:outer], data.shape), *i[outer:]], updates[i]),
        combine=combine,
    )
