"""What matching asks of a pattern, and the state of one attempt to match."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ...ir.node import Expr, users_in

NodeMap = Mapping["Pattern", Sequence[Expr]]


class Pattern:
    @property
    def parts(self) -> Sequence["Pattern"]:
        """The patterns that it is made of."""
        return ()

    def accepts(self, expr: Any, matcher: "Matcher") -> bool:
        raise NotImplementedError

    def inputs(self, expr: Any) -> Sequence[Expr]:
        """What a match reads from outside, where this pattern stands for `expr`."""
        return [] if self.parts else [expr]

    def encloses(self, node_map: NodeMap) -> Sequence[Expr]:
        """What is inside the match, even if a wildcard stands for it."""
        return ()


class Matcher:
    """Within a match, a pattern stands for one expression, except along a dominator's path."""

    def __init__(self, root: Expr) -> None:
        self._root = root
        self._trail: list[tuple[Any, Expr]] = []

    @cached_property
    def users(self) -> dict[Expr, list[Expr]]:
        return users_in(self._root)

    def match(self, pattern: Any, expr: Expr) -> dict[Any, list[Expr]] | None:
        """What each part of the pattern stands for, if it matches."""
        self._trail = []
        if not self.fits(pattern, expr):
            return None
        node_map: dict[Any, list[Expr]] = {}
        for part, found in self._trail:
            node_map.setdefault(part, []).append(found)
        return node_map

    def fits(self, pattern: Any, expr: Expr) -> bool:
        for earlier, found in self._trail:
            if earlier is pattern:
                return found is expr
        start = len(self._trail)
        if pattern.accepts(expr, self):
            self._trail.append((pattern, expr))
            return True
        del self._trail[start:]
        return False

    def all_fit(self, patterns: Sequence[Any] | None, exprs: Sequence[Expr]) -> bool:
        """None stands for any number of expressions."""
        if patterns is None:
            return True
        start = len(self._trail)
        if len(patterns) == len(exprs) and all(map(self.fits, patterns, exprs)):
            return True
        del self._trail[start:]
        return False

    def fits_afresh(self, pattern: Any, expr: Expr) -> bool:
        """Whatever the pattern has stood for so far."""
        earlier, self._trail = self._trail, []
        fits = self.fits(pattern, expr)
        self._trail = earlier + self._trail
        return fits
