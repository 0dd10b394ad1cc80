"""What the operating system gives: cores, memory, and the C library's functions."""

import contextlib
import ctypes
import functools
import gc
import math
import mmap
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..errors import Error

ALIGNMENT = 64
_CLOSE_ON_EXEC = 1
_HUGE_PAGE = 2 << 20
# For versions 1 and 2 of control groups: the line of /proc/PID/cgroup that names the group, the
# line of /proc/PID/mountinfo that says which group is mounted where, and the files of a quota.
_MOUNT = r"^\S+ \S+ \S+ (\S+) (\S+) .* - "
_HIERARCHIES = (
    (
        r"^\d+:(?:[^:]*,)?cpu(?:,[^:]*)?:(.*)",
        _MOUNT + r"cgroup \S* (?:\S*,)?cpu(?:,|$)",
        ("cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ),
    (r"^0::(.*)", _MOUNT + "cgroup2 ", ("cpu.max",)),
)


def architecture() -> str:
    """This process's architecture: a 32-bit Python on a 64-bit ARM kernel is `arm`."""
    machine, is_wide = platform.machine(), sys.maxsize > 2**32
    if machine.startswith(("aarch64", "arm")):
        return "aarch64" if is_wide else "arm"
    return machine if is_wide else f"32-bit {machine}"


def default_threads() -> int:
    """The cores that this process may use, by its affinity and its control group's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([cores or 1, *quotas(Path("/proc/self"))]))


def quotas(process: Path) -> list[int]:
    """The limit, in cores, of each control group that holds a process, by its folder in /proc."""
    found = []
    for group, names in _cpu_groups(process):
        with contextlib.suppress(OSError, ValueError):  # No such file, or a quota of "max".
            quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
            found += [math.ceil(quota / period)] if quota > 0 else []
    return found


def _cpu_groups(process: Path) -> set[tuple[Path, tuple[str, ...]]]:
    """The folders of the process's groups and of their parents, each with the files of its quota.

    A container often has only a part of the hierarchy mounted, under a name of its own.
    """
    try:
        memberships, mounts = (
            os.fsdecode((process / name).read_bytes()) for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return set()
    groups: set[tuple[Path, tuple[str, ...]]] = set()
    for membership, mount, names in _HIERARCHIES:
        for own in map(Path, re.findall(membership, memberships, re.MULTILINE)):
            for fields in re.findall(mount, mounts, re.MULTILINE):
                top, folder = (Path(_unescaped(field)) for field in fields)
                below = own.relative_to(top) if own.is_relative_to(top) else Path()
                groups |= {(folder / group, names) for group in (below, *below.parents)}
    return groups


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def huge_pages(size: int) -> mmap.mmap:
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # The kernel may have been built without them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def allocate(size: int, *, has_huge_pages: bool = True) -> NDArray[np.uint8]:
    """Aligned bytes. Large blocks lie on huge pages, which spare the TLB but round memory up."""
    try:
        if size < _HUGE_PAGE // 2 or not has_huge_pages:
            alignment, block = ALIGNMENT, np.empty(size + ALIGNMENT, np.uint8)
        else:
            pages = huge_pages(size + 2 * _HUGE_PAGE)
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


@contextlib.contextmanager
def memory_file(data: bytes | memoryview | BinaryIO) -> Iterator[int]:
    """The descriptor of a file with no name, which not even a crash leaves behind.

    It lasts only for the block, since a process may close every descriptor that it does not know.
    """
    # The Pythons of conda and uv lack `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"stepwell", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with os.fdopen(descriptor, "wb") as file:
        if isinstance(data, bytes | memoryview):
            file.write(data)
        else:
            shutil.copyfileobj(data, file)
        file.flush()
        yield descriptor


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
