"""A sum with a loop outside those of its stage's own axes goes through scratch, in three stages.

for k by 256:                   partial = 0
  for i:                  ->    for k by 256: for i: partial[i] += sum over the block of k
    y[i] = relu(sum(k))         for i: y[i] = relu(partial[i])
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...dialects.index import Index, ravel
from ...dialects.te import expression as e
from ...dialects.te.layout import Layout
from ...dialects.te.stage import Stage, Tensor
from ...dialects.te.traversal import Rewriter
from ...schedules.analysis import access
from .body import BodyWriter
from .cursor import Cursor
from .storage import Storage


@dataclass(frozen=True)
class PartialSums:
    starting: Stage
    adding: Stage
    finishing: Stage

    @staticmethod
    def of(writer: BodyWriter, stage: Stage, cursor: Cursor) -> "PartialSums":
        """For the part of the stage that the cursor has left."""
        (reduction,) = access.outer_reductions(stage)
        assert reduction.combined is not None
        (total,) = (n for n in stage.nodes if isinstance(n, e.Reduced) and n.reduction is reduction)
        sums = Tensor(stage.shape, total.dtype)
        writer.storages[sums] = _Window.of(writer, stage, cursor, total.dtype)
        held = e.load(sums, [axis.index for axis in stage.axes])

        def twin(bodies: Sequence[e.Expr], results: tuple[Tensor, ...]) -> Stage:
            made = replace(stage, bodies=tuple(bodies), results=())
            made.results = results
            return made

        return PartialSums(
            twin(reduction.inits, (sums,)),
            twin([e.apply(reduction.combined[0], held, total)], (sums,)),
            twin([*map(Rewriter(known={total: held}), stage.bodies)], stage.results),
        )


@dataclass(frozen=True)
class _Window(Storage):
    """It holds just what a cursor has left, where `groups` of axes may each be walked as one."""

    cursor: Cursor | None = None
    groups: tuple[tuple[int, ...], ...] = ()

    @staticmethod
    def of(writer: BodyWriter, stage: Stage, cursor: Cursor, dtype: str) -> "_Window":
        fused = {axis: axes for axes in cursor.spans if len(axes) > 1 for axis in axes}
        order = stage.results[0].storage.axes
        groups = tuple(dict.fromkeys(fused.get(axis, (axis,)) for axis in order))
        shape = tuple(cursor.span(axes).extent for axes in groups)
        origin = tuple(cursor.span(axes).start for axes in groups)
        layout = Layout.of(range(len(groups)), skewed=True)
        buffer = writer.allocate(layout.size(shape), dtype)
        return _Window(buffer, shape, layout, origin, cursor=cursor, groups=groups)

    def offset(self, indices: Sequence[Index]) -> Index:
        return super().offset([self._position(axes, indices) for axes in self.groups])

    def _position(self, axes: tuple[int, ...], indices: Sequence[Index]) -> Index:
        assert self.cursor is not None
        if len(axes) == 1:
            return indices[axes[0]]
        spans = [self.cursor.span((axis,)) for axis in axes]
        local = [indices[axis] - span.start for axis, span in zip(axes, spans, strict=True)]
        return ravel(local, [span.extent for span in spans])
