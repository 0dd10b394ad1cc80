"""A stream's carried values, kept as one compiled code reads them.

A language model carries sixty, and has a few milliseconds for a token, after which Python's own
code is cold. So shapes and addresses stay in tables, which a step reads through plain memory views
and not through NumPy. It runs no Python for a carried value unless that needs more memory.
"""

import ctypes
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import eq, gt

import numpy as np

from . import feeds as checks
from .abi import TENSOR_FIELDS
from .carry import Carried
from .executable import Pointers, Runner, shapes_of
from .feeds import Array, Shapes
from .flow import Calls
from .measuring import Measured, Refused, require_shapes, tensors
from .summary import Port
from .system import allocate
from .table import Head
from .table import Port as Record


class _Tensors:
    """Tensors of the C ABI that have only shapes. `extents` has a view of each one's."""

    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        self.fields = tensors(shapes)
        self.view = memoryview(self.fields).cast("B").cast("q")
        starts = range(1, len(self.view), TENSOR_FIELDS)
        self.extents = [self.view[at : at + len(s)] for at, s in zip(starts, shapes, strict=True)]

    def set_shape(self, number: int, shape: tuple[int, ...]) -> None:
        if len(shape) != len(extents := self.extents[number]):
            raise Refused
        for axis, extent in enumerate(shape):
            extents[axis] = extent


def _spans(carried: Sequence[Carried]) -> list[tuple[slice, slice]]:
    """The fields of each run of inputs that come from a run of outputs. Decoders have one."""

    def fields(first: int, count: int) -> slice:
        return slice(first * TENSOR_FIELDS, (first + count) * TENSOR_FIELDS)

    groups = groupby(enumerate(carried), lambda at: (at[1].input - at[0], at[1].output - at[0]))
    runs = [[each for _, each in group] for _, group in groups]
    return [(fields(run[0].input, len(run)), fields(run[0].output, len(run))) for run in runs]


class _Turn:
    """The tables of a step that reads the carried `values`, and writes them to `results`.

    Two of these alternate, so that one assignment makes a step count.
    """

    def __init__(
        self, runner: Runner, shapes: Shapes, values: list[Array], results: list[Array]
    ) -> None:
        self.values, self.results, self.given = values, results, _Tensors(shapes)
        self.inputs = (ctypes.c_void_p * len(runner.inputs))()
        self.outputs = (ctypes.c_void_p * len(runner.outputs))()
        self.pointers = Pointers(self.inputs, self.outputs)
        for each, value, result in zip(runner.carried, values, results, strict=True):
            self.inputs[each.input] = value.ctypes.data
            self.outputs[each.output] = result.ctypes.data
        self.room = [result.nbytes for result in results]


class Carrier:
    """`arrays` are all the inputs of the first step. Raises `Refused` unless the runner takes them.

    A value with a store has one piece of memory, and any other has two.
    """

    def __init__(self, runner: Runner, arrays: Sequence[Array]) -> None:
        carried, shapes = runner.carried, shapes_of(arrays)
        ports = runner.at(shapes)[1]
        self._runner, self._spans = runner, _spans(carried)
        self._fed = sorted(set(range(len(arrays))) - {each.input for each in carried})
        self._shown = sorted(set(range(len(ports))) - {each.output for each in carried})
        self._late = [(n, each) for n, each in enumerate(carried) if -1 in ports[each.output].shape]
        self._found = _Tensors([port.shape for port in ports])
        self._ports = [ports[number] for number in self._shown]
        self._fixed = tuple(shapes[number] for number in self._fed)
        self._measured = None
        if runner.measure is None:  # Nothing will check the carried shapes again.
            following = {each.input: ports[each.output].shape for each in carried}
            require_shapes(runner.inputs, tuple(following.get(*pair) for pair in enumerate(shapes)))
        else:
            table = (ctypes.c_size_t * runner.table_words)()
            runner.measure(table, tensors(shapes), self._found.fields)
            self._measured = Measured.of(table, ports)
            self._word = (ctypes.c_ssize_t * len(table)).from_buffer(table).__getitem__
            first = table[Head.FIRST_PORT] + len(Record) * len(arrays) + Record.BYTES
            self._sizes = [first + len(Record) * each.output for each in carried]

        values, results = [], []
        for each in carried:
            array, port = arrays[each.input], ports[each.output]
            values.append(each.store.holding(array, port.shape) if each.store else array.copy())
            results.append(values[-1] if each.store else checks.blank(port))
        self._turns = self._both_turns(shapes, values, results)
        stored = [(each, 1 + each.store.axis) for each in carried if each.store]
        self._held = [each.input * TENSOR_FIELDS + field for each, field in stored]
        self._lengths = [each.output * TENSOR_FIELDS + field for each, field in stored]

    def _both_turns(
        self, shapes: Shapes, values: list[Array], results: list[Array]
    ) -> tuple[_Turn, _Turn]:
        runner = self._runner
        return _Turn(runner, shapes, values, results), _Turn(runner, shapes, results, values)

    def _safe_turns(self) -> tuple[_Turn, _Turn]:
        """A call that does not lengthen a store writes over it, and may fail. It gets a copy."""
        turn = self._turns[0]
        held = map(turn.given.view.__getitem__, self._held)
        if not any(map(eq, held, map(self._found.view.__getitem__, self._lengths))):
            return self._turns
        values, results = [*turn.values], [*turn.results]
        for position, each in enumerate(self._runner.carried):
            if each.store:
                copy = allocate(values[position].size, has_huge_pages=False)
                copy[...] = values[position]
                values[position] = results[position] = copy
        return self._both_turns(tuple(map(tuple, turn.given.extents)), values, results)

    def step(
        self,
        names: Sequence[str],
        feeds: Sequence[Array],
        out: Mapping[str, Array] | None,
        calls: Calls,
    ) -> dict[int, Array]:
        """From the inputs that are not carried, to such outputs in order. Raises `Refused`."""
        self._measure(feeds)
        if out is None:
            shown = list(map(checks.blank, self._ports))
        else:
            shown = checks.destinations(self._ports, out, names, feeds)
        (turn, following), results = self._safe_turns(), {}
        for position, number in enumerate(self._fed):
            turn.inputs[number] = feeds[position].ctypes.data
        for position, number in enumerate(self._shown):
            results[number] = shown[position]
            turn.outputs[number] = shown[position].ctypes.data
        self._runner.run_at(turn.pointers, results, self._measured, calls)

        for inputs, outputs in self._spans:
            following.given.view[inputs] = self._found.view[outputs]
        for position, each in self._late:
            value = following.values[position] = results.pop(each.output)
            following.inputs[each.input] = value.ctypes.data
            following.given.set_shape(each.input, value.shape)
        if out is not None:
            checks.deliver(self._ports, shown := [*results.values()], out)
            results = dict(zip(results, shown, strict=True))
        self._turns = following, turn
        return results

    def _measure(self, feeds: Sequence[Array]) -> None:
        """Find the outputs' shapes, and make room for those that are carried."""
        turn, measure = self._turns[0], self._runner.measure
        if measure is None or self._measured is None:
            if shapes_of(feeds) != self._fixed:
                raise Refused
            return
        for position, number in enumerate(self._fed):
            turn.given.set_shape(number, feeds[position].shape)
        if measure(self._measured.table, turn.given.fields, self._found.fields):
            raise Refused
        for position, port in enumerate(self._ports):
            if (shape := tuple(self._found.extents[self._shown[position]])) != port.shape:
                self._ports[position] = Port(port.name, shape, port.dtype)
        # A store's memory is whole blocks, so it has room if it has as many bytes.
        if any(map(gt, map(self._word, self._sizes), turn.room)):
            self._grow()

    def _grow(self) -> None:
        turn = self._turns[0]
        values, results = [*turn.values], [*turn.results]
        for position, each in enumerate(self._runner.carried):
            old, size = results[position], self._word(self._sizes[position])
            if size <= old.nbytes:
                continue
            if each.store:
                itemsize = np.dtype(self._runner.outputs[each.output].dtype).itemsize
                size = each.store.bytes(self._found.extents[each.output], itemsize)
            results[position] = allocate(max(size, 2 * old.nbytes), has_huge_pages=False)
            if each.store:
                values[position] = results[position]
                values[position][: old.size] = old
        self._turns = self._both_turns(tuple(map(tuple, turn.given.extents)), values, results)

    def state(self) -> dict[str, Array]:
        """Row-major copies, by input name."""
        runner, turn = self._runner, self._turns[0]

        def copied(each: Carried, memory: Array) -> tuple[str, Array]:
            port, shape = runner.inputs[each.input], tuple(turn.given.extents[each.input])
            array = checks.blank(Port(port.name, shape, port.dtype))
            if each.store:
                each.store.read(memory, array)
            else:
                array[...] = np.ndarray(shape, port.dtype, memory)
            return port.name, array

        return dict(map(copied, runner.carried, turn.values))
