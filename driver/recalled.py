"""The cache by file: from a model file's bytes straight to the entry of its graph.

It spares the time to import the compiler and the model. It serves a model that is compiled
without `params`, and whose calls all run one code.

A model's record has its inputs and outputs, and names the entry. If the code waited for a call to
give the typical sizes, a second record for those sizes names it.
"""

import copy
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from ..errors import Error
from ..frontends import detect
from ..frontends.model_files import ModelFiles
from ..locks import LOCK, cached_property
from ..runtime import paging
from ..runtime.carry import resolved
from ..runtime.executable import Executable, Runner, shapes_of
from ..runtime.feeds import Array, Code, Shapes
from ..runtime.measuring import Refused
from ..runtime.model import Model, TensorSpec, thread_count
from ..runtime.profile import Profile
from ..runtime.shapes import narrow
from ..runtime.typical import typical_shapes
from .cache import executables, keys, store
from .jit import Linked
from .options import Options

if TYPE_CHECKING:
    from ..frontends.source import Source
    from .specialise import CompiledModel

Specs = tuple[TensorSpec, ...]
Reader = Callable[..., "CompiledModel"]
# How a tensor names its side file: the key "location", then the name's length, and the name.
_SIDE_FILE = re.compile(rb"\x08location(?:\x12([\x01-\x7f]))?")


@dataclass(frozen=True)
class Snapshot:
    """A private copy of a model's file, and of its side files by name."""

    path: Path
    format: detect.Format
    content: memoryview
    side_files: dict[str, memoryview]
    signature: str | None

    @classmethod
    def of(cls, path: Path, signature: str | None) -> Self | None:
        """None unless it is ONNX or TFLite, and all its side files can be read."""
        try:
            format_ = detect.format_of_file(path)
            if format_ != "tflite" and (format_ != "onnx" or signature is not None):
                return None
            files = ModelFiles(path)
            content, names = files.read(path), set[str]()
            for found in _SIDE_FILE.finditer(content) if format_ == "onnx" else ():
                end = found.end() + ord(found[1] or b"\0")
                names.add(bytes(content[found.end() : end]).decode())
            side_files = {name: files.side_file(name) for name in sorted(names)}
            return cls(path, format_, content, side_files, signature)
        except (Error, OSError, ValueError):
            return None

    def key(self, arguments: Any, options: Options) -> str | None:
        digests = [_digest(data) for data in (self.content, *self.side_files.values())]
        paging.release()
        return keys.key([digests, self.signature, arguments], options)

    def source(self) -> "Source":
        if self.format == "tflite":
            from ..frontends import tflite

            return tflite.read(self.content, str(self.path), self.signature)
        from ..frontends import onnx

        return onnx.read(self.content, str(self.path), ModelFiles(None, self.side_files))


def _digest(data: memoryview) -> str:
    state = hashlib.sha256()
    for piece in paging.pieces(data):
        state.update(piece)
    return state.hexdigest()


def cached(
    path: str | os.PathLike[str],
    signature: str | None,
    arguments: Any,
    options: Options,
    read: Reader,
    on_miss: Callable[[], None],
) -> Model:
    """`read(source, *arguments)` gives a model that is yet to be compiled."""
    snapshot = Snapshot.of(Path(path), signature) if keys.is_usable(options) else None
    key = snapshot.key(arguments, options) if snapshot else None
    if snapshot and key and (record := store.read(key, _record)):
        inputs, outputs, entry = record
        with LOCK:
            found = executables.load(entry, thread_count(options.threads)) if entry else None
        if found or not entry:
            own = copy.deepcopy(arguments)  # The caller may edit them before they are read.
            origin = Origin(snapshot, key, options.threads, lambda source: read(source, *own))
            return Recalled(inputs, outputs, found, origin)
    on_miss()
    source = snapshot.source() if snapshot else path
    del snapshot
    model = read(source, *arguments)
    if key:
        model.on_compiled = partial(_remember, key, waited=False)
    model.prepare()
    if key:
        model.on_compiled = partial(_remember, key, waited=True)
    return model


def _remember(
    key: str,
    model: Model,
    executable: Executable,
    typical: Shapes,
    *,
    waited: bool,
) -> None:
    entry = executable.cache_key if isinstance(executable, Linked) else None
    if entry and keys.is_unedited():
        if waited := waited and executable.summary.is_open:
            store.write(_key_at(key, typical), entry)
        sides = model.inputs, model.outputs
        specs = [[(spec.name, spec.shape, str(spec.dtype)) for spec in side] for side in sides]
        store.write(key, [*specs, None if waited else entry])


def _record(stored: Any, file: object) -> tuple[Specs, Specs, str | None]:
    *sides, entry = stored
    inputs, outputs = (tuple(starmap(TensorSpec.of, side)) for side in sides)
    return inputs, outputs, entry


def _key_at(key: str, typical: Shapes) -> str:
    return hashlib.sha256(f"{key}{typical}".encode()).hexdigest()


@dataclass(frozen=True)
class Origin:
    snapshot: Snapshot
    key: str
    threads: int | None
    read: Reader


class Recalled(Model):
    """It keeps a copy of the files, and imports them only if it is asked for more than to run."""

    def __init__(
        self, inputs: Specs, outputs: Specs, executable: Linked | None, origin: Origin
    ) -> None:
        super().__init__(inputs, [spec.name for spec in outputs])
        self._outputs, self._executable, self._origin = outputs, executable, origin
        self._threads = origin.threads
        self._awaits_call, self._typical = executable is None, dict[str, Any]()

    def carrying(self, carry: Any) -> Self:
        """With the `carry` argument that it was found by."""
        self._carry = resolved(carry, self._input_names, self._output_names)
        return self

    @cached_property
    def _whole(self) -> "CompiledModel":
        with LOCK:
            model = self._origin.read(self._origin.snapshot.source())
        if self._typical:
            model.variants.typical = self._typical
        return model

    @property
    def outputs(self) -> Specs:
        return self._outputs

    def _look_up(self, sizes: Shapes) -> None:
        """The code for the first call's sizes. If there is none, the whole model serves."""
        narrow(self._inputs, dict(zip(self._input_names, sizes, strict=True)))
        key, typical = self._origin.key, typical_shapes(self._inputs, {}, sizes)
        with LOCK:
            if not self._awaits_call:
                return
            if entry := store.read(_key_at(key, typical), lambda record, file: str(record)):
                self._executable = executables.load(entry, thread_count(self._origin.threads))
            if self._executable is None:
                self._whole.on_compiled = partial(_remember, key, waited=True)
            else:
                self._typical = dict(zip(self._input_names, typical, strict=True))
            self._awaits_call = False

    def _own_code(self, arrays: Sequence[Array]) -> Code | None:
        """None if the call is left to the whole model, which says what is wrong if anything is."""
        sizes = shapes_of(arrays)
        if self._awaits_call:
            self._look_up(sizes)
        try:
            return self._executable.at(sizes) if self._executable else None
        except Refused:
            return None

    def _code(self, arrays: Sequence[Array]) -> Code:
        return self._own_code(arrays) or self._whole._code(arrays)

    def _runner(self, arrays: Sequence[Array]) -> Runner | None:
        return self._executable if self._own_code(arrays) else self._whole._runner(arrays)

    def _code_if_refused(self, arrays: Sequence[Array]) -> Code | None:
        return self._whole._code_if_refused(arrays)

    def profile(self, feeds: Mapping[str, ArrayLike]) -> Profile:
        with LOCK:
            from . import roofline

        if self._own_code(arrays := self._arrays(feeds)) and self._executable:
            return roofline.profile(self._executable, arrays)
        return self._whole.profile(feeds)

    def export(
        self, path: str | os.PathLike[str], name: str | None = None, *, system: str | None = None
    ) -> None:
        self._whole.export(path, name, system=system)

    def ir(self, stage: str) -> str:
        return self._whole.ir(stage)

    def save(self, path: str | os.PathLike[str], stage: str = "graph") -> None:
        self._whole.save(path, stage)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._whole.__reduce__()
