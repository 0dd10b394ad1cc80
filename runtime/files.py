"""Writing files so that none is lost, and a failure or a signal leaves nothing half written."""

import ctypes
import functools
import os
import shutil
import signal
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from ..errors import Error, require
from ..locks import IMPORTING
from .hosts import HOST

_PREFIX = ".stepwell-"
_DESCRIPTORS = ("/dev/std", "/dev/fd/", "/proc/self/fd/")
# The command in progress has read these. Outside a command, it is None.
_inputs: ContextVar[set[Path] | None] = ContextVar("inputs", default=None)


def is_stream(path: Path) -> bool:
    """Whether the path is a device, a pipe or an open descriptor, which is never replaced."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or str(path).startswith(_DESCRIPTORS)


def is_stored(path: object) -> bool:
    """Whether this is the path of a file in some folder, as `/proc/self/fd/3` need not be."""
    with suppress(OSError, ValueError):
        return isinstance(path, str | os.PathLike) and Path(os.path.realpath(path)).is_file()
    return False


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """Inside, `staged` refuses to replace a file that was given to `note_input`."""
    token = _inputs.set(set(_inputs.get() or ()))
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: Path) -> None:
    """Whatever reads a user's file calls this."""
    if (inputs := _inputs.get()) is not None:
        inputs.add(path)


def require_replaceable(path: Path) -> None:
    """`staged` checks this too. Call it first to refuse before long work."""
    with reporting(path):
        require(not path.is_dir(), f"cannot write {path}: it is a folder")
        for source in sorted(_inputs.get() or ()):
            if path.is_file() and is_stored(source) and path.samefile(source):
                advice = "Name another output."
                raise Error(f"cannot write {path}: this command reads {source}. {advice}")


def require_writable(path: Path) -> None:
    """As `require_replaceable`, and its folder must exist."""
    require_replaceable(path)
    require(path.parent.is_dir(), f"cannot write {path}: there is no folder {path.parent}")


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """What the system refuses inside is an `Error` about writing this file."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


@dataclass(frozen=True)
class Companion:
    """A kind of file that goes beside an output. Nobody named it, so only ours is replaced."""

    noun: str
    beside: Callable[[Path], Path]
    is_ours: Callable[[Path], bool]

    def places(self, output: Path, needed: Sequence[Path]) -> list[Path]:
        """Those that are needed, and ours that would go stale where a symlinked output leads."""
        with reporting(output):
            further = map(self.beside, _led_to(output))
            stale = [place for place in further if place.is_file() and self.is_ours(place)]
        distinct = {os.path.realpath(place): place for place in (*stale, *needed)}
        for place in distinct.values():
            with reporting(place):
                require(
                    not place.is_file() or self.is_ours(place),
                    f"cannot write {output}: its {self.noun} would replace {place}, which Stepwell "
                    "did not write. Move that file, or name another output.",
                )
        return list(distinct.values())


def _led_to(path: Path) -> Iterator[Path]:
    """Each further link on the way from a symlink, and then its file."""
    with suppress(FileNotFoundError):
        path.stat()  # This refuses a loop.
    while path.is_symlink():
        yield (path := path.parent / path.readlink())


@contextmanager
def staged(*paths: Path) -> Iterator[list[Path]]:
    """Give a temporary path for each of these; then put all in place, or on any failure none.

    A file that is replaced keeps its mode and owner, and a symlink leads to the new file. The
    temporary paths are beside the outputs, so the body should do no more than write them.
    """
    for path in paths:
        require_replaceable(path)
    with reporting(paths[-1]), ExitStack() as folders:
        drafts, moves = [], {}
        for path in paths:
            with suppress(FileNotFoundError):
                path.stat()  # Follow no link that the kernel would not.
            place = None if is_stream(path) else Path(os.path.realpath(path))
            drafts.append(folders.enter_context(scratch(place and place.parent)) / path.name)
            if place:
                moves[drafts[-1]] = place
        yield drafts
        # Streams go first, since what is sent to one cannot be taken back.
        for draft, path in zip(drafts, paths, strict=True):
            if draft not in moves:
                with draft.open("rb") as source, path.open("ab") as stream:
                    shutil.copyfileobj(source, stream)
        _move_together(moves)


def _move_together(moves: Mapping[Path, Path]) -> None:
    with ExitStack() as undoing:
        for draft, place in moves.items():
            if place.exists():
                HOST.copy_permissions(place, draft)
                old = Path(tempfile.mkdtemp(dir=draft.parent), place.name)
                with suppress(OSError):  # Some file systems have no hard links.
                    HOST.back_up(place, old)
                    undoing.callback(_restore, old, draft, place)
            else:
                undoing.callback(place.unlink, missing_ok=True)
            HOST.replace(draft, place)
        undoing.pop_all()


def _restore(old: Path, draft: Path, place: Path) -> None:
    if not draft.exists():  # Else it is this move that failed.
        HOST.replace(old, place)


class TemporaryFolder:
    """A private folder among the system's, or one for drafts. It goes when dropped, or at exit.

    Only the process that made it removes it. After a fork, the parent may still be using it.
    """

    def __init__(self, parent: Path | None = None) -> None:
        with IMPORTING:  # At its first use, `tempfile` holds a lock that a fork would copy.
            if parent is None:
                self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
            else:
                self.path = HOST.draft_folder(parent, _PREFIX)
        self.remove = functools.partial(_remove, self.path, os.getpid())
        weakref.finalize(self, self.remove)


def _remove(folder: Path, maker: int) -> None:
    if os.getpid() == maker:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """A `TemporaryFolder` for this block. On the main thread, it is removed even after SIGTERM."""
    with _unwound_by_signals():
        folder = TemporaryFolder(parent)
        try:
            yield folder.path
        finally:
            try:
                folder.remove()
            finally:  # A signal may have cut that short.
                folder.remove()


@contextmanager
def _unwound_by_signals() -> Iterator[None]:
    """A signal that would end the process at once leaves this block first, and then ends it."""
    caught: list[int] = []

    def unwind(number: int, frame: object) -> None:
        caught.append(number)
        if len(caught) == 1:
            raise SystemExit(128 + number)

    # Only the main thread may set a handler. `signal.getsignal` would miss one that C code set.
    numbers = HOST.ending_signals
    is_main = threading.current_thread() is threading.main_thread()
    fatal = [n for n in numbers if is_main and not ctypes.pythonapi.PyOS_getsig(int(n))]
    try:
        for number in fatal:
            signal.signal(number, unwind)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if caught:
            signal.raise_signal(caught[0])
