"""An exported library, loaded into this process."""

import ctypes
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from ..errors import Error
from .abi import MAX_THREADS, UNSUPPORTED_CPU
from .executable import Arrays, Executable, Outputs, Runner
from .feeds import Code, Shapes
from .flow import Calls
from .hosts import HOST
from .image import Image, opened
from .paging import mapped
from .summary import Summary
from .system import default_threads

_POINTER, _INT, _SIZE = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t


class OtherCPU(Error):
    """The library is sound, but this CPU cannot run it."""


def load(path: str | os.PathLike[str], threads: int | None = None) -> "Library":
    """Load a library that `export` wrote. None of its code runs until it is known to be ours."""
    with opened(path) as image:
        return Library(image, default_threads() if threads is None else threads)


class Library(Runner):
    """A private copy of a library, so that its file may be overwritten, and loaded again."""

    def __init__(self, image: Image, threads: int) -> None:
        if image.architecture != HOST.architecture():
            raise OtherCPU(
                f"it is for target {image.target} ({image.architecture}), and this process is "
                f"{HOST.architecture()}. Export the model for this machine."
            )
        image.require_system(HOST.name, "this machine")
        self._resident = _Resident(image)
        library, prefix, self.metadata = self._resident.library, image.prefix, image.metadata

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

    def contents(self) -> bytes:
        """The file that was loaded, whatever has become of it since."""
        return bytes(self._resident.copy)


class _Resident:
    """A library that is loaded for as long as this lives.

    It ends by `__del__`, which also runs at exit, but only once no thread can be in the library.
    Windows would otherwise be left with the private file.
    """

    def __init__(self, image: Image) -> None:
        self._release = f"{image.prefix}_release"
        try:
            with nullcontext(image.file) if image.file else HOST.private_file(image.data) as file:
                self.library = ctypes.CDLL(file.path)
                self.copy = mapped(file.descriptor, len(image.data))
        except OSError as error:
            raise Error(f"the system cannot load it: {error}") from None

    def __del__(self) -> None:
        try:
            del self.copy
            if hasattr(self.library, self._release):
                self.library[self._release]()
            HOST.unload(self.library)
        except (AttributeError, TypeError):  # It never loaded, or Python has cleared its modules.
            pass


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
