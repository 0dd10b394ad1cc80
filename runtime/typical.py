"""The sizes that an open model's schedules are chosen for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .feeds import Shape, Shapes, require_names
from .model import TensorSpec
from .shapes import names_that_bind, narrow, still_open

# A warm-up call is often tiny, and schedules for it would be slow on real inputs.
_LEAST = 32
# By rank, for an extent other than the batch: a vector, sound, a sequence, an image, a volume.
_FLOAT_GUESSES = {1: 1024, 2: 16384, 3: 128, 4: 256, 5: 64}
_TOKENS = 64


def checked_typical(specs: Sequence[TensorSpec], given: Any) -> dict[str, Shape]:
    """A copy of a user's `typical` argument."""
    given = {} if given is None else given
    require_names("typical", given, "input", [spec.name for spec in specs])
    return {spec.name: spec.shape or () for spec in narrow(specs, given) if spec.name in given}


def typical_shapes(
    specs: Sequence[TensorSpec], given: Mapping[str, Any], call: Shapes | None = None
) -> Shapes:
    """Each open extent is the one `given`, or else is near the call's, or else is a guess."""
    specs = narrow(specs, given)
    if call is None and any(spec.shape is None for spec in specs):
        raise still_open("a model with an input of any rank", specs)
    declared = [spec.shape or () for spec in specs]
    for number, shape in enumerate(call or ()):
        if len(shape) != len(declared[number]):  # The input takes any rank.
            declared[number] = (None,) * len(shape)
    found = [
        [
            _near(call[number], axis) if call else _guess(spec, axis, number == 0)
            for axis in range(len(declared[number]))
        ]
        for number, spec in enumerate(specs)
    ]
    for name in names_that_bind([spec.shape or () for spec in specs]):
        places = [(n, shape.index(name)) for n, shape in enumerate(declared) if name in shape]
        first = next((found[number][axis] for number, axis in places), 1)
        sizes = [call[number][axis] if call else first for number, axis in places]
        for (number, axis), size in zip(places, sizes, strict=True):
            if len(set(sizes)) == 1:
                found[number][axis] = first
            elif size == 1:  # It is broadcast, which the importer must be shown.
                found[number][axis] = 1
    return tuple(map(filled, declared, found))


def filled(shape: Shape, sizes: Sequence[int]) -> tuple[int, ...]:
    """The shape, with these sizes where it is open."""
    pairs = zip(shape, sizes, strict=True)
    return tuple(own if isinstance(own, int) else size for own, size in pairs)


def _is_batch(rank: int, axis: int) -> bool:
    return axis == 0 and rank > 1


def _near(shape: Sequence[int], axis: int) -> int:
    """A power of two, so that calls of like sizes find the same code in the cache."""
    least = 1 if _is_batch(len(shape), axis) else _LEAST
    return 1 << round(math.log2(max(shape[axis], least)))


def _guess(spec: TensorSpec, axis: int, is_first: bool) -> int:
    rank, dtype = len(spec.shape or ()), np.dtype(spec.dtype)
    if _is_batch(rank, axis):
        return 1
    is_signal = dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize == 1 and rank > 2)
    if not is_signal or (rank == 2 and not is_first):  # Sound comes first; this is a matrix.
        return _TOKENS
    return _FLOAT_GUESSES.get(rank, _LEAST)
