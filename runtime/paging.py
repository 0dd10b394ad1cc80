"""Large bytes that stay on disk, in a private file, and are in memory only while they are read.

A user's own file is never mapped: it may change, and one that is cut short would end the process.
"""

import mmap
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ..locks import IMPORTING
from .hosts import HOST
from .hosts.host import Pages
from .rounding import round_up

# Up to this size, a file is simply read into memory.
HELD_BYTES = 128 << 20
SLAB_BYTES = 4 << 20
# The system may map a whole huge page where one byte is read.
_HUGE_PAGE = 2 << 20
_mappings: WeakValueDictionary[int, Pages] = WeakValueDictionary()
_last_read = [(0, 0)]


def mapped(descriptor: int, size: int) -> memoryview:
    """A file's bytes, without a copy."""
    pages = HOST.map_file(descriptor, size)
    _mappings[_address(pages)] = pages
    return memoryview(pages).cast("B").toreadonly()


def _address(pages: Pages) -> int:
    return np.frombuffer(memoryview(pages), np.uint8).ctypes.data


def spilled(stream: IO[bytes]) -> memoryview:
    """The rest of a stream, in a temporary file that has no name."""
    with IMPORTING:  # At its first use, `tempfile` holds a lock that a fork would copy.
        folder = tempfile.gettempdir()
    with tempfile.TemporaryFile(dir=folder) as file:
        shutil.copyfileobj(stream, file, SLAB_BYTES)
        file.flush()
        return mapped(file.fileno(), file.tell())


def reading(array: NDArray[Any]) -> NDArray[Any]:
    """The array, which is about to be read. The mapped one that was read before leaves memory."""
    if _mappings and array.nbytes > mmap.PAGESIZE:
        previous, _last_read[0] = _last_read[0], byte_bounds(array)
        if previous != _last_read[0]:
            _release(*previous)
    return array


def release() -> None:
    """Take all mapped bytes out of memory. They come back when they are read."""
    _release(0, 2**64)


def _release(low: int, high: int) -> None:
    for reference in _mappings.valuerefs():
        # While this holds them, no other memory can come to lie there.
        if (pages := reference()) is not None:
            start = _address(pages)
            first = max(low - low % _HUGE_PAGE, start)
            end = min(round_up(high, _HUGE_PAGE), start + len(pages))
            if first < end:
                HOST.evict(first, end - first)


def slabs(array: NDArray[Any], axis: int = 0, unit: int = 1) -> Iterator[tuple[int, NDArray[Any]]]:
    """Pieces of a few megabytes, each with where it starts on the axis: at a multiple of `unit`."""
    if array.nbytes <= SLAB_BYTES:
        yield 0, reading(array)
        return
    step = round_up(max(SLAB_BYTES * array.shape[axis] // array.nbytes, 1), unit)
    for start in range(0, array.shape[axis], step):
        yield start, reading(array[(slice(None),) * axis + (slice(start, start + step),)])


def pieces(data: bytes | memoryview) -> Iterator[memoryview]:
    """As `slabs`, of plain bytes."""
    return (slab.data for _, slab in slabs(np.frombuffer(data, np.uint8)))
