"""Work in a child process, so that a crash or a hang is a failure like any other."""

import contextlib
import faulthandler
import math
import multiprocessing
import os
import signal
import time
import traceback
from dataclasses import dataclass
from typing import Any

from stepwell import Error

# A child is replaced after this many jobs, so that what it has leaked is freed.
_JOBS_FOR_A_CHILD = 400
# A job that waits for ever takes no CPU time. On a busy machine, nor does a sound one for long.
_WAITING_FACTOR = 30


@dataclass(frozen=True)
class Outcome:
    """`kind` is "passed", "wrong", "refused" or "crashed". `seconds` are those of the CPU."""

    kind: str
    fault: str = ""
    value: Any = None
    seconds: float = 0


class Isolated(contextlib.AbstractContextManager):
    """Calls `work(job)` in a fork of this process. One that dies is replaced."""

    def __init__(self, work, cpu_seconds=60, most_bytes=None):
        self._work, self._cpu_seconds, self._most_bytes = work, cpu_seconds, most_bytes
        self._child, self._jobs = None, 0

    def __call__(self, job):
        if self._child is None:
            context = multiprocessing.get_context("fork")
            self._pipe, theirs = context.Pipe()
            self._child = context.Process(target=self._serve, args=[theirs], daemon=True)
            self._child.start()
            theirs.close()
        self._pipe.send(job)
        try:
            outcome = self._pipe.recv()
        except EOFError:
            self._child.join()
            reason = signal.strsignal(abs(self._child.exitcode))
            outcome = Outcome("crashed", f"the process died: {reason}")
        self._jobs += 1
        if outcome.kind == "crashed" or self._jobs >= _JOBS_FOR_A_CHILD:
            self.__exit__()
        return outcome

    def __exit__(self, *_):
        if self._child is not None:
            self._child.kill()
            self._child.join()
            self._pipe.close()
        self._child, self._jobs = None, 0

    def _serve(self, pipe):

        import resource  # Windows has none, and its tests import this file.

        self._pipe.close()
        faulthandler.disable()  # Under pytest, it would print a stack for each crash.
        if self._most_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (self._most_bytes, self._most_bytes))
        hard_limit = resource.getrlimit(resource.RLIMIT_CPU)[1]
        with contextlib.suppress(EOFError):
            while True:
                job, kind, fault, value = pipe.recv(), "passed", "", None
                # An emulator or a compiler that the work starts inherits this limit.
                limit = math.ceil(time.process_time()) + self._cpu_seconds
                resource.setrlimit(resource.RLIMIT_CPU, (limit, hard_limit))
                signal.alarm(self._cpu_seconds * _WAITING_FACTOR)
                start = sum(os.times()[:4])
                try:
                    value = self._work(job)
                except Exception as error:
                    kinds = {WrongResult: "wrong", Error: "refused", Exception: "crashed"}
                    kind = next(kinds[each] for each in kinds if isinstance(error, each))
                    fault = traceback.format_exc(-8)
                signal.alarm(0)
                pipe.send(Outcome(kind, fault, value, sum(os.times()[:4]) - start))


class WrongResult(AssertionError):
    """The work ended, and what it gave is not right."""
