"""The records that the C ABI's streams read, in LLVM or in C: one for each carried value."""

from enum import IntEnum

from ..dialects.element import itemsize
from ..limits import MAX_RANK
from ..runtime.store import Store
from ..runtime.summary import Summary

# With no axis, all of a value is one run of one block, which is to say row-major.
_ROW_MAJOR = Store(-1, 1, 1)


class Carry(IntEnum):
    INPUT = 0
    OUTPUT = 1
    ITEM_BYTES = 2
    AXIS = 3  # With the next two, its `Store`. It is -1 if the value is not appended to.
    BLOCK = 4
    RUN = 5
    RANK = 6
    EXTENTS = 7  # The first of the input's, which are -1 where open.


RECORD_WORDS = Carry.EXTENTS + MAX_RANK


def records(summary: Summary) -> list[list[int]]:
    rows = []
    for each in summary.carried:
        port, store = summary.inputs[each.input], each.store or _ROW_MAJOR
        extents = [extent if isinstance(extent, int) else -1 for extent in port.shape]
        row = [each.input, each.output, itemsize(port.dtype), store.axis, store.block, store.run]
        rows.append([*row, len(extents), *extents, *[0] * (MAX_RANK - len(extents))])
    return rows
