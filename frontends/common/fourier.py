"""The Fourier transform, as matrix products. A complex number is a last axis of two."""

import math

import numpy as np

from ...dialects.graph import Value, const, contractions
from ...errors import require
from ...limits import check_tensor
from ...runtime.extents import product
from ...runtime.feeds import Array
from .arranging import move_axis, reshape

# A longer transform is split into two shorter ones, so that its cost is not quadratic.
_DIRECT = 256
_LARGEST_PRIME = 4096


def _turns(rows: int, columns: int, period: int, sign: int) -> tuple[Array, Array]:
    """The cosines and sines of `sign * row * column / period` of a circle."""
    angles = np.outer(np.arange(rows), np.arange(columns)) % period * (sign * 2 * np.pi / period)
    # Half a turn's sine stays inexact. Vocoders take `atan(im / re)`, even of a constant frame.
    return np.cos(angles), np.sin(angles)


def transform(signal: Value, sign: int, bins: int) -> Value:
    """The first `bins` frequencies of (..., length, 1 or 2), as (..., bins, 2)."""
    outer, (length, parts) = signal.shape[:-2], map(int, signal.shape[-2:])
    check_tensor("the transform", [*outer, bins, 2], signal.dtype)
    rows = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    if length <= _DIRECT or rows == 1:
        prime = f"its length has the prime factor {length}. Pad the signal to a rounder length."
        require(length <= _LARGEST_PRIME, prime)
        cos, sin = _turns(length, bins, length, sign)
        of_real, of_imaginary = np.stack([cos, sin], -1), np.stack([-sin, cos], -1)
        table = np.stack([of_real, of_imaginary][:parts], 1)
        matrix = const(table.reshape(length * parts, 2 * bins), signal.dtype)
        flat = reshape(signal, [product(outer), length * parts])
        return reshape(contractions.matmul(flat, matrix), [*outer, bins, 2])
    # Cooley and Tukey: transform the columns, turn each element, and transform the rows.
    columns = length // rows
    grid = reshape(signal, [product(outer), rows, columns, parts])
    half = move_axis(transform(move_axis(grid, 1, 2), sign, rows), 2, 1)
    cos, sin = _turns(rows, columns, length, sign)
    straight, crossed = const(cos[..., None], half.dtype), np.stack([-sin, sin], -1)
    turned = half * straight + half[..., ::-1] * const(crossed, half.dtype)
    whole = move_axis(transform(turned, sign, columns), 1, 2)
    return reshape(whole, [*outer, length, 2])[..., :bins, :]
