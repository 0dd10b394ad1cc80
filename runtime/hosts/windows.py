"""Windows, on x86-64."""

import sys

assert sys.platform == "win32"

import ctypes
import errno
import hashlib
import io
import mmap
import msvcrt
import os
import platform
import secrets
import selectors
import shutil
import signal
import socket
import struct
import subprocess
import sysconfig
import tempfile
import threading
import time
import winreg
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from weakref import finalize

from . import windows_rights
from .host import Child, Contents, Host, Pages, PrivateFile, fill

_POINTER, _SIZE, _WORD = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint32
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateMutexW.restype = _kernel32.VirtualAlloc.restype = _POINTER
_THIS_PROCESS = _POINTER(-1)
# The names of these numbers are those of Windows' headers.
_MEM_COMMIT, _MEM_RELEASE, _MEM_RESET = 0x1000, 0x8000, 0x80000
_PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20
_RELATION_CACHE, _CACHE_INSTRUCTION = 2, 1
_WAIT_TIMEOUT, _SEM_NOGPFAULTERRORBOX, _ENABLE_VIRTUAL_TERMINAL_PROCESSING = 258, 2, 4
# A SYSTEM_LOGICAL_PROCESSOR_INFORMATION: its kind, and if it is a cache, the level, size and type.
_PROCESSOR_PART = struct.Struct("<8xI4xB3xII4x")
_CPU_KEY = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
# A virus scanner or another reader may hold a file for a moment. These add up to two seconds.
_PAUSES = [0.002 * 2**step for step in range(10)]
_COPY_PREFIX, _PIECE_BYTES = "stepwell-library-", 1 << 16


class Windows(Host):
    name = "windows"
    most_frames = 3000  # The stack of python.exe is 2 MB, where Linux gives 8.
    ending_signals = (signal.SIGTERM, signal.SIGBREAK)
    detached = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    selector = selectors.SelectSelector
    privacy_advice = "Take that right away with `icacls`"

    def architecture(self) -> str:
        """That of Python itself, which Windows on ARM may be emulating."""
        build = sysconfig.get_platform()
        return {"win-amd64": "x86_64", "win-arm64": "aarch64"}.get(build, "32-bit x86")

    def cores(self) -> int:
        """A mask covers one group of up to 64, so it counts only if the user has narrowed it."""
        own, every = _SIZE(), _SIZE()
        _kernel32.GetProcessAffinityMask(_THIS_PROCESS, ctypes.byref(own), ctypes.byref(every))
        is_narrowed = own.value not in (0, every.value)
        return own.value.bit_count() if is_narrowed else os.cpu_count() or 1

    def cpu_name(self) -> str:
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _CPU_KEY) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
        return platform.machine()

    def cache_kib(self) -> dict[int, int]:
        size = _WORD()
        _kernel32.GetLogicalProcessorInformation(None, ctypes.byref(size))
        parts = ctypes.create_string_buffer(size.value)
        _kernel32.GetLogicalProcessorInformation(parts, ctypes.byref(size))
        sizes: dict[int, int] = {}
        for kind, level, held, type_ in _PROCESSOR_PART.iter_unpack(parts.raw):
            if kind == _RELATION_CACHE and type_ != _CACHE_INSTRUCTION and held:
                sizes.setdefault(level, held >> 10)  # The first core is a fast one.
        return sizes

    def new_pages(self, size: int) -> mmap.mmap:
        """Large pages need a privilege that users do not have."""
        return mmap.mmap(-1, size)

    def offer_pages(self, pages: mmap.mmap) -> None:
        start = _POINTER(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
        _kernel32.VirtualAlloc(start, _SIZE(len(pages)), _MEM_RESET, _PAGE_READWRITE)

    def map_file(self, descriptor: int, size: int) -> Pages:
        return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)

    def evict(self, address: int, size: int) -> None:
        """This is what unlocking does to pages that are not locked."""
        _kernel32.VirtualUnlock(_POINTER(address), _SIZE(size))

    def code_pages(self, size: int) -> "ctypes.Array[ctypes.c_char]":
        address = _kernel32.VirtualAlloc(None, _SIZE(size), _MEM_COMMIT, _PAGE_READWRITE)
        if not address:
            raise MemoryError
        pages = (ctypes.c_char * size).from_address(address)
        # Not at exit, when workers may still be running the code.
        whole = _POINTER(address), _SIZE(0), _MEM_RELEASE
        finalize(pages, _kernel32.VirtualFree, *whole).atexit = False
        return pages

    def make_executable(self, address: int, size: int) -> None:
        pages, before = (_POINTER(address), _SIZE(size)), ctypes.byref(_WORD())
        if not _kernel32.VirtualProtect(*pages, _PAGE_EXECUTE_READ, before):
            raise ctypes.WinError(ctypes.get_last_error())
        _kernel32.FlushInstructionCache(_THIS_PROCESS, *pages)

    def c_libraries(self) -> Collection[str | None]:
        return "ucrtbase.dll", "kernel32.dll", "ntdll.dll"

    @contextmanager
    def private_file(self, data: Contents) -> Iterator[PrivateFile]:
        """Windows loads no file that is open for writing, and removes none that is open at all."""
        path = Path(tempfile.gettempdir(), f"{_COPY_PREFIX}{secrets.token_hex(16)}.dll")
        try:
            with path.open("xb") as writer:
                fill(writer, data)
                reader = path.open("rb")
            with reader:
                yield PrivateFile(reader.fileno(), str(path))
        finally:
            _remove_unused_copies()

    def unload(self, library: ctypes.CDLL) -> None:
        _kernel32.FreeLibrary(_POINTER(library._handle))
        _remove_unused_copies()

    def is_private(self, path: Path, status: os.stat_result) -> bool:
        return windows_rights.is_private(path)

    def changed_at(self, status: os.stat_result) -> float:
        """Here `st_ctime` is when the file was made."""
        return max(status.st_ctime, status.st_mtime)

    def draft_folder(self, parent: Path, prefix: str) -> Path:
        """A file keeps its rights when it is moved, and those of `mkdtemp` shut others out."""
        folder = parent / f"{prefix}{secrets.token_hex(4)}"
        folder.mkdir()
        return folder

    def copy_permissions(self, old: Path, new: Path) -> None:
        with suppress(OSError):  # Not every file system has them.
            windows_rights.copy(old, new)

    def back_up(self, path: Path, spare: Path) -> None:
        """A link could not be removed while a program has the file open."""
        shutil.copyfile(path, spare)
        self.copy_permissions(path, spare)

    def replace(self, source: Path, place: Path) -> None:
        for pause in _PAUSES:
            with suppress(PermissionError):
                source.replace(place)
                return
            time.sleep(pause)
        raise PermissionError(errno.EACCES, f"{place.name} is read-only, or a program has it open")

    @contextmanager
    def locked(self, path: Path) -> Iterator[None]:
        """An open file could not be replaced, so the lock is a mutex that is named after it."""
        spelling = os.fsencode(os.path.normcase(os.path.realpath(path)))
        name = rf"Global\stepwell-{hashlib.sha256(spelling).hexdigest()}"
        mutex = _POINTER(_kernel32.CreateMutexW(None, False, name))
        if not mutex:
            raise ctypes.WinError(ctypes.get_last_error())
        try:
            while _kernel32.WaitForSingleObject(mutex, 100) == _WAIT_TIMEOUT:
                pass  # Python sees Ctrl-C only between the calls.
            yield
        finally:
            _kernel32.ReleaseMutex(mutex)
            _kernel32.CloseHandle(mutex)

    def python(self) -> tuple[str, dict[str, str]]:
        """A virtual environment's only starts the real one, which may outlive it."""
        real = getattr(sys, "_base_executable", sys.executable)
        return real, {} if real == sys.executable else {"__PYVENV_LAUNCHER__": sys.executable}

    def end(self, child: Child) -> None:
        child.kill()
        child.wait()

    def selectable(self, pipe: io.RawIOBase) -> io.RawIOBase:
        """Only sockets can be selected, so a thread copies between the pipe and a socket."""
        near, far = socket.socketpair()
        near.setblocking(False)
        with near, far:  # Each stays open for as long as its file does.
            own, other = near.makefile("rwb", 0), far.makefile("rwb", 0)
        ends = (pipe, other) if pipe.readable() else (other, pipe)
        threading.Thread(target=_relay, args=ends, daemon=True).start()
        return own

    def forgo_crash_reports(self) -> None:
        msvcrt.SetErrorMode(_SEM_NOGPFAULTERRORBOX)

    def is_broken_pipe(self, error: OSError) -> bool:
        """The C library has no code of its own for a pipe that is being closed."""
        return super().is_broken_pipe(error) or (error.errno == errno.EINVAL and not error.filename)

    def output_encoding(self) -> str | None:
        """To a file or a pipe, Python would write in a code page that lacks most letters."""
        return None if os.environ.get("PYTHONIOENCODING") else "utf-8"

    def enable_escapes(self, terminal: IO[str]) -> bool:
        console, mode = _POINTER(msvcrt.get_osfhandle(terminal.fileno())), _WORD()
        if not _kernel32.GetConsoleMode(console, ctypes.byref(mode)):  # NUL passes for a terminal.
            return False
        wanted = mode.value | _ENABLE_VIRTUAL_TERMINAL_PROCESSING
        return bool(_kernel32.SetConsoleMode(console, wanted))


def _remove_unused_copies() -> None:
    """With any that a process left when it was killed. Windows keeps those that are in use."""
    for path in Path(tempfile.gettempdir()).glob(f"{_COPY_PREFIX}{'?' * 32}.dll"):
        with suppress(OSError):
            path.unlink()


def _relay(source: io.RawIOBase, sink: io.RawIOBase) -> None:
    """Until either is closed at its other end. Then it closes both."""
    with suppress(OSError), source, sink:
        while left := source.read(_PIECE_BYTES):
            while left:
                left = left[sink.write(left) :]
