"""Open dimensions: checking shapes against them, and closing them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import limits
from ..errors import Error
from .extents import Size
from .feeds import Shape, quoted, require_names, spell, wrong_shape
from .feeds import Shapes as Shapes
from .model import TensorSpec

Type = tuple[tuple[Size, ...], str]
FIXED_IN_FILE = " The model fixes that extent. Export it again, with the axis open or resized."


def narrow(
    specs: Sequence[TensorSpec], shapes: Mapping[str, Any], advice: str = ""
) -> tuple[TensorSpec, ...]:
    """The inputs once these shapes are known.

    A name that they give one size closes in the other inputs too.
    """
    require_names("shapes", shapes, "input", [spec.name for spec in specs])
    merged = {
        spec.name: _merge(spec, _checked(spec.name, shapes[spec.name]), advice)
        for spec in specs
        if spec.name in shapes
    }
    binding = names_that_bind([spec.shape or () for spec in specs])
    found: dict[object, set[int]] = {name: set() for name in binding}
    for spec in specs:
        for old, new in zip(spec.shape or (), merged.get(spec.name, ()), strict=False):
            if old in found and isinstance(new, int):
                found[old].add(new)
    sizes = {name: given.pop() for name, given in found.items() if len(given) == 1}
    closed = tuple(
        replace(spec, shape=merged[spec.name])
        if spec.name in merged
        else replace(spec, shape=spec.shape and tuple(sizes.get(e, e) for e in spec.shape))
        for spec in specs
    )
    for spec in closed:
        known = [extent if isinstance(extent, int) else 1 for extent in spec.shape or ()]
        limits.check_tensor(f'input "{spec.name}"', known, str(spec.dtype))
    return closed


def names_that_bind(shapes: Sequence[Shape]) -> list[str]:
    """Not those that one input has twice: such a name, as "?", only says that an extent is open."""
    names = dict.fromkeys(extent for shape in shapes for extent in shape if isinstance(extent, str))
    return [name for name in names if all(shape.count(name) < 2 for shape in shapes)]


def _checked(name: str, shape: Any) -> Shape:
    def is_extent(extent: object) -> bool:
        if isinstance(extent, int | np.integer):
            return not isinstance(extent, bool) and bool(extent >= 0)
        return extent is None or (isinstance(extent, str) and not extent.isdigit())

    is_list = isinstance(shape, tuple | list) or (isinstance(shape, np.ndarray) and shape.ndim == 1)
    if not is_list or not all(map(is_extent, shape)):
        raise Error(
            f'input "{name}": {shape!r} is not a shape. Give a tuple of whole numbers from 0 up, '
            "with None or a name for an extent that stays open."
        )
    return tuple(int(e) if isinstance(e, np.integer) else e for e in shape)


def _merge(spec: TensorSpec, given: Shape, advice: str) -> Shape:
    declared = (None,) * len(given) if spec.shape is None else spec.shape
    pairs = list(zip(declared, given, strict=False))
    if len(declared) != len(given):
        raise wrong_shape(spec.name, given, declared)
    if any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in pairs):
        raise wrong_shape(spec.name, given, declared, advice)
    return tuple(new if isinstance(new, int) or old is None else old for old, new in pairs)


def fixed(specs: Sequence[TensorSpec]) -> Shapes | None:
    """The inputs' shapes, if nothing in them is open."""
    shapes: tuple[Any, ...] = tuple(spec.shape for spec in specs)
    return shapes if all(map(_is_fixed, specs)) else None


def _is_fixed(spec: TensorSpec) -> bool:
    return spec.shape is not None and all(isinstance(extent, int) for extent in spec.shape)


def still_open(purpose: str, specs: Sequence[TensorSpec]) -> Error:
    loose = [spec for spec in specs if not _is_fixed(spec)]
    listed = ", ".join(f'"{spec.name}" is {spell(spec.shape)}' for spec in loose)
    return Error(
        f"{purpose} needs fixed shapes, but {listed}. Give the shape of "
        f"{quoted([spec.name for spec in loose])} with `shapes=`, or with --shape."
    )
