"""The loops around a tile, and the copies that put its operands in the order they are read."""

from ....dialects.element import itemsize
from ....dialects.index import Division, Index, Var
from ....dialects.te.layout import Layout
from ....dialects.te.schedule import Loop, Mark, Schedule
from ....locks import cached_property
from ....runtime.extents import Extent, is_open, may, same
from ....runtime.rounding import ceil_div, round_up
from ....runtime.sizes import hint
from ... import choices
from ...analysis import access, cost
from ...copies import Copy, Panels, Reordered
from ...strategy import Proposal, Request, vector_loops
from .tiles import Tile, TileChooser

# An operand that is not constant is worth packing if this many rows read it.
_ROWS_WORTH_PACKING = 8
# In elements: steps this far apart each touch a cache line of their own.
_FAR_APART = 16
# A deep sum goes by blocks in which about this many rows fit in half of L2, and this many columns
# share them. It is worth that only if its weights fill L2 `_FAR` times. Measured on Zen 3.
_BLOCKED_ROWS, _BLOCKED_COLUMNS, _FAR = 84, 128, 8
_SHORTEST_BLOCK, _BLOCK_UNIT = 512, 64
# A unit of more instructions than this is long enough by itself.
_LONGEST_UNROLLED = 4
# A narrow core that reads a panel this many times loses more by prefetches than by the first pass.
_MANY_PASSES = 32


def _divisors(offset: Index, axis: Var) -> list[int]:
    """The constants by which an offset divides the axis, largest first."""
    divisions = [atom for atom in offset.atoms() if isinstance(atom, Division)]
    divisors = {atom.divisor for atom in divisions if atom.dividend.atom is axis}
    return sorted((each for each in divisors if isinstance(each, int)), reverse=True)


class ContractionStrategy(TileChooser):
    def propose(self, request: Request) -> Proposal:
        tile = self.best_tile(request)
        copies = self.panels(tile) if self.needs_packing() else ()
        return Proposal(self.schedule(request, tile), copies)

    def needs_packing(self) -> bool:
        is_constant = self.found.streamed.tensor.constant is not None
        is_many = self.whole.is_open(self.rows) or self.whole.size(self.rows) >= _ROWS_WORTH_PACKING
        is_reused = is_constant or is_many
        return is_reused and not self.is_packed

    def can_stream(self) -> bool:
        """Whether the streamed operand's columns lie together, or will once it is packed."""
        stride = access.offset(self.found.streamed).stride(self.axes[self.found.column])
        return self.is_packed or self.needs_packing() or stride == 1

    def schedule(self, request: Request, tile: Tile) -> Schedule:
        column, intrinsic = (self.found.column,), self.unit.intrinsic
        (chunks, within_chunk), steps = self.row_loops(request, tile), self.column_steps(tile)
        outer, lone = [*(Loop((number,)) for number in self.batch), *chunks], None
        if self.may_be_lone(request):
            steps, lone = [*dict.fromkeys([self.lone_width(steps[-1]), *steps])], len(outer) + 1
        outer += [*(Loop(column, step) for step in steps), *within_chunk]
        shared = len(self.batch) + len(chunks) + 1 if self.block else lone
        if request.is_shared(tile.cycles, self.target):
            outer[:shared] = cost.threaded(outer[:shared], request.counts(outer[:shared]))
        if self.block:
            outer.insert(shared or 0, Loop((self.sums[-1],), self.block))
        inner = [Loop(tile.row_axes, 1, Mark.UNROLL)] if tile.rows > 1 else []
        inner += vector_loops(column, steps[-1], self.unit.lanes)
        prefetch = choices.pick(
            "prefetch", self.stage, self.prefetches(request, tile), choices.switch
        )
        name = intrinsic.name if intrinsic else None
        label = f"{name or 'contraction'} {tile.rows}x{tile.columns}"
        loops = (*outer, *self.sum_loops(), *inner)
        prefetch = prefetch or lone is not None
        return Schedule(loops, label, name, prefetch=prefetch, is_fixed=bool(self.block), lone=lone)

    @cached_property
    def block(self) -> int:
        """For a deep sum, how many steps of its innermost axis a whole chunk takes; otherwise 0.

        Few of its whole rows would fit in L2, and each chunk reads the weights from memory.
        """
        whole, last, l2 = self.whole, self.sums[-1:], self.target.l2_bytes
        is_plain = len(self.stage.reductions) == 1 and not self.found.reduction.bounds
        is_whole = same(self.found.group, self.axes[self.found.column].extent)
        is_fixed = not whole.is_open([*self.sums, self.found.column])
        if not (is_plain and is_whole and is_fixed and self.needs_packing()):
            return 0
        rows = _BLOCKED_ROWS if whole.is_open(self.rows) else whole.size(self.rows)
        fitting, depth = l2 / 2 / self.row_bytes(whole), whole.size(last)
        steps = int(depth * fitting / min(rows, _BLOCKED_ROWS))
        block = cost.even_step(depth, max(steps, _SHORTEST_BLOCK), _BLOCK_UNIT)
        if block >= depth or self.weight_bytes(whole) <= l2 // 2:
            return 0
        is_deep = fitting < min(rows, _BLOCKED_ROWS) / 2 and self.weight_bytes(whole) > _FAR * l2
        sizes = {name: cost.even_step(depth, n, _BLOCK_UNIT) for name, n in choices.scaled(block)}
        options = [
            ("whole", 0),
            ("in blocks", block),
            *((k, n) for k, n in sizes.items() if n < depth),
        ]
        return choices.pick("depth", self.stage, block if is_deep else 0, lambda: options)

    def row_bytes(self, request: Request) -> float:
        stored = hint(self.found.broadcast.tensor.bytes) / self.whole.size(
            [*self.batch, *self.rows]
        )
        return max(min(stored, request.size(self.sums) * 4), 1)

    def weight_bytes(self, request: Request) -> int:
        return request.size([*self.sums, self.found.column]) * itemsize(self.found.streamed.dtype)

    def prefetches(self, request: Request, tile: Tile) -> bool:
        weights = self.found.streamed.tensor
        if weights.constant is None:  # A copy that was just packed is in the cache.
            return self.is_packed and weights.storage.order[0][1] > 1 and is_open(*weights.shape)
        if hint(weights.bytes) <= self.target.l2_bytes // 2:
            return False
        passes = request.size(self.rows) / tile.rows
        is_amortised = self.target.vector_bytes == 16 and passes >= _MANY_PASSES
        return request.is_open(self.rows) or (passes > 1 and not is_amortised)

    def lone_width(self, panel: int) -> int:
        """The columns of a tile of one row.

        Each panel is a stream from memory, and more are faster. Threads still get equal shares.
        """
        lanes, columns = self.unit.lanes, self.whole.size([self.found.column])
        least, most = (
            round_up(n, panel) for n in (self.target.latency * lanes, min(8 * lanes, 64))
        )
        for width in range(most, least, -panel):
            if (tasks := ceil_div(columns, width)) % 4 == 0 or tasks >= cost.ENOUGH_TASKS:
                return width
        return least

    def joined(self, axes: list[int]) -> tuple[int, ...]:
        """The last axis, and those before it that the broadcast operand holds end to end."""
        group = tuple(axes[-1:])
        for number in reversed(axes[:-1]):
            if not self.follows(number, group[0], self.whole):
                break
            group = (number, *group)
        return group

    def sum_loops(self) -> list[Loop]:
        depth, last = self.unit.depth, self.axes[self.sums[-1]]
        may_join = last.extent % depth == 0 and not self.block
        group = self.joined(self.sums if may_join else self.sums[-1:])
        loops = [Loop((number,)) for number in self.sums if number not in group]
        # A reshaped operand is divided by a constant: step by that, and the division is gone.
        for divisor in (divisors := _divisors(self.offset, last)):
            if divisor % depth == 0 and divisor > depth:
                loops.append(Loop(group, divisor))
        if self.found.band:
            return [*self.blocks_of_store(), Loop(group)]
        steps = [Loop(group, depth)]
        if not divisors and (count := self.unrolling(group)) > 1:
            steps = [Loop(group, depth * count), Loop(group, depth, Mark.UNROLL)]
        tensorized = [Loop(group, 1, Mark.TENSORIZE)] if self.unit.intrinsic else []
        return [*loops, *steps, *tensorized]

    def unrolling(self, axes: tuple[int, ...]) -> int:
        """The unit's steps in one iteration. A loop of few iterations gains nothing, and spills."""
        units = (self.block or self.whole.size(axes)) / self.unit.depth
        is_short = self.unit.cost / self.unit.turns < 2 and self.unit.cost <= _LONGEST_UNROLLED
        if self.whole.is_open(axes) or not is_short:
            return 1
        counts = [n for n in (8, 4, 3, 2) if units % n == 0 and units >= 4 * n]
        usual = next((n for n in counts if n <= self.target.unrolled_steps), 1)
        return choices.pick(
            "unroll", self.stage, usual, lambda: ((f"by {n}", n) for n in (*counts, 1))
        )

    def blocks_of_store(self) -> list[Loop]:
        """A bounded sum walks a stream's store block by block, so that no step needs a division."""
        (number,), low = self.sums, self.found.reduction.bounds[0]
        steps = _divisors(access.offset(self.found.streamed), self.axes[number])
        return [Loop((number,), step) for step in steps if low % step == Index.of(0)][:1]

    def chunk(self, request: Request) -> int:
        """How many rows to finish, over all panels, before the next.

        Each chunk reads all the weights, and each panel reads all the chunk: keep one of the two in
        L2, and stream the other.
        """
        rows, l2 = request.size(self.rows), self.target.l2_bytes
        row_bytes, weights = self.row_bytes(request), self.weight_bytes(request)
        if self.block:
            return int(l2 * 0.55 / row_bytes * request.size(self.sums[-1:]) / self.block)
        if weights <= l2 // 2:
            return int(min(self.target.l1_bytes / 2 / row_bytes, rows / cost.ENOUGH_TASKS))
        if request.is_open(self.rows):  # Chunks are made even at run time, and so are shorter.
            return int(l2 * 0.6 / row_bytes)
        return rows if rows * row_bytes <= l2 * 0.6 else int(l2 * 0.4 / row_bytes)

    def row_loops(self, request: Request, tile: Tile) -> tuple[list[Loop], list[Loop]]:
        """The loops over chunks of rows, and those over the tiles of one chunk."""
        usual = max(self.chunk(request), 1)
        chunk = choices.pick("chunk", self.stage, usual, lambda: choices.scaled(usual))
        loops = [Loop((number,)) for number in self.rows if number not in tile.row_axes]
        if tile.row_axes:
            loops.append(Loop(tile.row_axes, tile.rows))
        if band := self.found.band:
            chunks = [Loop((n,), band.get(self.axes[n], tile.rows)) for n in self.rows[-1:]]
            is_one_tile = not chunks or chunks[0].step <= tile.rows
            return (loops, []) if is_one_tile else ([*loops[:-1], *chunks], loops[-1:])
        for position, loop in enumerate(loops):
            outer, inner = loops[:position], loops[position + 1 :]
            extent = request.size(loop.axes)
            room = chunk // request.size(axis for later in inner for axis in later.axes)
            step = cost.even_step(extent, room, loop.step)
            if request.is_open(loop.axes):
                step = room // loop.step * loop.step
            elif max(step, room) >= extent:
                return outer, [loop, *inner]
            if step > loop.step:
                return [*outer, Loop(loop.axes, step)], [loop, *inner]
        return loops, []

    def column_steps(self, tile: Tile) -> list[int]:
        """The width of a panel; before it, that of a group, which no panel may straddle."""
        group = self.found.group
        if isinstance(group, Extent):
            return [tile.columns]
        if self.block:
            width = cost.even_step(group, _BLOCKED_COLUMNS, tile.columns)
            width = self.lone_width(tile.columns) if self.may_be_lone(self.whole) else width
            return [*dict.fromkeys([width, tile.columns])]
        if group == self.axes[self.found.column].extent:
            return [min(tile.columns, max(group, self.unit.lanes))]
        return [group, tile.columns] if group > tile.columns else [group]

    def panels(self, tile: Tile) -> tuple[Copy, ...]:
        """The streamed operand, in the order in which the loops read it."""
        found, unit = self.found, self.unit
        axes = (*self.batch, *self.sums, found.column)
        *outer, depth, column = range(len(axes))
        is_grouped = isinstance(found.group, int) and may(
            found.group < self.axes[found.column].extent
        )
        widths = self.column_steps(tile) if is_grouped or self.block else [tile.columns]
        order = [(number, 1) for number in outer]
        order[len(self.batch) : len(self.batch)] = [(column, width) for width in widths]
        if self.block:
            order.insert(len(self.batch) + 1, (depth, self.block))
        if (turn := unit.depth // unit.turns) > unit.run and widths[-1] > unit.lanes:
            order += [(depth, turn), (column, unit.lanes)]
        order += [(depth, unit.run), (column, 1)]
        if unit.run > 1:
            order.append((depth, 1))
        return (Panels(self.stage.loads.index(found.streamed), axes, tuple(order)),)

    def transposition(self) -> Copy | None:
        """A copy of the broadcast operand, if its longest summed axis is far from contiguous."""
        node, layout = self.found.broadcast, self.found.broadcast.tensor.storage
        # Of equals it is the innermost, or a square patch would be turned back and forth.
        summed = (self.axes[number] for number in reversed(self.sums))
        longest = max(summed, key=lambda axis: hint(axis.extent))
        own = [n for n, index in enumerate(node.indices) if index.stride(longest) == 1]
        is_far = min(hint(self.offset.stride(longest) or 0), hint(longest.extent)) >= _FAR_APART
        if self.is_packed or layout.is_blocked or len(own) != 1 or not is_far:
            return None
        transposed = Layout.of(
            [*(axis for axis in layout.axes if axis not in own), *own], skewed=True
        )
        return Reordered((self.stage.loads.index(node),), transposed, "pack transposed")
