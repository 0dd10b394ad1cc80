"""Resizing one axis, from tables that are made here, or in each call where a size is open."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...dialects.graph import Value, const, elementwise, movement, numeric, resizing, sampling
from ...dialects.graph.resizing import GIVEN, ROUNDINGS, Filter, Stretch
from ...dialects.graph.value import from_sizes
from ...runtime.demands import demand
from ...runtime.extents import Size, exact_quotient, is_open, is_positive, same
from ...runtime.feeds import Array
from ...runtime.sizes import hint
from .arranging import select
from .known import Known

# Up to here, float32 holds the halves between whole numbers.
_MOST_IN_FLOAT32 = 2**23
# A scale with a larger numerator would leave room for only small sizes.
_LARGEST_NUMERATOR = 2**7
_FOLLOWS_ENDS = ("align_corners", "tf_crop_and_resize")


def stays_open(scale: float) -> bool:
    """Whether `scaled` takes an open extent."""
    return float(scale).as_integer_ratio()[0] <= _LARGEST_NUMERATOR


def scaled(extent: Size, scale: float, offset: float = 0) -> Size:
    """`int(extent * scale + offset)`. It stays open only where float32 would not round."""
    numerator, denominator = float(scale).as_integer_ratio()
    if not is_open(extent) or not stays_open(scale):
        if offset:
            return int(int(extent) * scale + offset)
        return int(np.float32(int(extent)) * np.float32(scale))
    if scale != 1:
        demand(extent * numerator <= _MOST_IN_FLOAT32, "float32 cannot scale so large a size")
    return (extent * numerator + int(offset * denominator)) // denominator


def _given(stretch: Stretch) -> list[Value]:
    return [field for field in (stretch.scale, *stretch.region) if isinstance(field, Value)]


def _is_open(stretch: Stretch) -> bool:
    return is_open(stretch.old, stretch.new) or bool(_given(stretch))


def _fields(record: Stretch | Filter) -> list[Any]:
    def plain(field: Any) -> Any:
        if isinstance(field, tuple):
            return tuple(map(plain, field))
        return GIVEN if isinstance(field, Value) else field

    return [*map(plain, vars(record).values())]


def _steps(stretch: Stretch) -> Array:
    return np.arange(int(stretch.new), dtype=np.float64)


def cheapest_order(stretches: Mapping[int, Stretch]) -> list[int]:
    """The last axis is gathered element by element, so it goes where the tensor is smallest."""

    def grows(stretch: Stretch) -> bool:
        is_given = isinstance(stretch.scale, int | float)
        return bool(stretch.scale > 1 if is_given else hint(stretch.new) > hint(stretch.old))

    grown = [axis for axis, stretch in stretches.items() if grows(stretch)]
    return [*sorted(stretches.keys() - grown), *sorted(grown, reverse=True)]


def is_identity(stretch: Stretch) -> bool:
    """Whether each element is known to lie just where it was."""
    if _is_open(stretch):
        return _repeats(stretch, "floor") == _repeats(stretch, "ceil") == 1
    return np.array_equal(stretch.sources(_steps(stretch)), np.arange(int(stretch.old)))


def outside(stretch: Stretch) -> Value | None:
    """Which elements lie beyond the ends of the input, unless none does."""
    if _is_open(stretch):
        return resizing.sources_outside(*_given(stretch), stretch=_fields(stretch))
    beyond = stretch.is_outside(_steps(stretch))
    return const(beyond) if beyond.any() else None


def repeat(data: Value, axis: int, count: Size) -> Value:
    repeats = [count if other == axis else 1 for other in range(data.rank)]
    return sampling.repeat(data, repeats=repeats)


def _repeats(stretch: Stretch, rounding: str) -> int | None:
    """How often the nearest elements are each old one in turn, if that holds at every size."""
    count = exact_quotient(stretch.new, stretch.old)
    if (
        _given(stretch)
        or not isinstance(count, int)
        or count < 1
        or stretch.scale not in (None, count)
    ):
        return None
    if stretch.transformation in _FOLLOWS_ENDS:
        return None
    # The others treat all inner elements alike, so one of those and both ends tell.
    small = replace(stretch, old=3, new=3 * count)
    places = ROUNDINGS[rounding](small.sources(_steps(small)))
    return count if np.array_equal(places.clip(0, 2), np.arange(3).repeat(count)) else None


def nearest(data: Value, axis: int, stretch: Stretch, rounding: str) -> Value:
    if _is_open(stretch):
        if count := _repeats(stretch, rounding):
            return repeat(data, axis, count)
        demand(stretch.old >= is_positive(stretch.new), "an empty tensor cannot be enlarged")
        sources = resizing.nearest_sources(
            *_given(stretch), stretch=_fields(stretch), rounding=rounding
        )
        return movement.gather(data, sources, axis=axis)
    old, new = int(stretch.old), int(stretch.new)
    places = ROUNDINGS[rounding](stretch.sources(_steps(stretch))).clip(0, old - 1).astype(np.int64)
    if new > old and new % old == 0 and (places == np.arange(new) // (new // old)).all():
        return repeat(data, axis, new // old)
    step = int(places[1] - places[0]) if new > 1 else 1
    if step > 0 and (np.diff(places) == step).all():
        return select(data, {axis: range(places[0], places[-1] + 1, step)})
    return movement.gather(data, const(places), axis=axis)


def nearest_in_float32(
    data: Value,
    axis: int,
    count: Size,
    *,
    centre: float,
    aligns: bool = False,
    step: float | Value | None = None,
) -> Value:
    """As TensorFlow and PyTorch have it: `floor((i + centre) * step)`, with float32's ties.

    By default the step is the ratio of the sizes. If it `aligns` the corners, it rounds.
    """
    extent = data.shape[axis]
    for condition in count > 0, count < _MOST_IN_FLOAT32:
        demand(condition, f"the size {count} is out of range")
    demand(extent > 0, "an empty image cannot be resized")
    repeats = exact_quotient(count, extent)
    # float32 divides by a power of two exactly.
    is_exact = isinstance(repeats, int) and repeats.bit_count() == 1 and not isinstance(step, Value)
    if is_exact and not aligns and repeats and step in (None, 1 / repeats):
        return data if same(repeats, 1) else repeat(data, axis, repeats)
    corners = is_positive(count - 1) if aligns else 0
    old, new = (from_sizes(size - corners, "float32") for size in (extent, count))
    step = old / new if step is None else step
    places = (numeric.arange(count=count, dtype="float32") + centre) * step
    places = (places.astype("float64") + from_sizes(corners, "float64") / 2).astype("int64")
    places = elementwise.minimum(places, extent - 1)
    known = Known().array(places) if places.is_constant else None
    if known is not None and repeats and np.array_equal(known, np.arange(len(known)) // repeats):
        return repeat(data, axis, repeats)
    return movement.gather(data, places, axis=axis)


def interpolate(data: Value, axis: int, stretch: Stretch, kind: Filter) -> Value:
    if _is_open(stretch):
        tables = resizing.filter_taps.results(
            *_given(stretch), stretch=_fields(stretch), filter=_fields(kind), dtype=data.dtype
        )
        return sampling.resample(data, *tables, axis=axis)
    taps = np.arange(2 * int(kind.reach(stretch)))
    places, weights = kind.tap(stretch, _steps(stretch)[:, None], taps)
    totals = weights.sum(axis=1, keepdims=True)
    positions = places.clip(0, stretch.old - 1).astype(np.int32)
    shares = const(weights / np.where(totals, totals, 1), data.dtype)
    return sampling.resample(data, positions, shares, axis=axis)
