"""Matrices of 2-, 4- and 8-bit codes with a scale for each block, as `graph.packed` takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import require
from ..element import wide_dtype
from . import packed
from .movement import gather, reshape
from .value import Value, const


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

    def dense(self, data: Value, *, rounds_data: bool = False) -> Value:
        """`data @ matrix.T`. With `rounds_data`, each block of the data is rounded to int8."""
        fits = data.rank and data.shape[-1] == self.depth
        require(fits, f"the weight expects {self.depth} features, but the input is {data.shape}")
        zero, blocks = self.zero_points, {"bits": self.bits, "block": self.block}
        if not rounds_data or self.levels:
            if not isinstance(zero, Value):
                zero = const(zero, "int32" if isinstance(zero, int) else "float32")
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
