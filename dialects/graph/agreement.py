"""Open extents that are written differently, and must be equal or are taken to be."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ...runtime.demands import Demand, demand
from ...runtime.extents import (
    Condition,
    Extent,
    Size,
    compare,
    data_symbols,
    may,
    same,
    substitute,
    symbols_of,
)


@dataclass(frozen=True)
class Clues:
    """By symbol: the one that stands for all of its declared name, and its typical value."""

    namesakes: Mapping[str, Size] = field(default_factory=dict)
    typical: Mapping[str, int] = field(default_factory=dict)


_clues: ContextVar[Clues | None] = ContextVar("clues", default=Clues())  # noqa: B039


@contextmanager
def guessing(clues: Clues | None) -> Iterator[None]:
    """Inside, these tell which extents that broadcast are meant to be equal. With None, none is."""
    token = _clues.set(clues)
    try:
        yield
    finally:
        _clues.reset(token)


def _meant_alike(a: Size, b: Size) -> bool:
    clues = _clues.get()
    if clues is None or not (isinstance(a, Extent) and isinstance(b, Extent)):
        return False
    # A wrong guess is mended by compiling for the call's sizes, which do not tell the data's.
    if same(a, b) or data_symbols([a, b]) or not may(compare(a, "==", b)):
        return False
    if sum(same(substitute(size, clues.typical), 1) for size in (a, b)) == 1:
        return False
    named = [substitute(size, clues.namesakes) for size in (a, b)]
    return symbols_of(named[:1]) == symbols_of(named[1:])


def _complexity(size: Size) -> int:
    if not isinstance(size, Extent):
        return 0
    factors = [factor for monomial, _ in size.terms for factor in monomial]
    inner = sum(_complexity(operand) for factor in factors for operand in factor.operands)
    return len(factors) + inner + (size.factor is None)


def _simplest_first(a: Size, b: Size) -> list[Size]:
    return sorted((a, b), key=lambda size: (_complexity(size), len(repr(size)), repr(size)))


def _equality(a: Size, b: Size) -> Demand:
    return Demand(Condition(a, "==", b), f"the shapes must agree, but {b} and {a} meet")


def agreed(a: Size, b: Size) -> Size | None:
    """The simpler of two extents that broadcast, if they are taken to be equal and so must be."""
    if not _meant_alike(a, b):
        return None
    simple, derived = _simplest_first(a, b)
    equality = _equality(derived, simple)
    demand(equality.condition, equality.message)
    return simple


def as_named(size: Size) -> Size:
    """The first extent that is declared under its name, which it is then taken to equal."""
    clues = _clues.get()
    first = size if clues is None else substitute(size, clues.namesakes)
    return size if agreed(size, first) is None else first


@dataclass(frozen=True)
class Replacement:
    """An op is given `new` for its operands' extent `old`, which the `reason` makes equal to it."""

    old: Size
    new: Size
    reason: Demand


def replacements(demands: Iterable[Demand], extents: Iterable[Size]) -> Iterator[Replacement]:
    """For an op with these demands, whose operands have these extents."""
    given = {repr(extent) for extent in extents if isinstance(extent, Extent)}
    for each in demands:
        left, right = each.condition.left, each.condition.right
        if each.condition.relation == "==":
            simple, derived = _simplest_first(left, right)
            if repr(derived) in given:
                yield Replacement(derived, simple, each)
        elif each.condition.relation == "fills" and repr(left) in given:
            factor = right.factor if isinstance(right, Extent) else None
            for other in factor.operands if factor and factor.kind == "broadcast" else [right]:
                if _meant_alike(left, other):
                    new, old = _simplest_first(left, other)
                    new, old = (new, old) if repr(old) in given else (old, new)
                    yield Replacement(old, new, _equality(old, new))
