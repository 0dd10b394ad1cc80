"""What a model's nodes need of its open sizes. Each call is checked against all of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import Error
from .extents import FACTS, Condition, Extent, Size, Undecided, decided, proves, remembered


def follows(condition: bool | Condition) -> bool:
    """Whether a comparison holds at every size that meets the demands so far."""
    try:
        return bool(condition)
    except Undecided:
        return False


@dataclass(frozen=True)
class Demand:
    """What the node `source` needs of a call's sizes, and what to say of one that fails it."""

    condition: Condition
    message: str
    source: str = ""


class Demands:
    """The demands that were made while a graph or a formula was built: each once, in order."""

    def __init__(self, source: Callable[[], str] = str) -> None:
        self._source, self._found = source, dict[Condition, Demand]()
        self._implied = set[Condition]()

    def __iter__(self) -> Iterator[Demand]:
        return iter(self._found.values())

    def add(self, condition: Condition, message: str, source: str = "") -> None:
        """One that follows from an earlier demand is left out."""
        if not self.decide(condition):
            self._found[condition] = Demand(condition, message, source or self._source())
        self._implied.add(condition)

    def copy(self) -> Demands:
        twin = Demands(self._source)
        twin._found, twin._implied = dict(self._found), set(self._implied)
        return twin

    def decide(self, condition: Condition) -> bool | None:
        if condition in self._implied:
            return True
        if condition.relation == "fills":
            return None
        symbols, sides = condition.symbols, (condition.left, condition.right)
        related = [each for each in self._found if not each.symbols.isdisjoint(symbols)]
        # A demand is checked once all its symbols are written, which may be after these are used.
        related = [each for each in related if each.data_symbols <= symbols]
        for each in related if condition.relation != ">=" else ():
            is_alike = {repr(each.left), repr(each.right)} == {*map(repr, sides)}
            if is_alike and each.relation in ("==", "!="):
                return each.relation == condition.relation
        related = [each for each in related if each.symbols <= symbols or not _is_alias(each)]
        margins = [each.left - each.right for each in related if each.relation in (">=", "==")]
        margins += [each.right - each.left for each in related if each.relation == "=="]

        def is_natural(size: Size) -> bool:
            opposite = -size
            factor = opposite.factor if isinstance(opposite, Extent) else None
            if factor and factor.kind in ("min", "max"):
                cases = (is_natural(-operand) for operand in factor.operands)
                if any(cases) if factor.kind == "min" else all(cases):
                    return True
            pairs = ((size, margin) for margin in [0, *margins])
            return any(proves(a >= b) or proves(_undivided(a) >= _undivided(b)) for a, b in pairs)

        return decided(condition.left - condition.right, condition.relation, is_natural)


def _is_alias(condition: Condition) -> bool:
    """Whether it equates two symbols. A decoder has hundreds, and one says nothing of either."""
    sides = (getattr(side, "factor", None) for side in (condition.left, condition.right))
    return condition.relation == "==" and all(side and side.kind == "symbol" for side in sides)


def demand(condition: Any, message: str, source: str = "") -> None:
    """As `require`, but what only a call can decide is checked before each call."""
    if not isinstance(condition, Condition):
        if not condition:
            raise Error(message)
    elif isinstance(demands := FACTS.get(), Demands):
        demands.add(condition, message, source)


def demanded() -> list[Demand]:
    """All that has been so far."""
    return [*demands] if isinstance(demands := FACTS.get(), Demands) else []


@contextmanager
def demanding(source: Callable[[], str] = str, earlier: Iterable[Demand] = ()) -> Iterator[Demands]:
    """Collect what is demanded inside. `source` tells which node is being built."""
    demands = Demands(source)
    for each in earlier:
        demands.add(each.condition, each.message, each.source)
    token = FACTS.set(demands)
    try:
        yield demands
    finally:
        FACTS.reset(token)


@contextmanager
def supposing() -> Iterator[Demands]:
    """Inside, what is demanded already still holds, but a new demand is forgotten at the end."""
    outer = FACTS.get()
    token = FACTS.set(demands := outer.copy() if isinstance(outer, Demands) else Demands())
    try:
        yield demands
    finally:
        FACTS.reset(token)


@remembered
def _undivided(size: Size) -> Size:
    """A size that is negative just where this one is: `h - 3` for `(h + 1) // 2 - 2`."""
    if not isinstance(size, Extent):
        return size
    if (common := math.gcd(*(count for _, count in size.terms))) > 1:
        return _undivided(size // common)
    for sign in 1, -1:
        quotient = (size - size.constant) * sign
        factor = quotient.factor if isinstance(quotient, Extent) else None
        if factor and factor.kind == "floordiv" and isinstance(step := factor.operands[1], int):
            return factor.operands[0] * sign + size.constant * step + (step - 1) * (sign < 0)
    return size
