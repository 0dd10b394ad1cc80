"""The files of an ONNX model, each read once. What becomes of them afterwards changes nothing.

The cache uses this too, so it imports neither xDSL nor onnx.
"""

import contextlib
import io
import os
from pathlib import Path
from typing import IO

from ..errors import Error
from ..runtime import paging
from ..runtime.files import note_input

# However large the model, a smaller piece is not worth a file.
_LEAST_SPILLED_BYTES = 256 << 10


class ModelFiles:
    """`path` is the model's file, beside which its side files lie. Without it, no more are read."""

    def __init__(self, path: Path | None, side_files: dict[str, memoryview] | None = None) -> None:
        self.path, self.side_files = path, dict(side_files or {})
        self._held_bytes = 0

    def read(self, file: Path) -> memoryview:
        note_input(file)
        with file.open("rb") as stream:
            return self._copy(stream, os.fstat(stream.fileno()).st_size)

    def kept(self, data: bytes) -> memoryview:
        """Bytes that were taken out of one of the files."""
        return self._copy(io.BytesIO(data), len(data))

    def _copy(self, stream: IO[bytes], size: int) -> memoryview:
        if size >= _LEAST_SPILLED_BYTES and self._held_bytes + size > paging.HELD_BYTES:
            with contextlib.suppress(OSError):  # The temporary folder may be full, or read-only.
                return paging.spilled(stream)
            stream.seek(0)
        self._held_bytes += size
        return memoryview(stream.read())

    def side_file(self, location: str) -> memoryview:
        if location not in self.side_files:
            file = _located(location, self.path)
            try:
                self.side_files[location] = self.read(file)
            except OSError as error:
                raise Error(f"cannot read {file}: {error.strerror}") from None
            except MemoryError:
                raise Error(
                    f"{file} fits neither in the temporary folder nor in memory. "
                    "Set TMPDIR to a folder with more room."
                ) from None
        return self.side_files[location]


def _located(location: str, path: Path | None) -> Path:
    """A file inside the model's folder, or inside one that the model's own link leads to."""
    if path is None:
        raise Error(
            f'its values are in the side file "{location}", which only the model\'s path can '
            'locate. Write: stepwell.compile("path/to/model.onnx")'
        )
    folders = folders_of(path)
    for folder in folders:
        named = folder / location
        # To resolve a path on another machine's share, Windows would log in there.
        is_elsewhere = named.drive != folder.drive
        # `resolve` raises on a loop of links.
        file = named if is_elsewhere else Path(os.path.realpath(named))
        if not any(file.is_relative_to(allowed) for allowed in [*folders, *_blobs_for(named)]):
            raise Error(
                f'its side file "{location}" lies outside the model\'s folder, so it is not read. '
                "Save the model again with its side file beside it."
            )
        if os.path.isfile(file):  # noqa: PTH113  This one never raises.
            return file
    raise Error(f'its side file "{location}" is missing. Put it in {folders[0]}.')


def folders_of(path: Path) -> list[Path]:
    """The folder of a file, and of each link on the way to it."""
    folders = [path.parent.resolve()]
    while path.is_symlink():
        path = folders[-1] / path.readlink()
        folders.append(path.parent.resolve())
    return folders


def _blobs_for(named: Path) -> list[Path]:
    """Where Hugging Face's cache may keep the contents of a file in one of its snapshots.

    CACHE/models--NAME/snapshots/REVISION/FILE is a link into CACHE/models--NAME/blobs, and from
    there a large file's leads on into CACHE/blobs, which all repositories share.
    """
    for folder in Path(os.path.normpath(named)).parents:
        if folder.name == "snapshots" and "--" in folder.parent.name:
            return [folder.parent / "blobs", folder.parent.parent / "blobs"]
    return []
