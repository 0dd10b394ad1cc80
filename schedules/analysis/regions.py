"""Which region of a producer one iteration of its consumer reads: the heart of `compute_at`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...dialects.index import Division, Index, Var, total
from ...dialects.te.expression import Computed
from ...dialects.te.stage import Stage
from .access import is_loaded


@dataclass(frozen=True)
class Span:
    """`extent` positions from `start`, which may depend on outer loops."""

    start: Index
    extent: int

    def is_within(self, extent: int) -> bool:
        return self.start.low >= 0 and self.start.high + self.extent <= extent

    def clipped(self, extent: int) -> "Span":
        """Without what is out of range, where the start is constant."""
        if self.start.terms:
            return self
        first = min(max(self.start.constant, 0), self.start.constant + self.extent)
        last = max(min(self.start.constant + self.extent, extent), first)
        return Span(Index.of(first), last - first)


Box = tuple[Span, ...]


def whole(shape: Sequence[int]) -> Box:
    return tuple(Span(Index.of(0), extent) for extent in shape)


def _reach(index: Index, inner: set[Any]) -> Span:
    """The positions that an index takes as the inner variables run."""
    parts, low, high = [], index.constant, index.constant
    for atom, factor in index.terms:
        span = Span(Index.of(atom.low), atom.high - atom.low + 1)
        if isinstance(atom, Computed):
            span = Span(Index.of(0), max(atom.extent, 1))
        elif not atom.variables & inner and not is_loaded([atom.index]):
            span = Span(atom.index, 1)
        elif isinstance(atom, Division) and not atom.is_remainder:
            dividend = _reach(atom.dividend, inner)
            worst = (dividend.start % atom.divisor).high + dividend.extent - 1
            span = Span(dividend.start // atom.divisor, worst // atom.divisor + 1)
        parts.append((span.start, factor))
        low += min(0, factor * (span.extent - 1))
        high += max(0, factor * (span.extent - 1))
    return Span(total(parts, low), high - low + 1)


def _union(a: Span, b: Span) -> Span:
    apart = b.start - a.start
    if not apart.terms:
        first = min(0, apart.constant)
        return Span(a.start + first, max(a.extent, apart.constant + b.extent) - first)
    first = min(a.start.low, b.start.low)
    return Span(Index.of(first), max(a.start.high + a.extent, b.start.high + b.extent) - first)


def regions(root: Stage, box: Box, attached: Sequence[Stage]) -> dict[Stage, Box]:
    """The region of each attached stage that `box` of the root needs; producers come first.

    A region reaches out of range where its readers load padding.
    """
    needed: dict[Stage, Box] = {root: box}
    for stage in (root, *reversed(attached)):
        if stage in needed:
            add_reads(stage, needed)
    return {stage: needed[stage] for stage in attached if stage in needed}


def add_reads(stage: Stage, needed: dict[Stage, Box]) -> None:
    """Widen what is needed of each producer by what the stage's own region reads."""
    box = [span.clipped(extent) for span, extent in zip(needed[stage], stage.shape, strict=True)]
    steps = [Var("step", span.extent) for span in box]
    place: Mapping[Any, Index] = {
        axis: span.start + step.index
        for axis, span, step in zip(stage.axes, box, steps, strict=True)
    }
    inner = {*steps, *stage.all_axes}
    reads: dict[Stage, list[tuple[Index, ...]]] = {}
    for node in stage.loads:
        if node.tensor.stage is not None:
            reads.setdefault(node.tensor.stage, []).append(node.indices)
    for producer, accesses in reads.items():
        spans = []
        for axis, indices in enumerate(zip(*accesses, strict=True)):
            known = [needed[producer][axis]] if producer in needed else []
            reached = [_reach(index.substitute(place), inner) for index in dict.fromkeys(indices)]
            spans.append(reduce(_union, known + reached))
        needed[producer] = tuple(spans)
