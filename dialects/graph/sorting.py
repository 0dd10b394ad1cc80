"""The greatest elements of each row, in order. A threshold picks them, and only they are sorted."""

import math
from collections.abc import Sequence

from ...errors import require
from ...runtime.extents import Size, is_open, is_positive, most, proves, same
from ...runtime.rounding import ceil_div, round_up
from .. import te
from ..element import FLOATS, itemsize, limits
from ..te import Expr, Index, Tensor
from .definition import define
from .indexed import clamped_index

# Up to this many elements, comparing every pair on vectors beats merging.
_MOST_PAIRED = 512
_MOST_SORTED = 2**30
# A longer row is sorted in strips of this many, and padded so that they fill whole vectors.
_STRIP_BITS = 5
_STRIP = 2**_STRIP_BITS
_LANES = 8
# Up to this many are found by a pass for each.
_FEW = 6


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


def _unused_bits(count: Size, bits: int) -> Index:
    """How many of these bits are 0 in any position below `count`, by the exponent of a float."""
    exponent = te.apply("bitcast", te.index_value(count, "float32"), dtype="int32") >> 23
    return clamped_index(bits + 126 - exponent, bits + 1)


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
    """Where the `k` greatest are, in order of position: those above the threshold, and the first
    that equal it."""
    (height, count), limit = keys.shape, _threshold(keys, k)

    def tally(totals: Sequence[Tensor], row: Index, i: Index) -> list[Expr]:
        tests = keys[row, i] > limit[row], te.equal(keys[row, i], limit[row])
        return [
            t.padded([row, i - 1]) + _count(test) for t, test in zip(totals, tests, strict=True)
        ]

    above, level = te.scan(keys.shape, ["int32"] * 2, tally, axis=1, name="tally")

    def position(row: Index, j: Index) -> Expr:
        place = te.index_value(j, "int32")
        spare = te.index_value(k, "int32") - above.padded([row, count - 1])
        bits = _bits(count)

        def bisect(passed: Sequence[Expr], step: Index) -> list[Expr]:
            trial = passed[0] + (te.const(1, "int32") << te.index_value(bits - 1 - step, "int32"))
            at = clamped_index(trial - 1, count)
            is_before = above[row, at] + te.minimum(level[row, at], spare) <= place
            return [te.select(is_before, trial, passed[0])]

        needed = (_unused_bits(count, bits), bits) if is_open(count) else None
        return te.fold(bits, [te.const(0, "int32")], bisect, bounds=needed)[0]

    return te.compute([height, k], position, name="chosen")


def _rank_sort(keys: Tensor) -> Tensor:
    """Along the last axis. Each element's place is the number of those that go before it."""
    count = keys.shape[-1]
    # Lanes as wide as the keys take a comparison's result as it is.
    dtype = "int64" if itemsize(keys.dtype) == 8 else "int32"

    def place(*i: Index) -> Expr:
        def goes_before(r: Index) -> Expr:
            is_earlier = te.index_value(r, dtype) < te.index_value(i[-1], dtype)
            other, own = keys[*i[:-1], r], keys[i]
            return ((other > own) | (te.equal(other, own) & is_earlier)).astype(dtype)

        return te.sum(count, goes_before)

    places = te.compute(keys.shape, place, name="rank")
    return te.scatter(
        places,
        keys.shape,
        lambda *i: ([*i[:-1], clamped_index(places[i], count)], te.index_value(i[-1], dtype)),
        name="invert",
    )


def _in_strips(keys: Tensor, strips: Size) -> Tensor:
    """Each row as this many strips. The least key pads it, and so stays at its end."""
    height, least = keys.shape[0], limits(keys.dtype)[0]
    return te.compute(
        [height, strips, _STRIP],
        lambda row, strip, i: keys.padded([row, strip * _STRIP + i], least),
        name="strips",
        layout=te.Layout.of(range(3)),  # As a view, it would put a guard on every reader's loads.
    )


def _merge_sort(keys: Tensor) -> Tensor:
    """Each pass merges pairs of sorted runs, and takes `_STRIP` steps of one scan.

    Every strip of the pass's result is merged by itself, an element a step, so that strips fill
    the lanes of a vector. A strip first finds by bisection where it starts in the two runs.
    """
    height, count = keys.shape
    strips = round_up(ceil_div(count, _STRIP), _LANES)
    size = strips * _STRIP
    passes = sum(is_positive(count - 2**bit) for bit in range(_STRIP_BITS, _bits(count)))
    unsorted = _in_strips(keys, strips)
    orders = _rank_sort(unsorted)

    def merge(results: Sequence[Tensor], row: Index, step: Index, strip: Index) -> Sequence[Expr]:
        sources, merged, cuts = results
        within, level = step % _STRIP, te.index_value(step // _STRIP + _STRIP_BITS, "int32")
        place, length = te.index_value(strip * _STRIP + within, "int32"), 1 << level
        start = place & -length
        middle, end = te.minimum(start + (length >> 1), size), te.minimum(start + length, size)
        is_first = te.equal(te.index_value(within, "int32"), 0)

        # The elements before this one are those of the left run before some `cut`, and those of
        # the right run before `opposite(cut)`.
        def opposite(cut: Expr) -> Expr:
            return middle + place - cut

        def take(_: Sequence[Expr], last_pass: Index) -> list[Expr]:
            def earlier(tensor: Tensor, position: Expr) -> Expr:
                """As one offset, which costs each lane less than two indices."""
                at = te.minimum(position, size - 1)
                offset = (at & _STRIP - 1) * te.index_value(strips, "int32") + (at >> _STRIP_BITS)
                flat = te.as_index(offset.astype("uint32"), size, checked=False)
                return tensor[row, last_pass + flat // strips, flat % strips]

            def bisect(span: Sequence[Expr], _: Index) -> list[Expr]:
                low, high = span
                cut = low + ((high - low) >> 1)
                overtaken = earlier(merged, opposite(cut) - 1) > earlier(merged, cut)
                rises = (low < high) & ~overtaken
                return [te.select(rises, cut + 1, low), te.select(rises, high, cut)]

            span = [te.maximum(start, middle + place - end), te.minimum(place, middle)]
            halvings = te.as_index(te.select(is_first, level, 0), 32, checked=False)
            found, _high = te.fold(32, span, bisect, bounds=(0, halvings))
            left = te.select(is_first, found, cuts.padded([row, step - 1, strip]))
            right = opposite(left)
            left_key, right_key = earlier(merged, left), earlier(merged, right)
            is_left = (left < middle) & ((right >= end) | (left_key >= right_key))
            return [
                te.select(is_left, earlier(sources, left), earlier(sources, right)),
                te.select(is_left, left_key, right_key),
                left + _count(is_left),
            ]

        def copy(_: Sequence[Expr], i: Index) -> list[Expr]:
            source = orders[row, strip, i].astype("int32")
            key = unsorted[row, strip, te.as_index(source, _STRIP, checked=False)]
            return [source + te.index_value(strip * _STRIP, "int32"), key, zeros[2]]

        # The first `_STRIP` steps copy, and the others merge. Each fold takes one step or none, so
        # it is a branch, and no load in it needs a guard.
        zeros = [te.const(0, result.dtype) for result in results]
        ends = (te.index_value(step + n, "int32") for n in range(2))
        first, last = (clamped_index(end, _STRIP + 1) for end in ends)
        copied = te.fold(_STRIP, zeros, copy, bounds=(first, last))
        before, extent = step - within - _STRIP, passes * _STRIP + 1
        low = te.as_index(te.maximum(te.index_value(before, "int32"), 0), extent, checked=False)
        return te.fold(extent, copied, take, bounds=(low, before + 1))

    shape = [height, (passes + 1) * _STRIP, strips]
    sources, _, _ = te.scan(shape, ["int32", keys.dtype, "int32"], merge, axis=1, name="merge")
    return te.compute(
        keys.shape,
        lambda row, j: sources[row, passes * _STRIP + j % _STRIP, j // _STRIP],
        name="order",
    )


def _order(keys: Tensor) -> Tensor:
    """The positions of each row's keys from the greatest down, and of equal ones in turn."""
    return _rank_sort(keys) if proves(keys.shape[1] <= _MOST_PAIRED) else _merge_sort(keys)


def _taken(rows: Tensor, positions: Tensor, name: str) -> Tensor:
    return te.compute(
        positions.shape,
        lambda row, j: rows[row, clamped_index(positions[row, j], rows.shape[1])],
        name=name,
    )


def _one_by_one(keys: Tensor, k: int) -> Tensor:
    """Each is the greatest below the one before, of the keys with their positions as low bits."""
    (height, count), (least, greatest) = keys.shape, limits("int64")

    def joined(row: Index, i: Index) -> Expr:
        return (keys[row, i].astype("int64") << 31) - te.index_value(i, "int64")

    distinct = te.compute(keys.shape, joined, name="distinct")
    found: list[Tensor] = []

    def following(row: Index) -> Expr:
        ceiling = found[-1][row] if found else te.const(greatest, "int64")
        return te.max(
            count, lambda r: te.select(distinct[row, r] < ceiling, distinct[row, r], least)
        )

    for _ in range(k):
        found.append(te.compute([height], following, name="greatest"))
    return te.compute(
        [height, k], lambda row, j: -te.pick(j, [x[row] for x in found]) & 2**31 - 1, name="found"
    )


def _by_blocks(keys: Tensor, k: int, block: int) -> Tensor:
    """The greatest keys lie in the blocks whose peaks come first, so only those are searched."""
    (height, count), least = keys.shape, limits(keys.dtype)[0]
    peaks = te.compute(
        [height, ceil_div(count, block)],
        lambda row, b: te.max(block, lambda i: keys.padded([row, b * block + i], least)),
        name="peaks",
    )
    best = _chosen(peaks, k)

    def start(row: Index, number: Index) -> Index:
        return clamped_index(best[row, number], peaks.shape[1]) * block

    kept = te.compute(
        [height, k, block],
        lambda row, b, i: keys.padded([row, start(row, b) + i], least),
        name="blocks",
        layout=te.Layout.of(range(3)),
    )
    found = _greatest(
        te.compute([height, k * block], lambda r, i: kept[r, i // block, i % block]), k
    )

    def position(row: Index, j: Index) -> Expr:
        place = clamped_index(found[row, j], k * block)
        return te.index_value(start(row, place // block) + place % block, "int32")

    return te.compute([height, k], position, name="position")


def _greatest(keys: Tensor, k: Size) -> Tensor:
    """The positions of each row's first `k` keys, in order."""
    count = keys.shape[1]
    if proves(2 * k > count) or same(k, count):
        return _order(keys)
    if isinstance(k, int) and k <= _FEW and itemsize(keys.dtype) <= 4:
        return _one_by_one(keys, k)
    chosen = _chosen(keys, k)
    return _taken(chosen, _order(_taken(keys, chosen, "kept")), "found")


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
    # Blocks of about this length leave as many peaks as keys to search.
    block = 0 if is_open(count, k) else round_up(math.isqrt(int(count // k)), _STRIP)
    is_long = block and 2 * k * block <= count
    found = _by_blocks(keys, int(k), block) if is_long else _greatest(keys, k)
    return te.compute_many(
        [height, k],
        lambda row, j: [
            rows[row, clamped_index(found[row, j], count)],
            found[row, j].astype("int64"),
        ],
    )
