"""Linear models and support vector machines."""

from collections.abc import Sequence

import numpy as np

from ....dialects.graph import Value, const, contractions, control, movement, reductions
from ....dialects.graph import elementwise as ops
from ....dialects.graph.value import from_sizes
from ....errors import require
from ...common.arranging import broadcast_to, positions
from ...common.formulas import squared_distances
from .. import scoring
from ..conversion import Node, Operand
from ..registry import machine_learning

Floats = Sequence[float]

# As in LIBSVM: how near a pair's chance may come to 0 or 1, and when their coupling stops.
_LEAST_CHANCE = 1e-7
_TOLERANCE = 0.005
_MOST_SWEEPS = 100
# Coefficients for all pairs of classes. A small file can claim any number.
_LARGEST_TABLE = 1 << 28


def _matrix(values: Floats, rows: int, name: str) -> Value:
    fits = values and rows > 0 and len(values) % rows == 0
    require(fits, f"its {len(values)} {name} do not make {rows} rows")
    return const(np.reshape(values, (rows, -1)), "float32")


def _linear(data: Value, coefficients: Floats, count: int, intercepts: Floats) -> Value:
    scores = contractions.dense(scoring.rows_of(data), _matrix(coefficients, count, "coefficients"))
    require(len(intercepts) in (0, 1, count), f"it has {len(intercepts)} intercepts, not {count}")
    return scores + const(intercepts, "float32") if intercepts else scores


@machine_learning("LinearRegressor")
def linear_regressor(
    node: Node,
    data: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    return scoring.transformed(_linear(data, coefficients, targets, intercepts), post_transform)


@machine_learning("LinearClassifier")
def linear_classifier(
    node: Node,
    data: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Operand]:
    count = scoring.class_count(classlabels_ints, classlabels_strings)
    scores = _linear(data, coefficients, len(intercepts) or count, intercepts)
    if scores.shape[1] != 1:
        require(scores.shape[1] == count, f"it has {scores.shape[1]} scores for {count} classes")
        label = scoring.labels(node, reductions.argmax(scores, axis=1), classlabels_ints)
        return [label, scoring.transformed(scores, post_transform)]
    if count != 2:
        return [(scores[:, 0] > 0).astype("int64"), scoring.transformed(scores, post_transform)]
    label = scoring.labels(node, scores[:, 0] > 0, classlabels_ints)
    return [label, scoring.both_classes(scores, post_transform, is_chance=True)]


def _kernels(data: Value, vectors: Value, kind: str, parameters: Floats) -> Value:
    """Of each row with each support vector."""
    require(kind in ("LINEAR", "POLY", "RBF", "SIGMOID"), f'its kernel_type "{kind}" is unknown')
    require(len(parameters) in (0, 3), "its kernel_params must be gamma, coef0 and the degree")
    rows, (gamma, offset, degree) = scoring.rows_of(data), parameters or (0, 0, 0)
    products = contractions.dense(rows, vectors)
    if kind == "RBF":
        return ops.exp(squared_distances(rows, vectors) * -gamma)
    if kind == "LINEAR":
        return products
    shifted = products * gamma + offset
    return ops.tanh(shifted) if kind == "SIGMOID" else shifted**degree


@machine_learning("SVMRegressor")
def svm_regressor(
    node: Node,
    data: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Floats = (),
) -> Value:
    if n_supports:
        vectors = _matrix(support_vectors, n_supports, "support_vectors")
        data = _kernels(data, vectors, kernel_type, kernel_params)
    score = _linear(data, coefficients, 1, rho[:1])
    return ops.where(score > 0, const(1.0), -1) if one_class else score


@machine_learning("SVMClassifier")
def svm_classifier(
    node: Node,
    data: Value,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
) -> list[Operand]:
    """Each pair of classes has a margin, and votes. Without support vectors, each class has one."""
    count, total = (
        scoring.class_count(classlabels_ints, classlabels_strings),
        sum(vectors_per_class),
    )
    if not total:
        scores = _linear(data, coefficients, count, rho[:1])
        classes = reductions.argmax(scores, axis=1)
        if count == 2:  # onnxruntime takes any good score for the second class's.
            best = reductions.max_(scores, axes=[1])
            is_good = best >= 0.5 if min(coefficients) >= 0 else best > 0
            classes = ops.where(is_good, 1, classes)
        label = scoring.labels(node, classes, classlabels_ints)
        return [label, scoring.transformed(scores, post_transform)]
    pairs = count * (count - 1) // 2
    fits = len(vectors_per_class) == count > 1 and min(vectors_per_class) >= 0 and len(rho) == pairs
    fits = fits and len(coefficients) == (count - 1) * total
    require(fits, f"its vectors_per_class, coefficients and rho are not those of {count} classes")
    require(pairs * max(total, count) <= _LARGEST_TABLE, f"{count} classes are too many")
    vectors = _matrix(support_vectors, total, "support_vectors")
    first, second = np.triu_indices(count, 1)
    owners = np.repeat(np.arange(count), vectors_per_class)
    duals = np.array(coefficients, np.float32).reshape(count - 1, total)
    weight = duals[second - 1] * (owners == first[:, None])
    weight += duals[first] * (owners == second[:, None])
    margins = contractions.dense(_kernels(data, vectors, kernel_type, kernel_params), weight)
    margins += const(rho, "float32")
    # A pair's vote is its second class's, unless the first wins it.
    gains = np.eye(count, dtype=np.float32)[first] - np.eye(count, dtype=np.float32)[second]
    votes = (margins > 0).astype("float32") @ gains + const(np.arange(count), "float32")
    label = scoring.labels(node, reductions.argmax(votes, axis=1), classlabels_ints)
    if prob_a:
        require(len(prob_a) == len(prob_b) == pairs, f"prob_a and prob_b need {pairs} numbers each")
        wins = ops.sigmoid(-(margins * const(prob_a, "float32") + const(prob_b, "float32")))
        margins = _coupled(node, ops.clip(wins, _LEAST_CHANCE, 1 - _LEAST_CHANCE), count)
    elif count == 2:
        is_chance = post_transform != "NONE"
        return [label, scoring.both_classes(margins, post_transform, is_chance=is_chance)]
    return [label, scoring.transformed(margins, post_transform)]


def _coupled(node: Node, wins: Value, count: int) -> Value:
    """The chance of each class, from that of the first of each pair.

    It is the second method of Wu, Lin and Weng (2004), which minimises `p @ form @ p` one class at
    a time. It stops early, so only the same steps give the same result.
    """
    order, pair_of = np.arange(count), np.zeros((count, count), np.int64)
    pair_of[np.triu_indices(count, 1)] = np.arange(int(wins.shape[1]))
    firsts = movement.gather(wins, pair_of + pair_of.T, axis=1)
    is_first, is_own = const(order[:, None] < order), const(order[:, None] == order)
    losses = ops.where(is_own, 0, ops.where(is_first, 1 - firsts, firsts))
    diagonal = node.ready(reductions.sum_(losses * losses, axes=[2]))
    form = node.ready(ops.where(is_own, diagonal[:, :, None], firsts * (firsts - 1)))

    def step(state: control.State) -> control.Trip:
        with node.region():
            (chances, moves), turn = state.carried, from_sizes(state.counter) % count
            slopes = reductions.sum_(form * chances[:, None], axes=[2])
            gaps = reductions.sum_(slopes * chances, axes=[1], keepdims=True) - slopes
            error = reductions.max_(abs(gaps), axes=[1], keepdims=True)
            moves = ops.where(turn == 0, (error >= _TOLERANCE / count).astype("int32"), moves)
            changes = ops.where((positions(count) == turn) & (moves > 0), gaps / diagonal, 0)
            chances = (chances + changes) / (reductions.sum_(changes, axes=[1], keepdims=True) + 1)
            goes_on = node.truth(reductions.sum_(moves, axes=[0, 1]) > 0)
            return control.Trip([chances, moves], repeats=goes_on)

    rows = wins.shape[0]
    even = broadcast_to(const(1 / count), [rows, count])
    start = [even, broadcast_to(const(1, "int32"), [rows, 1])]
    return control.repeat(start, step, trips=_MOST_SWEEPS * count)[0]
