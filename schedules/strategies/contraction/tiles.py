"""The tiles that fit in a target's registers, and which is the best."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, pairwise, product, takewhile

from ....dialects.element import FLOATS, itemsize
from ....dialects.index import Var
from ....dialects.te.schedule import edge_rows
from ....dialects.te.stage import Stage
from ....dialects.te.traversal import Rewriter
from ....errors import Error
from ....locks import cached_property
from ....runtime.extents import Extent, is_open, proves, same
from ....runtime.rounding import ceil_div
from ....runtime.sizes import hint
from ....targets.intrinsics import INTRINSICS, Intrinsic
from ....targets.target import Target
from ... import choices
from ...analysis import access, cost
from ...strategy import Parts, Request, Strategy, parts
from .recognition import Contraction

_MOST_VECTORS = 8
# With more rows kept in registers, LLVM spills some.
_MOST_HELD_ROWS = 7
# In float32 elements: how far from its base register an `ldp` reaches.
_PAIR_REACH = 256
# Tuning is offered the tiles that should take at most this many times as long as the best.
_NEAR = 1.3
# Tiles are chosen for at least this many open rows in all, and open columns.
_OPEN_ROWS, _OPEN_COLUMNS = 24, 128
# More rows than this are typically the pixels of an image.
_MOST_TOKENS = 1024


@dataclass(frozen=True)
class Unit:
    """One multiply-accumulate: `lanes` sums, each `depth` steps on, in `cost` instructions.

    Its streamed operand holds `run` steps of one lane together. One that goes in several `turns`
    keeps a register for each row of the tile, and of the streamed operand only one turn.
    """

    lanes: int
    depth: int = 1
    cost: float = 1
    streamed_registers: int = 1
    spare_registers: int = 0
    intrinsic: Intrinsic | None = None
    run: int = 1
    turns: int = 1

    @staticmethod
    def of(intrinsic: Intrinsic, depth: int, registers: int, run: int = 1) -> "Unit":
        spare, turns = intrinsic.spare_registers, intrinsic.turns
        return Unit(intrinsic.lanes, depth, intrinsic.cost, registers, spare, intrinsic, run, turns)


@dataclass(frozen=True)
class Tile:
    """`rows` along `row_axes`, walked as one, by `columns`."""

    row_axes: tuple[int, ...]
    rows: int
    columns: int
    cycles: float

    @property
    def label(self) -> str:
        """What a tuning log calls it."""
        return f"{self.rows}x{self.columns}{' flat' if len(self.row_axes) > 1 else ''}"


class TileChooser(Strategy):
    """A contraction's axes by role: `batch` for both operands, `rows`, the column and `sums`."""

    def __init__(self, stage: Stage, target: Target, found: Contraction) -> None:
        super().__init__(stage, target)
        self.found, self.whole = found, Request.of(stage)
        self.offset = access.offset(found.broadcast)
        self.is_packed = found.streamed.tensor.storage.is_blocked
        rank, is_wide = len(stage.axes), self.whole.is_wide
        order = [n for n in stage.results[0].storage.axes if n != found.column and is_wide(n)]
        self.batch = [n for n in order if self.axes[n] in found.streamed.variables]
        self.rows = [number for number in order if number not in self.batch]
        inner = [n for n in range(rank, len(self.axes)) if is_wide(n)] or [rank]
        self.sums = sorted(inner, key=lambda n: -access.mean_stride(self.offset, self.axes[n]))

    def follows(self, outer: int, inner: int, request: Request) -> bool:
        """Whether the broadcast operand runs on from one axis into the other."""
        return access.runs_on(self.offset, self.axes[outer], self.axes[inner], request.sizes[inner])

    @cached_property
    def unit(self) -> Unit:
        """The cheapest of the term on plain vectors, and the intrinsics that match it."""
        term, depth = self.found.term, self.axes[self.sums[-1]]
        is_fused = term.dtype in FLOATS and self.target.has_multiply_add
        operations = access.operation_count([term]) - 1 - is_fused
        lanes = self.target.lanes(itemsize(term.dtype))
        plain = Unit(lanes, cost=max(operations, 1), spare_registers=int(operations > 1))

        def instructions(unit: Unit) -> float:
            """Steps that do not fill the unit are taken one by one. Of equals, the deeper wins."""
            whole, tail = divmod(
                max(hint(depth.extent), _OPEN_COLUMNS * is_open(depth.extent)), unit.depth
            )
            return (whole * unit.cost + tail * plain.cost) / unit.lanes - 1e-6 * unit.depth

        others = () if self.found.reduction.bounds else self._matching_units(depth)
        return min([plain, *others], key=instructions)

    def _matching_units(self, depth: Var) -> Iterator[Unit]:
        lane = Var("lane", self.found.group)
        term = Rewriter({self.axes[self.found.column]: lane.index})(self.found.term)
        for intrinsic in INTRINSICS.values():
            if not intrinsic.available(self.target) or proves(depth.extent < intrinsic.depth):
                continue
            try:
                matched = intrinsic.match(term, lane, depth)
            except Error:
                continue
            streamed = next(n for n, node in enumerate(matched) if lane in node.variables)
            shape, dtype = intrinsic.operands[streamed]
            registers = ceil_div(math.prod(shape) * itemsize(dtype), self.target.vector_bytes)
            run = next(n for n, (in_lane, _) in enumerate(intrinsic.elements[streamed]) if in_lane)
            yield Unit.of(intrinsic, intrinsic.depth, registers, run)

    def cycles(self, request: Request) -> float:
        tile = self.best_tile(request)
        if not request.is_open(tile.row_axes):
            return tile.cycles
        price = self._pricing(request, tile.row_axes, request.size(tile.row_axes), tile.columns)
        return price(tile.rows)

    def best_tile(self, request: Request) -> Tile:
        tiles = sorted(self.tiles(request), key=lambda tile: tile.cycles)
        return choices.pick("tile", self.stage, tiles[0], lambda: _ranked(tiles))

    def tiles(self, request: Request) -> Iterator[Tile]:
        """Every tile that fits in the registers. Open rows are priced at a modest count."""
        # A tile within one line can tell which taps it may skip.
        keeps_lines = self.found.is_widely_padded or self._has_ragged_lines(request)
        flat = [] if keeps_lines or self.found.band else [tuple(self.rows)]
        options = dict.fromkeys([tuple(self.rows[-1:]), *flat])
        least = _OPEN_ROWS
        if self.may_be_lone(request):  # Several sequences may have a token each.
            options = {a: None for a in flat if self._are_even(a, request)} or options
            least *= 2  # The shortest call has a tile of its own.
        for width, most in self._widths(request):
            for axes in options:
                is_even = self._are_even(axes, request)
                addressable = self.target.even_rows if is_even else self.target.address_registers
                height = request.size(axes)
                if request.is_open(axes):
                    is_all = math.prod(request.sizes[n] for n in self.rows if n not in axes) == 1
                    height = max(height // 8, least) if is_all else max(height // 2, 8)
                price = self._pricing(request, axes, height, width)
                period = self.found.band.get(self.axes[axes[-1]], 0) if axes else 0
                for rows in range(min(most, addressable, height), 0, -1):
                    if period % rows == 0:
                        yield Tile(axes, rows, width, price(rows))

    def may_be_lone(self, request: Request) -> bool:
        """Whether it is a layer of some size that a call may give a single row, as a token is."""
        weights = self.found.streamed.tensor
        is_large = weights.constant is not None and hint(weights.bytes) > self.target.l1_bytes
        is_dense = self.found.broadcast.fill is None and not self.batch
        is_whole = same(self.found.group, self.axes[self.found.column].extent)
        may_be_one = request.is_open(self.rows) and all(request.is_open([n]) for n in self.rows)
        is_short = request.size(self.rows) <= _MOST_TOKENS
        has_panels = request.is_threaded and self.unit.lanes > 1
        return all([has_panels, is_large, is_dense, is_whole, may_be_one, is_short])

    def _has_ragged_lines(self, request: Request) -> bool:
        """Whether an inner axis of the rows is a band of an open one, which may stop short."""
        _, *inner = [number for number in self.rows if request.is_wide(number)] or [0]
        return any(self.whole.is_open([n]) and not request.is_open([n]) for n in inner)

    def _pricing(
        self, request: Request, axes: tuple[int, ...], height: int, width: int
    ) -> Callable[[int], float]:
        """The cycles for all the stage, by the rows of a tile, if these axes have this height."""
        group, lanes = self._group(request), self.unit.lanes
        widths, steps = parts(group, width), request.size(self.sums) / self.unit.depth
        if request.is_open([self.found.column]):  # The edge goes a vector at a time.
            widths = [(width, group / width - 0.5), (lanes, width / lanes / 2 + 0.5)]
        is_even, is_open_height = self._are_even(axes, request), request.is_open(axes)
        divides = request.is_open(axes[1:]) and not (is_even and self._is_stored_evenly(axes))
        lines = request.size([*self.batch, *self.rows]) / height
        groups = request.extents[self.found.column] / group

        def price(rows: int) -> float:
            heights = parts(height, rows)
            if is_open_height:
                heights = _open_parts(height, rows, ceil_div(width, lanes))
            one_group = self._covering(heights, widths, steps)
            if divides:
                one_group += height / rows * group / width * cost.dividing(rows)
            cycles = one_group * lines * groups
            return cycles if is_even else cost.with_uneven_rows(cycles, self.target)

        return price

    def _group(self, request: Request) -> int:
        """How many columns share their rows."""
        column, group = self.found.column, self.found.group
        columns = max(request.extents[column], _OPEN_COLUMNS * request.is_open([column]))
        return columns if isinstance(group, Extent) else min(group, columns)

    def _is_stored_evenly(self, axes: tuple[int, ...]) -> bool:
        offset, pairs = access.result_offset(self.stage), pairwise(self.axes[n] for n in axes)
        return all(access.runs_on(offset, outer, inner, inner.extent) for outer, inner in pairs)

    def _are_even(self, axes: tuple[int, ...], request: Request) -> bool:
        """Whether rows along these axes lie a constant apart."""
        strides = [self.offset.stride(self.axes[axis]) for axis in axes[-1:]]
        return not is_open(*strides) and all(self.follows(a, b, request) for a, b in pairwise(axes))

    def _widths(self, request: Request) -> Iterator[tuple[int, int]]:
        """Each width, with the most rows that fit beside it. Packed weights have fixed theirs."""
        unit, lanes = self.unit, self.unit.lanes
        dtype = self.found.term.dtype
        accumulator_registers = ceil_div(lanes, self.target.lanes(itemsize(dtype)))
        registers = max(self.target.registers(dtype) // accumulator_registers, 2)
        widest = min(self._group(request), min(_MOST_VECTORS, registers // 2) * lanes)
        # With none to spare, LLVM's allocator is apt to spill inside the loop.
        free = registers - 1 - max(unit.spare_registers, 1)
        widths = [self._packed_width()] if self.is_packed else range(lanes, widest + lanes, lanes)
        for width in widths:
            vectors = ceil_div(width, lanes)
            most = max((free - vectors * unit.streamed_registers) // vectors, 1)
            if unit.turns > 1:
                kept = 1 + unit.spare_registers + vectors + self._has_near_rows
                most = max((registers - kept) // (vectors + 1), 1)
                most = min(most, _MOST_HELD_ROWS)
            crowds_out_rows = most == 1 and vectors > 1 and any(map(request.is_wide, self.rows))
            if self.is_packed or not crowds_out_rows:
                yield width, most

    @property
    def _has_near_rows(self) -> bool:
        """Whether AArch64 would load two steps of a row at once, which takes one more register."""
        strides = (hint(self.offset.stride(self.axes[number]) or 0) for number in self.rows[-1:])
        return self.target.architecture == "aarch64" and sum(strides) < _PAIR_REACH

    def _packed_width(self) -> int:
        node, axis = self.found.streamed, self.axes[self.found.column]
        own = [n for n, index in enumerate(node.indices) if axis in index.variables]
        order = dropwhile(lambda entry: entry[0] not in own, node.tensor.storage.order)
        steps = [step for _, step in takewhile(lambda entry: entry[0] in own, order) if step > 1]
        return min(steps, default=hint(self.found.group))

    def _covering(self, heights: Parts, widths: Parts, steps: float) -> float:
        """The cycles of some whole tiles, and of their tails."""
        total = 0.0
        for (high, down), (wide, across) in product(heights, widths):
            total += down * across * self.tile_cycles(high, ceil_div(wide, self.unit.lanes), steps)
        return total

    def tile_cycles(self, rows: int, vectors: int, steps: float) -> float:
        instructions, registers = self.unit.cost, self.unit.streamed_registers
        if self.found.term.dtype in FLOATS and self.found.streamed.dtype != self.found.term.dtype:
            instructions += 1 / rows  # Each vector of weights is widened once.
        return cost.contraction_tile(rows, vectors, steps, instructions, registers, self.target)


def _open_parts(height: int, rows: int, vectors: int) -> Parts:
    """The whole tiles, and the small ones at the edge, on average over heights near this one."""
    few = edge_rows(rows, vectors)
    if height < rows:
        return [(few, ceil_div(height, few))]
    at_edge = sum(ceil_div(left, few) for left in range(rows)) / rows
    return [(rows, (height - (rows - 1) / 2) / rows), (few, at_edge)]


def _ranked(tiles: list[Tile]) -> list[tuple[str, Tile]]:
    """For tuning: the best tile of each width and choice of row axes, and then the rest."""
    leaders = {(tile.columns, tile.row_axes): tile for tile in reversed(tiles)}.values()
    near = [tile for tile in tiles if tile.cycles < _NEAR * tiles[0].cycles]
    near.sort(key=lambda tile: tile not in leaders)
    return [(tile.label, tile) for tile in near]
