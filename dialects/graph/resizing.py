"""The tables of positions and weights by which one axis is resized.

The same arithmetic serves arrays, for sizes that are known, and te expressions, for the ops that
make a call's own tables. So ties fall alike.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...errors import Error, require
from ...runtime.extents import Size, is_open, maximum
from ...runtime.rounding import ceil_div
from .. import te
from ..te import Expr, Index, Tensor
from .definition import define

# An array of float64, or the expression for one of its elements.
Numbers = Any
GIVEN = "operand"

_ON_EXPRESSIONS = SimpleNamespace(
    floor=functools.partial(te.apply, "floor"),
    ceil=functools.partial(te.apply, "ceil"),
    maximum=te.maximum,
    where=te.select,
)


def _functions(numbers: Numbers) -> Any:
    return _ON_EXPRESSIONS if isinstance(numbers, Expr) else np


ROUNDINGS: dict[str, Callable[[Numbers], Numbers]] = {
    "round_prefer_floor": lambda x: _functions(x).ceil(x - 0.5),
    "round_prefer_ceil": lambda x: _functions(x).floor(x + 0.5),
    "floor": lambda x: _functions(x).floor(x),
    "ceil": lambda x: _functions(x).ceil(x),
}


def _real(size: Size) -> Any:
    return te.index_value(size, "float64") if is_open(size) else size


def _if_equal(a: Size, b: Size, then: Numbers, otherwise: Numbers) -> Numbers:
    if is_open(a - b):
        return te.select(te.equal(a, b), then, otherwise)
    return then if a - b == 0 else otherwise


@dataclass(frozen=True)
class Stretch:
    """An axis goes from `old` to `new` elements. `scale` is None where it is just their ratio.

    A scale or a region from the data is a graph value, and in a formula an expression.

    If it `keeps_equal`, an axis whose size does not change stays as it is under any transformation.
    """

    old: Size
    new: Size
    transformation: str
    scale: Any = None
    region: Sequence[Any] = (0, 1)
    keeps_equal: bool = False

    def _shrunk(self, x: Numbers) -> Numbers:
        """`x / scale`, where a tie stays a tie: a given scale has only float32's precision."""
        if self.scale is None:
            return x * self.old / self.new
        scale = (
            self.scale.astype("float32") if isinstance(self.scale, Expr) else np.float32(self.scale)
        )
        return (x.astype(np.float32) / scale).astype(np.float64)

    def sources(self, x: Numbers) -> Numbers:
        """Where in the input the output's elements `x` lie."""
        last, gaps = _real(self.old - 1), maximum(self.new - 1, 1)
        match self.transformation:
            case "asymmetric":
                return self._shrunk(x)
            case "tf_half_pixel_for_nn" if self.keeps_equal and self.scale is None:
                return _if_equal(self.old, self.new, x, self._shrunk(x + 0.5))
            case "tf_half_pixel_for_nn":
                return self._shrunk(x + 0.5)
            case "half_pixel":
                return self._shrunk(x + 0.5) - 0.5
            case "pytorch_half_pixel":
                return _if_equal(self.new, 1, x, self._shrunk(x + 0.5) - 0.5)
            case "half_pixel_symmetric":
                return self._shrunk(x - _real(self.new - 1) / 2) + last / 2
            case "align_corners":
                return x * last / gaps
            case "tf_crop_and_resize":
                start, end = self.region
                spread = start * last + x * (end - start) * last / gaps
                return _if_equal(self.new, 1, x + (start + end) * last / 2, spread)
        raise Error(f'"{self.transformation}" is not a coordinate transformation')

    def is_outside(self, x: Numbers) -> Any:
        at = self.sources(x)
        return (at < 0) | (at > self.old - 1)


def cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' cubic filter, of numbers or values: at distances up to 1, and from 1 to 2."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * a


@dataclass(frozen=True)
class Filter:
    """A linear filter, or with `a` a cubic one. With `antialias` it widens as an axis shrinks."""

    a: float | None = None
    exclude_outside: bool = False
    antialias: bool = False

    def _width(self, stretch: Stretch) -> Any:
        if not self.antialias:
            return 1
        if stretch.scale is not None:
            return (te.maximum if isinstance(stretch.scale, Expr) else max)(1 / stretch.scale, 1)
        if is_open(stretch.old, stretch.new):
            return te.maximum(_real(stretch.old) / _real(stretch.new), 1)
        return max(1 / (int(stretch.new) / int(stretch.old)), 1)

    def reach(self, stretch: Stretch) -> Size:
        """How many taps it has to each side."""
        lobes, width = 1 if self.a is None else 2, self._width(stretch)
        if isinstance(width, Expr):
            return maximum(ceil_div(stretch.old * lobes, maximum(stretch.new, 1)), lobes)
        return math.ceil(float(lobes * width))

    def tap(self, stretch: Stretch, x: Numbers, tap: Numbers) -> tuple[Numbers, Numbers]:
        """Where a tap of the output's element `x` reads, and its weight before they add up to 1."""
        at, on = stretch.sources(x), _functions(x)
        place = on.floor(at) + (tap + (1 - self.reach(stretch)))
        distance = abs(place - at) / self._width(stretch)
        if self.a is None:
            weight = on.maximum(1 - distance, 0)
        else:
            near, far = cubic(distance, self.a)
            weight = on.where(distance <= 1, near, on.where(distance < 2, far, 0))
        if self.exclude_outside:
            weight = on.where((place >= 0) & (place < stretch.old), weight, 0)
        return place, weight


def _stretch(fields: Sequence[Any], operands: Sequence[Tensor]) -> Stretch:
    """Each field that is `GIVEN` is the next of the op's operands, which are scalars."""
    rest = list(operands)

    def given(field: Any) -> Any:
        if isinstance(field, Sequence) and not isinstance(field, str):
            return [*map(given, field)]
        is_given = isinstance(field, str) and field == GIVEN
        return rest.pop(0)[()].astype("float64") if is_given else field

    return Stretch(*given(fields))


def _step(index: Index) -> Expr:
    return te.index_value(index, "float64")


@define
def nearest_sources(*given: Tensor, stretch: Sequence[Any], rounding: str) -> Tensor:
    """The int64 position that each element is copied from. `stretch` has a `Stretch`'s fields."""
    require(rounding in ROUNDINGS, f"the rounding must be one of {', '.join(ROUNDINGS)}")
    own = _stretch(stretch, given)

    def source(i: Index) -> Expr:
        place = ROUNDINGS[rounding](own.sources(_step(i)))
        return te.clip(place.astype("int64"), 0, own.old - 1)

    return te.compute([own.new], source)


@define
def sources_outside(*given: Tensor, stretch: Sequence[Any]) -> Tensor:
    """Whether each element lies beyond the ends of the input."""
    own = _stretch(stretch, given)
    return te.compute([own.new], lambda i: own.is_outside(_step(i)))


@define
def filter_taps(
    *given: Tensor, stretch: Sequence[Any], filter: Sequence[Any], dtype: str
) -> tuple[Tensor, ...]:
    """The two tables that `resample` takes. `filter` has a `Filter`'s fields."""
    own, kind = _stretch(stretch, given), Filter(*filter)
    taps = 2 * kind.reach(own)

    def entry(i: Index, tap: Index) -> list[Expr]:
        place, weight = kind.tap(own, _step(i), _step(tap))
        if kind.exclude_outside or kind.antialias:  # The others add up to 1 as they are.
            total = te.sum(taps, lambda r: kind.tap(own, _step(i), _step(r))[1])
            weight /= te.select(te.equal(total, 0), 1, total)
        return [place.astype("int32"), weight.astype(dtype)]

    return te.compute_many([own.new, taps], entry)
