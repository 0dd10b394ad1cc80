"""What every importer gives: a parsed model that can be turned into a graph, for any shapes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from ..errors import Error

if TYPE_CHECKING:  # The cache tells a file's format without importing xDSL.
    from ..dialects.graph import Value
    from .contents import Contents


@dataclass(frozen=True)
class Declared:
    """An input as the file declares it. An open extent is its name or None; so is an open rank."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: str


class NeedsValues(Error):
    """The values of these inputs decide a shape, so `convert` must be given them as constants."""

    def __init__(self, names: Sequence[str]) -> None:
        listed = ", ".join(f'"{name}"' for name in names)
        super().__init__(f"the values of {listed} decide a shape. Give them in `params`.")
        self.names = tuple(names)


class NeedsPins(Error):
    """No one graph serves all sizes of these `(input, axis)`. Each has a reason, naming a node."""

    def __init__(self, axes: Mapping[tuple[int, int], str]) -> None:
        super().__init__("; ".join(dict.fromkeys(axes.values())))
        self.axes = dict(axes)


@contextmanager
def named(label: str) -> Iterator[None]:
    """Errors raised inside begin with the model's name."""
    try:
        yield
    except NeedsValues:
        raise
    except Error as error:
        raise Error(f"{label}: {error}") from error.__cause__


@runtime_checkable
class Source(Protocol):
    """A model, read and checked once. It pickles, weights included, and is never modified."""

    @property
    def label(self) -> str:
        """What messages call it: the file's path, where there is one."""

    @property
    def inputs(self) -> tuple[Declared, ...]: ...

    @property
    def output_names(self) -> tuple[str, ...]: ...

    @property
    def precision(self) -> str:
        """What the layers of its last conversion may multiply in: "float32", or a 16-bit type."""

    def contents(self) -> "Contents":
        """Its nodes and weights as the file has them, whether or not they can be compiled."""

    def check(self, outputs: Sequence[str]) -> None:
        """Refuse, in one message, whatever these outputs need that no shapes could make work."""

    def convert(self, feeds: Mapping[str, "Value"], outputs: Sequence[str]) -> list["Value"]:
        """The named tensors, given a variable, a constant or any expression for every input.

        Each weight is the same `Constant` in every call.
        """
