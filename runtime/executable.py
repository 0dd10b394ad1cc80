"""A compiled model that can be run."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident, main_thread
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Error, require
from . import abi
from .feeds import Code, Shapes
from .flow import Calls, Slots
from .measuring import Measured, Refused, measurer, require_shapes
from .summary import Summary
from .system import allocate
from .table import Head, Tally

Arrays = Sequence[NDArray[Any]]
Outputs = list[NDArray[Any]]
_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_EXECUTE = ctypes.CFUNCTYPE(_INT, *[_POINTER] * 5, _INT, _INT)
_MEASURE = ctypes.CFUNCTYPE(_INT, *[_POINTER] * 4)
_NEVER_PAUSE = -1
# A workspace shrinks once this many calls in a row have each used less than a quarter of it.
SMALL_CALLS = 200


class Executable(ABC):
    """Compiled code and its weights, which are freed when this is dropped."""

    summary: Summary
    threads: int = 1

    @abstractmethod
    def run(self, inputs: Arrays, outputs: Outputs, calls: Calls | None = None) -> None:
        """Fill the outputs. The caller vouches that all are dense, aligned and rightly typed."""

    def at(self, shapes: Shapes) -> Code:
        """The function for inputs of just these shapes, and its outputs. Raises `Refused`."""
        require_shapes(self.summary.inputs, shapes)
        return self.run, self.summary.outputs

    def time_launches(self, inputs: Arrays, outputs: Outputs) -> list[float]:
        """Run once, and give the seconds that each of the summary's launches took."""
        return [float(each) / 1e9 for each in self.tally(inputs, outputs)[:, Tally.NANOSECONDS]]

    def tally(self, inputs: Arrays, outputs: Outputs) -> NDArray[np.int64]:
        """Run once, and give a `Tally` for each launch."""
        raise Error('only code that runs on this CPU can be timed. Compile with target="host".')


def shapes_of(arrays: Arrays) -> Shapes:
    return tuple([array.shape for array in arrays])


class Frame:
    """The memory of one call: a workspace, and the arrays of pointers to the tensors."""

    def __init__(self, workspace_bytes: int, input_count: int, output_count: int) -> None:
        self.pointers = (ctypes.c_void_p * (input_count + output_count))()
        inputs = ctypes.addressof(self.pointers)
        outputs = inputs + input_count * ctypes.sizeof(ctypes.c_void_p)
        self._arrays = _POINTER(inputs), _POINTER(outputs)
        self.slots: Slots | None = None
        self._resize(workspace_bytes)

    def _resize(self, size: int) -> None:
        workspace = allocate(size)
        arguments = *self._arrays, _POINTER(workspace.ctypes.data)
        # One assignment, so that Ctrl-C cannot part the memory from its address.
        self.workspace, self.arguments = workspace, arguments
        self._small_calls = self._most_used = 0

    def fit(self, size: int) -> None:
        """It grows by at least a quarter, so that ever longer inputs seldom touch new pages."""
        held = self.workspace.size
        if size > held:
            self._resize(max(size, held + held // 4))
        elif size >= held // 4:
            self._small_calls = self._most_used = 0
        else:
            self._small_calls, self._most_used = self._small_calls + 1, max(self._most_used, size)
            if self._small_calls >= SMALL_CALLS:
                self._resize(self._most_used)


class Frames:
    """Lends each call a frame. There are as many as there have been calls at one time."""

    def __init__(
        self, workspace_bytes: int, input_count: int, output_count: int, has_flow: bool = False
    ) -> None:
        self._sizes, self._has_flow = (workspace_bytes, input_count, output_count), has_flow
        self._idle: list[Frame] = []  # `pop` and `append` are atomic: no lock for `fork` to copy.

    def call(
        self,
        function: Callable[..., int],
        inputs: Arrays,
        outputs: Outputs,
        threads: int,
        measured: Measured | None = None,
        calls: Calls | None = None,
    ) -> int:
        """The status of `function(inputs, outputs, workspace, threads, first)`.

        With open sizes, the table that was measured for these inputs goes before those arguments.

        Python handles signals only on its main thread, and between calls. So there the function is
        let pause, which it does by giving minus the `first` to go on from.
        """
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(*self._sizes)
        try:
            frame.pointers[:] = [array.ctypes.data for array in (*inputs, *outputs)]
            if measured is not None:
                frame.fit(measured.workspace_bytes(threads))
                if self._has_flow:
                    return _follow(function, frame, outputs, threads, measured, calls or Calls(0))
                function = partial(function, measured.table)
            first = 0 if get_ident() == main_thread().ident else _NEVER_PAUSE
            while (status := function(*frame.arguments, threads, first)) < 0:
                first = -status
            return status
        finally:
            self._idle.append(frame)


def _follow(
    function: Callable[..., int],
    frame: Frame,
    outputs: Outputs,
    threads: int,
    measured: Measured,
    calls: Calls,
) -> int:
    """A model with flow pauses on any thread: for memory, and so that it can be interrupted."""
    slots = frame.slots = frame.slots or Slots(len(measured.table))
    slots.begin(measured.table, calls)
    first, interruptions = 0, calls.interruptions
    while (status := function(slots.table, *frame.arguments, threads, first)) < 0:
        require(calls.interruptions == interruptions, abi.INTERRUPTED_TEXT)
        slots.grant()
        first = -status
    if not status:
        slots.take(measured.outputs, outputs)
    return status


class Jitted(Executable):
    """A program for the interpreter at `execute`, and with open sizes for the code at `measure`.

    `owners` hold the code and data that it points to.
    """

    def __init__(
        self,
        summary: Summary,
        execute: int,
        measure: int,
        program: Sequence[Any],
        *,
        threads: int,
        status_texts: Sequence[str],
        owners: object,
    ) -> None:
        self.summary = summary
        self.threads, self._status_texts, self._owners = threads, status_texts, owners
        self._execute, self._table = _EXECUTE(execute), (ctypes.c_size_t * len(program))(*program)
        self._untimed = partial(self._execute, None)
        self._fixed = partial(self._untimed, self._table)
        ports, length = (summary.inputs, summary.outputs), program[Head.FIRST_STEP]
        measuring = partial(_MEASURE(measure), self._table)
        self._measured = measurer(measuring, length, *ports, status_texts.__getitem__)
        self._is_measured, self._shapes = (
            summary.is_measured,
            tuple(port.shape for port in ports[0]),
        )
        workspace_bytes = summary.arena_bytes + threads * summary.scratch_bytes
        self._frames = Frames(workspace_bytes, len(ports[0]), len(ports[1]), summary.has_flow)

    def at(self, shapes: Shapes) -> Code:
        if not self._is_measured:
            return (
                (self.run, self.summary.outputs) if shapes == self._shapes else super().at(shapes)
            )
        measured = self._measured(shapes)
        return partial(self._run, self._untimed, measured), measured.outputs

    def run(self, inputs: Arrays, outputs: Outputs, calls: Calls | None = None) -> None:
        if self._is_measured:
            self._run(self._untimed, self._measured(shapes_of(inputs)), inputs, outputs, calls)
        elif status := self._frames.call(self._fixed, inputs, outputs, self.threads):
            raise Error(self._status_texts[status])

    def _run(
        self,
        execute: Callable[..., int],
        measured: Measured | None,
        inputs: Arrays,
        outputs: Outputs,
        calls: Calls | None = None,
    ) -> None:
        if status := self._frames.call(execute, inputs, outputs, self.threads, measured, calls):
            is_for_sizes = (
                abi.first_input_status(self.summary) <= status < self._table[Head.DATA_STATUS]
            )
            raise (Refused if is_for_sizes else Error)(self._status_texts[status])

    def tally(self, inputs: Arrays, outputs: Outputs) -> NDArray[np.int64]:
        tallies = np.zeros((len(self.summary.launches), len(Tally)), np.int64)
        timed = partial(self._execute, tallies.ctypes.data)
        if self._is_measured:
            self._run(timed, self._measured(shapes_of(inputs)), inputs, outputs)
        else:
            self._run(partial(timed, self._table), None, inputs, outputs)
        return tallies
