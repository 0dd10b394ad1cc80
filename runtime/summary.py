"""A planned model as plain data."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

# What stops a run, by the name of its check, and what the user can do about it.
FAULTS = {
    "index": "an index is out of range. Check the inputs that it is computed from.",
    "division": "an integer is divided by zero. Check the inputs that the divisor comes from.",
    "nan": "a NaN reaches a low-bit layer, whose codes cannot hold it. Check the inputs.",
}


class Constant(Protocol):
    """Weights, as their kernels read them."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def digest(self) -> str: ...
    @property
    def array(self) -> NDArray[Any]: ...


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
    intrinsics: tuple[str, ...] = ()


@dataclass(frozen=True)
class Summary:
    """All that `@main` says, as plain data for the back ends."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    constants: tuple[Constant, ...]
    launches: tuple[Launch, ...]
    arena_bytes: int
    scratch_bytes: int
