"""What the integers of a quantised TFLite file's tensors stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..runtime.feeds import Array
from ..runtime.model import TensorSpec


@dataclass(frozen=True, eq=False)
class Coding:
    """Integers stand for `(code - zero) * scale`."""

    scale: Array | float
    zero: Array | float

    def real(self, codes: Array) -> Array:
        return np.asarray((codes.astype(np.float32) - self.zero) * self.scale)

    def codes(self, real: Array, dtype: np.dtype[Any]) -> Array:
        steps = np.rint(real / self.scale) + self.zero
        return np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


@dataclass(frozen=True)
class CodedSpec(TensorSpec):
    """An input whose file says what its integers stand for."""

    coding: Coding


def codings_of(source: object) -> dict[str, Coding]:
    """By tensor. Other formats than TFLite spell them as nodes."""
    from ..frontends.tflite.model import LiteModel

    if not isinstance(source, LiteModel):
        return {}
    entry = source.entry
    tensors = {x.name: x for x in entry.subgraph.tensors} | entry.inputs | entry.outputs
    grids = {name: x.grid for name, x in tensors.items() if "int" in x.dtype}
    return {name: Coding(grid.scale, grid.zero) for name, grid in grids.items() if grid is not None}


def coded(specs: Sequence[TensorSpec], codings: Mapping[str, Coding]) -> list[TensorSpec]:
    return [
        CodedSpec(s.name, s.shape, s.dtype, codings[s.name]) if s.name in codings else s
        for s in specs
    ]
