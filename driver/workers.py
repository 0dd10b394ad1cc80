"""Child processes that take a list of jobs off this one.

xDSL and LLVM each keep to one core, so only processes compile in parallel. One plain child imports
Stepwell alone, and forks the others once the jobs are there; where it cannot fork, each worker is
such a child. `multiprocessing` would run the user's script again, and refuses to start in a
daemonic process; and a fork of the user's own process may inherit a lock that a thread holds.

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
from ..runtime.hosts import HOST
from ..runtime.system import default_threads, import_path
from .cache import keys

# Workers start at the first sign that a compile will outlast their imports: the size of the model's
# file, the ops of its graph, or the kernels that no cache holds.
WORTH_BYTES = 2 << 20
WORTH_OPS = 80
WORTH_KERNELS = 12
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


class Workers:
    """They serve one list of jobs. Until `start`, all jobs are left to the caller."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._children: list[subprocess.Popen[bytes]] = []
        self._doors: list[int] = []
        self._folder: Path | None = None

    def start(self) -> None:
        """The children import the compiler while the caller goes on."""
        if self._children or _count() < 2 or not _is_plain_python() or not keys.is_unedited():
            return
        with suppress(OSError):  # Past a limit on processes, say.
            for _ in range(1 if HOST.can_fork else _count()):
                self._start_child()

    def _start_child(self) -> None:
        # Both ends stay open here, so that writing to a dead child raises no SIGPIPE.
        reading, door = os.pipe()
        self._stack.callback(os.close, reading)
        self._stack.callback(os.close, door)
        python, variables = HOST.python()
        child = subprocess.Popen(
            [python, "-P", "-c", _CHILD, json.dumps(import_path())],
            stdin=reading,
            stdout=subprocess.PIPE,  # It closes when the last of its forks ends.
            stderr=subprocess.DEVNULL,
            env=os.environ | variables | {"OPENBLAS_NUM_THREADS": "1"},
            **HOST.detached,
        )
        self._children.append(self._stack.enter_context(child))
        self._doors.append(door)

    def stop(self) -> None:
        children, self._children, self._doors, self._folder = self._children, [], [], None
        with self._stack:
            for child in children:
                HOST.end(child)

    def offer(self, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> None:
        """Each job is the function's arguments. There is a worker for each core."""
        if not self._children:
            return
        with suppress(OSError, pickle.PicklingError):
            folder = self._stack.enter_context(scratch())
            listed = [pickle.dumps(job) for job in jobs]
            fork_count = min(_count(), len(listed)) - 1 if HOST.can_fork else 0
            (folder / "jobs").write_bytes(pickle.dumps((__file__, function, listed, fork_count)))
            self._folder = folder
            for door in self._doors:
                os.write(door, pickle.dumps(folder))

    def claim(self, number: int) -> bool:
        """Whether the caller is to run this job."""
        return self._folder is None or _claim(self._folder, number)

    def results(self, on_progress: Callable[[int], None]) -> dict[int, Any]:
        """What the workers made, by the job's number. Until then, tell how many jobs are taken."""
        results: dict[int, Any] = {}
        if self._folder is None:
            return results
        for child in self._children:
            while child.returncode is None:
                on_progress(len(list(self._folder.glob("*.taken"))))
                with suppress(subprocess.TimeoutExpired):
                    child.communicate(timeout=_POLL_SECONDS)
        for path in self._folder.glob("*.results"):
            with suppress(OSError, EOFError, pickle.UnpicklingError):  # Its writer was cut short.
                results |= pickle.loads(path.read_bytes())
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


def _count() -> int:
    return min(default_threads(), _MOST_WORKERS)


def _is_plain_python() -> bool:
    """In a frozen program or an embedding server, `sys.executable` would start that again."""
    program = Path(sys.executable or "").name.lower()
    return not hasattr(sys, "frozen") and program.startswith("python")


def _claim(folder: Path, number: int) -> bool:
    try:
        (folder / f"{number}.taken").touch(exist_ok=False)
    except OSError:
        return False
    return True


def serve() -> None:
    """The child's life. If its parent dies first, it meets the end of its input, or of the jobs."""
    gc.freeze()
    folder = pickle.load(sys.stdin.buffer)
    home, function, jobs, fork_count = pickle.loads((folder / "jobs").read_bytes())
    if home != __file__:  # It has found another installation.
        return
    try:
        with HOST.forked(fork_count):
            _work(folder, function, jobs)
    finally:
        os._exit(0)  # Freeing the IR would keep the parent waiting.


def _work(folder: Path, function: Callable[..., Any], jobs: list[bytes]) -> None:
    results = {}
    for number, job in enumerate(jobs):
        if _claim(folder, number):
            with suppress(Exception):
                results[number] = function(*pickle.loads(job))
            if gc.get_count()[0] > _OBJECTS_BETWEEN_COLLECTIONS:
                gc.collect(0)
    (folder / f"{os.getpid()}.results").write_bytes(pickle.dumps(results))
