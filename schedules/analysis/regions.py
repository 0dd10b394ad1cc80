"""Which region of a producer one iteration of its consumer reads: the heart of `compute_at`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...dialects.index import Division, Index, Var, strided, unscaled
from ...dialects.te.expression import Computed
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import Rewriter
from ...runtime.extents import Size, is_open, maximum, minimum, proves, same
from .access import band_of, is_loaded


@dataclass(frozen=True)
class Span:
    """`extent` positions from `start`, which may depend on outer loops.

    It stops short at any of `ends`, as the last of the equal steps along an open axis may.
    """

    start: Index
    extent: Size
    ends: tuple[Index, ...] = ()

    def part(self, offset: Index | Size, extent: Size) -> "Span":
        return Span(self.start + offset, extent, self.ends)

    def step(self, position: Index, size: int) -> "Span":
        """One of the steps that cover it. A loop takes only those that begin before its ends."""
        own = () if same(self.extent % size, 0) else (self.start + self.extent,)
        return Span(self.start + position * size, size, (*self.ends, *own) if size > 1 else ())

    def is_within(self, extent: Size) -> bool:
        return proves(self.start.low >= 0) and proves(self.start.high + self.extent <= extent)

    def clipped(self, extent: Size) -> "Span":
        """Without what is out of range, where the start is constant."""
        if (start := self.start.size) is None:
            return self
        first = minimum(maximum(start, 0), start + self.extent)
        last = maximum(minimum(start + self.extent, extent), first)
        return Span(Index.of(first), last - first, self.ends)


Box = tuple[Span, ...]


def whole(shape: Sequence[Size]) -> Box:
    return tuple(Span(Index.of(0), extent) for extent in shape)


def reach_of(index: Index, inner: set[Any]) -> Span:
    """The positions that an index takes as the inner variables run."""
    starts, strides = [], []
    low: Size = index.constant
    high: Size = index.constant
    for term, factor in index.terms:
        atom, stride = unscaled(term)
        span = Span(Index.of(atom.low), atom.high - atom.low + 1)
        if isinstance(atom, Computed):
            span = Span(Index.of(0), atom.extent if is_open(atom.extent) else max(atom.extent, 1))
        elif not atom.variables & inner and not is_loaded([atom.index]):
            span = Span(atom.index, 1)
        elif isinstance(atom, Division) and not atom.is_remainder:
            dividend = reach_of(atom.dividend, inner)
            worst = (dividend.start % atom.divisor).high + dividend.extent - 1
            span = Span(dividend.start // atom.divisor, worst // atom.divisor + 1)
        starts.append(span.start * factor)
        strides.append(stride)
        reach = factor * stride * (span.extent - 1)
        low, high = (low + reach, high) if factor < 0 else (low, high + reach)
    return Span(strided(starts, strides) + low, high - low + 1)


def union(a: Span, b: Span) -> Span:
    if (apart := (b.start - a.start).size) is not None:
        first = minimum(0, apart)
        return Span(a.start + first, maximum(a.extent, apart + b.extent) - first)
    first = minimum(a.start.low, b.start.low)
    return Span(Index.of(first), maximum(a.start.high + a.extent, b.start.high + b.extent) - first)


def regions(root: Stage, box: Box, attached: Sequence[Stage]) -> dict[Stage, Box]:
    """The region of each attached stage that `box` of the root needs; producers come first.

    A region reaches out of range where its readers load padding.
    """
    needed: dict[Stage, Box] = {root: box}
    for stage in (root, *reversed(attached)):
        if stage in needed:
            add_reads(stage, needed)
    return {stage: needed[stage] for stage in attached if stage in needed}


# Along some axes, the positions from the first index up to the second.
Ranges = dict[int, tuple[Index, ...]]


def ranges_read(root: Stage, needed: Mapping[Stage, Box]) -> dict[Stage, Ranges]:
    """Where the bounds of their readers' reductions leave only a part of a region to compute.

    `needed` has the root's box and the regions, each after those of its producers.
    """
    found: dict[Stage, Ranges] = {root: {}}
    for stage, box in reversed([*needed.items()]):
        steps = [Var("step", span.extent) for span in box]
        own = (span.start + step.index for span, step in zip(box, steps, strict=True))
        place = Rewriter(dict(zip(stage.axes, own, strict=True)))
        known: dict[Any, tuple[Index, ...]] = {
            stage.axes[axis]: ends for axis, ends in found.setdefault(stage, {}).items()
        }
        for reduction in (each for each in stage.reductions if each.axes):
            ends = tuple(
                map(place.index, reduction.bounds if band_of(reduction) is not None else ())
            )
            is_steady = all(end.variables.isdisjoint([*steps, *stage.all_axes]) for end in ends)
            is_only = known.get(reduction.axes[0], ends) == ends
            known[reduction.axes[0]] = ends if is_steady and is_only else ()
        for node in stage.loads:
            ranges = {a: known[i.atom] for a, i in enumerate(node.indices) if known.get(i.atom)}
            if (producer := node.tensor.stage) in needed and producer is not stage:
                earlier = found.get(producer, ranges)
                found[producer] = {a: e for a, e in ranges.items() if earlier.get(a) == e}
    return found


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
            reached = [reach_of(index.substitute(place), inner) for index in dict.fromkeys(indices)]
            spans.append(reduce(union, known + reached))
        needed[producer] = tuple(spans)
