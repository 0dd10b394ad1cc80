"""An exported library, loaded into this process."""

import ctypes
import json
import os
import platform
import re
import sys
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import Error, require
from .elf import MAGIC, Elf
from .executable import Arrays, Executable, Frames
from .system import architecture, default_threads

if TYPE_CHECKING:
    from ..dialects.plan import Summary

NEWEST_FORMAT = 1
_MANIFEST = re.compile(rb'\{"format": "stepwell", "format_version": [^\0]*')
_UNSUPPORTED_CPU = 1
_POINTER, _INT = ctypes.c_void_p, ctypes.c_int


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    dtype: str


def load(path: str | os.PathLike[str], threads: int | None = None) -> "Library":
    """Load a `.so` that `export` wrote. None of its code runs until it is known to be ours."""
    try:
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise Error(f"cannot be read: {error.strerror}") from None
        return Library(data, default_threads() if threads is None else threads)
    except Error as error:
        raise Error(f"{path}: {error}") from None


class Library:
    """A private copy of a library, so that its file may be overwritten, and loaded again."""

    def __init__(self, data: bytes, threads: int) -> None:
        self.manifest = _manifest(data)
        try:
            self.target: str = self.manifest["target"]
            self.inputs, self.outputs = (
                _ports(self.manifest[key]) for key in ("inputs", "outputs")
            )
            prefix = self.manifest["name"]
        except (LookupError, TypeError, ValueError):
            raise Error(_DAMAGED) from None
        library = self._open(data, f"{prefix}_release")

        def function(name: str, *signature: Any) -> Any:
            try:
                return ctypes.CFUNCTYPE(*signature)((f"{prefix}_{name}", library))
            except AttributeError:
                raise Error(f"it does not export the function {prefix}_{name}") from None

        self._threads = min(threads, 2**31 - 1)
        self._run = function("run", _INT, _POINTER, _POINTER, _POINTER, _INT)
        self._error = function("error", ctypes.c_char_p, _INT)
        # The CPU is checked before the arguments, so this call tests it and runs nothing.
        if self._run(None, None, None, 0) == _UNSUPPORTED_CPU and self.manifest["features"]:
            raise self._failure(_UNSUPPORTED_CPU)
        size = function("workspace_size", ctypes.c_size_t, _INT)(self._threads)
        self._frames = Frames(size, len(self.inputs), len(self.outputs))

    def _open(self, data: bytes, release: str) -> ctypes.CDLL:
        # The descriptor stays open: `dlopen` would take another file of its name for this one.
        descriptor = os.memfd_create("stepwell")
        try:
            with open(descriptor, "wb", closefd=False) as copy:
                copy.write(data)
            library = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        except OSError as error:
            os.close(descriptor)
            raise Error(f"the system cannot load it: {error}") from None
        weakref.finalize(self, _close, library, release, descriptor).atexit = False
        self._copy = Path(f"/proc/self/fd/{descriptor}")
        return library

    def contents(self) -> bytes:
        """The file that was loaded, whatever has become of it since."""
        return self._copy.read_bytes()

    def _failure(self, status: int) -> Error:
        return Error(self._error(status).decode(errors="replace"))

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        """As `Executable.run`."""
        if status := self._frames.call(self._run, inputs, outputs, self._threads):
            raise self._failure(status)


class Loaded(Executable):
    """A library that was built from a module in this process."""

    def __init__(self, summary: "Summary", library: Library) -> None:
        self.summary, self._library = summary, library

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        self._library.run(inputs, outputs)


def _close(library: ctypes.CDLL, release: str, descriptor: int) -> None:
    if hasattr(library, release):
        library[release]()
    ctypes.CDLL(None).dlclose(_POINTER(library._handle))
    os.close(descriptor)


def _ports(entries: list[dict[str, Any]]) -> tuple[Port, ...]:
    return tuple(
        Port(entry["name"], tuple(map(int, entry["shape"])), np.dtype(entry["dtype"]).name)
        for entry in entries
    )


def _manifest(data: bytes) -> dict[str, Any]:
    require(
        sys.platform == "linux",
        f"exported libraries load on Linux, and this is {platform.system()}. "
        'Export with target="c", and build the C file for this system.',
    )
    require(len(data) >= len(MAGIC), "the file is empty or cut short. Copy or export it again.")
    require(data.startswith(MAGIC), "it is not a shared library. For a model, use `compile`.")
    elf, found = Elf(data), _MANIFEST.findall(data)
    require(found, "it is a library, but not one that Stepwell exported")
    require(elf.is_library, "it is not linked as a shared library. Export a .so file.")
    require(len(found) == 1, f"it holds {len(found)} models. Export each to a .so of its own.")
    try:
        manifest: dict[str, Any] = json.loads(found[0])
        version = int(manifest["format_version"])
    except (ValueError, TypeError):
        raise Error(_DAMAGED) from None
    require(
        version <= NEWEST_FORMAT,
        f"it has format {version}, and this version reads up to {NEWEST_FORMAT}. Upgrade Stepwell.",
    )
    here = architecture()
    require(
        elf.architecture == here,
        f"it is for target {manifest.get('target')} ({elf.architecture}), and this process is "
        f"{here}. Export the model for this machine.",
    )
    return manifest


_DAMAGED = "its manifest is damaged. Copy or export it again."
