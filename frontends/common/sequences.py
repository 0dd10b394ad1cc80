"""Sequences whose length only a call decides, as two tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...dialects.graph import Value, const, control, indexed, movement, reductions, scans
from ...dialects.graph import elementwise as ops
from ...dialects.graph.reductions import normal_axis
from ...dialects.graph.subscript import Span
from ...dialects.graph.value import from_sizes
from ...errors import require
from ...runtime.demands import demand
from ...runtime.extents import Size, product, same
from .arranging import broadcast_to, concat, move_axis, positions, reshape, select

# For each axis, the extent that all the items have, or None.
Common = tuple[Size | None, ...]


def shared(some: Common, others: Common) -> Common:
    require(len(some) == len(others), "the tensors of a sequence must have the same rank here")
    pairs = zip(some, others, strict=True)
    return tuple(a if a is not None and b is not None and same(a, b) else None for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Packed:
    """The `elements` of all its items, end to end, and a row of `shapes` for each."""

    elements: Value
    shapes: Value
    common: Common

    @staticmethod
    def of(items: Sequence[Value], dtype: str, common: Common) -> "Packed":
        require(
            all(item.dtype == dtype for item in items), f"a sequence of {dtype} gets another type"
        )
        for item in items:
            common = shared(common, item.shape)
        flat = [reshape(item, [item.size]) for item in items] or [const([], dtype)]
        extents = [extent for item in items for extent in item.shape]
        return Packed(concat(flat, 0), from_sizes(extents, shape=[len(items), len(common)]), common)

    @staticmethod
    def of_rows(rows: Value) -> "Packed":
        shapes = broadcast_to(from_sizes(rows.shape[1:]), [rows.shape[0], rows.rank - 1])
        return Packed(reshape(rows, [rows.size]), shapes, rows.shape[1:])

    @staticmethod
    def of_parts(whole: Value, lengths: Value, axis: int) -> "Packed":
        """The inverse of `joined`."""
        before, total, after = whole.shape[:axis], whole.shape[axis], whole.shape[axis + 1 :]
        given = ops.where(lengths < 0, total + 1, ops.minimum(lengths, total + 1))
        (added,) = control.measure(reductions.sum_(given, axes=[0]))
        demand(added == total, "the lengths of the parts do not add up to the tensor's")
        if not same(outer := product(before), 1):
            whole = reshape(whole, [outer * total, product(after)])
            places = reshape(_rows(lengths, outer, total), [outer * total, 1])
            whole = indexed.scatter_elements(whole, broadcast_to(places, whole.shape), whole)
        others = from_sizes([*before, added, *after])  # So all that follows waits for the check.
        shapes = ops.where(ops.equal(positions(others.size), axis), lengths[:, None], others)
        return Packed(reshape(whole, [whole.size]), shapes, (*before, None, *after))

    @property
    def length(self) -> Size:
        return self.shapes.shape[0]

    def _starts(self) -> Value:
        """Where each item's elements begin, and then where the last one's end."""
        ends = scans.cumulative(reductions.prod(self.shapes, axes=[1]), axis=0)
        return movement.pad(ends, pads=[1, 0])

    def _filled(self, extents: Value, skipped: int | None = None) -> list[Size]:
        """The common shape, with these extents where it has none, but for a `skipped` axis."""
        shape: list[Size] = []
        for axis, own in enumerate(self.common):
            if own is None:
                own = 0 if axis == skipped else control.measure(extents[axis])[0]
            shape.append(own)
        return shape

    def _number(self, position: Value, spare: int) -> Size:
        """A position that may count from the end."""
        (number,) = control.measure(ops.where(position < 0, position + self.length, position))
        demand(number < self.length + spare, "the position is outside the sequence")
        return number

    def at(self, position: Value) -> Value:
        shape = self._filled(self.shapes[position])
        if all(extent is not None for extent in self.common):
            return reshape(self.elements, [self.length, *shape])[position]
        (start,) = control.measure(self._starts()[:-1][position])
        return reshape(select(self.elements, {0: Span(start, product(shape))}), shape)

    def _between(self, first: Size, last: Size) -> "Packed":
        starts = self._starts()
        start, size = (control.measure(x)[0] for x in (starts[first], starts[last] - starts[first]))
        elements = select(self.elements, {0: Span(start, size)})
        return Packed(elements, select(self.shapes, {0: Span(first, last - first)}), self.common)

    def _then(self, other: "Packed") -> "Packed":
        elements, shapes = [self.elements, other.elements], [self.shapes, other.shapes]
        return Packed(concat(elements, 0), concat(shapes, 0), shared(self.common, other.common))

    def with_item(self, item: Value, position: Value | None) -> "Packed":
        new = Packed.of([item], self.elements.dtype, self.common)
        if position is None:
            return self._then(new)
        number = self._number(position, 1)
        return self._between(0, number)._then(new)._then(self._between(number, self.length))

    def without(self, position: Value) -> "Packed":
        number = self._number(position, 0)
        return self._between(0, number)._then(self._between(number + 1, self.length))

    def _greatest(self) -> Value:
        """If the items' sizes add up to what these extents give, all the items have them."""
        return reductions.max_(movement.pad(self.shapes, pads=[1, 0, 0, 0]), axes=[0])

    def _require_size(self, size: Size) -> None:
        demand(self.elements.size == size, "the shapes of the tensors that it joins do not agree")

    def stacked(self, axis: int) -> Value:
        shape = [self.length, *self._filled(self._greatest())]
        self._require_size(product(shape))
        return move_axis(reshape(self.elements, shape), 0, axis)

    def joined(self, axis: int) -> Value:
        axis = normal_axis(axis, len(self.common))
        shape, own = self._filled(self._greatest(), axis), self.common[axis]
        before, after = shape[:axis], shape[axis + 1 :]
        if own is not None:
            return reshape(self.stacked(axis), [*before, self.length * own, *after])
        lengths, outer, inner = self.shapes[:, axis], product(before), product(after)
        (total,) = control.measure(reductions.sum_(lengths, axes=[0]))
        self._require_size(outer * total * inner)
        if same(outer, 1):
            return reshape(self.elements, [*before, total, *after])
        rows = reshape(self.elements, [outer * total, inner])[_rows(lengths, outer, total)]
        return reshape(rows, [*before, total, *after])


def _rows(lengths: Value, outer: Size, total: Size) -> Value:
    """Where each of (outer, total) rows is, once parts of (outer, length) lie end to end."""
    ends = scans.cumulative(lengths, axis=0)
    zeros, ones = (
        broadcast_to(const(n, "int64"), s) for n, s in ((0, [total + 1]), (1, ends.shape))
    )
    marks = indexed.scatter_elements(zeros, ends, ones, combine="add")
    items = scans.cumulative(marks[:total], axis=0)
    firsts = (ends - lengths)[items]
    return firsts * outer + positions(outer, 1) * lengths[items] + positions(total) - firsts
