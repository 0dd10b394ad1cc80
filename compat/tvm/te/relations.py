"""How a schedule's axes come from the formula's.

Extents and positions are TVM's expressions or Stepwell's, since both take the same operators.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..tir.expr import IterVar

Table = dict[IterVar, Any]
# It is given an axis, a position that may lie past its end, and its extent.
Within = Callable[[IterVar, Any, Any], Any]


@dataclass(frozen=True, eq=False)
class Split:
    """`count` is the inner extent, or with `is_in_parts` the outer."""

    parent: IterVar
    outer: IterVar
    inner: IterVar
    count: int
    is_in_parts: bool

    def narrow(self, extents: Table) -> None:
        whole = extents[self.parent]
        own = min(self.count, max(whole, 1)) if isinstance(whole, int) else self.count
        other = (whole + (own - 1)) // own
        extents[self.outer] = own if self.is_in_parts else other
        extents[self.inner] = other if self.is_in_parts else own

    def join(self, positions: Table, extents: Table, within: Within) -> None:
        position = positions[self.outer] * extents[self.inner] + positions[self.inner]
        positions[self.parent] = within(self.parent, position, extents[self.parent])


@dataclass(frozen=True, eq=False)
class Fuse:
    outer: IterVar
    inner: IterVar
    fused: IterVar

    def narrow(self, extents: Table) -> None:
        extents[self.fused] = extents[self.outer] * extents[self.inner]

    def join(self, positions: Table, extents: Table, within: Within) -> None:
        size = extents[self.inner]
        size = max(size, 1) if isinstance(size, int) else size
        fused = positions[self.fused]
        positions[self.outer] = within(self.outer, fused // size, extents[self.outer])
        positions[self.inner] = fused % size


def narrowed(relations: Sequence[Split | Fuse], roots: Table) -> Table:
    """The extent of every axis that comes from these."""
    extents = dict(roots)
    for each in relations:
        if (each.parent if isinstance(each, Split) else each.outer) in extents:
            each.narrow(extents)
    return extents


def joined(
    relations: Sequence[Split | Fuse], leaves: Table, extents: Table, within: Within
) -> Table:
    """The position along every axis that these come from."""
    positions = dict(leaves)
    for each in reversed(relations):
        if (each.outer if isinstance(each, Split) else each.fused) in positions:
            each.join(positions, extents, within)
    return positions
