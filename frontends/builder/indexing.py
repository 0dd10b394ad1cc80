"""Ops on positions: gathers, scatters, running totals and sorting."""

from collections.abc import Callable
from typing import Any

from ...dialects.element import INTEGERS, dtype_name
from ...dialects.graph import Value, elementwise, indexed, movement, scans
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, is_open, may
from ..common import arranging, formulas
from ..common.arranging import move_axis, reshape
from .calls import Operand, Results, expression, expressions, one_axis, op, size_of, whole_number
from .shaping import expand_dims, sliced


def _with_axis(data: Operand, axis: int | None) -> tuple[Value, int]:
    """No axis means the only one of the flattened tensor."""
    value = expression(data)
    if axis is None:
        return reshape(value, [value.size]), 0
    return value, one_axis(axis, value.rank)


def _positions(indices: Operand) -> Value:
    value = expression(indices)
    require(value.dtype in INTEGERS, f"the indices must be integers, not {value.dtype}")
    return value


@op
def take(
    data: Operand,
    indices: Operand,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "clip",
) -> Value:
    """An index out of range is moved in by "clip" and "wrap"; with "fast" it stops the run."""
    (value, axis), positions = _with_axis(data, axis), _positions(indices)
    require(mode in ("clip", "wrap", "fast"), f"mode is clip, wrap or fast, not {mode!r}")
    extent = value.shape[axis]
    if mode != "fast":
        positions = positions.astype("int32" if positions.dtype == "int32" else "int64")
    if mode == "clip":
        positions = elementwise.clip(positions, 0, extent - 1)
    elif mode == "wrap":
        positions %= extent
    shared = batch_dims + positions.rank if batch_dims < 0 else batch_dims
    if not shared:
        return movement.gather(value, positions, axis=axis)
    require(0 < shared <= axis, f"batch_dims, {batch_dims}, cannot be above the axis, {axis}")
    batch, between = value.shape[:shared], value.shape[shared:axis]
    picked = positions.shape[shared:]
    require(positions.shape[:shared] == batch, "the data and the indices differ in their batch")
    spaced = reshape(positions, [*batch, *[1] * len(between), *picked, 1])
    spread = movement.broadcast_to(spaced, shape=[*batch, *between, *picked, 1])
    return indexed.gather_nd(value, spread, batch_axes=axis)


@op
def gather(data: Operand, axis: int, indices: Operand) -> Value:
    """NumPy's `take_along_axis`."""
    axis = whole_number(axis, "axis")
    return indexed.gather_elements(expression(data), _positions(indices), axis=axis)


@op
def gather_nd(data: Operand, indices: Operand, batch_dims: int = 0) -> Value:
    """The first axis of `indices` holds the coordinates."""
    coordinates = move_axis(_positions(indices), 0, -1)
    return indexed.gather_nd(expression(data), coordinates, batch_axes=batch_dims)


def _combiner(name: str) -> str:
    names = "update", "add", "mul", "min", "max"
    require(name in names, f"updates combine by {', '.join(names)}; not by {name!r}")
    return "set" if name == "update" else name


@op
def scatter_elements(
    data: Operand, indices: Operand, updates: Operand, axis: int = 0, reduction: str = "update"
) -> Value:
    """NumPy's `put_along_axis`, on a copy."""
    base, new = expressions(data, updates)
    axis, combine = whole_number(axis, "axis"), _combiner(reduction)
    return indexed.scatter_elements(base, _positions(indices), new, axis=axis, combine=combine)


@op
def scatter_nd(data: Operand, indices: Operand, updates: Operand, mode: str = "update") -> Value:
    """A copy, changed where `gather_nd` would read."""
    base, new = expressions(data, updates)
    coordinates = move_axis(_positions(indices), 0, -1)
    return indexed.scatter_nd(base, coordinates, new, combine=_combiner(mode))


@op
def one_hot(
    indices: Operand,
    on_value: Operand,
    off_value: Operand,
    depth: Size,
    axis: int = -1,
    dtype: Any = "float32",
) -> Value:
    positions, dtype = _positions(indices), dtype_name(dtype)
    axis, depth = one_axis(axis, positions.rank + 1), size_of(depth, "depth")
    classes = arranging.positions(depth, positions.rank - axis)
    on, off = (expression(fill, dtype).astype(dtype) for fill in (on_value, off_value))
    return elementwise.where(expand_dims(positions.astype("int64"), axis) == classes, on, off)


def _running(name: str, combine: str, start: int) -> Callable[..., Value]:
    def function(
        data: Operand, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None
    ) -> Value:
        value, axis = _with_axis(data, axis)
        value = value.astype(dtype or value.dtype)
        if exclusive:
            value = sliced(arranging.pad(value, {axis: (1, 0)}, start), axis, slice(-1))
        return scans.cumulative(value, axis=axis, combine=combine)

    return op(function, name)


cumsum, cumprod = _running("cumsum", "add", 0), _running("cumprod", "mul", 1)


@op
def topk(
    data: Operand,
    k: Size = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: Any = "int32",
) -> Any:
    """The first `k` once stably sorted, or all if `k` is below 1: "values", "indices" or "both"."""
    kinds = "values", "indices", "both"
    require(ret_type in kinds, f"ret_type is one of {', '.join(kinds)}; not {ret_type!r}")
    value, axis = _with_axis(data, axis)
    count = size_of(k, "k")
    count = count if may(count > 0) else value.shape[axis]
    if is_open(k):
        demand(count > 0, "an open k must be positive")
    values, places = formulas.top_k(value, count, axis, largest=not is_ascend)
    both = Results([values, places.astype(dtype)])
    return both if ret_type == "both" else both[kinds.index(ret_type)]


@op
def sort(data: Operand, axis: int = -1, is_ascend: bool = True) -> Value:
    return expression(topk(data, 0, axis, "values", is_ascend))


@op
def argsort(data: Operand, axis: int = -1, is_ascend: bool = True, dtype: Any = "int32") -> Value:
    return expression(topk(data, 0, axis, "indices", is_ascend, dtype))
