"""A model's open sizes: which input axis gives each symbol, and what its nodes demand of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ..errors import Error
from .demands import Demand
from .extents import Extent, Size, evaluate


@dataclass(frozen=True)
class Symbol:
    """The extent of one axis of one input. Schedules are chosen for its `typical` value."""

    name: str
    input: int
    axis: int
    typical: int


@dataclass(frozen=True)
class OpenSizes:
    """A model of fixed shapes has no symbols."""

    symbols: tuple[Symbol, ...] = ()
    demands: tuple[Demand, ...] = ()

    @property
    def typical(self) -> dict[str, int]:
        return {symbol.name: symbol.typical for symbol in self.symbols}

    def values(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """Each symbol's value, for inputs of these shapes."""
        return {symbol.name: shapes[symbol.input][symbol.axis] for symbol in self.symbols}

    def check(self, values: Mapping[str, int]) -> None:
        for demand in self.demands:
            if not demand.condition.at(values):
                raise Error(refusal(demand))


def refusal(demand: Demand) -> str:
    """What a call is told whose sizes do not meet a demand."""
    where = demand.source or "the model"
    return f"{where}: {demand.message.rstrip('.')}. It needs sizes where {demand.condition}."


def declared(shape: Sequence[Size | str | None]) -> tuple[int | str | None, ...]:
    """A shape as users see it: a symbol is its name, and a formula is None."""

    def name(extent: Extent) -> str | None:
        return extent.factor.name or None if extent.factor else None

    return tuple(name(extent) if isinstance(extent, Extent) else extent for extent in shape)


class Typical:
    """A value for each symbol, and the sizes that follow from those."""

    def __init__(self, values: Mapping[str, int]) -> None:
        self.values, self._sizes = values, dict[str, int]()

    def of(self, size: Extent) -> int:
        if (found := self._sizes.get(size.text)) is None:
            values = {name: self.values.get(name, 1) for name in size.symbols}
            found = self._sizes[size.text] = max(evaluate(size, values), 1)
        return found


_typical: ContextVar[Typical | None] = ContextVar("typical", default=None)


def typical_sizes() -> Typical:
    return _typical.get() or Typical({})


@contextmanager
def typically(values: Mapping[str, int] | Typical) -> Iterator[None]:
    """Inside, `hint` goes by these values."""
    token = _typical.set(values if isinstance(values, Typical) else Typical(values))
    try:
        yield
    finally:
        _typical.reset(token)


def hint(size: Size) -> int:
    """The typical value, for choices that bear on speed alone. An open size gives at least 1."""
    return typical_sizes().of(size) if isinstance(size, Extent) else size
