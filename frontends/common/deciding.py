"""Reshapes, slices and ranges whose numbers may come from the data."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ...dialects.graph import Value, movement
from ...dialects.graph import elementwise as ops
from ...dialects.graph.subscript import Span
from ...dialects.graph.value import from_sizes
from ...errors import require
from ...runtime.extents import Size
from . import arranging
from .arranging import reshape, select
from .symbolic import Datum

Entry = Size | Datum
# Gives an extent for each `Datum` and for each scalar value, as `Known.measured` does.
Measure = Callable[[Sequence[Any]], list[Size]]


def has_data(*entries: object) -> bool:
    return any(isinstance(entry, Datum) for entry in entries)


def scalar_of(entry: Entry) -> Value:
    return entry.scalar.astype("int64") if isinstance(entry, Datum) else from_sizes(entry)


def reshape_by_data(
    measure: Measure, data: Value, entries: Sequence[Entry], allows_zero: bool
) -> Value:
    """Any extent from the data may be 0 or -1, so the model works out what those stand for."""
    extents: list[Size | Value] = []
    for axis, entry in enumerate(entries):
        copied = 0 if allows_zero or axis >= data.rank else data.shape[axis]
        if isinstance(entry, int):
            extents.append(copied if entry == 0 else entry)
        else:
            own = scalar_of(entry)
            extents.append(ops.where(own == 0, from_sizes(copied), own))
    if not any(isinstance(extent, int) and extent == -1 for extent in extents):
        scalars = [e if isinstance(e, Value) else from_sizes(e) for e in extents]
        rest = from_sizes(data.size) // ops.maximum(abs(reduce(ops.multiply, scalars)), 1)
        extents = [ops.where(e == -1, rest, e) if isinstance(e, Value) else e for e in extents]
    misfit = f"a tensor of shape {data.shape} cannot take the shape that the data gives"
    return reshape(data, arranging.inferred(measure(extents), data.size, misfit))


def slice_by_data(measure: Measure, data: Value, axis: int, *entries: Entry) -> Value:
    """By a start, an end and a step. A backward slice that starts before the axis takes one."""
    (start, end, step), extent = map(scalar_of, entries), data.shape[axis]
    back = (step < 0).astype("int64")
    start, end = (ops.where(bound < 0, bound + extent, bound) for bound in (start, end))
    first = ops.minimum(ops.maximum(start, 0), extent - back)
    count = arranging.counted_steps(first, ops.clip(end, -back, extent - back), step)
    own, _, stride = entries
    if not isinstance(stride, int):
        places = arranging.positions(measure([count])[0]) * step + first
        return movement.gather(data, places, axis=axis)
    require(stride, "a step is 0")
    offset = 0 if isinstance(own, int) and own == 0 else ops.maximum(first, 0)
    begin, length = measure([offset, count])
    return select(data, {axis: Span(begin, length, stride)})
