"""Linux, with glibc or musl."""

import sys

assert sys.platform == "linux"

import ctypes
import mmap
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import procfs
from .host import Contents, PrivateFile, fill
from .posix import Posix, last_error, libc

_CLOSE_ON_EXEC = 1


class Linux(Posix):
    name = "linux" if hasattr(libc, "gnu_get_libc_version") else "musl"
    can_fork = True

    def cores(self) -> int:
        """By its affinity, and its control group's quota."""
        return min([len(os.sched_getaffinity(0)), *procfs.quotas(Path("/proc/self"))])

    def cpu_name(self) -> str:
        lines = procfs.text_of("/proc/cpuinfo").splitlines()
        named = [line for line in lines if line.startswith(("model name", "Model"))]
        return named[0].partition(":")[2].strip() if named else super().cpu_name()

    def reported(self, key: str | int) -> int:
        return int(ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", libc))(key))

    def cache_kib(self) -> dict[int, int]:
        return procfs.cache_kib(procfs.text_of)

    def new_pages(self, size: int) -> mmap.mmap:
        pages = super().new_pages(size)
        with suppress(OSError):  # The kernel may have been built without them.
            pages.madvise(mmap.MADV_HUGEPAGE)
        return pages

    def trim_heap(self) -> None:
        """glibc keeps what is freed in the middle of its heap."""
        if hasattr(libc, "malloc_trim"):
            libc.malloc_trim(ctypes.c_size_t(0))

    def c_libraries(self) -> Collection[str | None]:
        return None, "libm.so.6", "libgcc_s.so.1"

    @contextmanager
    def private_file(self, data: Contents) -> Iterator[PrivateFile]:
        """It has no name in any folder, so not even a crash leaves it behind."""
        # The Pythons of conda and uv lack `os.memfd_create`.
        descriptor = libc.memfd_create(b"stepwell", _CLOSE_ON_EXEC)
        if descriptor < 0:
            raise last_error()
        with os.fdopen(descriptor, "wb") as file:
            fill(file, data)
            yield PrivateFile(descriptor, _unique_path(descriptor))

    @contextmanager
    def forked(self, count: int) -> Iterator[None]:
        """The original leaves the block last."""
        forks = []
        with suppress(OSError):
            for _ in range(count):
                forks.append(os.fork())
                if forks[-1] == 0:
                    forks.clear()
                    break
        try:
            yield
        finally:
            for fork in forks:
                with suppress(ChildProcessError):  # SIGCHLD may be ignored.
                    os.waitpid(fork, 0)


def _unique_path(descriptor: int) -> str:
    """A path to an open file that spells its inode, in steps that lead nowhere.

    `dlopen` answers a path that it has seen with the library that it found there then, and the
    numbers of descriptors are used again.
    """
    steps = f"{os.fstat(descriptor).st_ino:b}".replace("0", "/").replace("1", "./")
    return f"/proc/self/fd/{steps}{descriptor}"
