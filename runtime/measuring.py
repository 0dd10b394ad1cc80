"""From the shapes of a call's inputs to those of its outputs, by the model's own size program."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..errors import Error
from . import abi, summary
from .feeds import Port, Shapes, spell_inputs, wrong_shape
from .sizes import declared
from .table import Head

# Each holds a copy of the launch table, of some tens of kilobytes.
KEPT_SHAPES = 128


class Refused(Error):
    """The code does not take inputs of these shapes."""


@dataclass(slots=True)
class Measured:
    """`table` is the model's program for one set of shapes. An output's extent that the data
    decides is -1."""

    table: "ctypes.Array[ctypes.c_size_t]"
    outputs: Sequence[Port]
    late: dict[int, Port]  # The outputs that have such an extent, by number.

    @staticmethod
    def of(table: "ctypes.Array[ctypes.c_size_t]", outputs: Sequence[Port]) -> "Measured":
        return Measured(table, outputs, {n: o for n, o in enumerate(outputs) if -1 in o.shape})

    def workspace_bytes(self, threads: int) -> int:
        return int(self.table[Head.ARENA_BYTES] + threads * self.table[Head.SCRATCH_BYTES])


def require_shapes(ports: Sequence[Port], shapes: Shapes) -> None:
    for port, shape in zip(ports, shapes, strict=True):
        require_shape(port.name, port.shape, shape)


def require_shape(name: str, wanted: Sequence[Any], shape: Sequence[int]) -> None:
    """Its rank, and the extents that are numbers."""
    pairs = zip(wanted, shape, strict=False)
    if len(wanted) != len(shape) or any(type(a) is int and a != b for a, b in pairs):
        raise Refused(str(wrong_shape(name, shape, declared(wanted))))


def tensors(shapes: Sequence[Sequence[int]]) -> "ctypes.Array[ctypes.c_int64]":
    """Tensors of the C ABI, with these shapes and no data."""
    fields = (ctypes.c_int64 * (abi.TENSOR_FIELDS * len(shapes)))()
    for number, shape in enumerate(shapes):
        fields[_extents(number, shape)] = list(shape)
    return fields


def measurer(
    measure: Callable[..., Any],
    length: int,
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    status_text: Callable[[Any], str],
) -> Callable[[Shapes], Measured]:
    """It remembers recent shapes. `measure(table, inputs, outputs)` fills `length` words."""
    table_type = ctypes.c_size_t * length
    output_type = ctypes.c_int64 * (abi.TENSOR_FIELDS * len(outputs))

    @lru_cache(KEPT_SHAPES)
    def measured(shapes: Shapes) -> Measured:
        require_shapes(inputs, shapes)
        table, found = table_type(), output_type()
        if status := measure(table, tensors(shapes), found):
            given = spell_inputs([port.name for port in inputs], shapes)
            raise Refused(f"{status_text(status)} This call has {given}.")
        ports = [
            summary.Port(port.name, tuple(found[_extents(number, port.shape)]), port.dtype)
            for number, port in enumerate(outputs)
        ]
        return Measured.of(table, ports)

    return measured


def _extents(number: int, shape: Sequence[Any]) -> slice:
    start = number * abi.TENSOR_FIELDS + 1
    return slice(start, start + len(shape))
