"""Graphs as people froze them: flags, functions, loops, dropout and fake quantisers."""

import numpy as np
import pytest
from graphdefs import Graph

import stepwell as sw
from checking import assert_same, check, random

X = random((3, 4))
FLOAT = np.dtype("float32")


def switched(graph, value, flag, then, otherwise):
    switch = graph.node("Switch", value, graph.node("Identity", flag))
    return graph.node("Merge", otherwise(switch), then(f"{switch}:1"), N=2)


def test_fed_flags_choose_between_nested_branches():
    graph = Graph()
    x = graph.placeholder("x", X.shape)
    outer, inner = (graph.placeholder(name, (), "bool") for name in ("outer", "inner"))

    def nested(value):
        own = graph.node("Switch", inner, outer) + ":1"
        ten = graph.node(
            "Identity", np.full(X.shape, 10, "float32"), "^" + graph.node("Identity", value)
        )
        return switched(
            graph, value, own, lambda v: graph.node("Neg", v), lambda v: graph.node("Add", v, ten)
        )

    switched(graph, x, outer, nested, lambda v: graph.node("Abs", v))
    model = sw.compile(graph.bytes(), specialize=False)
    for flags, right in ((False, True), abs(X)), ((True, True), -X), ((True, False), X + 10):
        np.testing.assert_array_equal(model(X, *flags), right)


def test_a_flag_is_pinned_if_the_other_branch_cannot_be_compiled():
    graph = Graph()
    x, flag = graph.placeholder("x", X.shape), graph.placeholder("training", (), "bool")
    switched(graph, x, flag, lambda v: graph.node("Lgamma", v), lambda v: graph.node("Neg", v))
    model = sw.compile(graph.bytes())
    np.testing.assert_array_equal(model(X, False), -X)
    assert [*model.pinned] == ["training"]
    with pytest.raises(sw.Error, match=r"\(Lgamma\): the op is not supported"):
        model(X, True)
    with pytest.raises(sw.Error, match="computed only in one branch"):
        sw.compile(graph.bytes(), outputs=[graph.proto.node[-3].name])


def test_functions_are_called_by_name_and_by_attribute():
    graph = Graph()

    def best(inner, x):
        found = inner.node("TopKV2", x, 2)
        return [f"{found}:values:0", f"{found}:indices:0"]

    graph.function("best", ["x"], best)
    outer = graph.function("outer", ["y"], lambda g, y: [g.node("best", g.node("Neg", y)) + ":r:1"])
    graph.node("StatefulPartitionedCall", graph.placeholder("x", X.shape), f=outer)
    assert_same(sw.evaluate(graph.bytes(), {"x": X}), np.argsort(X)[:, :2].astype("int32"))


def test_a_function_that_calls_itself_or_is_missing_is_refused():
    for name, words in ("endless", "call themselves"), ("other", 'no function "other"'):
        graph = Graph()
        called = graph.function("endless", ["x"], lambda g, x: [g.node("endless", x)])
        graph.node("PartitionedCall", graph.placeholder("x", ()), f=type(called)(name))
        with pytest.raises(sw.Error, match=words):
            sw.compile(graph.bytes())


def test_a_branch_and_a_loop_of_functions():
    graph, names = Graph(), ["i", "total", "rows"]

    def body(g, i, total, rows):
        end = g.node("AddV2", i, 1)
        bounds = (g.node("Pack", each, N=1) for each in (i, end))
        row = g.node("StridedSlice", rows, *bounds, [1], shrink_axis_mask=1)
        return [end, g.node("AddV2", g.node("Mul", total, 2.0), row), g.node("Identity", rows)]

    test = graph.function("test", names, lambda g, i, *_: [g.node("Less", i, 3)])
    x, start = graph.placeholder("x", X.shape), np.zeros(4, "float32")
    loop = graph.node("While", 0, start, x, cond=test, body=graph.function("body", names, body))
    sides = {
        f"{side}_branch": graph.function(side, ["v"], lambda g, v, op=op: [g.node(op, v)])
        for side, op in (("then", "Neg"), ("else", "Square"))
    }
    graph.node("StatelessIf", graph.placeholder("flag", (), "bool"), f"{loop}:1", **sides)
    model, total = sw.compile(graph.bytes(), specialize=False), np.float32([4, 2, 1]) @ X
    np.testing.assert_allclose([model(X, True), model(X, False)], [-total, total**2], rtol=1e-5)


def running_totals(item_shape=(-1, 4), count=3):
    """A loop over lists, as Keras writes for a recurrent layer whose batch is open."""
    graph, names, of_floats = Graph(), ["i", "total", "rows", "totals"], {"element_dtype": FLOAT}

    def body(g, i, total, rows, totals):
        total = g.node("AddV2", total, g.node("TensorListGetItem", rows, i, [-1, 4], **of_floats))
        totals = g.node("TensorListSetItem", totals, i, total, **of_floats)
        return [g.node("AddV2", i, 1), total, rows, totals]

    x = graph.placeholder("x", (3, -1, 4))
    rows = graph.node("TensorListFromTensor", x, [-1, 4], **of_floats)
    blank = graph.node("TensorListReserve", item_shape, count, **of_floats)
    test = graph.function("test", names, lambda g, i, *_: [g.node("Less", i, 3)])
    start, step = graph.node("Sum", x, 0), graph.function("body", names, body)
    loop = graph.node("While", 0, start, rows, blank, cond=test, body=step)
    graph.node("TensorListStack", f"{loop}:3", [-1, 4], num_elements=count, **of_floats)
    return graph.bytes()


def test_a_loop_collects_its_steps_in_a_list():
    model = sw.compile(running_totals(), specialize=False)
    for x in random((3, 1, 4)), random((3, 5, 4)):
        np.testing.assert_allclose(model(x), x.sum(0) + x.cumsum(0), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"item_shape": -1}, "no known rank"),
        ({"item_shape": (2, 4)}, "one shape"),
        ({"count": 2}, "index"),
    ],
)
def test_an_item_must_fit_its_list(options, words):
    with pytest.raises(sw.Error, match=words):
        sw.evaluate(running_totals(**options), {"x": random((3, 5, 4))})


def test_a_lowered_loop_is_refused_with_the_way_to_keep_it():
    graph = Graph()
    graph.node("LoopCond", graph.placeholder("x", (), "bool"))
    with pytest.raises(sw.Error, match="lower_control_flow=False"):
        sw.compile(graph.bytes())


def test_dropout_keeps_all_or_its_share():
    graph, ones = Graph(), np.ones(1 << 16, "float32")
    x, keep = graph.placeholder("x", ones.shape), graph.placeholder("keep", ())
    drawn = graph.node("RandomUniform", graph.node("Shape", x), dtype=FLOAT, name="drawn")
    graph.node("Mul", x, graph.node("Floor", graph.node("AddV2", keep, drawn)), name="y")
    model = sw.compile(graph.bytes(), outputs=["y", "drawn"])
    kept, uniform = model(ones, 1.0)
    np.testing.assert_array_equal(kept, ones)
    np.testing.assert_array_equal(uniform + 1 - 1, uniform)
    assert model(ones, 0.3)[0].mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(("version", "shape"), [(0, None), (21, None), (22, ())])
def test_an_old_placeholders_empty_shape_is_unknown(version, shape):
    graph = Graph(version)
    graph.node("Neg", graph.placeholder("x", ()))
    assert sw.compile(graph.bytes()).inputs[0].shape == shape


def test_a_band_of_a_matrix():
    graph = Graph()
    for counts in (-1, 0), (1, 2):
        graph.node("MatrixBandPart", X, *counts)
    assert_same(sw.evaluate(graph.bytes(), {}), [np.tril(X), np.triu(np.tril(X, 2), -1)])


def test_einsum():
    graph = Graph()
    graph.node("Einsum", graph.placeholder("x", X.shape), X[:2], equation="ab,cb->ca", N=2)
    assert_same(sw.evaluate(graph.bytes(), {"x": X}), X[:2] @ X.T)


@pytest.mark.parametrize(
    ("ends", "options", "grid"),
    [
        ((-0.1, 63.65), {}, np.arange(256) / 4),
        ((-0.125, 63.625), {}, np.arange(-1, 255) / 4),
        ((2.0, 9.0), {"num_bits": 4, "narrow_range": True}, np.arange(15) / 2),
        ((0.0, 0.0), {}, np.zeros(1)),
    ],
)
def test_a_fake_quantiser_moves_its_range_so_that_zero_is_exact(ends, options, grid):
    graph, x = Graph(), np.arange(-8, 520, dtype="float32") / 8
    graph.node("FakeQuantWithMinMaxVars", graph.placeholder("x", x.shape), *ends, **options)
    nearest = grid[::-1][abs(x[:, None] - grid[::-1]).argmin(axis=1)]  # A tie rounds up.
    assert_same(sw.evaluate(graph.bytes(), {"x": x}), nearest.astype("float32"))


def test_a_layer_between_fake_quantisers_runs_on_integers():
    graph, x = Graph(), random((1, 5, 5, 16), "int8").astype("float32") / 32
    steps, scales = random((1, 1, 16, 8), "int8").clip(-127), np.float32(2.0 ** -np.arange(8))
    weight = graph.node(
        "FakeQuantWithMinMaxVarsPerChannel",
        steps * scales,
        -127 * scales,
        127 * scales,
        narrow_range=True,
    )
    rounded = graph.node(
        "FakeQuantWithMinMaxArgs", graph.placeholder("x", x.shape), min=-4.0, max=127 / 32
    )
    graph.node("Conv2D", rounded, weight, strides=[1] * 4, padding="SAME")
    check(graph.bytes(), {"x": x}, x @ (steps[0, 0] * scales), opt_levels=[3])
    assert "pmaddwd" in sw.compile(graph.bytes(), target="x86-64-v3").ir("te")
