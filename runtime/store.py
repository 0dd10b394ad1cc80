"""How a carried value that is only appended to lies in memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .feeds import Array
from .rounding import ceil_div, round_up
from .system import allocate


@dataclass(frozen=True)
class Store:
    """The appended `axis` is outermost, in blocks, so that no stride depends on its length.

    With the row-major tensor seen as [outer, length, inner], the dimensions in memory are
    [length / block, outer, inner / run, block, run]. `run` divides the last axis.
    """

    axis: int
    block: int
    run: int

    def fits(self, shape: Sequence[object]) -> bool:
        if self.axis not in range(len(shape)) or min(self.block, self.run) < 1:
            return False
        last = shape[-1] if self.axis < len(shape) - 1 else None
        return self.run == 1 or (type(last) is int and last % self.run == 0)

    def bytes(self, shape: Sequence[int], itemsize: int) -> int:
        """Those of all the blocks that a value of this shape touches."""
        others = math.prod(shape[: self.axis]) * math.prod(shape[self.axis + 1 :])
        return round_up(shape[self.axis], self.block) * others * itemsize

    def holding(self, array: Array, shape: Sequence[int]) -> Array:
        """New memory with a row-major array in it, and with room for a value of this shape."""
        memory = allocate(self.bytes(shape, array.itemsize), has_huge_pages=False)
        for stored, plain in self._parts(memory, array):
            stored[...] = plain
        return memory

    def read(self, memory: Array, array: Array) -> None:
        """Fill a row-major array."""
        for stored, plain in self._parts(memory, array):
            plain[...] = stored

    def _parts(self, memory: Array, array: Array) -> Iterator[tuple[Array, Array]]:
        """Views of the same elements in both: the whole blocks, then the rest."""
        if not array.size:
            return
        block, run = self.block, self.run
        outer, length = math.prod(array.shape[: self.axis]), array.shape[self.axis]
        rows = array.reshape(outer, length, -1, run)
        runs, whole = rows.shape[2], length // block
        blocks = np.ndarray((ceil_div(length, block), outer, runs, block, run), array.dtype, memory)
        stored = blocks.transpose(1, 0, 3, 2, 4)
        yield stored[:, :whole], rows[:, : whole * block].reshape(outer, whole, block, runs, run)
        if rest := length % block:
            yield stored[:, whole, :rest], rows[:, -rest:]
