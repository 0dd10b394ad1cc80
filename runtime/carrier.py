"""A stream's carried values, kept as one compiled code reads them.

A language model carries sixty, and has a few milliseconds for a token. So their shapes and
addresses stay in tables, and a step does nothing for each of them unless one needs more memory.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from . import feeds as checks
from .abi import TENSOR_FIELDS
from .carry import Carried
from .executable import Pointers, Runner, shapes_of
from .feeds import Array
from .flow import Calls
from .measuring import Measured, Refused, require_shapes, tensors
from .summary import Port
from .system import allocate
from .table import Head
from .table import Port as Record


@dataclass
class _Tensors:
    """Tensors of the C ABI that have only shapes. `rows` is a view with a row for each."""

    fields: "ctypes.Array[ctypes.c_int64]"
    rows: Array

    @staticmethod
    def of(shapes: Sequence[Sequence[int]]) -> "_Tensors":
        fields = tensors(shapes)
        return _Tensors(
            fields, np.frombuffer(memoryview(fields), np.int64).reshape(-1, TENSOR_FIELDS)
        )

    def shape(self, number: int, rank: int) -> tuple[int, ...]:
        start = number * TENSOR_FIELDS + 1
        return tuple(self.fields[start : start + rank])

    def set_shape(self, number: int, shape: tuple[int, ...]) -> None:
        start = number * TENSOR_FIELDS + 1
        self.fields[start : start + len(shape)] = list(shape)


class _Turn:
    """The tables of a step that reads the carried `values`, and writes them to `results`.

    Two of these alternate, so that one assignment makes a step count.
    """

    def __init__(
        self,
        runner: Runner,
        shapes: Sequence[Sequence[int]],
        values: list[Array],
        results: list[Array],
    ) -> None:
        self.values, self.results, self.given = values, results, _Tensors.of(shapes)
        self.inputs = (ctypes.c_void_p * len(runner.inputs))()
        self.outputs = (ctypes.c_void_p * len(runner.outputs))()
        self.pointers = Pointers(self.inputs, self.outputs)
        for each, value, result in zip(runner.carried, values, results, strict=True):
            self.inputs[each.input] = value.ctypes.data
            self.outputs[each.output] = result.ctypes.data
        self.room = np.array([result.nbytes for result in results], np.intp)


class Carrier:
    """`arrays` are all the inputs of the first step, which the runner must take.

    A value with a store has one piece of memory, and any other has two.
    """

    def __init__(self, runner: Runner, arrays: Sequence[Array]) -> None:
        self._runner, carried = runner, runner.carried
        self._inputs = np.array([each.input for each in carried], np.intp)
        self._outputs = np.array([each.output for each in carried], np.intp)
        self._fed = [n for n in range(len(runner.inputs)) if n not in self._inputs]
        self._shown = [n for n in range(len(runner.outputs)) if n not in self._outputs]
        self._ranks = [len(runner.inputs[number].shape) for number in self._fed]
        shapes = shapes_of(arrays)
        ports = runner.at(shapes)[1]
        self._found = _Tensors.of([port.shape for port in ports])
        self._fixed = tuple(shapes[number] for number in self._fed)
        self._late = [(k, each) for k, each in enumerate(carried) if -1 in ports[each.output].shape]
        self._measured = None
        if runner.measure is not None:
            table = (ctypes.c_size_t * runner.table_words)()
            runner.measure(table, tensors(shapes), self._found.fields)
            self._measured = Measured.of(table, ports)
            self._words = np.frombuffer(memoryview(table), np.intp)
            records = table[Head.FIRST_PORT] + len(Record) * (len(arrays) + self._outputs)
            self._sizes = records + Record.BYTES
        else:  # Nothing will check the carried shapes again.
            following = {each.input: ports[each.output].shape for each in carried}
            require_shapes(runner.inputs, tuple(following.get(*pair) for pair in enumerate(shapes)))

        values, results = [], []
        for each in carried:
            array, port = arrays[each.input], ports[each.output]
            values.append(each.store.holding(array, port.shape) if each.store else array.copy())
            results.append(values[-1] if each.store else checks.blank(port))
        self._set_memory(shapes, values, results)

    def _set_memory(
        self, shapes: Sequence[Sequence[int]], values: list[Array], results: list[Array]
    ) -> None:
        runner = self._runner
        self._turns = _Turn(runner, shapes, values, results), _Turn(runner, shapes, results, values)

    def step(
        self,
        names: Sequence[str],
        feeds: Sequence[Array],
        out: Mapping[str, Array] | None,
        calls: Calls,
    ) -> list[Array]:
        """From the inputs that are not carried, to such outputs. Raises `Refused`."""
        runner = self._runner
        self._measure(feeds)
        ports = [self._port(number) for number in self._shown]
        if out is None:
            shown = list(map(checks.blank, ports))
        else:
            shown = checks.destinations(ports, out, names, feeds)
        turn, following = self._turns
        for number, array in zip(self._fed, feeds, strict=True):
            turn.inputs[number] = array.ctypes.data
        results = dict(zip(self._shown, shown, strict=True))
        for number, array in results.items():
            turn.outputs[number] = array.ctypes.data
        runner.run_at(turn.pointers, results, self._measured, calls)
        shown = [results[number] for number in self._shown]
        if out is not None:
            checks.deliver(ports, shown, out)
        if self._measured is not None:
            following.given.rows[self._inputs] = self._found.rows.take(self._outputs, 0)
        for position, each in self._late:
            value = following.values[position] = results[each.output]
            following.inputs[each.input] = value.ctypes.data
            following.given.set_shape(each.input, value.shape)
        self._turns = following, turn
        return shown

    def _measure(self, feeds: Sequence[Array]) -> None:
        """Find the outputs' shapes, and make room for those that are carried."""
        turn, measure = self._turns[0], self._runner.measure
        if measure is None or self._measured is None:
            if shapes_of(feeds) != self._fixed:
                raise Refused
            return
        for number, rank, array in zip(self._fed, self._ranks, feeds, strict=True):
            if array.ndim != rank:
                raise Refused
            turn.given.set_shape(number, array.shape)
        if measure(self._measured.table, turn.given.fields, self._found.fields):
            raise Refused
        # A store's memory is whole blocks, so it has room if it has as many bytes.
        if np.count_nonzero(lacks := self._words.take(self._sizes) > turn.room):
            self._grow(np.flatnonzero(lacks).tolist())

    def _port(self, number: int) -> Port:
        port = self._runner.outputs[number]
        return Port(port.name, self._found.shape(number, len(port.shape)), port.dtype)

    def _grow(self, positions: Sequence[int]) -> None:
        runner, turn = self._runner, self._turns[0]
        values, results = [*turn.values], [*turn.results]
        for position in positions:
            each, old = runner.carried[position], results[position]
            size = int(self._words[self._sizes[position]])
            if each.store:
                port = self._port(each.output)
                size = each.store.bytes([*map(int, port.shape)], np.dtype(port.dtype).itemsize)
            results[position] = allocate(max(size, 2 * old.nbytes), has_huge_pages=False)
            if each.store:
                values[position] = results[position]
                values[position][: old.size] = old
        shapes = [turn.given.shape(n, len(port.shape)) for n, port in enumerate(runner.inputs)]
        self._set_memory(shapes, values, results)

    def state(self) -> dict[str, Array]:
        """Row-major copies, by input name."""
        runner, turn = self._runner, self._turns[0]

        def copied(each: Carried, memory: Array) -> tuple[str, Array]:
            port = runner.inputs[each.input]
            shape = turn.given.shape(each.input, len(port.shape))
            array = checks.blank(Port(port.name, shape, port.dtype))
            if each.store:
                each.store.read(memory, array)
            else:
                array[...] = np.ndarray(shape, port.dtype, memory)
            return port.name, array

        return dict(map(copied, runner.carried, turn.values))
