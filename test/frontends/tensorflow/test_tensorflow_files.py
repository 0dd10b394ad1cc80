"""Whole graphs: their inputs and outputs, and what is refused."""

import pickle

import numpy as np
import pytest
from damage import survives_damage
from graphdefs import Graph

import stepwell as sw
from checking import assert_same, check, random
from stepwell.frontends import detect, tensorflow

X, W = random((3, 2, 2)), random((4, 5), seed=1)


def classifier():
    """Flattens by shape arithmetic, and ends as a frozen `tf.function` does."""
    graph = Graph()
    x = graph.placeholder("x", (-1, 2, 2))
    batch = graph.node("StridedSlice", graph.node("Shape", x), [0], [1], [1], shrink_axis_mask=1)
    flat = graph.node("Reshape", x, graph.node("Pack", batch, -1, N=2), name="flat")
    product = graph.node("MatMul", f"{flat}:0", W, name="product")
    graph.node("Identity", product, "^" + graph.node("NoOp", f"^{flat}"), name="scores")
    graph.const([1, 2])
    return graph


def test_outputs_are_found_and_the_batch_stays_open(tmp_path):
    path = tmp_path / "frozen.pb"
    path.write_bytes(classifier().bytes())
    assert detect.format_of_file(path) == "tensorflow"
    assert tensorflow.read(path).inputs[0].shape == (None, 2, 2)
    check(path, {"x": X}, {"scores": X.reshape(3, 4) @ W}, opt_levels=[3])


def test_an_object_is_read_and_any_tensor_is_an_output():
    source = pickle.loads(pickle.dumps(tensorflow.read(classifier().proto)))
    assert_same(sw.evaluate(source, {"x": X}, outputs=["flat:0"]), X.reshape(3, 4))


@pytest.mark.parametrize(
    ("listed", "expected"), [([], [0] * 3), ([7], [7] * 3), ([1, 2], [1, 2, 2])]
)
def test_a_short_list_fills_its_constant(listed, expected):
    graph = Graph()
    graph.const(np.zeros(3, np.float32))
    tensor = graph.proto.node[0].attr[1].value.tensor
    tensor.tensor_content = b""
    tensor.float_val.extend(listed)
    assert_same(sw.evaluate(graph.bytes(), {}), np.float32(expected))


def test_the_training_branch_is_dropped():
    graph = Graph()
    phase = graph.node("PlaceholderWithDefault", False, dtype=np.dtype(bool), shape=())
    switch = graph.node("Switch", graph.placeholder("x", X.shape), graph.node("Identity", phase))
    noisy = graph.node("Mul", f"{switch}:1", graph.node("RandomUniform", X.shape))
    graph.node("Merge", graph.node("Neg", switch), noisy, N=2, name="y")
    assert_same(sw.evaluate(graph.bytes(), {"x": X}, outputs=["y"]), -X)
    assert tensorflow.read(graph.bytes()).output_names == ("y",)


def test_an_input_may_decide_a_shape():
    graph = Graph()
    graph.node("Reshape", graph.placeholder("x", X.shape), graph.placeholder("to", (2,), "int32"))
    assert_same(sw.evaluate(graph.bytes(), {"x": X, "to": np.int32([6, 2])}), X.reshape(6, 2))


def test_unsupported_ops_are_refused_together():
    graph = Graph()
    x = graph.placeholder("x", X.shape)
    graph.node("FFT", graph.node("Lgamma", graph.node("Lgamma", x, name="first")), name="last")
    with pytest.raises(sw.Error, match=r'Lgamma \("first" and 1 more\), FFT \("last"\)'):
        sw.compile(graph.bytes())


@pytest.mark.parametrize(
    ("op", "attributes", "words"),
    [
        ("Relu", {"ceiling": 3}, 'attribute "ceiling" is not supported'),
        ("MaxPool", {"padding": "SAME"}, 'attribute "ksize" is missing'),
        ("MaxPool", {"ksize": [1, 1, 1, 2]}, "batch and the channels"),
        ("MaxPool", {"data_format": "NCHW_VECT_C"}, "data_format"),
        ("Mul", {}, "do not fit"),
    ],
)
def test_a_bad_node_is_named(op, attributes, words):
    graph = Graph()
    graph.node(op, graph.placeholder("x", (1, 4, 4, 2)), name="odd", **attributes)
    with pytest.raises(sw.Error, match=rf'node "odd" \({op}\).*{words}'):
        sw.from_tensorflow(graph.bytes())


def test_variables_and_saved_models_are_told_to_freeze(tmp_path):
    graph = Graph()
    graph.node("Mul", graph.placeholder("x", ()), graph.node("VariableV2"))
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12\x02\x0a\x00")
    for model in (graph.bytes(), tmp_path, tmp_path / "saved_model.pb"):
        with pytest.raises(sw.Error, match="convert_variables_to_constants"):
            sw.compile(model)


def asserting(condition, guard=None):
    """y = x, after an Assert. With a guard, that runs only where the guard is false."""
    graph = Graph()
    x = graph.placeholder("x", ())
    if guard is None:
        awaited = graph.node("NoOp", "^" + graph.node("Assert", condition, x, name="sure"))
    else:
        switch = graph.node("Switch", condition, guard(graph, x))
        checked = graph.node("Identity", switch, "^" + graph.node("Assert", switch, name="sure"))
        awaited = graph.node("Merge", checked, f"{switch}:1")
    graph.node("Identity", x, f"^{awaited}", name="y")
    graph.node("Neg", x, name="free")
    return graph.bytes()


@pytest.mark.parametrize("guard", [None, lambda graph, x: False])
def test_an_assert_that_always_fails_is_refused(guard):
    with pytest.raises(sw.Error, match=r'"sure" \(Assert\): its condition is always false'):
        sw.compile(asserting(False, guard), outputs=["y"])


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        (asserting(True), "y", 2),
        (asserting(False), "free", -2),
        (asserting(False, lambda graph, x: True), "y", 2),
        (asserting(False, lambda graph, x: graph.node("Greater", x, 0.0)), "y", 2),
    ],
    ids=["true", "not awaited", "in a dead branch", "in a branch on data"],
)
def test_an_assert_that_need_not_fail_is_passed(source, output, expected):
    assert sw.evaluate(source, {"x": np.float32(2)}, outputs=[output])[output] == expected


def test_a_cycle_is_refused():
    graph = Graph()
    graph.node("Relu", graph.node("Add", graph.placeholder("x", ()), "loop", name="loop"))
    with pytest.raises(sw.Error, match="depends on itself"):
        sw.from_tensorflow(graph.bytes())


def test_a_cut_file_is_named(tmp_path):
    path = tmp_path / "cut.pb"
    path.write_bytes(classifier().bytes()[:-3])
    with pytest.raises(sw.Error, match=r"cut\.pb: .*cut short"):
        tensorflow.read(path)


def test_damaged_files_give_a_result_or_a_refusal():
    survives_damage("model", [classifier().bytes()], trials=300)
