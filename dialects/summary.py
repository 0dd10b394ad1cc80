"""A planned model as plain data. This file does not need xDSL."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from .array import Constant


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


@dataclass(frozen=True)
class Summary:
    """All that `@main` says, as plain data for the back ends."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: tuple["Constant", ...]
    launches: tuple[Launch, ...]
    arena_bytes: int
    scratch_bytes: int
