"""Other processes that share a list of jobs with this one.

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
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from ..runtime.files import scratch
from ..runtime.system import default_threads
from .cache import keys

_MOST_WORKERS = 7
_CHILD = """
import gc, importlib, json, sys
gc.disable()
sys.path[:], home, module = json.loads(sys.argv[1])
importlib.import_module(module)
importlib.import_module(home).serve()
"""


class Workers:
    """`function` must be importable. Until `start`, all jobs are left to the caller."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._stack = function, ExitStack()
        self._children: list[subprocess.Popen[bytes]] = []
        self._folder: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.kill()
        self._stack.close()

    def start(self) -> None:
        """One for each other core. They import the compiler while the caller goes on."""
        if self._children or not _is_plain_python() or not keys.is_unedited():
            return
        setup = json.dumps([list(map(str, sys.path)), __name__, self._function.__module__])
        for _ in range(min(default_threads() - 1, _MOST_WORKERS)):
            with suppress(OSError):  # Past a limit on processes, say.
                child = subprocess.Popen(
                    [sys.executable, "-P", "-c", _CHILD, setup],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                )
                self._children.append(self._stack.enter_context(child))

    def offer(self, jobs: Iterable[tuple[Any, ...]]) -> None:
        """Each job is the function's arguments."""
        if not self._children:
            return
        with suppress(OSError, pickle.PicklingError):
            folder = self._stack.enter_context(scratch())
            listed = [pickle.dumps(job) for job in jobs]
            (folder / "jobs").write_bytes(pickle.dumps((__file__, self._function, listed)))
            self._folder = folder
            for child in self._children:
                assert child.stdin is not None
                child.stdin.write(pickle.dumps(folder))

    def claim(self, number: int) -> bool:
        """Whether the caller is to run this job."""
        return self._folder is None or _claim(self._folder, number)

    def results(self) -> dict[int, Any]:
        """Wait for the workers, and give what they made, by the number of each job."""
        results: dict[int, Any] = {}
        for child in self._children:
            output, _ = child.communicate()
            with suppress(EOFError, pickle.UnpicklingError):  # It was killed.
                results |= pickle.loads(output.partition(_MARK)[2])
        return results if keys.is_unedited() else {}


# What a `sitecustomize` prints comes before this.
_MARK = b"\0stepwell results\0"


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
    folder = pickle.load(sys.stdin.buffer)
    home, function, jobs = pickle.loads((folder / "jobs").read_bytes())
    gc.freeze()
    results = {}
    for number, job in enumerate(jobs if home == __file__ else ()):
        if _claim(folder, number):
            with suppress(Exception):
                results[number] = function(*pickle.loads(job))
            gc.collect(0)
    sys.stdout.buffer.write(_MARK + pickle.dumps(results))
    sys.stdout.flush()
    os._exit(0)  # Freeing the IR would keep the parent waiting.
