"""Resizing one axis, from tables of positions and weights.

The tables are arrays that are made here. Where a size is open, the same arithmetic is done by graph
ops, so that each call has its own tables and ties fall alike.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dialects.graph import Value, const, movement, numeric, reductions, sampling
from ...dialects.graph import elementwise as ops
from ...dialects.graph.value import from_sizes
from ...errors import Error
from ...runtime.extents import Size, demand, exact_quotient, is_open, maximum, same
from ...runtime.rounding import ceil_div
from ...runtime.sizes import hint
from .arranging import select

# An array, or a value in its place.
Table = Any
# Up to here, float32 holds the halves between whole numbers.
_MOST_IN_FLOAT32 = 2**23
_LARGEST_NUMERATOR = 2**10
_FOLLOWS_ENDS = ("align_corners", "tf_crop_and_resize")


def _functions(table: Table) -> Any:
    """The module that has `floor`, `where` and the like for it."""
    return ops if isinstance(table, Value) else np


ROUNDINGS: dict[str, Callable[[Table], Table]] = {
    "round_prefer_floor": lambda x: _functions(x).ceil(x - 0.5),
    "round_prefer_ceil": lambda x: _functions(x).floor(x + 0.5),
    "floor": lambda x: _functions(x).floor(x),
    "ceil": lambda x: _functions(x).ceil(x),
}


def _real(size: Size) -> Any:
    return from_sizes(size, "float64") if is_open(size) else size


def scaled(extent: Size, scale: float, offset: float = 0) -> Size:
    """`int(extent * scale + offset)`. It stays open only where float32 would not round."""
    numerator, denominator = float(scale).as_integer_ratio()
    if not is_open(extent) or numerator > _LARGEST_NUMERATOR:
        if offset:
            return int(int(extent) * scale + offset)
        return int(np.float32(int(extent)) * np.float32(scale))
    if scale != 1:
        demand(extent * numerator <= _MOST_IN_FLOAT32, "float32 cannot scale so large a size")
    return (extent * numerator + int(offset * denominator)) // denominator


@dataclass(frozen=True)
class Stretch:
    """An axis goes from `old` to `new` elements. `scale` is None where it is just their ratio."""

    old: Size
    new: Size
    scale: float | None = None
    region: tuple[float, float] = (0, 1)

    @property
    def factor(self) -> float:
        """At the typical sizes."""
        return hint(self.new) / hint(self.old) if self.scale is None else self.scale

    @property
    def is_idle(self) -> bool:
        is_unscaled = same(self.old, self.new) if self.scale is None else self.scale == 1
        return is_unscaled and self.region == (0, 1)

    @property
    def steps(self) -> Table:
        if is_open(self.old, self.new):
            return numeric.arange(count=self.new, dtype="float64")
        return np.arange(int(self.new), dtype=np.float64)

    def shrunk(self, x: Table) -> Table:
        """`x / scale`, where a tie stays a tie: a given scale has only float32's precision."""
        if self.scale is None:
            return x * self.old / self.new
        return (x.astype(np.float32) / np.float32(self.scale)).astype(np.float64)

    def _unless_single(self, usual: Table, single: Table) -> Table:
        if is_open(self.new):
            return ops.where(from_sizes(self.new) == 1, single, usual)
        return single if self.new == 1 else usual

    def sources(self, transformation: str) -> Table:
        """Where in the input each element of the output lies."""
        x, last, gaps = self.steps, _real(self.old - 1), maximum(self.new - 1, 1)
        match transformation:
            case "asymmetric":
                return self.shrunk(x)
            case "tf_half_pixel_for_nn":
                return self.shrunk(x + 0.5)
            case "half_pixel":
                return self.shrunk(x + 0.5) - 0.5
            case "pytorch_half_pixel":
                return self._unless_single(self.shrunk(x + 0.5) - 0.5, x)
            case "half_pixel_symmetric":
                return self.shrunk(x - _real(self.new - 1) / 2) + last / 2
            case "align_corners":
                return x * last / gaps
            case "tf_crop_and_resize":
                start, end = self.region
                usual = start * last + x * (end - start) * last / gaps
                return self._unless_single(usual, x + (start + end) * last / 2)
        raise Error(f'"{transformation}" is not a coordinate transformation')

    def only_repeats(self, transformation: str, rounding: Callable[[Table], Table]) -> bool:
        """Whether at every open size, the nearest elements are each old one several times."""
        count = exact_quotient(self.new, self.old)
        if not isinstance(count, int) or count < 1 or self.scale not in (None, count):
            return False
        if transformation in _FOLLOWS_ENDS or (count == 1 and "pytorch" in transformation):
            return False
        # The others treat all inner elements alike, so one of those and both ends tell.
        places = rounding(Stretch(3, 3 * count, self.scale).sources(transformation))
        return np.array_equal(places.clip(0, 2), np.arange(3).repeat(count))


def cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' cubic filter, of arrays or values: at distances up to 1, and from 1 to 2."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * a


def repeat(data: Value, axis: int, count: Size) -> Value:
    repeats = [count if other == axis else 1 for other in range(data.rank)]
    return sampling.repeat(data, repeats=repeats)


def nearest(data: Value, axis: int, places: Table) -> Value:
    if isinstance(places, Value):
        demand(data.shape[axis] > 0, "an empty tensor cannot be enlarged")
        inside = ops.clip(places.astype("int64"), 0, data.shape[axis] - 1)
        return movement.gather(data, inside, axis=axis)
    old, new = int(data.shape[axis]), len(places)
    places = places.clip(0, old - 1).astype(np.int64)
    if new > old and new % old == 0 and (places == np.arange(new) // (new // old)).all():
        return repeat(data, axis, new // old)
    step = int(places[1] - places[0]) if new > 1 else 1
    if step > 0 and (np.diff(places) == step).all():
        return select(data, {axis: range(places[0], places[-1] + 1, step)})
    return movement.gather(data, const(places), axis=axis)


def _filter_width(stretch: Stretch, lobes: int, antialias: bool) -> tuple[Any, Size]:
    """How much a filter is stretched, and how many elements it then reaches to each side."""
    if antialias and stretch.scale is None and is_open(stretch.old, stretch.new):
        reach = maximum(ceil_div(stretch.old * lobes, maximum(stretch.new, 1)), lobes)
        return ops.maximum(_real(stretch.old) / _real(stretch.new), 1), reach
    width = max(1 / stretch.factor, 1) if antialias else 1
    return width, math.ceil(lobes * width)


def interpolate(
    data: Value,
    axis: int,
    stretch: Stretch,
    at: Table,
    a: float | None,
    exclude_outside: bool,
    antialias: bool = False,
) -> Value:
    """The data `at` these places along an axis, by a linear filter, or with `a` a cubic one."""
    on, extent = _functions(at), stretch.old
    width, reach = _filter_width(stretch, 1 if a is None else 2, antialias)
    taps: Table = (
        np.arange(2.0 * int(reach))
        if on is np
        else numeric.arange(count=2 * reach, dtype="float64")
    )
    places = on.floor(at)[:, None] + (taps + (1 - reach))
    distance = abs(places - at[:, None]) / width if antialias else abs(places - at[:, None])
    if a is None:
        weights = on.maximum(1 - distance, 0)
    else:
        near, far = cubic(distance, a)
        weights = on.where(distance <= 1, near, on.where(distance < 2, far, 0))
    if exclude_outside:
        weights = on.where((places >= 0) & (places < extent), weights, 0)
    if on is np:
        totals = weights.sum(axis=1, keepdims=True)
        weights = const(weights / np.where(totals, totals, 1), data.dtype)
        places = places.clip(0, extent - 1)
    elif exclude_outside or antialias:  # The others add up to 1 as they are.
        totals = reductions.sum_(weights, axes=[1], keepdims=True)
        weights /= ops.where(totals == 0, 1, totals)
    return sampling.resample(data, places.astype(np.int32), weights.astype(data.dtype), axis=axis)
