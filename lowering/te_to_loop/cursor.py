"""How far the loops of a schedule have narrowed each axis."""

import math
from dataclasses import dataclass, field

from ...dialects.index import Index, unravel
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
        return Span(Index.of(0), math.prod(self.spans[axis,].extent for axis in axes))

    def narrowed(self, axes: Axes, offset: Index | int, extent: int) -> "Cursor":
        return Cursor(self.spans | {axes: Span(self.span(axes).start + offset, extent)})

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
