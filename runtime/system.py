"""What the operating system gives: cores, memory, and the C library's functions."""

import contextlib
import ctypes
import functools
import gc
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import Error
from .hosts import HOST

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def default_threads() -> int:
    """The cores that this process may use."""
    return max(1, HOST.cores())


def allocate(size: int, *, has_huge_pages: bool = True) -> NDArray[np.uint8]:
    """Aligned bytes. Large blocks lie on huge pages, which spare the TLB but round memory up."""
    try:
        if size < _HUGE_PAGE // 2 or not has_huge_pages:
            alignment, block = ALIGNMENT, np.empty(size + ALIGNMENT, np.uint8)
        else:
            pages = HOST.new_pages(size + 2 * _HUGE_PAGE)
            alignment, block = _HUGE_PAGE, np.frombuffer(pages, np.uint8)
    except (OSError, MemoryError, OverflowError):
        raise Error(f"the model needs {size:,} bytes of memory, which cannot be had") from None
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def library_addresses(path: Path, names: Iterable[str]) -> dict[str, int]:
    """Where these functions of a shared library are. It stays loaded for good."""
    try:
        with HOST.private_file(path.read_bytes()) as file:
            library = ctypes.CDLL(file.path)
    except OSError as error:
        raise Error(f"cannot load compiled C: {error}") from None
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}


def function_address(name: str) -> int:
    """Where a function of the C library, or of its maths library, is in this process."""
    for library in HOST.c_libraries():
        with contextlib.suppress(OSError, AttributeError):
            return ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
    raise Error(f"generated code calls {name}, which this system's C library does not have")


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """IR is many small objects that all stay alive, and scanning them takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def spare_imports_collection() -> None:
    """Once, after a long import: its objects stay for good, so age them without a scan."""
    if not gc.get_freeze_count():  # A program that froze objects would lose that.
        gc.freeze()
        gc.unfreeze()


def import_path() -> list[str]:
    """`sys.path` for a child that runs Stepwell. It omits the current folder, which may be any."""
    package = Path(__file__).parents[1]
    own = [str(package.parent)] if package.name == __name__.partition(".")[0] else []
    return [each for each in sys.path if isinstance(each, str) and Path(each).is_absolute()] + own
