"""Scaling integers by a multiplier and a shift, as gemmlowp and TFLite's kernels do."""

import numpy as np
from numpy.typing import ArrayLike

from ...dialects.graph import Value, wrap
from ...dialects.graph.quantisation import rescale
from ...errors import require
from ...runtime.feeds import Array


def _parts(factor: ArrayLike) -> tuple[Array, Array]:
    """`multiplier * 2**(exponent - 31)`, where the multiplier fills an int32."""
    require(np.isfinite(factor).all(), "its scales give no finite factor")
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    multiplier = np.copysign(np.floor(abs(fraction) * 2**31 + 0.5), fraction).astype(np.int64)
    carries, vanishes = multiplier == 2**31, exponent < -31
    require((exponent <= 30).all(), f"its scales differ by a factor of {np.max(factor):.3g}")
    multiplier, exponent = multiplier >> carries, exponent + carries
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, exponent)


def _constant(array: ArrayLike, dtype: str) -> Value:
    return wrap(np.asarray(array, dtype))


def scaled(x: Value, factor: ArrayLike, divisor: int = 1, *, twice: bool = True) -> Value:
    """int32 `x * factor / divisor`. The factor may be an array that broadcasts."""
    multiplier, exponent = _parts(factor)
    spare = np.minimum(divisor.bit_length() - 1, np.minimum(32, 31 + exponent))
    multiplier, exponent = (multiplier << spare) // divisor, exponent - spare
    if (exponent > 0).any():
        x = x << _constant(np.maximum(exponent, 0), "int32")
    shift = _constant(np.maximum(-exponent, 0), "int32")
    return rescale(x, _constant(multiplier, "int32"), shift, twice=twice)


def scaled_wide(x: Value, factor: ArrayLike) -> Value:
    """int64 `x * factor`, by a multiplier of 16 bits. Ties round up."""
    multiplier, exponent = _parts(factor)
    require((exponent < 8).all(), f"its scales differ by a factor of {np.max(factor):.3g}")
    short, shift = np.minimum((multiplier + 2**15) >> 16, 2**15 - 1), 15 - exponent.astype(np.int64)
    total = x * _constant(short, "int64") + _constant(1 << (shift - 1), "int64")
    return total >> _constant(shift, "int64")
