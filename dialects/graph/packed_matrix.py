"""Matrices of 2-, 4- and 8-bit codes with a scale for each block, as `graph.packed` takes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import require
from ...runtime.rounding import ceil_div
from ..element import wide_dtype
from . import packed
from .movement import gather, reshape
from .value import Value, const, wrap


def unpacked(data: Value, bits: int) -> Value:
    """The codes in the bytes along the last axis, each of which has its first in its low bits."""
    require(data.dtype == "uint8", f"packed codes must be uint8, not {data.dtype}")
    codes = (data[..., None] >> const(list(range(0, 8, bits)), "uint8")) & (2**bits - 1)
    return reshape(codes, shape=[*data.shape[:-1], data.shape[-1] * 8 // bits])


@dataclass(frozen=True)
class PackedMatrix:
    """`depth` codes in each row. `zero_points` may be one number."""

    codes: Value
    scales: Value
    zero_points: Value | float
    bits: int
    block: int
    depth: int
    levels: Sequence[float] = ()

    @staticmethod
    def of(codes: NDArray[Any], scales: Value, zeros: NDArray[Any], block: int) -> "PackedMatrix":
        """A matrix of integers, in the fewest bits that hold them when counted from the least."""
        (units, depth), least = codes.shape, int(codes.min())
        span = int(codes.max()) - least
        require(span < 256, f"codes from {least} to {least + span} do not fit in 8 bits")
        bits = next(bits for bits in packed.BITS if span < 2**bits)
        parts, blocks = 8 // bits, ceil_div(depth, block)
        rows = np.pad((codes - least).astype(np.uint8), [(0, 0), (0, -depth % block)])
        rows = np.pad(rows.reshape(units, blocks, block), [(0, 0), (0, 0), (0, -block % parts)])
        data = np.bitwise_or.reduce([rows[..., n::parts] << n * bits for n in range(parts)])
        zeros = zeros.astype(np.float32) - least
        if (zeros == zeros.flat[0]).all():
            return PackedMatrix(wrap(data), scales, float(zeros.flat[0]), bits, block, depth)
        narrow = zeros.clip(0, 255).astype(np.uint8)
        zero = wrap(narrow if np.array_equal(narrow, zeros) else zeros)
        return PackedMatrix(wrap(data), scales, zero, bits, block, depth)

    def dense(self, data: Value, *, rounds_data: bool = False) -> Value:
        """`data @ matrix.T`. With `rounds_data`, each block of the data is rounded to int8."""
        fits = data.rank and data.shape[-1] == self.depth
        require(fits, f"the weight expects {self.depth} features, but the input is {data.shape}")
        zero, blocks = self.zero_points, {"bits": self.bits, "block": self.block}
        if not rounds_data or self.levels:
            if not isinstance(zero, Value):
                zero = const(np.array(zero, "int16" if zero in range(-256, 256) else "float32"))
            weight = self.codes, self.scales, zero
            return packed.packed_dense(data, *weight, **blocks, levels=self.levels)
        own, shared = ([zero], 1) if isinstance(zero, Value) else ([], zero)
        rounded = packed.round_blocks.results(data.astype("float32"), **blocks, zero_point=shared)
        return packed.rounded_dense(*rounded, self.codes, self.scales, *own).astype(data.dtype)

    def rows(self, indices: Value) -> Value:
        """Those rows, as real numbers."""
        scales = gather(self.scales, indices).astype(wide_dtype(self.scales.dtype))[..., None]
        zero = self.zero_points
        codes = unpacked(gather(self.codes, indices), self.bits)[..., : self.block]
        if self.levels:
            codes = gather(const(self.levels, scales.dtype), codes.astype("int32"))
        if isinstance(zero, Value):
            zero = gather(zero, indices)[..., None].astype(scales.dtype)
        real = ((codes.astype(scales.dtype) - zero) * scales).astype(self.scales.dtype)
        return reshape(real, shape=[*indices.shape, real.shape[-2] * self.block])[..., : self.depth]
