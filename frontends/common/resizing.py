"""Resizing one axis, from tables of positions and weights that are made here."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dialects.graph import Value, const, movement, sampling
from ...errors import Error
from ...runtime.feeds import Array
from .arranging import select

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Stretch:
    """An axis goes from `old` to `new` elements. `scale` is None where it is just their ratio."""

    old: int
    new: int
    scale: float | None
    region: tuple[float, float]

    @property
    def factor(self) -> float:
        return self.new / self.old if self.scale is None else self.scale

    def shrunk(self, x: Array) -> Array:
        """`x / scale`, where a tie stays a tie: a given scale has only float32's precision."""
        if self.scale is None:
            return np.asarray(x * self.old / self.new)
        return (x.astype(np.float32) / np.float32(self.scale)).astype(np.float64)

    def sources(self, transformation: str) -> Array:
        """Where in the input each element of the output lies."""
        x, last = np.arange(self.new, dtype=np.float64), self.old - 1
        match transformation:
            case "asymmetric":
                return self.shrunk(x)
            case "tf_half_pixel_for_nn":
                return self.shrunk(x + 0.5)
            case "pytorch_half_pixel" | "align_corners" if self.new == 1:
                return x
            case "half_pixel" | "pytorch_half_pixel":
                return self.shrunk(x + 0.5) - 0.5
            case "half_pixel_symmetric":
                return self.shrunk(x - (self.new - 1) / 2) + last / 2
            case "align_corners":
                return x * last / (self.new - 1)
            case "tf_crop_and_resize":
                start, end = self.region
                if self.new == 1:
                    return x + (start + end) * last / 2
                return start * last + x * (end - start) * last / (self.new - 1)
        raise Error(f'"{transformation}" is not a coordinate transformation')


def cubic(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' cubic filter, of arrays or values: at distances up to 1, and from 1 to 2."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * a


def nearest(data: Value, axis: int, places: Array) -> Value:
    old, new = data.shape[axis], len(places)
    places = places.clip(0, old - 1).astype(np.int64)
    if new > old and new % old == 0 and (places == np.arange(new) // (new // old)).all():
        repeats = [new // old if other == axis else 1 for other in range(data.rank)]
        return sampling.repeat(data, repeats=repeats)
    step = int(places[1] - places[0]) if new > 1 else 1
    if step > 0 and (np.diff(places) == step).all():
        return select(data, {axis: range(places[0], places[-1] + 1, step)})
    return movement.gather(data, const(places), axis=axis)


def filter_taps(
    at: Array, extent: int, width: float, a: float | None, exclude_outside: bool
) -> tuple[Array, Array]:
    """The taps of a linear filter, or with `a` a cubic one, stretched by `width`."""
    reach = math.ceil((1 if a is None else 2) * width)
    places = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
    distance = abs(places - at[:, None]) / width
    if a is None:
        weights = np.maximum(1 - distance, 0)
    else:
        weights = np.select([distance <= 1, distance < 2], cubic(distance, a))
    if exclude_outside:
        weights *= (places >= 0) & (places < extent)
    totals = weights.sum(axis=1, keepdims=True)
    return places.clip(0, extent - 1).astype(np.int32), weights / np.where(totals, totals, 1)
