"""The file of an exported library: what it says of itself, and whether it is whole."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..errors import Error, require
from ..limits import MAX_RANK
from . import paging
from .abi import CARRY_FORMAT, FLOW_FORMAT, OPEN_FORMAT
from .binary import Binary
from .carry import Carried
from .feeds import Shape
from .formats import MAGIC_BYTES, format_of
from .hosts import HOST, PrivateFile
from .inventory import Inventory

NEWEST_FORMAT = CARRY_FORMAT
_HEAD = rb'\{"format": "stepwell", "format_version": '
_MANIFEST = re.compile(_HEAD + rb"(?:(?!" + _HEAD + rb")[^\0])*+")
_CHECKSUM_KEY, _UNSEALED = b'"checksum": "', "unsealed"
_DAMAGED = "its manifest is damaged. Copy or export it again."


@dataclass(frozen=True)
class Port:
    name: str
    shape: Shape
    dtype: str


class Image:
    """The bytes of a library for any CPU and system. Raises `Error` unless ours, and undamaged.

    With a `file`, they are that file's, which stays open for the block of `opened`.
    """

    def __init__(self, data: bytes | memoryview, file: PrivateFile | None = None) -> None:
        binary = _binary(data)
        self.data, self.file, self.architecture = data, file, binary.architecture
        text, manifest = _manifest(binary, data)
        advice = "Export a .so, .dll or .dylib file."
        if manifest.get("system") == "bare-metal":
            advice = "It is for firmware. Give the model itself, with --target."
        require(binary.is_library, f"it is not linked as a shared library. {advice}")
        self.system = str(manifest.get("system", binary.SYSTEM))
        weights = [span.size for span in binary.spans() if binary.holds_weights(span)]
        self.weight_bytes = sum(weights) if weights else None
        try:
            version = int(manifest["format_version"])
            require(
                version <= NEWEST_FORMAT,
                f"it has format {version}, and this version reads up to {NEWEST_FORMAT}. "
                "Upgrade Stepwell.",
            )
            self.target, self.features = str(manifest["target"]), frozenset(manifest["features"])
            base = int(manifest["base_version"]) if version == CARRY_FORMAT else version
            self.is_measured, self.has_flow = base >= OPEN_FORMAT, base == FLOW_FORMAT
            self.inputs = _ports(manifest["inputs"], self.is_measured)
            self.outputs = _ports(manifest["outputs"], self.is_measured)
            self.carried = tuple(map(self._carried, manifest.get("carry", ())))
            self.inventory = Inventory.of(manifest.get("inventory"))
            self.metadata: dict[str, str] = dict(manifest.get("metadata", {}))
            self.prefix: str = manifest["name"]
            names = [port.name for port in (*self.inputs, *self.outputs)]
            texts = [*names, *self.features, *self.metadata, *self.metadata.values()]
            require(all(isinstance(each, str) for each in texts), _DAMAGED)
            require(re.fullmatch(r"\w+", self.prefix, re.ASCII), _DAMAGED)
        except (LookupError, TypeError, ValueError, OverflowError):
            raise Error(_DAMAGED) from None
        if (checksum := manifest.get("checksum", _UNSEALED)) != _UNSEALED:
            require(
                checksum == _checksum(binary, data, _slot(text)),
                "its code or weights have changed since it was exported. Copy or export it again.",
            )

    def require_system(self, system: str, place: str) -> None:
        """Refuse unless this system, which is that of `place`, can load the library.

        musl loads what was linked against glibc, as far as it has the same functions.
        """
        require(
            self.system == system or (self.system, system) == ("linux", "musl"),
            f"it is a library for {self.system} on {self.architecture}, and {place} runs {system}. "
            f'Export the model with system="{system}", or `--system {system}`.',
        )

    def _carried(self, entry: list[Any]) -> Carried:
        each = Carried.of(*entry)
        given, taken = self.outputs[each.output], self.inputs[each.input]
        require((given.dtype, len(given.shape)) == (taken.dtype, len(taken.shape)), _DAMAGED)
        require(each.store is None or each.store.fits(given.shape), _DAMAGED)
        return each


def _binary(data: bytes | memoryview) -> Binary:
    require(len(data) >= MAGIC_BYTES, "the file is empty or cut short. Copy or export it again.")
    if (reader := format_of(data)) is None:
        raise Error("it is not a shared library. For a model, use `compile`.")
    return reader(data)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Image]:
    """The image of a file. An error in the block names the file too."""
    try:
        with ExitStack() as stack:
            try:
                image = _read(Path(path), stack)
            except OSError as error:
                raise Error(f"cannot be read: {error.strerror}") from None
            except MemoryError:
                raise Error("cannot be read: there is not enough memory") from None
            yield image
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _read(path: Path, stack: ExitStack) -> Image:
    """A large library goes straight to the file that it is loaded from, and so is held once."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size <= paging.HELD_BYTES:
            return Image(file.read())
        copy = stack.enter_context(HOST.private_file(file))
    return Image(paging.mapped(copy.descriptor, os.fstat(copy.descriptor).st_size), copy)


def seal(path: Path) -> None:
    """Write the checksum of a library that has just been linked into its manifest."""
    with path.open("r+b") as file:
        for offset, new in _sealing(file).items():
            file.seek(offset)
            file.write(new)


def _sealing(file: BinaryIO) -> dict[int, bytes]:
    size = os.fstat(file.fileno()).st_size
    data = paging.mapped(file.fileno(), size) if size > paging.HELD_BYTES else file.read()
    try:
        binary = _binary(data)
        slot = _slot(_manifest(binary, data)[0])
    except Error:  # A user's compiler may link for a system whose files `load` never reads.
        return {}
    return binary.patches(slot, _checksum(binary, data, slot).encode())


def _slot(manifest: re.Match[bytes]) -> int:
    """Where in the file the checksum's digits are."""
    return manifest.start() + manifest[0].rfind(_CHECKSUM_KEY) + len(_CHECKSUM_KEY)


def _checksum(binary: Binary, data: bytes | memoryview, slot: int) -> str:
    """The CRC-32 of all that is loaded but its own digits. It is part of the stored format."""
    numbers = [str(number) for row in binary.placements() for number in row]
    checksum, view = zlib.crc32(" ".join(numbers).encode()), memoryview(data)
    for span in binary.spans():
        start, end = span.offset, span.offset + span.size
        if start <= slot < end:
            checksum, start = zlib.crc32(view[start:slot], checksum), slot + len(_UNSEALED)
        for piece in paging.pieces(view[start:end]):
            checksum = zlib.crc32(piece, checksum)
    return f"{checksum:08x}"


def _manifest(binary: Binary, data: bytes | memoryview) -> tuple[re.Match[bytes], dict[str, Any]]:
    """The one C string that is a manifest from end to end.

    A model's weights may hold any bytes, so their section is passed over. Its names may be any
    text, but the messages that quote them go on with words that are not JSON.
    """
    spans = [span for span in binary.spans() if not binary.holds_weights(span)]
    texts = [m for s in spans for m in _MANIFEST.finditer(data, s.offset, s.offset + s.size)]
    require(texts, "it is a library, but not one that Stepwell exported, or it is damaged")
    found = []
    for text in texts:
        with suppress(ValueError, RecursionError):
            if data[text.end() : text.end() + 1] == b"\0":
                found.append((text, json.loads(text[0])))
    require(found, _DAMAGED)
    require(len(found) == 1, f"it holds {len(found)} models. Export each to a library of its own.")
    return found[0]


def _ports(entries: list[dict[str, Any]], is_open: bool) -> tuple[Port, ...]:
    def extent(given: Any) -> int | str | None:
        return given if is_open and isinstance(given, str | None) else int(given)

    require(all(len(entry["shape"]) <= MAX_RANK for entry in entries), _DAMAGED)
    return tuple(
        Port(entry["name"], tuple(map(extent, entry["shape"])), np.dtype(entry["dtype"]).name)
        for entry in entries
    )
