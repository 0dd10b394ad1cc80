"""A compiled model that can be run."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident, main_thread
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Error
from .summary import Summary
from .system import allocate

Arrays = Sequence[NDArray[Any]]
_NEVER_PAUSE = -1


class Executable(ABC):
    """Compiled code and its weights, which are freed when this is dropped."""

    summary: Summary
    threads: int = 1

    @abstractmethod
    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        """Fill the outputs. The caller vouches that all are dense, aligned and rightly typed."""

    def time_launches(self, inputs: Arrays, outputs: Arrays) -> list[float]:
        """Run once, and give the seconds that each of the summary's launches took."""
        raise Error('only code that runs on this CPU can be timed. Compile with target="host".')


class Frame:
    """The memory of one call: a workspace, and the arrays of pointers to the tensors."""

    def __init__(self, workspace_bytes: int, input_count: int, output_count: int) -> None:
        self.workspace = allocate(workspace_bytes)
        self.pointers = (ctypes.c_void_p * (input_count + output_count))()
        inputs = ctypes.addressof(self.pointers)
        outputs = inputs + input_count * ctypes.sizeof(ctypes.c_void_p)
        self.arguments = tuple(map(ctypes.c_void_p, (inputs, outputs, self.workspace.ctypes.data)))


class Frames:
    """Lends each call a frame. There are as many as there have been calls at one time."""

    def __init__(self, workspace_bytes: int, input_count: int, output_count: int) -> None:
        self._sizes = workspace_bytes, input_count, output_count
        self._idle: list[Frame] = []  # `pop` and `append` are atomic: no lock for `fork` to copy.

    def call(
        self, function: Callable[..., int], inputs: Arrays, outputs: Arrays, threads: int
    ) -> int:
        """The status of `function(inputs, outputs, workspace, threads, first_launch)`.

        Python handles signals only on its main thread, and between calls. So there the function is
        let pause, which it does by giving minus the launch to go on from.
        """
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(*self._sizes)
        try:
            frame.pointers[:] = [array.ctypes.data for array in (*inputs, *outputs)]
            first = 0 if get_ident() == main_thread().ident else _NEVER_PAUSE
            while (status := function(*frame.arguments, threads, first)) < 0:
                first = -status
            return status
        finally:
            self._idle.append(frame)


_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_EXECUTE = ctypes.CFUNCTYPE(_INT, *[_POINTER] * 5, _INT, _INT)


class Jitted(Executable):
    """A program for the interpreter at `execute`. `owners` hold the code and data it points to."""

    def __init__(
        self,
        summary: Summary,
        execute: int,
        program: Sequence[Any],
        *,
        threads: int,
        status_texts: Sequence[str],
        owners: object,
    ) -> None:
        self.summary = summary
        self.threads, self._status_texts, self._owners = threads, status_texts, owners
        self._execute = partial(_EXECUTE(execute), (ctypes.c_size_t * len(program))(*program))
        self._untimed = partial(self._execute, None)
        workspace_bytes = summary.arena_bytes + threads * summary.scratch_bytes
        self._frames = Frames(workspace_bytes, len(summary.inputs), len(summary.outputs))

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        if status := self._frames.call(self._untimed, inputs, outputs, self.threads):
            raise Error(self._status_texts[status])

    def time_launches(self, inputs: Arrays, outputs: Arrays) -> list[float]:
        clock = np.zeros(len(self.summary.launches) + 1, np.int64)
        timed = partial(self._execute, clock.ctypes.data)
        if status := self._frames.call(timed, inputs, outputs, self.threads):
            raise Error(self._status_texts[status])
        return [float(nanoseconds) / 1e9 for nanoseconds in np.diff(clock)]
