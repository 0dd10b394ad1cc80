"""Resizing in one, two and three dimensions."""

from collections.abc import Callable
from typing import Any

from ...dialects.graph import Value
from ...dialects.graph.resizing import ROUNDINGS, Filter, Stretch
from ...errors import require
from ...limits import check_tensor
from ...runtime.demands import demand
from ..common import resizing
from .calls import Numbers, Operand, expression, op, sizes_of
from .shaping import reordered

__all__ = ["resize1d", "resize2d", "resize3d"]

_METHODS = "nearest_neighbor", "linear", "cubic"
_ROUNDINGS = {"round": "round_prefer_ceil", **{name: name for name in ROUNDINGS}}
_TRANSFORMATIONS = (
    "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
)  # fmt: skip


def _resize(rank: int) -> Callable[..., Value]:
    logical = "NC" + "DHW"[-rank:]

    def resize(
        data: Operand,
        size: Numbers,
        roi: None = None,
        layout: str = logical,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: Any = None,
    ) -> Value:
        """Integers are interpolated in float32 and truncated, unless `out_dtype` is a float."""
        x, mode = reordered(expression(data), layout, logical), coordinate_transformation_mode
        require(roi is None, "roi is not supported. Slice the input first.")
        require(method in _METHODS, f"method is one of {', '.join(_METHODS)}; not {method!r}")
        known = ", ".join(_TRANSFORMATIONS)
        require(mode in _TRANSFORMATIONS, f"the transformation is one of {known}; not {mode!r}")
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
        require(rounding in _ROUNDINGS, f"rounding_method is one of {', '.join(_ROUNDINGS)}")
        sizes, dtype = sizes_of(size, "size", rank), out_dtype or x.dtype
        for extent in (*sizes, *x.shape[2:]):
            demand(extent > 0, f"{x!r} cannot be resized to {sizes}")
        check_tensor("the result", [*x.shape[:2], *sizes], x.dtype)
        if method != "nearest_neighbor":
            x = x.astype("float64" if x.dtype == "float64" else "float32")
        pairs = enumerate(zip(x.shape[2:], sizes, strict=True), 2)
        stretches = {axis: Stretch(old, new, mode) for axis, (old, new) in pairs}
        for axis in resizing.cheapest_order(stretches):
            stretch = stretches[axis]
            if method == "nearest_neighbor":
                x = resizing.nearest(x, axis, stretch, _ROUNDINGS[rounding])
            elif not resizing.is_identity(stretch):
                kind = Filter(cubic_alpha if method == "cubic" else None, bool(cubic_exclude))
                x = resizing.interpolate(x, axis, stretch, kind)
        return reordered(x.astype(dtype), logical, layout)

    return op(resize, f"resize{rank}d")


resize1d, resize2d, resize3d = map(_resize, (1, 2, 3))
