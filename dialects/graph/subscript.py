"""`value[key]`, as NumPy reads it: numbers, slices, `None`, `...`, and one array of indices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import Error, require


@dataclass(frozen=True)
class Subscript:
    """Slice by `ranges` and reshape to `shape`. Then gather `indices` along `axis`, if any."""

    ranges: list[range]
    shape: tuple[int, ...]
    axis: int | None
    indices: Any


def read_subscript(extents: tuple[int, ...], key: Any) -> Subscript:
    given = list(key) if isinstance(key, tuple) else [key]
    arrays = [i for i, item in enumerate(given) if not _is_basic(item)]
    picked = [i for i, item in enumerate(given) if i in arrays or _is_number(item)]
    if len(arrays) > 1 or (arrays and picked[-1] - picked[0] >= len(picked)):
        raise Error("one array of indices is allowed, next to any numbers. Index in two steps.")

    ranges: list[range] = []
    shape: list[int] = []
    axis, indices = None, None
    for item in _one_for_each_axis(given, len(extents)):
        if item is None:
            shape.append(1)
            continue
        extent = extents[len(ranges)]
        if _is_number(item):
            message = f"index {item} is out of range for axis {len(ranges)}, of extent {extent}"
            require(-extent <= item < extent, message)
            ranges.append(range(item % extent, item % extent + 1))
            continue
        if not isinstance(item, slice):
            axis, indices, item = len(shape), item, slice(None)
        try:
            ranges.append(range(extent)[item])
        except (TypeError, ValueError):
            raise Error("a slice needs whole numbers, and a step that is not 0") from None
        shape.append(len(ranges[-1]))

    if axis is not None and isinstance(indices, list | tuple | range | np.ndarray):
        indices = np.asarray(indices)
        inside = indices.dtype.kind in "iu" and np.all(indices < shape[axis])
        message = f"the indices must be whole numbers within an extent of {shape[axis]}"
        require(inside and np.all(indices >= -shape[axis]), message)
    return Subscript(ranges, tuple(shape), axis, indices)


def _is_number(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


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
