"""Walking and rebuilding expressions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..index import Atom, Index
from . import expression as e
from .expression import Apply, Computed, Expr, Holds, IndexValue, Load, Reduced, Reduction


def indices_of(node: Expr) -> tuple[Index, ...]:
    if isinstance(node, Load):
        return node.indices
    if isinstance(node, Holds | IndexValue):
        return (node.index,)
    return node.reduction.bounds if isinstance(node, Reduced) else ()


def computed_in(indices: Iterable[Index]) -> list[Computed]:
    return [atom for index in indices for atom in index.atoms() if isinstance(atom, Computed)]


def children(node: Expr) -> tuple[Expr, ...]:
    if isinstance(node, Apply):
        return node.operands
    inner = tuple(atom.value for atom in computed_in(indices_of(node)))
    if isinstance(node, Reduced):
        return (*inner, *node.reduction.inits, *node.reduction.updates)
    return inner


def walk(roots: Iterable[Expr], *, enter_reductions: bool = True) -> list[Expr]:
    """Every node once, each after the ones it uses."""
    found: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in found:
            if enter_reductions or not isinstance(node, Reduced):
                for child in children(node):
                    visit(child)
            found[node] = None

    for root in roots:
        visit(root)
    return list(found)


def loads(roots: Iterable[Expr]) -> list[Load]:
    return [node for node in walk(roots) if isinstance(node, Load)]


def reductions(roots: Iterable[Expr]) -> list[Reduction]:
    """Every reduction, inner ones first."""
    return list({node.reduction: None for node in walk(roots) if isinstance(node, Reduced)})


class Rewriter:
    """Rebuilds expressions from the leaves up, simplifying as it goes.

    `variables` maps axes to indices. `known` maps nodes to what replaces them whole. `rule` sees
    each rebuilt node, and returns its replacement or None.
    """

    def __init__(
        self,
        variables: Mapping[Any, Index] | None = None,
        rule: Callable[[Expr], Expr | None] | None = None,
        known: Mapping[Any, Expr] | None = None,
    ) -> None:
        self._variables, self._rule = variables or {}, rule
        self._indices: dict[Index, Index] = {}
        self._done: dict[Expr, Expr] = dict(known or {})

    def __call__(self, node: Expr) -> Expr:
        if node not in self._done:
            rebuilt = self._rebuild(node)
            replaced = None if self._rule is None else self._rule(rebuilt)
            self._done[node] = rebuilt if replaced is None else replaced
        return self._done[node]

    def index(self, index: Index) -> Index:
        if index not in self._indices:
            self._indices[index] = index.map(self._atom)
        return self._indices[index]

    def _atom(self, atom: Atom) -> Index | None:
        if isinstance(atom, Computed):
            return e.as_index(self(atom.value), atom.extent, checked=atom.checked)
        return self._variables.get(atom)

    def _rebuild(self, node: Expr) -> Expr:
        if isinstance(node, Apply):
            first = self(node.operands[0])
            if node.name == "select" and isinstance(first, e.Const):
                return self(node.operands[1 if first.value else 2])
            operands = (first, *map(self, node.operands[1:]))
            if all(new is old for new, old in zip(operands, node.operands, strict=True)):
                return node
            return e.apply(node.name, *operands, dtype=node.dtype)
        if isinstance(node, Load):
            return e.load(node.tensor, [self.index(index) for index in node.indices], node.fill)
        if isinstance(node, Holds):
            return e.holds(self.index(node.index))
        if isinstance(node, IndexValue):
            return e.index_value(self.index(node.index), node.dtype)
        if isinstance(node, Reduced):
            old = node.reduction
            inits, updates = [*map(self, old.inits)], [*map(self, old.updates)]
            bounds = [self.index(bound) for bound in old.bounds]
            return e.reduced(old.axes, old.accumulators, inits, updates, bounds)[node.position]
        return node
