"""Child processes that take a list of jobs off this one.

xDSL and LLVM each keep to one core, so only processes compile in parallel. One plain child imports
Stepwell alone, and forks the others once the jobs are there. `multiprocessing` would run the user's
script again, and refuses to start in a daemonic process; and a fork of the user's own process may
inherit a lock that one of its threads holds.

A process takes a job by making a file of that number, which only one can do. No worker is relied
on: a job that one fails at has no result, and the caller then runs it, and meets any error itself.
"""

import gc
import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..runtime.files import scratch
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
        self._child: subprocess.Popen[bytes] | None = None
        self._folder: Path | None = None

    def start(self) -> None:
        """The child imports the compiler while the caller goes on."""
        if self._child or default_threads() < 2 or not _is_plain_python() or not keys.is_unedited():
            return
        with suppress(OSError):  # Past a limit on processes, say.
            # Both ends stay open here, so that writing to a dead child raises no SIGPIPE.
            reading, self._door = os.pipe()
            self._stack.callback(os.close, reading)
            self._stack.callback(os.close, self._door)
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", _CHILD, json.dumps(import_path())],
                stdin=reading,
                stdout=subprocess.PIPE,  # It closes when the last worker ends.
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                process_group=0,
            )
            self._stack.enter_context(self._child)

    def stop(self) -> None:
        child, self._child, self._folder = self._child, None, None
        with self._stack:
            if child is not None:
                _end_group(child)

    def offer(self, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> None:
        """Each job is the function's arguments. There is a worker for each core."""
        if self._child is None:
            return
        with suppress(OSError, pickle.PicklingError):
            folder = self._stack.enter_context(scratch())
            listed = [pickle.dumps(job) for job in jobs]
            count = min(default_threads(), len(listed), _MOST_WORKERS)
            (folder / "jobs").write_bytes(pickle.dumps((__file__, function, listed, count)))
            self._folder = folder
            os.write(self._door, pickle.dumps(folder))

    def claim(self, number: int) -> bool:
        """Whether the caller is to run this job."""
        return self._folder is None or _claim(self._folder, number)

    def results(self, on_progress: Callable[[int], None]) -> dict[int, Any]:
        """What the workers made, by the job's number. Until then, tell how many jobs are taken."""
        results: dict[int, Any] = {}
        if self._child is None or self._folder is None:
            return results
        while self._child.returncode is None:
            on_progress(len(list(self._folder.glob("*.taken"))))
            with suppress(subprocess.TimeoutExpired):
                self._child.communicate(timeout=_POLL_SECONDS)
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


def _end_group(child: subprocess.Popen[bytes]) -> None:
    if child.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    # A container's first process inherits the forks of a child that was killed.
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-child.pid, 0)


def _is_plain_python() -> bool:
    """In a frozen program or an embedding server, `sys.executable` would start that again."""
    return not hasattr(sys, "frozen") and Path(sys.executable or "").name.startswith("python")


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
    home, function, jobs, count = pickle.loads((folder / "jobs").read_bytes())
    if home != __file__:  # It has found another installation.
        return
    forks = []
    with suppress(OSError):
        for _ in range(count - 1):
            forks.append(os.fork())
            if forks[-1] == 0:
                forks.clear()
                break
    try:
        _work(folder, function, jobs)
    finally:
        for fork in forks:
            with suppress(ChildProcessError):  # SIGCHLD may be ignored.
                os.waitpid(fork, 0)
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
