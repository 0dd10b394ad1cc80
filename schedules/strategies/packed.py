"""The contraction schedule on packed codes, whose sum stands inside another, over scaled blocks."""

from collections.abc import Iterator
from dataclasses import replace

from ...dialects.element import FLOATS
from ...dialects.te.expression import Load
from ...dialects.te.layout import Layout
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import loads, reductions
from ...runtime.extents import is_open
from ...runtime.rounding import round_up
from ...runtime.sizes import hint
from ...targets.target import Target
from ..analysis import access, cost
from ..copies import Copy, Reordered
from ..strategy import Request, Strategy
from .contraction import Contraction, ContractionStrategy, Tile

# The instructions that take one vector of codes out of its bytes, and that scale one block's sum.
_UNPACKING, _SCALING = 3, 4


def match(stage: Stage, target: Target) -> Strategy | None:
    """Bytes, and whatever else follows the result's last axis, must have that as their first."""
    if len(stage.reductions) != 2 or not stage.is_pure or not stage.axes:
        return None
    (inner, outer), column = stage.reductions, stage.axes[-1]
    term, scaled = access.summed_term(inner), access.summed_term(outer)
    if term is None or scaled is None or reductions([scaled]) != [inner] or is_open(column.extent):
        return None
    data = [node for node in loads([term]) if column not in node.variables]
    streams = [node for node in _streams(stage) if node in loads([scaled])]
    codes = [
        node for node in streams if node.dtype in ("uint8", "uint16") and node.tensor.rank == 3
    ]
    are_plain = all(n.fill is None and n.indices[0] == column.index for n in streams)
    if not (data and codes and are_plain) or not codes[0].variables.isdisjoint(stage.axes[:-1]):
        return None
    found = Contraction(inner, term, data[0], codes[0], len(stage.axes) - 1, column.extent)
    return _Packed(stage, target, found, streams)


def _streams(stage: Stage) -> list[Load]:
    """A table of levels follows the columns too, but only by way of the codes."""
    own = [node for node in stage.loads if stage.axes[-1] in node.variables]
    return [node for node in own if not access.is_loaded(node.indices)]


class _Packed(ContractionStrategy):
    def __init__(self, stage: Stage, target: Target, found: Contraction, streams: list[Load]):
        super().__init__(stage, target, found)
        self.streams, self.is_packed = streams, False
        self.inner, self.outer = ([*map(self.axes.index, r.axes)] for r in stage.reductions)
        self.sums = [*self.outer, *self.inner]

    def best_tile(self, request: Request) -> Tile:
        """Tuning is offered no others."""
        return min(self.tiles(request), key=lambda tile: tile.cycles)

    def _widths(self, request: Request) -> Iterator[tuple[int, int]]:
        """Only a block's sums stay in registers. The totals are touched once a block."""
        registers = self.target.vector_registers
        vectors = 4 if self.target.architecture == "aarch64" else 2
        sums = registers * 5 // 8 if self.found.term.dtype in FLOATS else registers // 2
        rows = sums // vectors
        width = vectors * self.unit.lanes
        yield width if any(map(request.is_wide, self.rows)) else self.lone_width(width), rows

    def lone_width(self, panel: int) -> int:
        """Integer sums have no latency to hide."""
        return (
            panel if self.unit.intrinsic else round_up(self.target.latency * self.unit.lanes, panel)
        )

    def tile_cycles(self, rows: int, vectors: int, steps: float) -> float:
        each = (rows + _UNPACKING) * self.unit.cost * steps
        each += rows * _SCALING * self.whole.size(self.outer)
        return cost.integers_issued(vectors * each, self.target)

    def schedule(self, request: Request, tile: Tile) -> Schedule:
        schedule, codes = super().schedule(request, tile), self.found.streamed.tensor
        label, is_large = f"packed {schedule.strategy}", hint(codes.bytes) > self.target.l1_bytes
        return replace(schedule, strategy=label, is_fixed=True, prefetch=is_large)

    def sum_loops(self) -> list[Loop]:
        """The codes of one byte are unrolled, so that their shifts are constants."""
        *loops, last = (Loop((number,)) for number in self.sums)
        if self.unit.intrinsic is not None:
            return [*loops, replace(last, step=self.unit.depth), replace(last, mark=Mark.TENSORIZE)]
        is_part = self.axes[self.sums[-1]] not in self.found.streamed.variables
        is_short = self.whole.size(last.axes) <= 8 and not self.whole.is_open(last.axes)
        return [*loops, replace(last, mark=Mark.UNROLL) if is_part and is_short else last]

    def needs_packing(self) -> bool:
        return True

    def panels(self, tile: Tile) -> tuple[Copy, ...]:
        """In the order of the loops. For a dot product, four bytes of a lane lie together."""
        width, copies = tile.columns, []
        for tensor in dict.fromkeys(node.tensor for node in self.streams):
            order = [(0, width), *((axis, 1) for axis in range(1, tensor.rank)), (0, 1)]
            if tensor is self.found.streamed.tensor and self.unit.run > 1:
                order[-2:] = [(2, self.unit.run), (0, 1), (2, 1)]
            copies.append(Reordered.of(self.stage, tensor, Layout(tuple(order))))
        return tuple(copies)
