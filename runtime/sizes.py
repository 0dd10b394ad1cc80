"""A model's open sizes: what gives each symbol its value, and what the nodes demand of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from ..errors import Error
from .demands import Demand
from .extents import Condition, Extent, Size, evaluate, is_from_data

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
class DataSymbol:
    """An extent that the node `source` writes while the model runs."""

    name: str
    typical: int
    source: str


@dataclass(frozen=True)
class OpenSizes:
    """A model of fixed inputs has no `symbols`. A demand on `data` waits until that is written."""

    symbols: tuple[Symbol, ...] = ()
    demands: tuple[Demand, ...] = ()
    data: tuple[DataSymbol, ...] = ()

    @property
    def every(self) -> tuple[Symbol | DataSymbol, ...]:
        return (*self.symbols, *self.data)

    @property
    def typical(self) -> dict[str, int]:
        return {symbol.name: symbol.typical for symbol in self.every}

    def values(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """Each symbol's value, for inputs of these shapes."""
        return {symbol.name: shapes[symbol.input][symbol.axis] for symbol in self.symbols}

    def unmet(self, values: Mapping[str, int]) -> Demand | None:
        """The first demand that these values fail, of those that they decide."""
        return next((each for each in self.demands if each.condition.at(values) is False), None)

    def check(self, values: Mapping[str, int]) -> None:
        if demand := self.unmet(values):
            raise Error(refusal(demand, values, self.data))

    def with_valid_typical(self) -> "OpenSizes":
        """With typical values that meet the demands, if a short search finds some nearby."""
        values = {symbol.name: symbol.typical for symbol in self.symbols}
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


def refusal(
    demand: Demand, values: Mapping[str, Size] | None = None, data: Sequence[DataSymbol] = ()
) -> str:
    """What a call is told whose sizes do not meet a demand."""
    where, condition = demand.source or "the model", demand.condition
    names = sorted(condition.symbols & (values or {}).keys())
    given = ", ".join(f"{name} is {values[name]}" for name in names) if values else ""
    but = f", but {given}" if given else ""
    said = f"{where}: {demand.message.rstrip('.')}. It needs sizes where {condition}{but}."
    return said + origins(condition.symbols, data)


def origins(names: Collection[str], data: Sequence[DataSymbol]) -> str:
    """Sentences that say which nodes write these symbols."""
    written = [each for each in data if each.name in names and each.source]
    return "".join(f" The data decides {each.name}, at {each.source}." for each in written[:3])


def declared(shape: Sequence[Size | str | None]) -> tuple[int | str | None, ...]:
    """A shape as users see it: an input's symbol is its name, and any other extent is None."""

    def name(extent: Extent) -> str | None:
        own = extent.factor.name if extent.factor else ""
        return own if own and not is_from_data(own) else None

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
