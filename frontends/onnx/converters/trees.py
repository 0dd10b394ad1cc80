"""Forests and boosted trees, with onnxruntime's reading of classifiers of two classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....dialects.graph import Value, const, reductions
from ....dialects.graph import elementwise as ops
from ....errors import require
from ...common import forests
from ...common.arranging import concat, pad
from ...common.forests import Integers, Test, Trees, Votes
from .. import scoring
from ..conversion import Node, Operand
from ..registry import machine_learning

Ints = Sequence[int]

_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{test.name}": int(test) for test in Test}
# In the order of `TreeEnsemble`'s codes.
_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}


def _ints(values: Ints) -> Integers:
    return np.array(values, np.int64)


def _floats(node: Node, attributes: dict[str, Any], name: str) -> NDArray[Any]:
    """An attribute that is a list, or else a tensor under a longer name."""
    tensor = attributes.get(f"{name}_as_tensor")
    return np.array(attributes.get(name, ())) if tensor is None else node.array(tensor).ravel()


def _listed(node: Node, given: dict[str, Any], prefix: str, count: int) -> tuple[Trees, Votes]:
    """Before version 5, a node has its tree's id and its own. A tree's first is its root.

    `prefix` is that of the attributes that hold the votes.
    """

    def ints(name: str) -> Integers:
        return _ints(given.get(name, ()))

    names = "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    tree_ids, ids, features, *ways = (ints(f"nodes_{name}") for name in names)
    modes = _ints([_MODES.get(mode, len(Test)) for mode in given.get("nodes_modes", ())])
    limits, missing = _floats(node, given, "nodes_values"), ints("nodes_missing_value_tracks_true")
    missing = missing if missing.size else np.zeros_like(ids)
    lists = tree_ids, ids, features, *ways, limits, missing
    require(all(len(x) == len(modes) for x in lists), "its nodes' lists differ in length")
    require(modes.size, "it has no trees")

    def keys(trees: Integers, nodes: Integers) -> Integers:
        require(len(trees) == len(nodes), "its leaves' lists differ in length")
        require(not np.any((trees | nodes) >> 31), "the id of a tree or of a node is out of range")
        return trees << 31 | nodes

    known, places = np.unique(keys(tree_ids, ids), return_index=True)
    require(len(known) == len(ids), "two nodes of one tree have the same id. Export it again.")
    is_test = modes != _LEAF
    numbers = np.where(is_test, np.cumsum(is_test) - 1, -np.cumsum(~is_test))

    def find(trees: Integers, nodes: Integers) -> Integers:
        wanted = keys(trees, nodes)
        at = np.searchsorted(known[:-1], wanted)
        require(
            np.all(known[at] == wanted), "it names a node that does not exist. Export it again."
        )
        return numbers[places[at]]

    trees = Trees(
        *(modes[is_test], features[is_test], limits[is_test], missing[is_test] != 0),
        children=np.stack([find(tree_ids[is_test], way[is_test]) for way in ways], axis=1),
        roots=numbers[np.unique(tree_ids, return_index=True)[1]],
        leaf_count=int(np.count_nonzero(~is_test)),
    )
    voters = find(ints(f"{prefix}_treeids"), ints(f"{prefix}_nodeids"))
    votes = Votes(~voters, ints(f"{prefix}_ids"), _floats(node, given, f"{prefix}_weights"), count)
    own = voters < 0  # Some converters give weights to tests too, which count for nothing.
    return trees, Votes(votes.leaves[own], votes.targets[own], votes.weights[own], count)


def _aggregated(rows: Value, trees: Trees, votes: Votes, name: str) -> Value:
    require(name in _AGGREGATES, f'its aggregate_function "{name}" is unknown')
    totals = forests.scores(rows, trees, votes, _AGGREGATES[name])
    if name in ("MIN", "MAX"):
        return ops.where(totals == (np.inf if name == "MIN" else -np.inf), 0, totals)
    return totals / len(trees.roots) if name == "AVERAGE" else totals


@machine_learning("TreeEnsembleRegressor")
def tree_regressor(
    node: Node,
    data: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **given: Any,
) -> Value:
    rows = scoring.rows_of(data, allows_float64=True)
    trees, votes = _listed(node, given, "target", n_targets)
    if n_targets == 1:  # skl2onnx repeats a leaf's vote, and onnxruntime counts only the first.
        leaves, first = np.unique(votes.leaves, return_index=True)
        votes = Votes(leaves, votes.targets[first], votes.weights[first], 1)
    totals = _aggregated(rows, trees, votes, aggregate_function)
    if (base := _floats(node, given, "base_values")).size:
        require(base.size == n_targets, f"it has {base.size} base values for {n_targets} targets")
        totals += const(base, rows.dtype)
    return scoring.transformed(totals, post_transform).astype("float32")


@machine_learning("TreeEnsembleClassifier")
def tree_classifier(
    node: Node,
    data: Value,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **given: Any,
) -> list[Operand]:
    count = scoring.class_count(classlabels_int64s, classlabels_strings)
    rows, base = scoring.rows_of(data, allows_float64=True), _floats(node, given, "base_values")
    require(base.size <= count, f"it has {base.size} base values for {count} classes")
    trees, votes = _listed(node, given, "class", count)
    if count == 2:
        classes, scores = _two_classes(rows, trees, votes, base.tolist(), post_transform)
    else:
        offsets = const(np.pad(base, (0, count - base.size)), rows.dtype)
        ranked = totals = forests.scores(rows, trees, votes) + offsets
        if not base.size and _may_lack_votes(given, votes):
            tally = replace(votes, weights=np.ones_like(votes.weights))
            ranked = ops.where(forests.scores(rows, trees, tally) > 0, totals, -np.inf)
        classes = reductions.argmax(ranked, axis=1)
        scores = scoring.transformed(totals, post_transform)
    return [scoring.labels(node, classes, classlabels_int64s), scores.astype("float32")]


def _two_classes(
    rows: Value, trees: Trees, votes: Votes, base: list[float], transform: str
) -> tuple[Value, Value]:
    """The classes and the scores. The standard leaves these open, so they are onnxruntime's.

    Converters vote for class 0 alone, and mean the other: by its chance if no weight is negative,
    and otherwise by its margin.
    """
    voted = np.unique(votes.targets).tolist()
    is_chance = len(voted) == 1 and bool(np.all(votes.weights >= 0))
    if 1 not in voted:
        deciding = forests.scores(rows, trees, replace(votes, count=1)) + (base or [0])[0]
        if len(base) == 2:
            scores = scoring.transformed(pad(deciding, {1: (0, 1)}), transform)
        else:
            scores = scoring.both_classes(deciding, transform, is_chance=is_chance)
    else:
        totals = forests.scores(rows, trees, votes)
        first, deciding = totals[:, :1], totals[:, 1:]
        if len(base) == 2:
            deciding = first + base[1]
        if base and 0 in voted:
            first = -deciding if len(base) == 2 else first + base[0]
        scores = scoring.transformed(concat([first, deciding], 1), transform)
    return deciding[:, 0] > (0.5 if is_chance else 0), scores


def _may_lack_votes(given: dict[str, Any], votes: Votes) -> bool:
    """Whether a class that got no vote, and so cannot win, might have the highest score."""
    if votes.weights.min(initial=0) >= 0:
        return False
    tree_ids, is_leaf = _ints(given["nodes_treeids"]), np.array(given["nodes_modes"]) == "LEAF"
    _, tree_of, sizes = np.unique(tree_ids[is_leaf], return_inverse=True, return_counts=True)
    leaves, targets = np.divmod(np.unique(votes.leaves * votes.count + votes.targets), votes.count)
    pairs, voters = np.unique(tree_of[leaves] * votes.count + targets, return_counts=True)
    certain = pairs[voters == sizes[pairs // votes.count]] % votes.count
    return len(np.unique(certain)) < votes.count


@machine_learning("TreeEnsemble", since=5)
def tree_ensemble(
    node: Node,
    data: Value,
    *,
    leaf_targetids: Ints,
    leaf_weights: Value,
    nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Value,
    nodes_splits: Value,
    nodes_trueleafs: Ints,
    nodes_truenodeids: Ints,
    tree_roots: Ints,
    n_targets: int,
    aggregate_function: int = 1,
    membership_values: Value | None = None,
    nodes_hitrates: Value | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    post_transform: int = 0,
) -> Value:
    """In `membership_values`, NaN ends each set."""
    is_known = 0 <= aggregate_function < 4 and 0 <= post_transform < len(scoring.TRANSFORMS)
    require(is_known, "its aggregate_function or its post_transform is unknown")
    ways = nodes_truenodeids, nodes_falsenodeids, nodes_trueleafs, nodes_falseleafs
    require(len({*map(len, ways)}) == 1, "its nodes' lists differ in length")
    ids, are_leaves = np.array(ways, np.int64).reshape(2, 2, -1)
    require(min(ids.min(initial=0), *tree_roots, 0) == 0, "the id of a node is negative")
    members = np.zeros(0) if membership_values is None else node.array(membership_values).ravel()
    runs = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    trees = Trees(
        node.array(nodes_modes).ravel().astype(np.int64),
        _ints(nodes_featureids),
        node.array(nodes_splits).ravel(),
        _ints(nodes_missing_value_tracks_true or [0] * len(nodes_featureids)) != 0,
        np.where(are_leaves, ~ids, ids).T,
        _ints(tree_roots),
        len(leaf_targetids),
        tuple(tuple(run[~np.isnan(run)].tolist()) for run in runs if run.size),
    )
    weights = node.array(leaf_weights).ravel()
    votes = Votes(np.arange(trees.leaf_count), _ints(leaf_targetids), weights, n_targets)
    rows = scoring.rows_of(data, allows_float64=True)
    totals = _aggregated(rows, trees, votes, [*_AGGREGATES][aggregate_function])
    return scoring.transformed(totals, scoring.TRANSFORMS[post_transform]).astype(data.dtype)
