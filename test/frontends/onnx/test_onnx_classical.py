"""The ops of `ai.onnx.ml`, against onnxruntime."""

import functools
import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import agrees, floats, ints, single

import stepwell as sw
from checking import assert_same, check, onnxruntime_results, random

ML = {"domain": "ai.onnx.ml"}
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
# Features often equal a limit.
LIMITS = floats(-np.inf, -1, 0, 0.5, 2, np.inf)
ROWS = np.random.default_rng(0).choice([*LIMITS, np.nan, 0.25, -3], (37, 5)).astype(np.float32)
X = random((9, 4))


def listed(*shape, seed=1):
    return random(shape, seed=seed).ravel().tolist()


def forest(prefix, targets_of, count=19, least=-1.0):
    """Random trees of uneven depth. `targets_of(tree)` are those that its leaves vote for."""
    generator, nodes, votes = np.random.default_rng(1), [], []

    def grow(tree, depth, numbers):
        own, at = next(numbers), len(nodes)
        nodes.append((tree, own, 0, "LEAF", 0.0, 0, 0, 0))
        if depth and generator.random() < 0.85:
            test = generator.integers(5), f"BRANCH_{generator.choice(MODES)}"
            ways = [grow(tree, depth - 1, numbers) for _ in range(2)]
            nodes[at] = tree, own, *test, generator.choice(LIMITS), *ways, generator.integers(2)
        else:
            votes.extend((tree, own, k, generator.uniform(least, 1) / 4) for k in targets_of(tree))
        return own

    for tree in range(count):
        grow(tree, 2 + tree % 4, itertools.count())
    names = "treeids nodeids featureids modes values truenodeids falsenodeids"
    keys = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    keys += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = *zip(*nodes, strict=True), *zip(*votes, strict=True)
    return {key: np.array(column).tolist() for key, column in zip(keys, columns, strict=True)}


def with_open_batch(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


@pytest.mark.parametrize("targets_of", [lambda tree: range(3), lambda tree: [tree % 3]])
def test_a_forest_runs_on_any_batch(targets_of):
    attributes = forest("class", targets_of) | {"classlabels_int64s": [4, 9, 2]}
    model, _ = single("TreeEnsembleClassifier", 17, ROWS, outputs=2, **attributes, **ML)
    compiled = sw.compile(with_open_batch(model))
    for rows in ROWS[:1], ROWS:
        assert_same(compiled.run({"x0": rows}), onnxruntime_results(model, {"x0": rows}))


@pytest.mark.parametrize(("target", "level"), [("host", 0), ("c", 2), ("rasp4b", 3)])
def test_trees_on_other_targets(target, level):
    attributes = forest("target", lambda tree: [0])
    model, feeds = single("TreeEnsembleRegressor", 17, ROWS, n_targets=1, **attributes, **ML)
    check(model, feeds, opt_levels=[level], targets=[target])


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets_of", [lambda tree: [0, 1], lambda tree: [tree % 2]])
def test_aggregates(function, targets_of):
    attributes = forest("target", targets_of) | {"aggregate_function": function}
    for options in {"n_targets": 2, "base_values": listed(2)}, {"n_targets": 3}:
        agrees("TreeEnsembleRegressor", 17, ROWS, **attributes, **options, **ML)


def test_a_leaf_that_votes_twice_for_the_only_target():
    attributes = forest("target", lambda tree: [0, 0], 2)
    agrees("TreeEnsembleRegressor", 17, ROWS, n_targets=1, **attributes, **ML)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_to_neighbours(metric):
    agrees("CDist", 17, X, random((3, 4), seed=2), metric=metric, domain="com.microsoft")


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
@pytest.mark.parametrize("count", [1, 3])
def test_transforms(transform, count):
    attributes = forest("target", lambda tree: range(min(count, 2)), 3, least=0.1)
    options = {"post_transform": transform, **ML}
    agrees("TreeEnsembleRegressor", 17, ROWS, n_targets=count, **attributes, **options)
    line = {"coefficients": listed(count, 4), "intercepts": [0.5] * count, "targets": count}
    agrees("LinearRegressor", 17, X / 30, **line, **options, tolerance=1e-4)


@pytest.mark.parametrize("voted", [[0], [1], [0, 1]])
@pytest.mark.parametrize("least", [0, -1])
def test_two_classes(voted, least):
    attributes = forest("class", lambda tree: voted, 4, least) | {"classlabels_int64s": [0, 1]}
    for bases, transform in itertools.product(range(3), TRANSFORMS[:3]):
        options = {"post_transform": transform, "base_values": [0.125, 0.25][:bases] or None}
        agrees("TreeEnsembleClassifier", 17, ROWS, outputs=2, **attributes, **options, **ML)


def test_a_class_without_a_vote_cannot_win():
    attributes = forest("class", lambda tree: [tree], 2) | {"classlabels_int64s": [0, 1, 2]}
    agrees("TreeEnsembleClassifier", 17, ROWS, outputs=2, **attributes, **ML)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_other_types_of_feature(dtype):
    attributes = forest("class", lambda tree: range(3)) | {"classlabels_int64s": [0, 1, 2]}
    if dtype == "float64":
        for name in "nodes_values", "class_weights":
            tensor = numpy_helper.from_array(np.array(attributes.pop(name)) + 1e-12)
            attributes[f"{name}_as_tensor"] = tensor
    rows = np.nan_to_num(ROWS, posinf=9, neginf=-9).astype(dtype)
    agrees("TreeEnsembleClassifier", 17, rows, outputs=2, version=3, **attributes, **ML)


def test_version_5_with_sets():
    tensors = {
        "nodes_modes": np.uint8([6, 0, 6, 3]),
        "nodes_splits": floats(0, 0.5, 0, 0),
        "membership_values": floats(-1, 2, -3, np.nan, 0, np.nan),
        "leaf_weights": floats(1, 2, 3, 4, 5),
    }
    ensemble = functools.partial(
        single,
        *("TreeEnsemble", 21, np.floor(ROWS.clip(-9, 9))),
        **{name: numpy_helper.from_array(array) for name, array in tensors.items()},
        nodes_featureids=[0, 1, 2, 3],
        nodes_truenodeids=[1, 0, 2, 4],
        nodes_trueleafs=[0, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 3, 4],
        nodes_falseleafs=[0, 1, 1, 1],
        nodes_missing_value_tracks_true=[0, 1, 0, 0],
        leaf_targetids=[0, 1, 1, 0, 1],
        tree_roots=[0, 3],
        n_targets=2,
        version=5,
        **ML,
    )
    sums = onnxruntime_results(*ensemble())["y0"]
    check(*ensemble(), sums, opt_levels=[])
    # onnxruntime has these two codes the other way round from the standard.
    powers = np.exp(sums)
    check(*ensemble(post_transform=1), powers / powers.sum(1, keepdims=True), opt_levels=[])
    check(*ensemble(post_transform=2), powers / (1 + powers), opt_levels=[])


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_falsenodeids", 999, "does not exist"),
        ("nodes_nodeids", 1, "same id"),
        ("nodes_treeids", -1, "out of range"),
        ("nodes_featureids", 5, "reads feature 5"),
        ("nodes_featureids", -1, "negative feature"),
        ("nodes_modes", "BRANCH", "unknown mode"),
        ("target_ids", 1, "not one of its 1"),
        ("nodes_values", None, "differ in length"),
        ("n_targets", 2**40, "cannot have"),
    ],
)
def test_damaged_trees_name_the_node(name, value, words):
    attributes = forest("target", lambda tree: [0], 2) | {"n_targets": 1}
    if name == "n_targets":
        attributes[name] = value
    else:
        attributes[name][:1] = [] if value is None else [value]
    with pytest.raises(sw.Error, match=f'"node".*{words}'):
        sw.compile(single("TreeEnsembleRegressor", 17, ROWS, **attributes, **ML)[0])


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize(("scores", "labels"), [(1, [3, 8]), (2, [3, 8]), (3, [7, 1, 4])])
def test_linear_classifiers(transform, scores, labels):
    options = {"classlabels_ints": labels, "post_transform": transform, "outputs": 2, **ML}
    line = {"coefficients": listed(scores, 4), "intercepts": listed(scores)}
    agrees("LinearClassifier", 17, X, **line, **options)
    line = {"coefficients": listed(len(labels), 4), "rho": [0.5], "kernel_params": [0.0] * 3}
    agrees("SVMClassifier", 17, X, **line, **options)


def machine(count, kernel="RBF"):
    return {
        "classlabels_ints": range(5, 5 + count),
        "vectors_per_class": [2] * (count - 1) + [3],
        "support_vectors": listed(2 * count + 1, 4),
        "coefficients": listed(count - 1, 2 * count + 1, seed=2),
        "rho": listed(count * (count - 1) // 2, seed=3),
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, 3.0],
    }


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    for count, transform in itertools.product([2, 4], TRANSFORMS[:3]):
        options = {"outputs": 2, "post_transform": transform, **ML}
        agrees("SVMClassifier", 17, X, **machine(count, kernel), **options)
    shared = {k: v for k, v in machine(2, kernel).items() if "class" not in k}
    for one_class in 0, 1:
        agrees("SVMRegressor", 17, X, n_supports=5, one_class=one_class, **shared, **ML)


@pytest.mark.parametrize("count", [2, 4])
def test_pairs_are_coupled_into_probabilities(count):
    pairs = count * (count - 1) // 2
    attributes = machine(count) | {"prob_a": listed(pairs, seed=4), "prob_b": listed(pairs)}
    model, feeds = single("SVMClassifier", 17, X, outputs=2, **attributes, **ML)
    check(with_open_batch(model), feeds, opt_levels=[3] * (count > 2))


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Scaler", [X], {"offset": listed(4), "scale": listed(4, seed=2)}),
        ("Scaler", [ints(1, 2, 3)], {"offset": [0.5], "scale": [3.0]}),
        *(("Normalizer", [X * (X[:, :1] > 0)], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Normalizer", [-abs(X)], {"norm": "MAX"}),
        ("Binarizer", [X], {"threshold": 0.25}),
        ("Imputer", [ROWS], {"imputed_value_floats": listed(5), "replaced_value_float": np.nan}),
        ("Imputer", [ints(1, 2)[None]], {"imputed_value_int64s": [7], "replaced_value_int64": 2}),
        ("ArrayFeatureExtractor", [X, ints(3, 0)], {}),
        ("ArrayFeatureExtractor", [ints(5, 6, 7), ints(2, 0)[:, None]], {}),
        ("FeatureVectorizer", [X, X * 2], {"inputdimensions": [2, 6]}),
        ("OneHotEncoder", [floats(1, 4.5, 9)[None]], {"cats_int64s": [4, 1]}),
        ("LabelEncoder", [np.arange(9)], {"keys_int64s": [7, 2, 4], "values_floats": listed(3)}),
        ("LabelEncoder", [ROWS], {"keys_floats": [2, np.nan, 0.0], "values_int64s": [1, 2, 3]}),
    ],
)
def test_features(op, operands, attributes):
    agrees(op, 17, *operands, version=4, **attributes, **ML)


def test_an_unknown_category_can_stop_the_run():
    model, feeds = single("OneHotEncoder", 17, ints(4, 1), cats_int64s=[1, 4], zeros=0, **ML)
    compiled = sw.compile(model)
    assert_same(compiled.run(feeds), np.float32([[0, 1], [1, 0]]))
    with pytest.raises(sw.Error, match="OneHotEncoder"):
        compiled.run({"x0": ints(4, 2)})


def test_a_zip_map_stays_an_array_and_strings_get_advice():
    line = {"coefficients": listed(2, 4), "intercepts": [0.0, 0.0], "outputs": 2, **ML}
    model, feeds = single("LinearClassifier", 17, X, classlabels_strings=["a", "b"], **line)
    zipped = helper.make_node("ZipMap", ["y1"], ["maps"], classlabels_strings=["a", "b"], **ML)
    model.graph.node.append(zipped)
    chance = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, chance))
    model.graph.output[1].CopyFrom(helper.make_value_info("maps", maps))
    with pytest.raises(sw.Error, match=r'"node" are strings.*outputs=\["y1"\]'):
        sw.compile(model)
    assert_same(sw.evaluate(model, feeds, outputs=["maps"]), X @ random((2, 4), seed=1).T)
