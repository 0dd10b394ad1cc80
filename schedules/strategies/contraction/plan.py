"""The loops around a tile, and the copies that put its operands in the order they are read."""

import math

from ....dialects import te
from ....dialects.element import itemsize
from ....dialects.index import Division
from ....dialects.te.layout import Layout
from ....dialects.te.schedule import Loop, Mark, Schedule
from ....dialects.te.traversal import Rewriter
from ....runtime.rounding import ceil_div
from ... import choices
from ...analysis import access, cost
from .tiles import Tile, Tiling, Unit


class Plan(Tiling):
    def sum_loops(self, unit: Unit) -> list[Loop]:
        """Axes that the broadcast operand holds end to end become one loop."""
        group, outer = tuple(self.sums[-1:]), self.sums[:-1]
        whole_steps = self.extents[group[0]] % unit.depth == 0
        while outer and whole_steps and self.follows(outer[-1], group[0]):
            group = (outer.pop(), *group)
        loops = [Loop((number,)) for number in outer]
        # A reshaped operand is divided by a constant: step by that, and the division is gone.
        divisors = {
            atom.divisor
            for atom in self.offset.atoms()
            if isinstance(atom, Division) and atom.dividend.atom is self.axes[group[-1]]
        }
        loops += [
            Loop(group, d)
            for d in sorted(divisors, reverse=True)
            if d % unit.depth == 0 and d > unit.depth
        ]
        if unit.intrinsic is None:
            return [*loops, Loop(group)]
        return [*loops, Loop(group, unit.depth), Loop(group, 1, Mark.TENSORIZE)]

    def chunk(self, tile: Tile) -> int:
        """How many rows to finish, over all panels, before the next.

        Each chunk reads all the weights, and each panel reads all the chunk: keep one of the two in
        L2, and stream the other.
        """
        found, rows, l2 = self.found, self.size(self.rows), self.target.l2_bytes
        whole_rows = math.prod(self.axes[number].extent for number in self.rows)
        batches = math.prod(self.axes[number].extent for number in self.batch)
        row_bytes = max(
            min(found.broadcast.tensor.bytes / batches / whole_rows, self.size(self.sums) * 4), 1
        )
        weights = self.size([*self.sums, found.column]) * itemsize(found.streamed.dtype)
        if weights <= l2 // 2:
            return int(min(self.target.l1_bytes / 2 / row_bytes, max(rows / cost.ENOUGH_TASKS, 1)))
        return rows if rows * row_bytes <= l2 * 0.6 else int(l2 * 0.4 / row_bytes)

    def row_loops(self, tile: Tile) -> tuple[list[Loop], list[Loop]]:
        """The loops over chunks of rows, and those over the tiles of one chunk."""
        outer, inside, chunk = list[Loop](), list[Loop](), max(self.chunk(tile), 1)
        chunk = choices.pick("chunk", self.stage, chunk, lambda: choices.scaled(chunk))
        walked: list[tuple[int, ...]] = [
            (number,) for number in self.rows if number not in tile.row_axes
        ]
        walked += [tile.row_axes] if tile.row_axes else []
        for position, axes in enumerate(walked):
            below = math.prod(self.size(later) for later in walked[position + 1 :])
            least = tile.rows if axes == tile.row_axes else 1
            step = cost.even_step(self.size(axes), chunk // below, least)
            if inside or max(step, chunk // below) >= self.size(axes):
                inside.append(Loop(axes, least))
            elif step == least:
                outer.append(Loop(axes, least))
            else:
                outer.append(Loop(axes, step))
                inside.append(Loop(axes, least))
        return outer, inside

    def column_steps(self, tile: Tile) -> list[int]:
        """The width of a panel; before it, that of a group, which no panel may straddle."""
        group = self.found.group
        if group == self.axes[self.found.column].extent:
            return [min(tile.columns, max(group, tile.unit.lanes))]
        return [group, tile.columns] if group > tile.columns else [group]

    def schedule(self, tile: Tile) -> Schedule:
        found, column, unit = self.found, (self.found.column,), tile.unit
        (chunks, inside), steps = self.row_loops(tile), self.column_steps(tile)
        outer = [*(Loop((number,)) for number in self.batch), *chunks]
        outer += [*(Loop(column, step) for step in steps), *inside]
        if self.task.threaded:
            counts = [ceil_div(self.size(loop.axes), loop.step) for loop in outer]
            outer = cost.threaded(outer, counts, tile.cycles)
        inner = [Loop(tile.row_axes, 1, Mark.UNROLL)] if tile.rows > 1 else []
        if steps[-1] > unit.lanes:
            inner.append(Loop(column, unit.lanes, Mark.UNROLL))
        inner.append(Loop(column, 1, Mark.VECTOR))
        name = unit.intrinsic.name if unit.intrinsic else None
        weights = found.streamed.tensor
        prefetch = weights.bytes > self.target.l2_bytes // 2 and self.size(self.rows) > tile.rows
        prefetch = choices.pick("prefetch", self.stage, prefetch, choices.switch)
        label = f"{name or 'contraction'} {tile.rows}x{tile.columns}"
        return Schedule((*outer, *self.sum_loops(unit), *inner), label, name, prefetch=prefetch)

    def pack(self, tile: Tile) -> None:
        """Copy the streamed operand into panels, in the order in which the loops read it."""
        found, stage, unit = self.found, self.stage, tile.unit
        axes = [self.axes[number] for number in (*self.batch, *self.sums, found.column)]
        column, depth = len(axes) - 1, len(axes) - 2
        order = [(number, 1) for number in range(len(self.batch))]
        grouped = found.group < axes[-1].extent
        order += [(column, found.group)] * (grouped and found.group > tile.columns)
        width = min(tile.columns, found.group) if grouped else tile.columns
        order += [(column, width)]
        order += [(number, 1) for number in range(len(self.batch), depth)]
        if unit.depth > unit.run and width > unit.lanes:
            order += [(depth, unit.depth), (column, unit.lanes)]
        order += [(depth, unit.run), (column, 1)] + [(depth, 1)] * (unit.run > 1)
        packed = te.compute(
            [axis.extent for axis in axes],
            lambda *i: Rewriter(dict(zip(axes, i, strict=True)))(found.streamed),
            name="pack panels",
            layout=Layout(tuple(order)),
        )
        assert packed.stage is not None
        packed.stage.sources = stage.sources
        stage.rewrite(known={found.streamed: packed[[axis.index for axis in axes]]})

    def transposed(self) -> bool:
        """Copy the broadcast operand, if its longest summed axis is far from contiguous."""
        node = self.found.broadcast
        longest = self.axes[max(self.sums, key=lambda number: self.extents[number])]
        own = [n for n, index in enumerate(node.indices) if index.stride(longest) == 1]
        stride = self.offset.stride(longest) or 0
        if min(stride, longest.extent) < 16 or len(own) != 1 or node.tensor.storage.is_blocked:
            return False
        source, old = access.unpadded(node.tensor), node.tensor.storage
        order = Layout.of([*(axis for axis in old.axes if axis != own[0]), own[0]]).order
        copy = access.copy_of(
            source, "pack transposed", self.stage, Layout(order, old.halo, old.fill, True)
        )
        self.stage.rewrite(known={node: te.expression.load(copy, node.indices, node.fill)})
        return True
