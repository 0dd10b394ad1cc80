"""Open dimensions: checking shapes against them, closing them, and following them to outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import limits
from ..errors import Error
from .feeds import Shape, quoted, require_names, spell, wrong_shape
from .feeds import Shapes as Shapes
from .model import TensorSpec

Type = tuple[tuple[int, ...], str]
FIXED_IN_FILE = " The model fixes that extent. Export it again, with the axis open or resized."


def narrow(
    specs: Sequence[TensorSpec], shapes: Mapping[str, Any], advice: str = ""
) -> tuple[TensorSpec, ...]:
    """The inputs once these shapes are known. A named dimension closes in all that have it."""
    require_names("shapes", shapes, "input", [spec.name for spec in specs])
    named: dict[str, tuple[int, str]] = {}
    merged = []
    for spec in specs:
        if spec.name in shapes:
            given = _checked(spec.name, shapes[spec.name])
            spec = replace(spec, shape=_merge(spec, given, named, advice))
        merged.append(spec)
    sizes: dict[Any, int] = {name: size for name, (size, _) in named.items()}
    closed = tuple(
        replace(spec, shape=tuple(sizes.get(e, e) for e in spec.shape)) if spec.shape else spec
        for spec in merged
    )
    for spec in closed:
        known = [extent if isinstance(extent, int) else 1 for extent in spec.shape or ()]
        limits.check_tensor(f'input "{spec.name}"', known, str(spec.dtype))
    return closed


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


def _merge(spec: TensorSpec, given: Shape, named: dict[str, tuple[int, str]], advice: str) -> Shape:
    declared = (None,) * len(given) if spec.shape is None else spec.shape
    pairs = list(zip(declared, given, strict=False))
    if len(declared) != len(given):
        raise wrong_shape(spec.name, given, declared)
    if any(isinstance(old, int) and isinstance(new, int) and old != new for old, new in pairs):
        raise wrong_shape(spec.name, given, declared, advice)
    for old, new in pairs:
        if isinstance(old, str) and isinstance(new, int):
            size, owner = named.setdefault(old, (new, spec.name))
            if size != new:
                raise Error(
                    f'dimension "{old}" is {size} in input "{owner}", but {new} in input '
                    f'"{spec.name}". They must agree.'
                )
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


def probes(specs: Sequence[TensorSpec]) -> Iterator[Shapes]:
    """Shapes to try an open model on: small, middling and large, since a slice may clamp one.

    At first each open dimension has a size of its own. Some models need them all to be equal.
    """
    if any(spec.shape is None for spec in specs):
        return
    # A dimension without a name is taken to agree with those at the same axis of other inputs.
    keyed = [
        [(axis,) if extent is None else extent for axis, extent in enumerate(spec.shape or ())]
        for spec in specs
    ]
    dimensions = dict.fromkeys(key for shape in keyed for key in shape if not isinstance(key, int))
    for first, step in ((2, 1), (32, 32), (160, 32), (8, 8), (4, 0), (64, 0), (224, 0)):
        sizes = {key: first + step * i for i, key in enumerate(dimensions)}
        yield tuple(tuple(k if isinstance(k, int) else sizes[k] for k in shape) for shape in keyed)


def generalise(
    inputs: Sequence[TensorSpec],
    names: Sequence[str],
    trials: Sequence[tuple[Shapes, Sequence[Type]]],
) -> tuple[TensorSpec, ...]:
    """The outputs, from their types at several input shapes.

    An extent is a number if it never changed, a name if it kept equal to that one input dimension,
    and otherwise None.
    """
    if not trials:
        return tuple(TensorSpec(name, None, None) for name in names)
    histories = {
        extent: tuple(shapes[i][axis] for shapes, _ in trials)
        for i, spec in enumerate(inputs)
        for axis, extent in enumerate(spec.shape or ())
        if isinstance(extent, str)
    }

    def extent(history: tuple[int, ...]) -> int | str | None:
        if len(set(history)) == 1:
            return history[0] if len(trials) > 1 else None
        matching = [name for name, sizes in histories.items() if sizes == history]
        return matching[0] if len(matching) == 1 else None

    outputs = []
    for i, name in enumerate(names):
        seen = [types[i][0] for _, types in trials]
        same_rank = len(set(map(len, seen))) == 1
        shape = tuple(map(extent, zip(*seen, strict=True))) if same_rank else None
        outputs.append(TensorSpec.of(name, shape, trials[0][1][i][1]))
    return tuple(outputs)
