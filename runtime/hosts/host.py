"""What Stepwell asks of an operating system, where the standard library has no one answer."""

import ctypes
import io
import mmap
import os
import selectors
import shutil
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO, TypeAlias

Contents: TypeAlias = bytes | memoryview | BinaryIO
Pages: TypeAlias = "mmap.mmap | ctypes.Array[ctypes.c_char]"
Child: TypeAlias = "subprocess.Popen[bytes]"


@dataclass(frozen=True)
class PrivateFile:
    """An open file that nothing else writes. No library that is loaded has the same `path`."""

    descriptor: int
    path: str


class Host(ABC):
    """Each system is one subclass, in a file of its own."""

    # As `--system` spells it.
    name: str
    # Whether a child that has only imported Stepwell may fork.
    can_fork = False
    # How far Python's limit on recursion may be raised before the real stack overflows.
    most_frames = 6000
    # Those that end a process unless it has a handler for them.
    ending_signals: tuple[signal.Signals, ...]
    # What makes `Popen` start a child that the user's Ctrl-C does not reach.
    detached: Mapping[str, Any]
    # For what `selectable` gives. It holds no descriptor of its own, which a fork would share.
    selector: type[selectors.BaseSelector]
    # What to tell the owner of a folder that is not private.
    privacy_advice: str

    def compiler(self, name: str) -> str | None:
        """The path of the C compiler with this name, if it is installed."""
        return shutil.which(name)

    # The CPU.

    @abstractmethod
    def architecture(self) -> str:
        """This process's, as targets name it: a 32-bit Python on a 64-bit ARM kernel is `arm`."""

    @abstractmethod
    def cores(self) -> int:
        """How many threads this process should keep busy."""

    @abstractmethod
    def cpu_name(self) -> str: ...

    def reported(self, key: str | int) -> int:
        """What the system says of an ARM CPU's features, by a key of its own; or 0."""
        return 0

    def cache_kib(self) -> dict[int, int]:
        """A fast core's share of the data cache at each level, as far as the system tells."""
        return {}

    # Memory.

    @abstractmethod
    def new_pages(self, size: int) -> mmap.mmap:
        """Memory of this process's own, on huge pages where those can be had."""

    @abstractmethod
    def offer_pages(self, pages: mmap.mmap) -> None:
        """Their values no longer matter, so the system may take them until they are written."""

    @abstractmethod
    def map_file(self, descriptor: int, size: int) -> Pages:
        """For reading. It outlives the descriptor."""

    @abstractmethod
    def evict(self, address: int, size: int) -> None:
        """Take these pages of a mapped file out of the process's memory, until they are read."""

    def trim_heap(self) -> None:  # noqa: B027  Most allocators do it by themselves.
        """Give freed memory back to the system."""

    # Native code.

    @abstractmethod
    def c_libraries(self) -> Collection[str | None]:
        """Where the functions that generated code calls are, as `ctypes.CDLL` takes each."""

    def code_pages(self, size: int) -> "ctypes.Array[ctypes.c_char]":
        """Zeros to write code over. Only a system where LLVM does not link for us has these two."""
        raise NotImplementedError

    def make_executable(self, address: int, size: int) -> None:
        """They can then no longer be written."""
        raise NotImplementedError

    @abstractmethod
    def private_file(self, data: Contents) -> AbstractContextManager[PrivateFile]:
        """For the block. A library that is loaded from it, or a mapping, may stay for longer."""

    @abstractmethod
    def unload(self, library: ctypes.CDLL) -> None:
        """One that was loaded from a private file."""

    # Files.

    @abstractmethod
    def is_private(self, path: Path, status: os.stat_result) -> bool:
        """Whether only this user and the system's administrators may write a file or a folder."""

    @abstractmethod
    def changed_at(self, status: os.stat_result) -> float:
        """When a file was last written or put in its place."""

    @abstractmethod
    def draft_folder(self, parent: Path, prefix: str) -> Path:
        """A new one. A file that is moved from it to its parent is as one that was made there."""

    @abstractmethod
    def copy_permissions(self, old: Path, new: Path) -> None: ...

    def back_up(self, path: Path, spare: Path) -> None:
        """Keep a file that is about to be replaced."""
        spare.hardlink_to(path)

    @abstractmethod
    def replace(self, source: Path, place: Path) -> None:
        """Move a file over another, in one step."""

    @abstractmethod
    def locked(self, path: Path) -> AbstractContextManager[None]:
        """One writer of this file at a time, who may replace it. The lock ends with its process."""

    # Other processes, and the terminal.

    def python(self) -> tuple[str, dict[str, str]]:
        """The program that is this Python, with no launcher before it, and variables to set."""
        return sys.executable, {}

    def forked(self, count: int) -> AbstractContextManager[None]:
        """If it `can_fork`, up to so many copies of this process run the block too."""
        return nullcontext()

    @abstractmethod
    def end(self, child: Child) -> None:
        """Kill a `detached` child and its own children, and wait for them."""

    @abstractmethod
    def selectable(self, pipe: io.RawIOBase) -> io.RawIOBase:
        """What takes the place of one end of a pipe. It never blocks, and `selector` takes it."""

    @abstractmethod
    def forgo_crash_reports(self) -> None:
        """Should this process abort, it writes no dump and opens no window."""

    def is_broken_pipe(self, error: OSError) -> bool:
        """Whether this says that the reader of the standard output has left."""
        return isinstance(error, BrokenPipeError)

    def output_encoding(self) -> str | None:
        """That of a command's output, unless Python's own choice is right."""
        return None

    def enable_escapes(self, terminal: IO[str]) -> bool:
        """Have a terminal obey ANSI's escape sequences, and say whether it will."""
        return True


def fill(file: IO[bytes], data: Contents) -> None:
    if isinstance(data, bytes | memoryview):
        file.write(data)
    else:
        shutil.copyfileobj(data, file)
    file.flush()
