"""The caller's part in a model with flow: its seed, its slots, and the outputs that they hold."""

import ctypes
import itertools
import os
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import Error
from .feeds import Array, Port, blank
from .summary import Port as Planned
from .system import allocate
from .table import Head, Slot
from .table import Port as Record

_WORD = ctypes.sizeof(ctypes.c_size_t)
# Slots only grow, so now and then they all start again from nothing.
_CALLS_A_SLOT = 200


def checked_seed(seed: Any) -> int:
    is_whole = isinstance(seed, int | np.integer) and not isinstance(seed, bool)
    if not (is_whole and 0 <= seed < 2**64):
        raise Error(f"a seed must be a whole number from 0 up to 2**64 - 1, not {seed!r}")
    return int(seed)


class Calls:
    """What all the calls of one model share, whichever code serves them."""

    def __init__(self, seed: int | None = None) -> None:
        self.interruptions = 0
        self.reseed(seed)

    def reseed(self, seed: int | None) -> None:
        first = int.from_bytes(os.urandom(8), "little") if seed is None else checked_seed(seed)
        self._numbers = zip(itertools.repeat(first), itertools.count())

    def next(self) -> tuple[int, int]:
        """The seed, and a new number for a call."""
        return next(self._numbers)


class Slots:
    """A table for one call at a time, whose slots keep their memory from call to call."""

    def __init__(self, length: int) -> None:
        self.table = (ctypes.c_size_t * length)()
        self._memory: dict[int, tuple[Array, int]] = {}  # By position, with the address.
        self._calls = 0

    def begin(self, measured: "ctypes.Array[ctypes.c_size_t]", calls: Calls) -> None:
        self._calls += 1
        if self._calls % _CALLS_A_SLOT == 0:
            self._memory = {}
        table = self.table
        ctypes.memmove(table, measured, len(table) * _WORD)
        struct.pack_into("<QQ", table, Head.SEED * _WORD, *calls.next())
        for slot, (memory, address) in self._memory.items():
            table[slot : slot + Slot.STRIDE] = [address, memory.size]

    def grant(self) -> None:
        """Give a run the memory that it has paused for, if any."""
        table = self.table
        if slot := table[Head.WANTED_SLOT]:
            memory = allocate(table[Head.WANTED_BYTES])
            if kept := table[Head.KEPT_BYTES]:
                memory[:kept] = self._memory[slot][0][:kept]
            self._memory[slot] = memory, memory.ctypes.data
            table[slot : slot + Slot.STRIDE] = [memory.ctypes.data, memory.size]
            table[Head.WANTED_SLOT] = 0

    def take(self, ports: Mapping[int, Port], outputs: list[Array] | dict[int, Array]) -> None:
        """Put a copy of each output that a slot holds in its place."""
        table = self.table
        for number, port in ports.items():
            record = table[Head.FIRST_PORT] + len(Record) * (table[Head.INPUT_COUNT] + number)
            if slot := table[record + Record.SLOT]:
                first = table[record + Record.FIRST_EXTENT]
                shape = tuple(table[first : first + len(port.shape)])
                array = outputs[number] = blank(Planned(port.name, shape, port.dtype))
                ctypes.memmove(array.ctypes.data, table[slot + Slot.ADDRESS], array.nbytes)
