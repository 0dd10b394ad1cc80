"""Where a kernel finds a tensor's elements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from ...dialects.index import Index
from ...dialects.te.expression import Load, const, overhang
from ...dialects.te.layout import Layout
from ...runtime.extents import Size, may
from ...schedules.analysis.regions import Box, Span


@dataclass(frozen=True)
class Storage:
    """A buffer that holds `shape` elements in `layout`; the tensor's `origin` is its first.

    The buffer may be wider than the tensor (a part of a concatenation), or hold just a region of
    it. A region is `complete`: it has room for every padded element that is read. Along `ring`,
    positions wrap around. The kernel that writes a buffer cannot read its halo, which another task
    may still have to fill.
    """

    buffer: SSAValue
    shape: tuple[Size, ...]
    layout: Layout
    origin: tuple[Index, ...]
    complete: bool = False
    ring: int | None = None
    is_written: bool = False

    def written_from(self, position: Sequence[int]) -> "Storage":
        """The part of this buffer that a kernel writes, which begins at this position."""
        return replace(self, origin=tuple(Index.of(-start) for start in position), is_written=True)

    def offset(self, indices: Sequence[Index]) -> Index:
        local = [
            index % self.shape[axis] if axis == self.ring else index - self.origin[axis]
            for axis, index in enumerate(indices)
        ]
        return self.layout.offset(self.shape, local)

    def guards(self, node: Load) -> list[Index]:
        """What must be at least 0 for a padded load to read memory. A halo needs no guard."""
        if node.fill is None:
            return []
        filled = self.layout.fill is not None and const(self.layout.fill, node.dtype) is node.fill
        if filled and self.complete:
            return []
        guards = []
        for axis, (index, extent) in enumerate(zip(node.indices, node.tensor.shape, strict=True)):
            before, after = self.layout.margins(axis) if filled and not self.is_written else (0, 0)
            below, above = overhang(index, extent)
            if may(below > before):
                guards.append(index)
            if may(above > after):
                guards.append(extent - 1 - index)
        return guards


def frame(outer: Box, inner: Box, axes: Sequence[int]) -> Iterator[tuple[bool, Box]]:
    """Boxes that cover `outer` but for `inner`, and whether each lies after it.

    On each axis the two must start a constant apart. `axes` go from outermost to innermost.
    """
    rest = list(outer)
    for axis in axes:
        wide, narrow = outer[axis], inner[axis]
        before = (narrow.start - wide.start).size
        assert before is not None
        after = wide.extent - narrow.extent - before
        leading, trailing = Span(wide.start, before), Span(narrow.start + narrow.extent, after)
        for is_after, span in (False, leading), (True, trailing):
            box = (*rest[:axis], span, *rest[axis + 1 :])
            if all(may(side.extent > 0) for side in box):
                yield is_after, box
        rest[axis] = narrow
