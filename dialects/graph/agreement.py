"""Open extents that are written differently, and must be equal or are taken to be."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ...runtime.extents import (
    Demand,
    Extent,
    Size,
    compare,
    demand,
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
    if same(a, b) or not may(compare(a, "==", b)):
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


def agreed(a: Size, b: Size) -> Size | None:
    """The simpler of two extents that broadcast, if they are taken to be equal and so must be."""
    if not _meant_alike(a, b):
        return None
    simple, derived = _simplest_first(a, b)
    demand(compare(derived, "==", simple), f"the shapes must agree, but {a} and {b} meet")
    return simple


def replacement(demands: Iterable[Demand], extents: Iterable[Size]) -> tuple[Size, Size] | None:
    """One of its operands' extents that an op with these demands is better given as another."""
    given = {repr(extent) for extent in extents if isinstance(extent, Extent)}
    for each in demands:
        left, right = each.condition.left, each.condition.right
        if each.condition.relation == "==":
            simple, derived = _simplest_first(left, right)
            if repr(derived) in given:
                demand(each.condition, each.message)
                return derived, simple
        elif each.condition.relation == "fills" and repr(left) in given:
            factor = right.factor if isinstance(right, Extent) else None
            for other in factor.operands if factor and factor.kind == "broadcast" else [right]:
                if (kept := agreed(left, other)) is not None:
                    is_other_changed = same(kept, left) and repr(other) in given
                    return (other, left) if is_other_changed else (left, other)
    return None
