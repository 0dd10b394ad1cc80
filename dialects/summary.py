"""A planned model as plain data. This file does not need xDSL."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from .array import Constant


# What stops a run, by the name of its check, and what the user can do about it.
FAULTS = {
    "index": "an index is out of range. Check the inputs that it is computed from.",
    "division": "an integer is divided by zero. Check the inputs that the divisor comes from.",
    "nan": "a NaN reaches a low-bit layer, whose codes cannot hold it. Check the inputs.",
}


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Argument:
    """Where a buffer is: a port or a constant by number, or workspace by offset in bytes."""

    space: Literal["input", "output", "constant", "arena", "scratch"]
    position: int
    bytes: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    arguments: tuple[Argument, ...]
    tasks: int
    sources: tuple[str, ...]
    strategy: str
    macs: int
    faults: tuple[str, ...] = ()


@dataclass(frozen=True)
class Summary:
    """All that `@main` says, as plain data for the back ends."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: tuple["Constant", ...]
    launches: tuple[Launch, ...]
    arena_bytes: int
    scratch_bytes: int
