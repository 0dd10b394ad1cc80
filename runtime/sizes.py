"""A model's open sizes: which input axis gives each symbol, and what its nodes demand of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from ..errors import Error
from .demands import Demand
from .extents import Condition, Extent, Size, evaluate

# Each typical size this near is tried, which finds a multiple of any usual stride.
_NEARBY = 129
_FARTHEST_BIT = 17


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
                raise Error(refusal(demand, values))

    def with_valid_typical(self) -> "OpenSizes":
        """With typical values that meet the demands, if a short search finds some nearby."""
        values = self.typical
        unmet = self._unmet(values)
        while unmet:
            trials = (values | change for change in _changes(unmet[0].condition, values))
            found = (each for each in trials if unmet[0].condition.at(each))
            better = (each for each in found if self._is_better(each, unmet[0]))
            if (values := next(better, {})) == {}:
                return self
            unmet = self._unmet(values)
        symbols = tuple(replace(each, typical=values[each.name]) for each in self.symbols)
        return replace(self, symbols=symbols)

    def _unmet(self, values: Mapping[str, int]) -> list[Demand]:
        return [demand for demand in self.demands if not demand.condition.at(values)]

    def _is_better(self, values: Mapping[str, int], last: Demand) -> bool:
        """Whether they meet each demand before this one."""
        earlier = self.demands[: self.demands.index(last)]
        return all(demand.condition.at(values) for demand in earlier)


def _changes(condition: Condition, values: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """New values for one of its symbols, or for them all. Smaller changes come first."""
    names = sorted(condition.symbols)
    gap = abs(evaluate(condition.left - condition.right, values))
    for distance in sorted({*range(1, _NEARBY), *(1 << n for n in range(_FARTHEST_BIT)), gap}):
        for moved in [*([name] for name in names), names]:
            for step in distance, -distance:
                if all(1 < values[name] + step <= 1 << _FARTHEST_BIT for name in moved):
                    yield {name: values[name] + step for name in moved}


def refusal(demand: Demand, values: Mapping[str, Size] | None = None) -> str:
    """What a call is told whose sizes do not meet a demand."""
    where, condition = demand.source or "the model", demand.condition
    names = sorted(condition.symbols & (values or {}).keys())
    given = ", ".join(f"{name} is {values[name]}" for name in names) if values else ""
    but = f", but {given}" if given else ""
    return f"{where}: {demand.message.rstrip('.')}. It needs sizes where {condition}{but}."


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
