"""Resizing, axis by axis, from tables of positions and weights that are made here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....dialects.element import FLOATS
from ....dialects.graph import Value, const, movement, sampling
from ....dialects.graph import elementwise as ops
from ....dialects.graph.reductions import normal_axes
from ....errors import Error, require
from ....limits import check_tensor
from ..conversion import Node
from ..registry import converter
from ..weights import Array
from .arranging import along, select
from .precision import widen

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


def _stretches(
    extents: Sequence[int], scales: list[float], sizes: list[int], region: list[float], policy: str
) -> list[Stretch]:
    count = len(extents)
    fits = sorted([len(scales), len(sizes)]) == [0, count]
    require(fits, f"it needs either scales or sizes, one for each of {count} axes")
    require(all(s > 0 for s in scales), f"the scales {tuple(scales)} are not all positive")
    require(len(region) == 2 * count, f"its region needs {2 * count} numbers, not {len(region)}")
    require(policy in ("stretch", "not_larger", "not_smaller"), f'"{policy}" is not a policy')
    if scales:
        sizes = [int(np.float32(n) * np.float32(s)) for n, s in zip(extents, scales, strict=True)]
    elif policy != "stretch":
        ratios = [new / old for old, new in zip(extents, sizes, strict=True)]
        scales = [min(ratios) if policy == "not_larger" else max(ratios)] * count
        sizes = [int(old * scales[0] + 0.5) for old in extents]
    return [
        Stretch(old, sizes[i], scales[i] if scales else None, (region[i], region[count + i]))
        for i, old in enumerate(extents)
    ]


@converter("Resize", since=11)
def resize(
    node: Node,
    data: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    require(mode in ("nearest", "linear", "cubic"), f'"{mode}" is not a mode of resizing')
    require(nearest_mode in ROUNDINGS, f'"{nearest_mode}" is not a nearest_mode')
    which = normal_axes(axes or range(data.rank), data.rank)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    whole = [0.0] * len(which) + [1.0] * len(which)
    stretches = _stretches(
        [data.shape[axis] for axis in which],
        [] if scales is None else node.array(scales).ravel().tolist(),
        node.ints(sizes),
        (node.array(roi).ravel().tolist() if crops and roi is not None else []) or whole,
        keep_aspect_ratio_policy,
    )
    plan = dict(zip(which, stretches, strict=True))
    shape = [plan[axis].new if axis in plan else n for axis, n in enumerate(data.shape)]
    require(min(shape, default=0) >= 0, f"{tuple(shape)} is not a shape")
    check_tensor("the result", shape, data.dtype)
    if not math.prod(shape):
        return const(np.empty(shape, data.dtype))
    require(data.size, "an empty tensor cannot be enlarged")

    result = data
    if mode != "nearest":
        result = widen(data) if data.dtype in FLOATS else data.astype("float32")
    outside = []
    for axis, stretch in sorted(plan.items(), key=lambda item: item[1].factor):  # Shrink first.
        if stretch.factor == 1 and stretch.region == (0, 1):
            continue
        at = stretch.sources(coordinate_transformation_mode)
        if mode == "nearest":
            result = nearest(result, axis, ROUNDINGS[nearest_mode](at))
        else:
            width = max(1 / stretch.factor, 1) if antialias else 1
            a = cubic_coeff_a if mode == "cubic" else None
            places, weights = filter_taps(at, stretch.old, width, a, bool(exclude_outside))
            result = sampling.resample(result, places, const(weights, result.dtype), axis=axis)
        if crops and (beyond := (at < 0) | (at > stretch.old - 1)).any():
            outside.append(along(const(beyond), axis, result))
    for mask in outside:
        result = ops.where(mask, const(extrapolation_value).astype(result.dtype), result)
    rounds = mode != "nearest" and data.dtype not in FLOATS
    return (ops.round_(result) if rounds else result).astype(data.dtype)


@converter("Resize", since=10)
@converter("Upsample", since=9)
def upsample(node: Node, data: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The standard names no rounding here, so this is onnxruntime's: up where an axis shrinks."""
    factors = node.array(scales)
    for rounding, chosen in ("ceil", factors < 1), ("floor", factors >= 1):
        data = resize(
            node,
            data,
            scales=const(np.where(chosen, factors, 1)),
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            nearest_mode=rounding,
        )
    return data


@converter("Upsample", since=7)
def upsample_7(node: Node, data: Value, *, scales: Sequence[float], mode: str = "nearest") -> Value:
    return upsample(node, data, const(scales), mode=mode)
