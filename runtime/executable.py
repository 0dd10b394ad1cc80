"""A compiled model that can be run."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from threading import get_ident, main_thread
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import Error, require
from . import abi
from .carry import Carried
from .feeds import Code, Port, Shapes
from .flow import Calls, Slots
from .image import Image
from .measuring import Measured, Refused, measurer, require_shapes
from .summary import Summary
from .system import allocate
from .table import Head, Tally

Arrays = Sequence[NDArray[Any]]
Outputs = list[NDArray[Any]]
# Where the outputs whose shapes the data decides are put, by number.
Results = Outputs | dict[int, NDArray[Any]]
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

    @property
    def runner(self) -> "Runner | None":
        """The code, if it runs in this process."""
        return self if isinstance(self, Runner) else None

    def time_launches(self, inputs: Arrays, outputs: Outputs) -> list[float]:
        """Run once, and give the seconds that each of the summary's launches took."""
        return [float(each) / 1e9 for each in self.tally(inputs, outputs)[:, Tally.NANOSECONDS]]

    def tally(self, inputs: Arrays, outputs: Outputs) -> NDArray[np.int64]:
        """Run once, and give a `Tally` for each launch."""
        raise Error('only code that runs on this CPU can be timed. Compile with target="host".')


def shapes_of(arrays: Arrays) -> Shapes:
    return tuple([array.shape for array in arrays])


class Pointers(NamedTuple):
    inputs: "ctypes.Array[ctypes.c_void_p]"
    outputs: "ctypes.Array[ctypes.c_void_p]"


class Frame:
    """The memory of one call: a workspace, and the arrays of pointers to the tensors."""

    def __init__(self, workspace_bytes: int, input_count: int, output_count: int) -> None:
        self.pointers = (ctypes.c_void_p * (input_count + output_count))()
        inputs = ctypes.addressof(self.pointers)
        outputs = inputs + input_count * ctypes.sizeof(ctypes.c_void_p)
        self.arrays = _POINTER(inputs), _POINTER(outputs)
        self.slots: Slots | None = None
        self._resize(workspace_bytes)

    def _resize(self, size: int) -> None:
        workspace = allocate(size)
        # One assignment, so that Ctrl-C cannot part the memory from its address.
        self.workspace, self.address = workspace, _POINTER(workspace.ctypes.data)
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
        tensors: Arrays | Pointers,
        outputs: Results,
        threads: int,
        measured: Measured | None = None,
        calls: Calls | None = None,
    ) -> int:
        """The status of `function(inputs, outputs, workspace, threads, first)`.

        `tensors` are the inputs and then the outputs, or the two arrays of their addresses.
        With open sizes, the table that was measured for these inputs goes before those arguments.

        Python handles signals only on its main thread, and between calls. So there the function is
        let pause, which it does by giving minus the `first` to go on from.
        """
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(*self._sizes)
        try:
            arrays: tuple[object, object] = frame.arrays
            if isinstance(tensors, Pointers):
                arrays = tensors
            else:
                frame.pointers[:] = [array.ctypes.data for array in tensors]
            if measured is not None:
                frame.fit(measured.workspace_bytes(threads))
                if self._has_flow:
                    calls = calls or Calls(0)
                    return _follow(function, frame, arrays, outputs, threads, measured, calls)
                function = partial(function, measured.table)
            first = 0 if get_ident() == main_thread().ident else _NEVER_PAUSE
            while (status := function(*arrays, frame.address, threads, first)) < 0:
                first = -status
            return status
        finally:
            self._idle.append(frame)


def _follow(
    function: Callable[..., int],
    frame: Frame,
    arrays: tuple[object, object],
    outputs: Results,
    threads: int,
    measured: Measured,
    calls: Calls,
) -> int:
    """A model with flow pauses on any thread: for memory, and so that it can be interrupted."""
    slots = frame.slots = frame.slots or Slots(len(measured.table))
    slots.begin(measured.table, calls)
    first, interruptions = 0, calls.interruptions
    while (status := function(slots.table, *arrays, frame.address, threads, first)) < 0:
        require(calls.interruptions == interruptions, abi.INTERRUPTED_TEXT)
        slots.grant()
        first = -status
    if not status:
        slots.take(measured.late, outputs)
    return status


class Runner:
    """Code in this process, from the JIT or from a library.

    `execute` is as `Frames.call` takes it. If calls need tables of their own, `measure` is as
    `measurer` takes it. `refusals` are the statuses for shapes that other code may take.
    """

    def __init__(
        self,
        model: Summary | Image,
        execute: Callable[..., int],
        measure: Callable[..., int] | None,
        *,
        table_words: int,
        workspace_bytes: int,
        threads: int,
        status_text: Callable[[int], str],
        refusals: range = range(0),
    ) -> None:
        self.inputs: Sequence[Port] = model.inputs
        self.outputs: Sequence[Port] = model.outputs
        self.carried: Sequence[Carried] = model.carried
        self.measure, self.table_words, self.threads = measure, table_words, threads
        self._execute, self._status_text, self._refusals = execute, status_text, refusals
        self._stores = [(each, each.store) for each in model.carried if each.store]
        self._shapes: object = tuple(port.shape for port in self.inputs)
        self._frames = Frames(workspace_bytes, len(self.inputs), len(self.outputs), model.has_flow)
        if measure is not None:
            self._measured = measurer(measure, table_words, self.inputs, self.outputs, status_text)

    def at(self, shapes: Shapes) -> Code:
        """As `Executable.at`."""
        if self.measure is not None:
            measured = self._measured(shapes)
            return partial(self._run, self._execute, measured), measured.outputs
        if shapes != self._shapes:
            require_shapes(self.inputs, shapes)
        return partial(self._run, self._execute, None), self.outputs

    def run(self, inputs: Arrays, outputs: Outputs, calls: Calls | None = None) -> None:
        """As `Executable.run`."""
        self._run(self._execute, self._measured_for(inputs), inputs, outputs, calls)

    def run_at(
        self, pointers: Pointers, results: Results, measured: Measured | None, calls: Calls
    ) -> None:
        """Run on tensors that lie as the kernels take them."""
        threads = self.threads
        if status := self._frames.call(self._execute, pointers, results, threads, measured, calls):
            raise self._failure(status)

    def _measured_for(self, inputs: Arrays) -> Measured | None:
        return None if self.measure is None else self._measured(shapes_of(inputs))

    def _run(
        self,
        execute: Callable[..., int],
        measured: Measured | None,
        inputs: Arrays,
        outputs: Outputs,
        calls: Calls | None = None,
    ) -> None:
        """Run on row-major tensors. An appended value goes into its store, and out again."""
        tensors = [*inputs, *outputs]
        for each, store in self._stores:
            memory = store.holding(inputs[each.input], outputs[each.output].shape)
            tensors[each.input] = tensors[len(inputs) + each.output] = memory
        if status := self._frames.call(execute, tensors, outputs, self.threads, measured, calls):
            raise self._failure(status)
        for each, store in self._stores:
            store.read(tensors[each.input], outputs[each.output])

    def _failure(self, status: int) -> Error:
        return (Refused if status in self._refusals else Error)(self._status_text(status))


class Jitted(Runner, Executable):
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
        self.summary, self._owners = summary, owners
        self._interpret, table = _EXECUTE(execute), (ctypes.c_size_t * len(program))(*program)
        # A call that is measured brings a table of its own.
        self._tables = () if summary.is_measured else (table,)
        super().__init__(
            summary,
            partial(self._interpret, None, *self._tables),
            partial(_MEASURE(measure), table) if summary.is_measured else None,
            table_words=program[Head.FIRST_STEP],
            workspace_bytes=summary.arena_bytes + threads * summary.scratch_bytes,
            threads=threads,
            status_text=status_texts.__getitem__,
            refusals=range(abi.first_input_status(summary), program[Head.DATA_STATUS]),
        )

    def tally(self, inputs: Arrays, outputs: Outputs) -> NDArray[np.int64]:
        tallies = np.zeros((len(self.summary.launches), len(Tally)), np.int64)
        timed = partial(self._interpret, tallies.ctypes.data, *self._tables)
        self._run(timed, self._measured_for(inputs), inputs, outputs)
        return tallies
