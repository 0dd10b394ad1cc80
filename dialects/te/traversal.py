"""Walking and rebuilding expressions."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..index import Atom, Division, Index, Scaled
from . import expression as e
from .expression import Apply, Computed, Expr, Holds, IndexValue, Load, Reduced, Reduction


def indices_of(node: Expr) -> tuple[Index, ...]:
    if isinstance(node, Load):
        return node.indices
    if isinstance(node, Holds | IndexValue):
        return (node.index,)
    return node.reduction.bounds if isinstance(node, Reduced) else ()


def computed_in(indices: Iterable[Index]) -> list[Computed]:
    found = []
    for index in indices:
        for atom, _ in index.terms:
            if type(atom) is Computed:
                found.append(atom)
            elif type(atom) is Division:
                found += computed_in([atom.dividend])
            elif type(atom) is Scaled:
                found += computed_in([atom.atom.index])
    return found


def children(node: Expr) -> tuple[Expr, ...]:
    if isinstance(node, Apply):
        return node.operands
    inner = tuple(atom.value for atom in computed_in(indices_of(node)))
    if isinstance(node, Reduced):
        return (*inner, *node.reduction.inits, *node.reduction.updates)
    return inner


def outside_reductions(node: Expr) -> tuple[Expr, ...]:
    return () if isinstance(node, Reduced) else children(node)


def walk(roots: Iterable[Expr], below: Callable[[Expr], Iterable[Expr]] = children) -> list[Expr]:
    """Every node once, each after the ones `below` it."""
    found: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in found:
            for child in below(node):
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
        if not self._variables and not computed_in([index]):
            return index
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
            if all(map(operator.is_, operands, node.operands)):
                return node
            return e.apply(node.name, *operands, dtype=node.dtype)
        if isinstance(node, Load):
            indices = tuple(map(self.index, node.indices))
            is_same = all(map(operator.is_, indices, node.indices))
            return node if is_same else e.load(node.tensor, indices, node.fill)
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
