"""Ensembles of decision trees, as the tables that `walk_trees` follows.

Every kind of test becomes `column <= limit`, which NaN fails. A column is a feature, its negative,
or whether it is in a set. Columns are integers in the order of the floats, so that `x < 0` is
`x <= -1` even on a CPU without subnormal numbers. A node of the tables stands for one way out of a
test, so that the two ways lie side by side even where tests share what follows them.
"""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...dialects.graph import Value, const, movement, numeric, reductions, wrap
from ...dialects.graph import elementwise as ops
from ...dialects.graph.searching import DEEPEST_TREE, combine_leaves, walk_trees
from ...errors import require
from ...runtime.demands import demand
from ...runtime.rounding import ceil_div
from .arranging import concat, reshape

Integers = NDArray[np.int64]

# Trees that are walked side by side: enough to hide the wait for each one's next node.
_GROUP = 16
# Elements in a table that is padded to a rectangle. A small file can claim any size.
_LARGEST_TABLE = 1 << 28
_IDENTITIES = {"add": 0.0, "min": np.inf, "max": -np.inf}
_COMBINERS: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}


class Test(enum.IntEnum):
    """Of a feature against a limit, or against a set."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


@dataclass(frozen=True, eq=False)
class Trees:
    """An array has an entry for each test. A child or a root is a test, or else `~leaf`."""

    tests: Integers
    features: Integers
    limits: NDArray[Any]
    missing_passes: NDArray[np.bool_]
    children: Integers  # (tests, 2): where a row goes if it passes, and if it fails.
    roots: Integers
    leaf_count: int
    sets: tuple[tuple[float, ...], ...] = ()  # One for each `MEMBER`.

    def __post_init__(self) -> None:
        own = self.features, self.limits, self.missing_passes, self.children
        require(all(len(x) == len(self.tests) for x in own), "its nodes' lists differ in length")
        require(self.roots.size, "it has no trees")
        require(np.isin(self.tests, [*Test]).all(), "one of its nodes has an unknown mode")
        require(self.features.min(initial=0) >= 0, "one of its nodes reads a negative feature")
        wanted = np.count_nonzero(self.tests == Test.MEMBER)
        require(len(self.sets) == wanted, f"{wanted} nodes need a set, but it has {len(self.sets)}")
        for nodes in self.children, self.roots:
            exist = (nodes < len(self.tests)) & (nodes >= -self.leaf_count)
            require(exist.all(), "a tree leads to a node that does not exist. Export it again.")

    def depths(self) -> Integers:
        """The most tests that each tree makes of a row."""
        heights = np.zeros(len(self.tests) + 1, np.int64)  # The last is that of any leaf.
        pending, below = np.arange(len(self.tests)), np.maximum(self.children, -1)
        heights[pending] = -1
        for height in range(1, DEEPEST_TREE + 1):
            if not pending.size:
                break
            is_ready = (heights[below[pending]] >= 0).all(axis=1)
            require(is_ready.any(), "one of its trees has a cycle. Export it again.")
            heights[pending[is_ready]], pending = height, pending[~is_ready]
        require(not pending.size, f"a tree has more than {DEEPEST_TREE} levels. Limit its depth.")
        return heights[np.maximum(self.roots, -1)]


@dataclass(frozen=True, eq=False)
class Votes:
    """Each gives a weight to one of `count` targets, from a leaf."""

    leaves: Integers
    targets: Integers
    weights: NDArray[Any]
    count: int

    def __post_init__(self) -> None:
        fits = len(self.leaves) == len(self.targets) == len(self.weights)
        require(fits, "its leaves' lists differ in length")
        require(0 < self.count <= _LARGEST_TABLE, f"it cannot have {self.count} targets")
        exist = (self.targets >= 0) & (self.targets < self.count)
        require(exist.all(), f"a leaf votes for a target that is not one of its {self.count}")


def scores(data: Value, trees: Trees, votes: Votes, combine: str = "add") -> Value:
    """(rows, targets): the votes of the leaves that the rows reach, by "add", "min" or "max".

    A target without a vote has 0 or an infinity.
    """
    most = int(trees.features.max(initial=0))
    demand(data.shape[1] > most, f"it reads feature {most}, but the input's shape is {data.shape}")
    depths, part_of = trees.depths(), _targets_of_trees(trees, votes)
    parts, width = (1, votes.count) if part_of is None else (votes.count, 1)
    # The last leaf is that of a tree without a vote, which fills the groups up.
    values = _table([trees.leaf_count + 1, width], _IDENTITIES[combine], data.dtype)
    _COMBINERS[combine].at(values, (votes.leaves, votes.targets % width), votes.weights)
    members = _grouped(depths, np.zeros_like(depths) if part_of is None else part_of, parts)
    columns, column_of, limits, children = _comparisons(data, trees)

    # A node for each way out of each test, for each root, and for the filler.
    nodes = np.concatenate([children.ravel(), trees.roots, [~trees.leaf_count]])
    require(len(nodes) < 2**30, "its trees have too many nodes")
    is_leaf, test = nodes < 0, np.maximum(nodes, -1)
    following = np.where(is_leaf, np.arange(len(nodes)) - 1, 2 * nodes)
    ends = walk_trees(
        columns,
        wrap(np.stack([np.append(column_of, 0)[test], following], axis=1).astype(np.int32)),
        wrap(np.append(limits, np.iinfo(columns.dtype).min)[test].astype(columns.dtype)),
        const(children.size + members, "int32"),
        const(np.append(depths, 0)[members].max(axis=1), "int32"),
    )
    leaves = wrap(np.maximum(~nodes, 0).astype(np.int32))
    totals = combine_leaves(ends, leaves, wrap(values), parts=parts, combine=combine)
    return reshape(totals, [data.shape[0], votes.count])


def _table(shape: list[int], fill: float, dtype: str) -> NDArray[Any]:
    many = f"it needs a table of {shape[0]:,} by {shape[1]:,} numbers, which is too large"
    require(shape[0] * shape[1] <= _LARGEST_TABLE, many)
    return np.full(shape, fill, dtype)


def _targets_of_trees(trees: Trees, votes: Votes) -> Integers | None:
    """The target of each tree, if it votes for just one, as boosted trees do."""
    targets = np.zeros(trees.leaf_count, np.int64)
    targets[votes.leaves] = votes.targets
    if not np.array_equal(targets[votes.leaves], votes.targets):
        return None
    leftmost = trees.children[:, 0].copy()
    while (inner := np.flatnonzero(leftmost >= 0)).size:
        leftmost[inner] = leftmost[leftmost[inner]]
    of_nodes = np.concatenate([targets[~leftmost], targets[::-1]])  # `~leaf` indexes it too.
    passing, failing = of_nodes[trees.children.T]
    return of_nodes[trees.roots] if np.array_equal(passing, failing) else None


def _grouped(depths: Integers, part_of: Integers, parts: int) -> Integers:
    """(groups, trees): trees of like depth, and as many groups for each part.

    The number after the last tree's fills them up.
    """
    sizes = np.bincount(part_of, minlength=parts)
    width = min(_GROUP, int(sizes.max()))
    members = _table([parts, ceil_div(int(sizes.max()), width) * width], len(depths), "int64")
    order = np.lexsort([-depths, part_of])
    own = part_of[order]
    members[own, np.arange(len(order)) - (np.cumsum(sizes) - sizes)[own]] = order
    return members.reshape(-1, width)


def _comparisons(data: Value, trees: Trees) -> tuple[Value, Integers, NDArray[Any], Integers]:
    """The columns; and for each test its column, its limit and its two children."""
    tests, is_set = trees.tests, trees.tests >= Test.EQ
    with np.errstate(over="ignore"):
        limits = trees.limits.astype(data.dtype)
    # The first way out must be the one that NaN does not take. That may need the opposite test.
    is_swapped = np.where(is_set, tests == Test.NEQ, trees.missing_passes)
    is_negated = ~is_set & (np.isin(tests, [Test.GTE, Test.GT]) != is_swapped)
    is_strict = np.isin(tests, [Test.LT, Test.GT]) != is_swapped
    bits = limits.view(f"int{8 * limits.itemsize}")
    ends = np.iinfo(bits.dtype)
    places = np.where((bits < 0) != is_negated, -1, 1) * (bits & ends.max) - is_strict
    bounds = np.where(np.isnan(limits), np.where(is_swapped, ends.max - 1, ends.min), places)
    bounds[is_set] = 0

    parts, column_of = list[Value](), np.zeros(len(tests), np.int64)
    for chosen, sign in (~is_set & ~is_negated, 1), (is_negated, -1):
        used, places = np.unique(trees.features[chosen], return_inverse=True)
        column_of[chosen] = sum(int(part.shape[1]) for part in parts) + places
        if used.size:
            parts.append(_in_order(_features(data, used), sign, bits.dtype.name))
    if is_set.any():
        outside, places = _outside_sets(data, trees, limits)
        column_of[is_set] = sum(int(part.shape[1]) for part in parts) + places
        parts.append(outside.astype(bits.dtype))
    children = np.where(is_swapped[:, None], trees.children[:, ::-1], trees.children)
    return concat(parts or [_in_order(data, 1, bits.dtype.name)], 1), column_of, bounds, children


def _in_order(x: Value, sign: int, dtype: str) -> Value:
    """Integers that compare as `x * sign` does. NaN is the greatest."""
    bits, greatest = numeric.bitcast(x, dtype=dtype), int(np.iinfo(dtype).max)
    size = bits & greatest
    return ops.where(x != x, greatest, ops.where(bits < 0, size * -sign, size * sign))


def _features(data: Value, used: Integers) -> Value:
    if np.array_equal(used, np.arange(len(used))):
        return data[:, : len(used)]
    return movement.gather(data, const(used), axis=1)


def _outside_sets(data: Value, trees: Trees, limits: NDArray[Any]) -> tuple[Value, Integers]:
    """A column of 0 or 1 for each different set of a feature's values, and each such test's."""
    found: dict[tuple[int, bool, tuple[float, ...]], int] = {}
    sets, places = iter(trees.sets), []
    for node in np.flatnonzero(trees.tests >= Test.EQ):
        test = trees.tests[node]
        members = next(sets) if test == Test.MEMBER else (float(limits[node]),)
        holds_nan = bool(trees.missing_passes[node] and test != Test.NEQ)
        places.append(found.setdefault((int(trees.features[node]), holds_nan, members), len(found)))
    features, hold_nan, listed = zip(*found, strict=True)
    table = _table([len(found), max(1, *map(len, listed))], np.nan, data.dtype)
    for row, members in zip(table, listed, strict=True):
        row[: len(members)] = members
    x = _features(data, np.array(features))
    matches = reductions.max_((x[..., None] == wrap(table)).astype(data.dtype), axes=[-1])
    return ops.where((x != x) & const(hold_nan), 0, 1 - matches), np.array(places)
