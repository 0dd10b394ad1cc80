"""Child processes that take a list of jobs off this one.

xDSL and LLVM each keep to one core, so only processes compile in parallel. They are plain children
that run Stepwell alone. `multiprocessing` would run the user's script again, and refuses to start
in a daemonic process; a bare `fork` may inherit a lock that one of the user's threads holds.

A process takes a job by making a file of that number, which only one can do. No worker is relied
on: a job that one fails at has no result, and the caller then runs it, and meets any error itself.
"""

import gc
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..runtime.files import scratch
from ..runtime.system import default_threads, import_path
from .cache import keys

_MOST_WORKERS = 8
_POLL_SECONDS = 0.25
# About 100 MB of IR. Freeing it takes an eighth of the time, and most workers end before this.
_OBJECTS_BETWEEN_COLLECTIONS = 700_000
_CHILD = f"""
import gc, json, sys
gc.disable()
sys.path[:] = json.loads(sys.argv[1])
import {__name__}, {__package__}.kernels
{__name__}.serve()
"""
# What a `sitecustomize` prints comes before this.
_MARK = b"\0results\0"


class Workers:
    """They serve one list of jobs. Until `start`, all jobs are left to the caller."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._children: list[subprocess.Popen[bytes]] = []
        self._doors: list[int] = []
        self._folder: Path | None = None

    def start(self) -> None:
        """One for each core. They import the compiler while the caller goes on."""
        count = min(default_threads(), _MOST_WORKERS)
        if self._children or count < 2 or not _is_plain_python() or not keys.is_unedited():
            return
        command = [sys.executable, "-P", "-c", _CHILD, json.dumps(import_path())]
        for _ in range(count):
            with suppress(OSError):  # Past a limit on processes, say.
                # Both ends stay open here, so that writing to a dead child raises no SIGPIPE.
                reading, writing = os.pipe()
                self._stack.callback(os.close, reading)
                self._stack.callback(os.close, writing)
                child = subprocess.Popen(
                    command,
                    stdin=reading,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                )
                self._children.append(self._stack.enter_context(child))
                self._doors.append(writing)

    def stop(self) -> None:
        for child in self._children:
            child.kill()
        self._children, self._doors, self._folder = [], [], None
        self._stack.close()

    def offer(self, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> None:
        """Each job is the function's arguments."""
        if not self._children:
            return
        with suppress(OSError, pickle.PicklingError):
            folder = self._stack.enter_context(scratch())
            listed = [pickle.dumps(job) for job in jobs]
            (folder / "jobs").write_bytes(pickle.dumps((__file__, function, listed)))
            self._folder = folder
            for door in self._doors:
                os.write(door, pickle.dumps(folder))

    def claim(self, number: int) -> bool:
        """Whether the caller is to run this job."""
        return self._folder is None or _claim(self._folder, number)

    def results(self, on_progress: Callable[[int], None]) -> dict[int, Any]:
        """What the workers made, by the job's number. Until then, tell how many jobs are taken."""
        results: dict[int, Any] = {}
        for child in self._children:
            output = None
            while output is None:
                with suppress(OSError):
                    on_progress(len(os.listdir(self._folder)) - 1)  # noqa: PTH208
                with suppress(subprocess.TimeoutExpired):
                    output, _ = child.communicate(timeout=_POLL_SECONDS)
            with suppress(EOFError, pickle.UnpicklingError):  # It was killed.
                results |= pickle.loads(output.partition(_MARK)[2])
        return results if keys.is_unedited() else {}


_current: list[Workers] = []


@contextmanager
def shared() -> Iterator[Workers]:
    """Those of the compile in progress, which holds `LOCK`. They end with the outermost block."""
    if _current:
        yield _current[0]
        return
    _current.append(workers := Workers())
    try:
        yield workers
    finally:
        _current.clear()
        workers.stop()


def _is_plain_python() -> bool:
    """In a frozen program or an embedding server, `sys.executable` would start that again."""
    return not hasattr(sys, "frozen") and Path(sys.executable or "").name.startswith("python")


def _claim(folder: Path, number: int) -> bool:
    try:
        (folder / str(number)).touch(exist_ok=False)
    except OSError:
        return False
    return True


def serve() -> None:
    """A worker's life. If its parent dies first, it meets the end of its input, or of the jobs."""
    gc.freeze()
    folder = pickle.load(sys.stdin.buffer)
    home, function, jobs = pickle.loads((folder / "jobs").read_bytes())
    results = {}
    for number, job in enumerate(jobs if home == __file__ else ()):
        if _claim(folder, number):
            with suppress(Exception):
                results[number] = function(*pickle.loads(job))
            if gc.get_count()[0] > _OBJECTS_BETWEEN_COLLECTIONS:
                gc.collect(0)
    sys.stdout.buffer.write(_MARK + pickle.dumps(results))
    sys.stdout.flush()
    os._exit(0)  # Freeing the IR would keep the parent waiting.
