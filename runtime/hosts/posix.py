"""What Linux and macOS share. On any other Unix, this is enough to compile for those."""

import sys

assert sys.platform != "win32"

import ctypes
import fcntl
import io
import mmap
import os
import platform
import resource
import selectors
import shutil
import signal
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import finalize

from ...locks import IMPORTING
from .host import Child, Contents, Host, Pages, PrivateFile, fill

_POINTER, _SIZE = ctypes.c_void_p, ctypes.c_size_t
libc = ctypes.CDLL(None, use_errno=True)
# In glibc on a 32-bit CPU, the plain one takes a narrower offset.
_mmap = getattr(libc, "mmap64", libc.mmap)
_mmap.restype = _POINTER


class Posix(Host):
    name = platform.system()
    ending_signals = (signal.SIGTERM, signal.SIGHUP)
    detached = {"process_group": 0}
    # `select` takes only the first thousand descriptors, but some Pythons for macOS lack `poll`.
    selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
    privacy_advice = "Run `chmod go-w` on it"

    def architecture(self) -> str:
        machine, is_wide = platform.machine(), sys.maxsize > 2**32
        if machine.startswith(("aarch64", "arm")):
            return "aarch64" if is_wide else "arm"
        return machine if is_wide else f"32-bit {machine}"

    def cores(self) -> int:
        return os.cpu_count() or 1

    def cpu_name(self) -> str:
        return platform.machine()

    def new_pages(self, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)

    def offer_pages(self, pages: mmap.mmap) -> None:
        pages.madvise(mmap.MADV_FREE)

    def map_file(self, descriptor: int, size: int) -> Pages:
        """Python's own `mmap` would keep a descriptor open."""
        start = ctypes.c_int64(0)
        address = _mmap(None, _SIZE(size), mmap.PROT_READ, mmap.MAP_SHARED, descriptor, start)
        if address == _POINTER(-1).value:
            raise last_error()
        pages = (ctypes.c_char * size).from_address(address)
        finalize(pages, libc.munmap, _POINTER(address), _SIZE(size)).atexit = False
        return pages

    def evict(self, address: int, size: int) -> None:
        libc.madvise(_POINTER(address), _SIZE(size), mmap.MADV_DONTNEED)

    def c_libraries(self) -> Collection[str | None]:
        return [None]

    @contextmanager
    def private_file(self, data: Contents) -> Iterator[PrivateFile]:
        """It is no longer open for writing, which a loader that checks signatures may mind."""
        with IMPORTING:  # At its first use, `tempfile` holds a lock that a fork would copy.
            descriptor, name = tempfile.mkstemp(prefix=".stepwell-")
        try:
            with os.fdopen(descriptor, "wb") as writer:
                fill(writer, data)
            with Path(name).open("rb") as reader:
                yield PrivateFile(reader.fileno(), name)
        finally:
            Path(name).unlink(missing_ok=True)

    def unload(self, library: ctypes.CDLL) -> None:
        # PyDLL keeps the GIL, so that no `fork` copies the system's loader in the middle of this.
        ctypes.PyDLL(None).dlclose(_POINTER(library._handle))

    def is_private(self, path: Path, status: os.stat_result) -> bool:
        """On Linux, an access list shows in the group's bits."""
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        return status.st_uid in (os.geteuid(), 0) and not is_shared

    def changed_at(self, status: os.stat_result) -> float:
        return status.st_ctime

    def draft_folder(self, parent: Path, prefix: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=prefix, dir=parent))

    def copy_permissions(self, old: Path, new: Path) -> None:
        status = old.stat()
        for user, group in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(new, user, group)
        shutil.copystat(old, new)  # With any access control list.
        os.utime(new)
        if new.stat().st_gid != status.st_gid:  # What one group was granted is not for another.
            as_others = (status.st_mode & stat.S_IRWXO) << 3
            new.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG | as_others)

    def replace(self, source: Path, place: Path) -> None:
        source.replace(place)

    @contextmanager
    def locked(self, path: Path) -> Iterator[None]:
        """The file itself is locked, so a writer that has waited must open it again."""
        while True:
            with path.open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        yield
                        return
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # Closing would leave it to a forked child.

    def end(self, child: Child) -> None:
        if child.returncode is None:
            # macOS refuses a signal to a group whose members have all ended.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        # A container's first process inherits the forks of a child that was killed.
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-child.pid, 0)

    def selectable(self, pipe: io.RawIOBase) -> io.RawIOBase:
        os.set_blocking(pipe.fileno(), False)
        return pipe

    def forgo_crash_reports(self) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def last_error() -> OSError:
    """Why the last call into `libc` failed."""
    return OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
