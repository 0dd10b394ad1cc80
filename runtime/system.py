"""What the operating system gives: cores, memory, and the C library's functions."""

import contextlib
import ctypes
import math
import mmap
import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import Error

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def architecture() -> str:
    """This process's architecture: a 32-bit Python on a 64-bit ARM kernel is `arm`."""
    machine, is_wide = platform.machine(), sys.maxsize > 2**32
    if machine.startswith(("aarch64", "arm")):
        return "aarch64" if is_wide else "arm"
    return machine if is_wide else f"32-bit {machine}"


def default_threads() -> int:
    """The cores that this process may use, by its affinity and its control group's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([cores or 1, *quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))]))


def quotas(membership: Path, root: Path) -> list[int]:
    """The limit, in cores, of each control group that holds this process and has one."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    found = []
    for group in groups:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                found += [math.ceil(quota / period)] if quota > 0 else []
    return found


def allocate(size: int) -> NDArray[np.uint8]:
    """Aligned bytes. Large blocks lie on huge pages, which spare the TLB."""
    try:
        if size < _HUGE_PAGE // 2:
            alignment, block = ALIGNMENT, np.empty(size + ALIGNMENT, np.uint8)
        else:
            pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):  # The kernel may have been built without them.
                pages.madvise(mmap.MADV_HUGEPAGE)
            alignment, block = _HUGE_PAGE, np.frombuffer(pages, np.uint8)
    except (OSError, MemoryError, OverflowError):
        raise Error(f"the model needs {size:,} bytes of memory, which cannot be had") from None
    start = -block.ctypes.data % alignment
    return block[start : start + size]


def library_addresses(path: Path, names: Iterable[str]) -> dict[str, int]:
    """Where these functions of a shared library are. It stays loaded for good."""
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise Error(f"cannot load compiled C: {error}. TMPDIR must allow code to run.") from None
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}


def trim_heap() -> None:
    """Give freed memory back to the system, which glibc does not do for the middle of its heap."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


def function_address(name: str) -> int:
    """Where a function of the C library, or of its maths library, is in this process."""
    for library in (None, "libm.so.6", "libgcc_s.so.1"):
        with contextlib.suppress(OSError, AttributeError):
            return ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
    raise Error(f"generated code calls {name}, which this system's C library does not have")
