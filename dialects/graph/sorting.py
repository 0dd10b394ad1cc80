"""The greatest elements of each row, in order. A threshold picks them, and only they are sorted."""

from collections.abc import Sequence

from ...errors import require
from ...runtime.extents import Size, is_positive, most, proves, same
from .. import te
from ..element import FLOATS, itemsize, limits
from ..te import Expr, Index, Tensor
from .definition import define
from .indexed import clamped_index

# Up to this many elements, comparing every pair on vectors beats merging.
_MOST_PAIRED = 512
_MOST_SORTED = 2**30


def _key(value: Expr, largest: bool) -> Expr:
    """An integer that is greater for an element that sorts earlier. NaN is above any number."""
    if value.dtype in FLOATS:
        value = te.widen(value)
        dtype = f"int{8 * itemsize(value.dtype)}"
        bits, greatest = te.apply("bitcast", value, dtype=dtype), limits(dtype)[1]
        signed = te.select(bits < 0, -(bits & greatest), bits)  # The two zeros are equal.
        value = te.select(te.equal(value, value), signed, greatest)
    elif value.dtype == "bool":
        value = value.astype("uint8")
    return value if largest else ~value


def _count(condition: Expr) -> Expr:
    return condition.astype("int32")


def _bits(count: Size) -> int:
    """Enough for any position below `count`."""
    bound = most(count)
    return (min(_MOST_SORTED if bound is None else bound, _MOST_SORTED) - 1).bit_length()


def _threshold(keys: Tensor, k: Size) -> Tensor:
    """The `k`th greatest key of each row, found bit by bit from the top."""
    (height, count), bits = keys.shape, 8 * itemsize(keys.dtype)

    def refine(found: Sequence[Tensor], row: Index, step: Index) -> list[Expr]:
        low = found[0].padded([row, step - 1], limits(keys.dtype)[0])
        trial = low + (te.const(1, keys.dtype) << te.index_value(bits - 1 - step, keys.dtype))
        reached = te.sum(count, lambda r: _count(keys[row, r] >= trial))
        return [te.select(reached >= k, trial, low)]

    (steps,) = te.scan([height, bits], [keys.dtype], refine, axis=1, name="threshold")
    return te.compute([height], lambda row: steps[row, bits - 1], name="least")


def _chosen(keys: Tensor, k: Size) -> Tensor:
    """Where the `k` greatest are: those above the threshold, then the first that equal it."""
    (height, count), limit = keys.shape, _threshold(keys, k)

    def tally(totals: Sequence[Tensor], row: Index, i: Index) -> list[Expr]:
        tests = keys[row, i] > limit[row], te.equal(keys[row, i], limit[row])
        return [
            t.padded([row, i - 1]) + _count(test) for t, test in zip(totals, tests, strict=True)
        ]

    above, level = te.scan(keys.shape, ["int32"] * 2, tally, axis=1, name="tally")

    def position(row: Index, j: Index) -> Expr:
        place = te.index_value(j, "int32")
        spare, bits = place - above.padded([row, count - 1]), _bits(count)

        def bisect(passed: Sequence[Expr], step: Index) -> list[Expr]:
            trial = passed[0] + (te.const(1, "int32") << te.index_value(bits - 1 - step, "int32"))
            at = clamped_index(trial - 1, count)
            is_before = te.select(spare < 0, above[row, at] <= place, level[row, at] <= spare)
            return [te.select(is_before, trial, passed[0])]

        return te.fold(bits, [te.const(0, "int32")], bisect)[0]

    return te.compute([height, k], position, name="chosen")


def _rank_sort(rows: Tensor) -> Tensor:
    """Each element's place is the number of those that go before it."""
    count = rows.shape[1]

    def place(row: Index, i: Index) -> Expr:
        def goes_before(r: Index) -> Expr:
            is_earlier = te.index_value(r, "int32") < te.index_value(i, "int32")
            other, own = rows[row, r], rows[row, i]
            return _count((other > own) | (te.equal(other, own) & is_earlier))

        return te.sum(count, goes_before)

    places = te.compute(rows.shape, place, name="rank")
    return te.scatter(
        places,
        rows.shape,
        lambda row, i: ([row, clamped_index(places[row, i], count)], te.index_value(i, "int32")),
        name="invert",
    )


def _merge_sort(rows: Tensor, passes: Size) -> tuple[Tensor, ...]:
    """After pass `p`, runs of `2 ** p` are sorted. Each element finds its source by bisection."""
    count = rows.shape[1]

    def merge(runs: Sequence[Tensor], row: Index, p: Index, i: Index) -> list[Expr]:
        def earlier(which: int, position: Expr) -> Expr:
            return runs[which].padded([row, p - 1, clamped_index(position, count)])

        place = te.index_value(i, "int32")
        length = te.const(1, "int32") << te.index_value(p, "int32")
        start = place & -length
        middle, end = te.minimum(start + (length >> 1), count), te.minimum(start + length, count)

        # The elements before this one are those of the left run before some `cut`, and those of
        # the right run before `opposite(cut)`.
        def opposite(cut: Expr) -> Expr:
            return middle + place - cut

        def bisect(span: Sequence[Expr], _: Index) -> list[Expr]:
            low, high = span
            cut = low + ((high - low) >> 1)
            overtaken = earlier(0, opposite(cut) - 1) > earlier(0, cut)
            rises = (low < high) & ~overtaken
            return [te.select(rises, cut + 1, low), te.select(rises, high, cut)]

        span = [te.maximum(start, middle + place - end), te.minimum(place, middle)]
        left = te.fold(passes, span, bisect, bounds=(0, p))[0]
        right = opposite(left)
        overtaken = (right < end) & (earlier(0, right) > earlier(0, left))
        source = te.select((left >= middle) | overtaken, right, left)
        return [
            te.select(p < 1, rows[row, i], earlier(0, source)),
            te.select(p < 1, place, earlier(1, source)),
        ]

    shape = [rows.shape[0], passes + 1, count]
    return te.scan(shape, [rows.dtype, "int32"], merge, axis=1, name="merge")


def _order(keys: Tensor) -> Tensor:
    """The positions of each row's keys from the greatest down, and of equal ones in turn."""
    count = keys.shape[1]
    if proves(count <= _MOST_PAIRED):
        return _rank_sort(keys)
    passes = sum(is_positive(count - 2**bit) for bit in range(_bits(count)))
    _, sources = _merge_sort(keys, passes)
    return te.compute(keys.shape, lambda row, j: sources[row, passes, j], name="order")


def _taken(rows: Tensor, positions: Tensor, name: str) -> Tensor:
    return te.compute(
        positions.shape,
        lambda row, j: rows[row, clamped_index(positions[row, j], rows.shape[1])],
        name=name,
    )


@define
def top_k(rows: Tensor, *, k: Size, largest: bool = True) -> tuple[Tensor, ...]:
    """The first `k` of each row of a matrix once stably sorted, and their int64 positions."""
    require(rows.rank == 2, "the input must be a matrix")
    height, count = rows.shape
    require(0 <= k <= count < _MOST_SORTED, f"{k} elements cannot be taken from {count}")
    if same(height * k, 0):
        return te.compute_many(
            [height, k], lambda *i: [te.const(0, rows.dtype), te.const(0, "int64")]
        )
    keys = te.compute(rows.shape, lambda *i: _key(rows[i], largest), name="keys")
    if proves(2 * k > count) or same(k, count):
        found = _order(keys)
    else:
        chosen = _chosen(keys, k)
        found = _taken(chosen, _order(_taken(keys, chosen, "kept")), "found")
    return te.compute_many(
        [height, k],
        lambda row, j: [
            rows[row, clamped_index(found[row, j], count)],
            found[row, j].astype("int64"),
        ],
    )
