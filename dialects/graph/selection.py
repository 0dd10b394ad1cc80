"""Ops that pick some of their input's elements. Each result has room for all of them."""

from collections.abc import Sequence

from ...errors import require
from ...runtime.extents import Size, proves
from .. import te
from ..te import Expr, Index, Tensor
from .definition import define
from .indexed import clamped_index

# A fold cannot stop early, but an inner one can be empty. So the search for the next box to keep
# takes this many runs of candidates, each `2 ** _GROWTH` times as long, and the last to the end.
_RUNS = 7
_GROWTH = 2
_POSITION_BITS = 31


@define
def true_positions(mask: Tensor) -> tuple[Tensor, ...]:
    """The int64 positions of a vector's true elements, in order; and their count, of shape [1].

    The positions past that count are in range, and mean nothing.
    """
    require(mask.dtype == "bool" and mask.rank == 1, f"the mask is a vector of bool, not {mask}")
    (size,) = mask.shape
    dtype = "int32" if proves(size < 2**31) else "int64"
    (tally,) = te.scan(
        [size],
        [dtype],
        lambda sums, i: [sums[0].padded(i - 1) + mask[i].astype(dtype)],
        name="tally",
    )

    def place(i: Index) -> tuple[list[Index], Expr]:
        """A false element takes the place of the next true one, which overwrites it."""
        before = tally[i] - mask[i].astype(dtype)
        return [te.as_index(before, size, checked=False)], te.index_value(i)

    zeros = te.compute([size], lambda i: te.const(0, "int64"), name="zeros")
    count = te.compute([1], lambda _: tally.padded(size - 1).astype("int64"), name="count")
    return te.scatter(zeros, [size], place), count


def _greater(a: Expr, b: Expr) -> Expr:
    """One instruction, where `te.maximum` takes several to pass a NaN on."""
    return te.select(a > b, a, b)


def _lesser(a: Expr, b: Expr) -> Expr:
    return te.select(a < b, a, b)


def _box(boxes: Tensor, position: Index) -> list[Expr]:
    """Its four sides, and its area."""
    top, left, bottom, right = (boxes[side, position] for side in range(4))
    return [top, left, bottom, right, (bottom - top) * (right - left)]


def _overlaps(a: Sequence[Expr], b: Sequence[Expr], threshold: Expr) -> Expr:
    """Where the intersection is positive, so are both areas and the union, unless one is NaN."""
    height, width = (_lesser(a[n + 2], b[n + 2]) - _greater(a[n], b[n]) for n in range(2))
    shared = _greater(height, te.const(0, height.dtype)) * width
    return (shared > 0) & (shared / (a[4] + b[4] - shared) > threshold)


def _bound(position: Expr, most: Size) -> Index:
    return te.as_index(position, most + 1, checked=False)


def _next_candidate(starts: Tensor, last: Expr, is_full: Expr) -> Expr:
    """The one after `last`; or if its group is full, the first of the next, found by bisection."""
    (size,) = starts.shape
    end = te.index_value(size, "int32")

    def bisect(span: Sequence[Expr], _: Index) -> list[Expr]:
        low, high = span
        middle = low + ((high - low) >> 1)
        rises = (low < high) & (starts[clamped_index(middle, size)] <= last)
        return [te.select(rises, middle + 1, low), te.select(rises, high, middle)]

    after = te.minimum(last + 1, end)
    steps = _bound(te.select(is_full & (after < end), _POSITION_BITS, 0), _POSITION_BITS)
    return te.fold(_POSITION_BITS, [after, end], bisect, bounds=(0, steps))[0]


def _kept_positions(boxes: Tensor, starts: Tensor, threshold: Expr, limit: Expr) -> Tensor:
    """Those of the boxes that are kept, in order, and then the count of candidates over and over.

    Each step finds one, and stores its box too. So a candidate is compared only with the boxes that
    its group has kept, and those lie side by side.
    """
    (size,) = starts.shape
    end = te.index_value(size, "int32")

    def keep_next(results: Sequence[Tensor], slot: Index) -> list[Expr]:
        positions, first_slots, *kept = results
        last, first_slot = positions.padded(slot - 1, -1), first_slots.padded(slot - 1)
        own_slot = te.index_value(slot, "int32")
        is_full = (own_slot - first_slot).astype("int64") >= limit
        start = _next_candidate(starts, last, is_full)

        def consider(state: Sequence[Expr], candidate: Index) -> list[Expr]:
            """`state` is the first candidate not ruled out, and whether it is known to be kept."""
            position, is_found = state
            is_settled = is_found | (starts[candidate] > last)
            box = _box(boxes, candidate)

            def count(total: Sequence[Expr], r: Index) -> list[Expr]:
                is_over = _overlaps([part[r] for part in kept], box, threshold)
                return [total[0] + is_over.astype("int32")]

            # As a branch, this lets the CPU start on a candidate before the last one is decided.
            (overlaps,) = te.fold(
                1,
                [te.const(0, "int32")],
                lambda none, _: te.fold(size, none, count, bounds=(_bound(first_slot, size), slot)),
                bounds=(0, _bound(te.select(is_settled, 0, 1), 1)),
            )
            is_kept = is_settled | te.equal(overlaps, 0)
            return [te.select(is_kept, position, position + 1), is_kept]

        def search(state: Sequence[Expr], run: Index) -> Sequence[Expr]:
            position, is_found = state
            number, left = te.index_value(run, "int32"), end - position
            length = te.select(number < _RUNS - 1, te.minimum(1 << number * _GROWTH, left), left)
            stop = te.select(is_found, position, position + length)
            bounds = _bound(position, size), _bound(stop, size)
            return te.fold(size, state, consider, bounds=bounds)

        runs = _bound(te.select(start < end, _RUNS, 0), _RUNS)
        found, _ = te.fold(_RUNS, [start, False], search, bounds=(0, runs))
        at = clamped_index(found, size)
        return [found, te.select(starts[at] > last, own_slot, first_slot), *_box(boxes, at)]

    return te.scan([size], ["int32"] * 2 + [boxes.dtype] * 5, keep_next, name="search")[0]


@define
def suppress(boxes: Tensor, starts: Tensor, threshold: Tensor, limit: Tensor) -> Tensor:
    """Greedy non-maximum suppression: whether each candidate is kept.

    The rows of `boxes` are low y, low x, high y and high x. Candidates are sorted by group and then
    best first, and `starts` has the position of the first in each one's group. One is kept if its
    intersection over union with no earlier kept box of its group is above `threshold`, and fewer
    than `limit` of those are kept.
    """
    is_matrix = boxes.dtype == "float32" and boxes.rank == 2 and boxes.shape[0] == 4
    require(is_matrix, f"the boxes are four rows of float32, not {boxes}")
    require(starts.dtype == "int32" and starts.rank == 1, f"the starts are int32, not {starts}")
    (size,) = starts.shape
    require(boxes.shape[1] == size, "there must be a start for each box")
    require(size < 2**_POSITION_BITS - 1, f"{size} boxes are too many")
    are_scalars = (threshold.dtype, threshold.rank, limit.dtype, limit.rank)
    require(
        are_scalars == ("float32", 0, "int64", 0),
        f"the threshold is one float32 and the limit one int64, not {threshold} and {limit}",
    )
    if proves(size <= 1):
        return te.compute([size], lambda i: limit[()] > 0)
    positions = _kept_positions(boxes, starts, threshold[()], limit[()])

    def mark(slot: Index) -> tuple[list[Index], Expr]:
        is_kept = (positions[slot] < te.index_value(size, "int32")) & (limit[()] > 0)
        return [clamped_index(te.select(is_kept, positions[slot], slot), size)], is_kept

    none = te.compute([size], lambda i: te.const(False, "bool"), name="none")
    return te.scatter(none, [size], mark, combine="max")
