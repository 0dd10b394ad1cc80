"""The cache's folder: files that appear whole, and leave when they have gone longest unused.

It takes no lock. A file's name decides its content, so either of two writers may win, and a reader
keeps the file that it opened. A folder that cannot be used is a cache that always misses.

Entries are code that will be run. A checksum shows damage, but anyone can forge it, so an entry
is trusted only if no other user could have written it.
"""

import contextlib
import hashlib
import json
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from ...errors import Error, require
from ...runtime.hosts import HOST

DEFAULT_BYTES = 2 << 30
# What compiles faster than this is not stored.
WORTH_STORING_SECONDS = 0.25
MODEL, KERNEL, _DRAFT = ".stepwell-entry", ".stepwell-kernel", ".stepwell-draft"
# Small entries count as this much, which bounds their number too.
_LEAST_BYTES = {MODEL: 256 << 10, KERNEL: 64 << 10}
# A draft this old was left by a process that was killed.
_ABANDONED_SECONDS = 3600

_Result = TypeVar("_Result")


class Damaged(Exception):
    """An entry is not as it was written."""


def capacity() -> int:
    """How many bytes the folder may hold. 0 turns the cache off."""
    text = os.environ.get("STEPWELL_CACHE_BYTES") or str(DEFAULT_BYTES)
    require(text.isdecimal(), f"STEPWELL_CACHE_BYTES must be a whole number, not {text!r}")
    return int(text)


def folder() -> Path:
    if chosen := os.environ.get("STEPWELL_CACHE_DIR"):
        try:
            return Path(chosen).expanduser()
        except RuntimeError:
            raise Error(f"STEPWELL_CACHE_DIR is {chosen!r}, but there is no such home") from None
    import platformdirs

    return platformdirs.user_cache_path("stepwell", appauthor=False)


def _trusted_folder() -> Path:
    """Raises `OSError` if it is missing, or is not to be trusted."""
    home = folder()
    if not HOST.is_private(home, home.stat()):
        message = (
            f"the cache in {home} is not used, since another user may write there. "
            f"{HOST.privacy_advice}, or set STEPWELL_CACHE_DIR to a folder of your own."
        )
        warnings.warn(message, stacklevel=1)
        raise PermissionError(message)
    return home


def read(key: str, decode: Callable[[Any, BinaryIO], _Result], kind: str = MODEL) -> _Result | None:
    """What `decode` makes of an entry's record and the rest of its file, which it must check."""
    with contextlib.suppress(OSError, Damaged):
        path = _trusted_folder() / f"{key}{kind}"
        with path.open("rb") as file:
            if not HOST.is_private(path, os.fstat(file.fileno())):
                return None
            checksum, text = file.readline(), file.readline()
            if checksum != _checksum(key, text):
                raise Damaged
            result = decode(json.loads(text), file)
        with contextlib.suppress(OSError):  # A read-only cache still serves.
            os.utime(path)
        return result
    return None


def write(key: str, record: Any, blocks: Iterable[memoryview] = ()) -> None:
    """Store a record as JSON, and these bytes after it."""
    _write({f"{key}{MODEL}": [*_head(key, record), *blocks]})


def write_kernels(records: Mapping[str, Any]) -> None:
    """Store many small records, with one look over the folder."""
    _write({f"{key}{KERNEL}": _head(key, record) for key, record in records.items()})


def _head(key: str, record: Any) -> list[memoryview]:
    text = f"{json.dumps(record)}\n".encode()
    return [memoryview(_checksum(key, text)), memoryview(text)]


def _write(entries: Mapping[str, list[memoryview]]) -> None:
    room = capacity() - sum(part.nbytes for parts in entries.values() for part in parts)
    if room < 0:
        return
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        home = _trusted_folder()
        for number, (name, parts) in enumerate(entries.items()):
            descriptor, draft = tempfile.mkstemp(_DRAFT, dir=home)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.writelines(parts)
                if number == 0:  # Only once the disk has shown that it takes the entry.
                    _shrink(home, room)
                # Windows replaces no file that is being read. That one has this content, then.
                with contextlib.suppress(PermissionError):
                    Path(draft).replace(home / name)
            finally:
                Path(draft).unlink(missing_ok=True)


def _checksum(key: str, text: bytes) -> bytes:
    return f"{hashlib.sha256(key.encode() + text).hexdigest()}\n".encode()


def _shrink(home: Path, room: int) -> None:
    """Keep the latest entries that fit. Files that are not ours are left alone."""
    entries = []
    for path in home.iterdir():
        with contextlib.suppress(OSError):  # Another process may be removing it too.
            status = path.stat()
            if path.suffix in _LEAST_BYTES:
                size = max(status.st_size, _LEAST_BYTES[path.suffix])
                entries.append((status.st_mtime_ns, size, path))
            elif path.suffix == _DRAFT and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()
