"""Inputs for a model that is only being timed or checked."""

from collections.abc import Sequence

import numpy as np

from .feeds import Array, Shapes
from .model import TensorSpec


def completed(
    specs: Sequence[TensorSpec], given: dict[str, Array], sizes: Shapes
) -> dict[str, Array]:
    """The given inputs, and seeded random values of these sizes for the rest."""
    generator = np.random.default_rng(0)
    return {
        spec.name: given[spec.name] if spec.name in given else _random(generator, shape, spec)
        for spec, shape in zip(specs, sizes, strict=True)
    }


def _random(generator: np.random.Generator, shape: tuple[int, ...], spec: TensorSpec) -> Array:
    dtype = np.dtype(spec.dtype)
    if dtype.kind == "f":
        return generator.standard_normal(shape).astype(dtype)
    # Bytes are pixels or quantised values. Wider integers may be indices or masks.
    is_byte = dtype.kind != "b" and dtype.itemsize == 1
    return generator.integers(0, 256 if is_byte else 2, shape).astype(dtype)
