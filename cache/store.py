"""The cache's folder: files that appear whole, and leave when they have gone longest unused.

It takes no lock. A file's name decides its content, so either of two writers may win, and a reader
keeps the file that it opened. A folder that cannot be used is a cache that always misses.
"""

import contextlib
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from ..errors import require

DEFAULT_BYTES = 2 << 30
_ENTRY, _DRAFT = ".stepwell-entry", ".stepwell-draft"
# Small entries count as this much, which bounds their number too.
_LEAST_BYTES = 256 << 10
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
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("stepwell")


def read(key: str, decode: Callable[[Any, BinaryIO], _Result]) -> _Result | None:
    """What `decode` makes of an entry's record and the rest of its file, which it must check."""
    with contextlib.suppress(OSError, Damaged):
        path = folder() / f"{key}{_ENTRY}"
        with path.open("rb") as file:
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
    text, home = f"{json.dumps(record)}\n".encode(), folder()
    parts = [memoryview(_checksum(key, text)), memoryview(text), *blocks]
    room = capacity() - sum(part.nbytes for part in parts)
    if room < 0:
        return
    with contextlib.suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        # Closing the draft deletes it, as it should on any failure. After the move it is not found.
        with tempfile.NamedTemporaryFile(suffix=_DRAFT, dir=home) as draft:
            draft.writelines(parts)
            draft.flush()
            _shrink(home, room)
            Path(draft.name).replace(home / f"{key}{_ENTRY}")


def _checksum(key: str, text: bytes) -> bytes:
    return f"{hashlib.sha256(key.encode() + text).hexdigest()}\n".encode()


def _shrink(home: Path, room: int) -> None:
    """Keep the latest entries that fit. Files that are not ours are left alone."""
    entries = []
    for path in home.iterdir():
        with contextlib.suppress(OSError):  # Another process may be removing it too.
            status = path.stat()
            if path.suffix == _ENTRY:
                entries.append((status.st_mtime_ns, max(status.st_size, _LEAST_BYTES), path))
            elif path.suffix == _DRAFT and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()
