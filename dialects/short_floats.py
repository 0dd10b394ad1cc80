"""float32 values in 16 bits: as float16, or as bfloat16, which is a float32's upper half.

NumPy has no bfloat16, so a uint16 holds its bits.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..locks import cached_property
from . import te
from .array import Constant, derived_key
from .te.expression import Expr, Load
from .te.traversal import loads

BFLOAT16_BITS = "uint16"
_UPPER_HALF = int(sys.byteorder == "little")
_GLANCE = 256


class Converted(Constant):
    """A 16-bit constant as float32, or the reverse. Its values are made as they are read.

    As float16, they may be multiplied by a `factor` first.
    """

    def __init__(self, source: Constant, dtype: str, factor: int = 1) -> None:
        self.shape, self.dtype, self.source, self.factor = source.shape, dtype, source, factor

    @property
    def is_loaded(self) -> bool:
        return self.source.is_loaded

    @property
    def stored(self) -> NDArray[Any]:
        return self.source.stored

    def values(self, part: NDArray[Any]) -> NDArray[Any]:
        part = self.source.values(part)
        if self.dtype == BFLOAT16_BITS:
            return part[..., None].view(np.uint16)[..., _UPPER_HALF].copy("K")
        if part.dtype == BFLOAT16_BITS:
            return np.asarray(np.left_shift(part, 16, dtype=np.uint32)).view(np.float32)
        return (part if self.factor == 1 else part * self.factor).astype(self.dtype)

    @cached_property
    def key(self) -> str:
        return derived_key(self.source.key, (self.dtype, self.factor))


def converted(constant: Constant, dtype: str) -> Constant:
    """The same values in another of the three forms, which must be able to hold them."""
    if isinstance(constant, Converted) and (constant.source.dtype, constant.factor) == (dtype, 1):
        return constant.source
    return Converted(constant, dtype)


def narrowed_constant(constant: Constant, *, allows_float16: bool = True) -> Constant | None:
    """A float32 constant as bfloat16 bits or as float16. None if either would change a value."""
    forms = [BFLOAT16_BITS, "float16"] if allows_float16 else [BFLOAT16_BITS]
    if isinstance(constant, Converted) and constant.source.dtype in forms:
        return constant.source
    # A glance turns most float32 weights away.
    glance = constant.values(constant.stored.transpose(constant.order).flat[:_GLANCE])
    for dtype in forms:
        if _fits(glance, dtype) and all(_fits(slab, dtype) for slab in constant.slabs()):
            return Converted(constant, dtype)
    return None


def scaled_halves(constant: Constant, factor: int) -> Constant | None:
    """A float32 constant times a power of two, as float16. None if that would round a value."""
    halves, slabs = Converted(constant, "float16", factor), constant.slabs()
    with np.errstate(over="ignore"):
        backs = (slab.astype(np.float32) / factor for slab in halves.slabs())
        return halves if all(map(np.array_equal, backs, slabs)) else None


def _fits(array: NDArray[np.float32], dtype: str) -> bool:
    if dtype == BFLOAT16_BITS:
        return not np.bitwise_or.reduce(array.view(np.uint32), axis=None) & 0xFFFF
    with np.errstate(over="ignore"):
        return np.array_equal(array.astype(np.float16), array)


def widened(element: Expr) -> Expr:
    """An element of either 16-bit form as float32. Any other float stays as it is."""
    if element.dtype != BFLOAT16_BITS:
        return te.widen(element)
    return te.apply("bitcast", element.astype("uint32") << 16, dtype="float32")


def widened_load(value: Expr) -> Load | None:
    """The load, if the value is only that, widened."""
    if value.dtype != "float32" or isinstance(value, Load):
        return None
    found = loads([value])
    return found[0] if len(found) == 1 and widened(found[0]) is value else None
