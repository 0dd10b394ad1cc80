"""The cache by file: from an ONNX file's bytes straight to the entry of its graph.

It spares the time to import the compiler and the model. It serves a file that holds all its
weights, compiled for one set of shapes and without `params`.
"""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ..feeds import Array
from ..linking import Linked
from ..model import Code, Model, TensorSpec, thread_count
from ..options import LOCK, Options
from ..profiling import Profile
from . import executables, keys, store

if TYPE_CHECKING:
    from ..compiled import CompiledModel

Reader = Callable[[Any], "CompiledModel"]
# How a tensor names its side file: this string, after its length.
_SIDE_FILE = b"\x08location"
_MOST_BYTES = 2**31  # Of a protobuf.


def cached(path: str | os.PathLike[str], arguments: Any, options: Options, read: Reader) -> Model:
    """`read` gives a model that is yet to be compiled; `arguments` are all else that it uses."""
    content = _content(path) if keys.is_usable(options) else None
    key = None if content is None else _key(content, arguments, options)
    if content is not None and key is not None:
        with LOCK:
            target = store.read(key, lambda record, file: str(record))
            executable = executables.load(target, thread_count(options.threads)) if target else None
        if executable is not None:
            return Recalled(executable, content, str(Path(path)), read)
    del content
    model = read(path)
    model.prepare()
    executable = model.only_executable()
    if key and isinstance(executable, Linked) and executable.cache_key and keys.is_unedited():
        content = _content(path) or b""  # Again, in case it changed before the importer read it.
        if key == _key(content, arguments, options) and _is_whole_onnx(content):
            store.write(key, executable.cache_key)
    return model


def _content(path: str | os.PathLike[str]) -> bytes | None:
    """None for what cannot be read, which the importer explains."""
    try:
        is_file = Path(path).is_file() and Path(path).stat().st_size < _MOST_BYTES
        return Path(path).read_bytes() if is_file else None
    except (OSError, ValueError):
        return None


def _key(content: bytes, arguments: Any, options: Options) -> str | None:
    return keys.key([hashlib.sha256(content).hexdigest(), arguments], options)


def _is_whole_onnx(content: bytes) -> bool:
    from ..frontends import detect

    is_onnx = detect.format_of(content[: detect.HEAD_BYTES], "the model") == "onnx"
    return is_onnx and _SIDE_FILE not in content


class Recalled(Model):
    """It keeps the file's bytes, and imports them only if it is asked for more than to run."""

    def __init__(self, executable: Linked, content: bytes, label: str, read: Reader) -> None:
        inputs, outputs = executable.summary.inputs, executable.summary.outputs
        specs = [TensorSpec.of(port.name, port.shape, port.dtype) for port in inputs]
        super().__init__(specs, [port.name for port in outputs])
        self._executable, self._sizes = executable, [port.shape for port in inputs]
        self._content, self._label, self._read = content, label, read

    @cached_property
    def _whole(self) -> "CompiledModel":
        from ..frontends import onnx

        with LOCK:
            return self._read(onnx.read(self._content, self._label))

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        ports = self._executable.summary.outputs
        return tuple(TensorSpec.of(port.name, port.shape, port.dtype) for port in ports)

    def _code(self, arrays: Sequence[Array]) -> Code:
        if [array.shape for array in arrays] != self._sizes:
            return self._whole._code(arrays)  # It says what is wrong.
        return self._executable.run, self._executable.summary.outputs

    def profile(self, feeds: Mapping[str, ArrayLike]) -> Profile:
        from .. import roofline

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
