"""`value[key]`, as NumPy reads it: numbers, slices, `None`, `...`, and one array of indices."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import Error, require
from ...runtime.demands import demand, follows
from ...runtime.extents import Extent, Size, as_size, is_open, is_positive, maximum, minimum, same
from ...runtime.rounding import ceil_div

# Exporters write "to the end" as a bound of at least this size.
_FAR = 10**9


@dataclass(frozen=True)
class Span:
    """A `range` whose `start` and `count` may be open."""

    start: Size
    count: Size
    step: int = 1

    @staticmethod
    def of(positions: "range | Span") -> "Span":
        if isinstance(positions, Span):
            return positions
        return Span(positions.start, len(positions), positions.step)

    def covers(self, extent: Size) -> bool:
        """Whether it is all of an axis, in order."""
        is_in_order = same(self.start, 0) and (self.step == 1 or same(extent, 1))
        return same(self.count, extent) and (is_in_order or same(extent, 0))


def lesser(a: Size, b: Size) -> Size:
    """`minimum`, which the demands so far may decide. So is `greater`."""
    return a if follows(a <= b) else b if follows(b <= a) else minimum(a, b)


def greater(a: Size, b: Size) -> Size:
    return a if follows(a >= b) else b if follows(b >= a) else maximum(a, b)


def _from_start(position: Size, extent: Size) -> Size:
    """A position that counts from the end if it is negative."""
    if follows(position >= 0):
        return position
    return position + extent * (1 if follows(position < 0) else is_positive(-position))


def sliced(extent: Size, start: Size | None, stop: Size | None, step: int = 1) -> Span:
    """`range(extent)[start:stop:step]`."""
    if not is_open(extent, start, stop):
        return Span.of(range(extent)[start:stop:step])

    def place(given: Size | None, default: Size) -> Size:
        if given is None:
            return default
        if isinstance(given, Extent) or abs(given) < _FAR:
            return _from_start(given, extent)
        if abs(given) < 2**62:
            demand(extent < abs(given), f"the slice's bound {given} is taken to be past the end")
        return extent if given > 0 else -1

    if step > 0:
        first = greater(place(start, 0), 0)
        distance = lesser(place(stop, extent), extent) - first
    else:
        first = lesser(place(start, extent - 1), extent - 1)
        distance = first - greater(place(stop, -1), -1)
    return Span(first, ceil_div(greater(distance, 0), abs(step)), step)


@dataclass(frozen=True)
class Subscript:
    """Slice by `spans` and reshape to `shape`. Then gather `indices` along `axis`, if any."""

    spans: list[Span]
    shape: tuple[Size, ...]
    axis: int | None
    indices: Any


def read_subscript(extents: tuple[Size, ...], key: Any) -> Subscript:
    given = list(key) if isinstance(key, tuple) else [key]
    arrays = [i for i, item in enumerate(given) if not _is_basic(item)]
    picked = [i for i, item in enumerate(given) if i in arrays or _is_number(item)]
    if len(arrays) > 1 or (arrays and picked[-1] - picked[0] >= len(picked)):
        raise Error("one array of indices is allowed, next to any numbers. Index in two steps.")

    spans: list[Span] = []
    shape: list[Size] = []
    axis, indices = None, None
    for item in _one_for_each_axis(given, len(extents)):
        if item is None:
            shape.append(1)
            continue
        extent = extents[len(spans)]
        if _is_number(item):
            message = f"index {item} is out of range for axis {len(spans)}, of extent {extent}"
            demand(-extent <= item, message)
            demand(item < extent, message)
            spans.append(Span(_from_start(as_size(item), extent), 1))
            continue
        if not isinstance(item, slice):
            axis, indices, item = len(shape), item, slice(None)
        try:
            start, stop = (None if end is None else as_size(end) for end in (item.start, item.stop))
            step = 1 if item.step is None else operator.index(item.step)
            spans.append(sliced(extent, start, stop, step))
        except (TypeError, ValueError, ZeroDivisionError):
            raise Error("a slice needs whole numbers, and a step that is not 0") from None
        shape.append(spans[-1].count)

    if axis is not None and isinstance(indices, list | tuple | range | np.ndarray):
        indices = np.asarray(indices)
        message = f"the indices must be whole numbers within an extent of {shape[axis]}"
        require(indices.dtype.kind in "iu", message)
        if indices.size:
            demand(shape[axis] >= max(int(indices.max()) + 1, -int(indices.min())), message)
    return Subscript(spans, tuple(shape), axis, indices)


def _is_number(item: Any) -> bool:
    return isinstance(item, int | np.integer | Extent) and not isinstance(item, bool)


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice) or _is_number(item)


def _one_for_each_axis(items: list[Any], rank: int) -> list[Any]:
    """The key with its `...`, written or implied, spelled out."""
    dots = [i for i, item in enumerate(items) if item is ...]
    require(len(dots) <= 1, "`...` may stand only once")
    used = sum(item is not None and item is not ... for item in items)
    require(used <= rank, f"{used} indices are too many for a tensor of rank {rank}")
    at = dots[0] if dots else len(items)
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]
