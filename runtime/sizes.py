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

    def unmet(self, values: Mapping[str, int]) -> Demand | None:
        """The first demand that these values fail."""
        return next((each for each in self.demands if not each.condition.at(values)), None)

    def check(self, values: Mapping[str, int]) -> None:
        if demand := self.unmet(values):
            raise Error(refusal(demand, values))

    def with_valid_typical(self) -> "OpenSizes":
        """With typical values that meet the demands, if a short search finds some nearby."""
        values = self.typical
        while demand := self.unmet(values):
            # The demand itself comes first, since most changes fail that.
            so_far = OpenSizes((), (demand, *self.demands[: self.demands.index(demand)]))
            trials = [values | change for change in _changes(demand.condition, values)]
            better = next((each for each in trials if not so_far.unmet(each)), None)
            if better is None:
                return self
            values = better
        symbols = tuple(replace(each, typical=values[each.name]) for each in self.symbols)
        return replace(self, symbols=symbols)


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
