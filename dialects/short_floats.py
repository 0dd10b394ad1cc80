"""float32 values in 16 bits: as float16, or as bfloat16, which is a float32's upper half.

NumPy has no bfloat16, so a uint16 holds its bits.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import te
from .te.expression import Expr, Load
from .te.traversal import loads

BFLOAT16_BITS = "uint16"
_UPPER_HALF = int(sys.byteorder == "little")


def narrowed(array: NDArray[np.float32], *, allows_float16: bool = True) -> NDArray[Any] | None:
    """The same values as bfloat16 bits, which are a view, or as float16. None if neither can."""
    halves = array[..., None].view(BFLOAT16_BITS)
    # The first part turns most float32 weights away, before all are read.
    if not any(x.any() for x in np.array_split(np.atleast_1d(halves[..., 1 - _UPPER_HALF]), 64)):
        return halves[..., _UPPER_HALF]
    with np.errstate(over="ignore"):
        parts = np.array_split(np.atleast_1d(array), 64)
        if allows_float16 and all(np.array_equal(x.astype(np.float16), x) for x in parts):
            return array.astype(np.float16)
    return None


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
