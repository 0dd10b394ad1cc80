"""An exported library, loaded into this process."""

import ctypes
import os
import platform
import sys
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from ..errors import Error, require
from .abi import MAX_THREADS, UNSUPPORTED_CPU
from .executable import Arrays, Executable, Outputs, Runner
from .feeds import Code, Shapes
from .flow import Calls
from .image import Image, opened
from .paging import mapped
from .summary import Summary
from .system import architecture, default_threads, memory_file

_POINTER, _INT, _SIZE = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t


class OtherCPU(Error):
    """The library is sound, but this CPU cannot run it."""


def load(path: str | os.PathLike[str], threads: int | None = None) -> "Library":
    """Load a `.so` that `export` wrote. None of its code runs until it is known to be ours."""
    with opened(path) as image:
        return Library(image, default_threads() if threads is None else threads)


class Library(Runner):
    """A private copy of a library, so that its file may be overwritten, and loaded again."""

    def __init__(self, image: Image, threads: int) -> None:
        require(
            sys.platform == "linux",
            f"exported libraries load on Linux, and this is {platform.system()}. "
            'Export with target="c", and build the C file for this system.',
        )
        if image.architecture != architecture():
            raise OtherCPU(
                f"it is for target {image.target} ({image.architecture}), and this process is "
                f"{architecture()}. Export the model for this machine."
            )
        library, prefix, self.metadata = self._open(image), image.prefix, image.metadata

        def function(name: str, *signature: Any) -> Any:
            try:
                return ctypes.CFUNCTYPE(*signature)((f"{prefix}_{name}", library))
            except AttributeError:
                raise Error(f"it does not export the function {prefix}_{name}") from None

        text = partial(_status_text, function("error", ctypes.c_char_p, _INT))
        # The CPU is checked before the arguments, so a call with none tests it and runs nothing.
        entry, count = ("call", 4) if image.is_measured else ("run", 3)
        run = function(entry, _INT, *[_POINTER] * count, _INT)
        if run(*[None] * count, 0) == UNSUPPORTED_CPU and image.features:
            raise OtherCPU(text(UNSUPPORTED_CPU))
        threads, measure, words = min(threads, MAX_THREADS), None, 0
        size = 0 if image.is_measured else function("workspace_size", _SIZE, _INT)(threads)
        # The functions that follow are not in the header.
        if image.is_measured:
            measure = function("measure", _INT, *[_POINTER] * 3)
            words = function("table_words", _SIZE)()
            execute = function("execute", _INT, *[_POINTER] * 4, _INT, _INT)
        elif hasattr(library, f"{prefix}_resume"):
            execute = function("resume", _INT, *[_POINTER] * 3, _INT, _INT)
        else:
            execute = partial(_without_pauses, run)
        super().__init__(
            image,
            execute,
            measure,
            table_words=words,
            workspace_bytes=size,
            threads=threads,
            status_text=text,
        )

    def _open(self, image: Image) -> ctypes.CDLL:
        try:
            own = image.descriptor
            with memory_file(image.data) if own is None else nullcontext(own) as descriptor:
                library = ctypes.CDLL(_unique_path(descriptor))
                release = f"{image.prefix}_release"
                weakref.finalize(self, _close, library, release).atexit = False
                self._copy = mapped(descriptor, len(image.data))
        except OSError as error:
            raise Error(f"the system cannot load it: {error}") from None
        return library

    def contents(self) -> bytes:
        """The file that was loaded, whatever has become of it since."""
        return bytes(self._copy)


class Loaded(Executable):
    """A library that was built from a module in this process."""

    def __init__(self, summary: Summary, library: Library) -> None:
        self.summary, self._library = summary, library

    @property
    def runner(self) -> Runner:
        return self._library

    def at(self, shapes: Shapes) -> Code:
        return self._library.at(shapes)

    def run(self, inputs: Arrays, outputs: Outputs, calls: Calls | None = None) -> None:
        self._library.run(inputs, outputs, calls)


def _without_pauses(run: Callable[..., int], *arguments: object) -> int:
    return run(*arguments[:-1])


def _status_text(error: Callable[[int], bytes], status: int) -> str:
    return error(status).decode(errors="replace")


def _unique_path(descriptor: int) -> str:
    """A path to an open file that spells its inode, in steps that lead nowhere.

    `dlopen` answers a path that it has seen with the library that it found there then, and the
    numbers of descriptors are used again.
    """
    steps = f"{os.fstat(descriptor).st_ino:b}".replace("0", "/").replace("1", "./")
    return f"/proc/self/fd/{steps}{descriptor}"


def _close(library: ctypes.CDLL, release: str) -> None:
    if hasattr(library, release):
        library[release]()
    # PyDLL keeps the GIL, so that no `fork` copies the system's loader in the middle of this.
    ctypes.PyDLL(None).dlclose(_POINTER(library._handle))
