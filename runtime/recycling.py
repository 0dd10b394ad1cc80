"""Memory for very large results. The last block that was let go serves the next of its size.

malloc gives such a block back to the system, and new pages cost a prompt's logits a tenth of their
call in a virtual machine. The system may still take the kept pages whenever it needs them.
"""

import contextlib
import mmap
import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray

from .hosts import HOST

# glibc keeps smaller blocks by itself.
LEAST_BYTES = 32 << 20
_kept: deque[mmap.mmap] = deque(maxlen=1)


def _keep(pages: mmap.mmap) -> None:
    with contextlib.suppress(OSError):
        HOST.offer_pages(pages)
        _kept.append(pages)


def recycled(size: int) -> NDArray[np.uint8]:
    """Bytes with any values. They are kept once no array views them."""
    try:
        pages = _kept.pop()
    except IndexError:
        pages = HOST.new_pages(size)
    if not size <= len(pages) <= 2 * size:
        pages = HOST.new_pages(size)
    block = np.frombuffer(pages, np.uint8, size)
    weakref.finalize(block, _keep, pages).atexit = False
    return block
