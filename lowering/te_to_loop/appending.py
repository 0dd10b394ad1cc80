"""The loops of a stage that appends in place: the past is in the result's memory already."""

from dataclasses import replace

from ...dialects.te.schedule import Schedule
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import Rewriter
from ...errors import Error
from ...schedules.analysis import appending
from ...schedules.analysis.regions import Span
from .body import BodyWriter
from .cursor import Cursor
from .nest import Hook, Nest


class AppendingNest(Nest):
    """select(t >= kept, rest, past[t]) -> loop.for %t from kept on { store rest }"""

    def __init__(
        self, writer: BodyWriter, stage: Stage, schedule: Schedule, enter: Hook | None = None
    ) -> None:
        if (found := appending.recognise(stage)) is None:
            raise Error(f"{stage.name} is scheduled to append, but that is not its formula")
        super().__init__(writer, stage, schedule, enter)
        self.found, self.stage = found, replace(stage, bodies=(found.rest,), results=())
        self.stage.results = stage.results

    def _serial(self, depth: int, cursor: Cursor) -> None:
        axes = self.outer[depth].axes
        if axes == (self.found.axis,):
            place = {self.stage.axes[axis]: index for axis, index in cursor.indices().items()}
            kept, whole = Rewriter(place).index(self.found.kept), cursor.span(axes)
            if kept.size is None:
                new = Span(kept, whole.extent, (whole.start + whole.extent,))
            else:
                new = Span(kept, whole.extent - kept.size)
            cursor = cursor.at(axes, new)
        super()._serial(depth, cursor)
