"""How far the loops of a schedule have narrowed each axis."""

from dataclasses import dataclass, field

from ...dialects.index import Index, unravel
from ...runtime.extents import Size, Undecided, product, same, symbols_of
from ...schedules.analysis.regions import Box, Span

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Cursor:
    """The span left of each axis, and of each group of axes that a loop walks as one."""

    spans: dict[Axes, Span] = field(default_factory=dict)

    @staticmethod
    def over(box: Box) -> "Cursor":
        return Cursor({(axis,): span for axis, span in enumerate(box)})

    def span(self, axes: Axes) -> Span:
        if axes in self.spans:
            return self.spans[axes]
        spans = [self.spans[axis,] for axis in axes]
        first, *others = [span for span in spans if not same(span.extent, 1)] or spans
        if ends := [end for span in others for end in span.ends]:
            symbols = symbols_of(bound for end in ends for bound in (end.low, end.high))
            raise Undecided("a schedule fuses the inner loop of an open axis into another", symbols)
        inner = product(span.extent for span in others)
        ends = [(end - first.start).scaled(inner) for end in first.ends]
        return Span(Index.of(0), first.extent * inner, tuple(ends))

    def steps(self, axes: Axes) -> int:
        """The extent of a tile, which is never open."""
        return int(self.span(axes).extent)

    def at(self, axes: Axes, span: Span) -> "Cursor":
        return Cursor(self.spans | {axes: span})

    def narrowed(self, axes: Axes, offset: Index | Size, extent: Size) -> "Cursor":
        return self.at(axes, self.span(axes).part(offset, extent))

    def box(self, rank: int) -> Box:
        return tuple(self.spans[axis,] for axis in range(rank))

    def indices(self) -> dict[int, Index]:
        """The index along each axis, once the loops have come down to one element."""
        found = {axes[0]: span.start for axes, span in self.spans.items() if len(axes) == 1}
        for axes, span in self.spans.items():
            if len(axes) > 1:
                extents = [self.spans[axis,].extent for axis in axes]
                for axis, index in zip(axes, unravel(span.start, extents), strict=True):
                    found[axis] += index
        return found
