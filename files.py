"""Writing files so that a failure or Ctrl-C leaves nothing half written."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import Error, require


def is_stream(path: Path) -> bool:
    """Whether the path is a device or a pipe, which is written to and never replaced."""
    return path.is_char_device() or path.is_fifo() or str(path).startswith(("/dev/std", "/dev/fd/"))


@contextmanager
def staged(*paths: Path) -> Iterator[list[Path]]:
    """Give a temporary path for each of these, which share a folder; then move all into place.

    If the body fails, nothing is left behind. It may put other files beside the temporary ones.
    """
    try:
        for path in paths:
            require(not path.is_dir(), f"cannot write {path}: it is a folder")
        folder_of = None if is_stream(paths[-1]) else paths[0].parent
        with tempfile.TemporaryDirectory(prefix=".stepwell-", dir=folder_of) as folder:
            drafts = [Path(folder, path.name) for path in paths]
            yield drafts
            for draft, path in zip(drafts, paths, strict=True):
                if is_stream(path):
                    path.write_bytes(draft.read_bytes())
                else:
                    draft.replace(path)
    except OSError as error:
        raise Error(f"cannot write {paths[-1]}: {error.strerror}") from None
