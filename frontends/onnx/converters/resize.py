"""Resize and Upsample, axis by axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....dialects.element import FLOATS
from ....dialects.graph import Value, const, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.reductions import normal_axes
from ....dialects.graph.resizing import ROUNDINGS, Filter, Stretch
from ....dialects.graph.value import from_sizes
from ....errors import require
from ....limits import check_tensor
from ....runtime.demands import demand
from ....runtime.extents import Size, is_open, product, same
from ...common.arranging import along, broadcast_to, reshape
from ...common.formulas import widen
from ...common.resizing import cheapest_order, interpolate, nearest, outside, scaled, stays_open
from ..conversion import Node
from ..registry import converter


def _floats(node: Node, given: Value | None) -> list[Any]:
    """Each element as a number, or else as a scalar from the data."""
    if given is None:
        return []
    flat = reshape(given, [given.size])
    return [x if isinstance(x, int | float) else flat[i] for i, x in enumerate(node.numbers(flat))]


def _keeping_aspect(
    node: Node, extents: Sequence[Size], sizes: Sequence[Size], policy: str
) -> tuple[Any, list[Size]]:
    """The one scale of all the axes, and their new extents."""
    if not is_open(*extents, *sizes):
        ratios = [int(new) / int(old) for old, new in zip(extents, sizes, strict=True)]
        scale = min(ratios) if policy == "not_larger" else max(ratios)
        return scale, [int(int(old) * scale + 0.5) for old in extents]
    old, new = (from_sizes(each, "float64") for each in (extents, sizes))
    common = (reductions.min_ if policy == "not_larger" else reductions.max_)(new / old, axes=[0])
    return common, node.sizes((old * common + 0.5).astype("int64"))


def _scaled(node: Node, extent: Size, scale: float | Value) -> Size:
    if not isinstance(scale, Value) and (not is_open(extent) or stays_open(scale)):
        return scaled(extent, scale)
    exact = from_sizes(extent, "float32") * scale
    if isinstance(scale, Value):
        exact = ops.where(scale > 0, exact, -1)
    return node.sizes(exact.astype("int64"))[0]


def _stretches(
    node: Node,
    extents: Sequence[Size],
    scales: list[Any],
    sizes: list[Size],
    region: list[Any],
    policy: str,
    transformation: str,
) -> list[Stretch]:
    count = len(extents)
    fits = sorted([len(scales), len(sizes)]) == [0, count]
    require(fits, f"it needs either scales or sizes, one for each of {count} axes")
    is_positive = all(isinstance(s, Value) or s > 0 for s in scales)
    require(is_positive, f"the scales {tuple(scales)} are not all positive")
    require(len(region) == 2 * count, f"its region needs {2 * count} numbers, not {len(region)}")
    require(policy in ("stretch", "not_larger", "not_smaller"), f'"{policy}" is not a policy')
    if scales:
        sizes = [_scaled(node, n, s) for n, s in zip(extents, scales, strict=True)]
    elif policy != "stretch":
        common, sizes = _keeping_aspect(node, extents, sizes, policy)
        scales = [common] * count
    return [
        Stretch(
            old,
            sizes[i],
            transformation,
            scales[i] if scales else None,
            (region[i], region[count + i]),
            keeps_equal=True,
        )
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
        node,
        [data.shape[axis] for axis in which],
        _floats(node, scales),
        node.sizes(sizes),
        _floats(node, roi if crops else None) or whole,
        keep_aspect_ratio_policy,
        coordinate_transformation_mode,
    )
    by_axis = dict(zip(which, stretches, strict=True))
    shape = [by_axis[axis].new if axis in by_axis else n for axis, n in enumerate(data.shape)]
    for extent in shape:
        demand(extent >= 0, f"{tuple(shape)} is not a shape")
    check_tensor("the result", shape, data.dtype)
    if same(product(shape), 0):
        return broadcast_to(const(np.zeros((), data.dtype)), shape)
    require(not same(data.size, 0), "an empty tensor cannot be enlarged")

    result = data
    if mode != "nearest":
        result = widen(data) if data.dtype in FLOATS else data.astype("float32")
    kind = Filter(
        cubic_coeff_a if mode == "cubic" else None, bool(exclude_outside), bool(antialias)
    )
    masks = []
    for axis in cheapest_order(by_axis):
        stretch = by_axis[axis]
        numbers = [1 if stretch.scale is None else stretch.scale, *stretch.region]
        is_known = not any(isinstance(number, Value) for number in numbers)
        if is_known and numbers == [1, 0, 1] and same(stretch.old, stretch.new):
            continue
        if mode == "nearest":
            result = nearest(result, axis, stretch, nearest_mode)
        else:
            result = interpolate(result, axis, stretch, kind)
        if crops and (beyond := outside(stretch)) is not None:
            masks.append(along(beyond, axis, result))
    for mask in masks:
        result = ops.where(mask, const(extrapolation_value).astype(result.dtype), result)
    rounds = mode != "nearest" and data.dtype not in FLOATS
    return (ops.round_(result) if rounds else result).astype(data.dtype)


@converter("Resize", since=10)
@converter("Upsample", since=9)
def upsample(node: Node, data: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The standard names no rounding here, so this is onnxruntime's: up where an axis shrinks."""
    for rounding, chosen in ("ceil", scales < 1), ("floor", scales >= 1):
        data = resize(
            node,
            data,
            scales=ops.where(chosen, scales, 1),
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            nearest_mode=rounding,
        )
    return data


@converter("Upsample", since=7)
def upsample_7(node: Node, data: Value, *, scales: Sequence[float], mode: str = "nearest") -> Value:
    return upsample(node, data, const(scales), mode=mode)
