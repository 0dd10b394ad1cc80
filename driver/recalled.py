"""The cache by file: from an ONNX file's bytes straight to the entry of its graph.

It spares the time to import the compiler and the model. It serves a model that is compiled for
one set of shapes, and without `params`.
"""

import copy
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from ..errors import Error
from ..frontends import detect
from ..locks import LOCK, cached_property
from ..runtime.feeds import Array, Code
from ..runtime.files import note_input, scratch
from ..runtime.model import Model, TensorSpec, thread_count
from ..runtime.profile import Profile
from .cache import executables, keys, store
from .jit import Linked
from .options import Options

if TYPE_CHECKING:
    from ..frontends.source import Source
    from .specialise import CompiledModel

Reader = Callable[..., "CompiledModel"]
# How a tensor names its side file: the key "location", then the name's length, and the name.
_SIDE_FILE = re.compile(rb"\x08location(?:\x12([\x01-\x7f]))?")
_MOST_BYTES = 2**31


@dataclass(frozen=True)
class Snapshot:
    """The bytes of a model's file, and of its side files by name."""

    path: Path
    content: bytes
    side_files: Mapping[str, bytes]

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """None unless it is ONNX, and its side files can be read and are plainly beside it."""
        try:
            if detect.format_of_file(path) != "onnx":
                return None
            content, names = _read(path), set[str]()
            for found in _SIDE_FILE.finditer(content):
                end = found.end() + ord(found[1] or b"\0")
                names.add(content[found.end() : end].decode())
            if any(Path(name).name != name for name in names):
                return None
            return cls(path, content, {name: _read(path.parent / name) for name in sorted(names)})
        except (Error, OSError, ValueError):
            return None

    def key(self, arguments: Any, options: Options) -> str | None:
        files = self.content, *self.side_files.values()
        return keys.key([[hashlib.sha256(data).hexdigest() for data in files], arguments], options)

    def source(self) -> "Source":
        from ..frontends import onnx

        if not self.side_files:
            return onnx.read(self.content, str(self.path))
        with scratch() as folder:
            for name, data in {**self.side_files, self.path.name: self.content}.items():
                Path(folder, name).write_bytes(data)
            return onnx.read(Path(folder, self.path.name), str(self.path))


def _read(path: Path) -> bytes:
    note_input(path)
    if not path.is_file() or path.stat().st_size >= _MOST_BYTES:
        raise OSError("it is not a plain file, or is too large to hold")
    return path.read_bytes()


def cached(
    path: str | os.PathLike[str],
    arguments: Any,
    options: Options,
    read: Reader,
    on_miss: Callable[[], None],
) -> Model:
    """`read(source, *arguments)` gives a model that is yet to be compiled."""
    snapshot = Snapshot.of(Path(path)) if keys.is_usable(options) else None
    key = snapshot.key(arguments, options) if snapshot else None
    if snapshot and key and (entry := store.read(key, lambda record, file: str(record))):
        with LOCK:
            if found := executables.load(entry, thread_count(options.threads)):
                own = copy.deepcopy(arguments)  # The caller may edit them before they are read.
                return Recalled(found, snapshot, lambda source: read(source, *own))
    on_miss()
    # The importer reads side files again, and they may have changed by then.
    is_whole = snapshot is not None and not snapshot.side_files
    source = snapshot.source() if snapshot and is_whole else path
    del snapshot
    model = read(source, *arguments)
    model.prepare()
    executable = model.only_executable()
    if key and isinstance(executable, Linked) and executable.cache_key and keys.is_unedited():
        again = None if is_whole else Snapshot.of(Path(path))
        if is_whole or (again and again.key(arguments, options) == key):
            store.write(key, executable.cache_key)
    return model


class Recalled(Model):
    """It keeps the files' bytes, and imports them only if it is asked for more than to run."""

    def __init__(self, executable: Linked, snapshot: Snapshot, read: Reader) -> None:
        inputs, outputs = executable.summary.inputs, executable.summary.outputs
        specs = [TensorSpec.of(port.name, port.shape, port.dtype) for port in inputs]
        super().__init__(specs, [port.name for port in outputs])
        self._executable, self._sizes = executable, [port.shape for port in inputs]
        self._snapshot, self._read = snapshot, read

    @cached_property
    def _whole(self) -> "CompiledModel":
        with LOCK:
            return self._read(self._snapshot.source())

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        ports = self._executable.summary.outputs
        return tuple(TensorSpec.of(port.name, port.shape, port.dtype) for port in ports)

    def _code(self, arrays: Sequence[Array]) -> Code:
        if [array.shape for array in arrays] != self._sizes:
            return self._whole._code(arrays)  # It says what is wrong.
        return self._executable.run, self._executable.summary.outputs

    def profile(self, feeds: Mapping[str, ArrayLike]) -> Profile:
        with LOCK:
            from . import roofline

        arrays = self._arrays(feeds)
        self._code(arrays)
        return roofline.profile(self._executable, arrays)

    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        self._whole.export(path, name)

    def ir(self, stage: str) -> str:
        return self._whole.ir(stage)

    def save(self, path: str | os.PathLike[str], stage: str = "graph") -> None:
        self._whole.save(path, stage)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._whole.__reduce__()
