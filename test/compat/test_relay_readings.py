"""Imported models and the builder's values, as Relay's calls."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import stepwell as sw
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.dialects.graph.value import with_demands
from stepwell.frontends.builder import as_source
from stepwell.runtime.demands import demand

rng = np.random.default_rng(0)
X = np.arange(-4, 8, dtype="float32").reshape(3, 4)


class Remake(relay.ExprMutator):
    def visit_call(self, call):
        return relay.Call(call.op, [self.visit(each) for each in call.args], call.attrs)


class Negate(Remake):
    """Whatever still reads the old graph gives the wrong result."""

    def visit_var(self, var):
        return -var


def results(body, **feeds):
    values = body.lowered if isinstance(body.lowered, tuple) else [body]
    source = as_source(values, relay.analysis.free_vars(body))
    return list(sw.evaluate(source, feeds).values())


def onnx_model(nodes, shape, kind=TensorProto.FLOAT, **weights):
    ports = [[helper.make_tensor_value_info(n, kind, s)] for n, s in (("x", shape), ("y", None))]
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "model", *ports, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def classifier():
    shapes = {"w": (4, 3, 3, 3), "b": (4,), "d": (2, 4), "e": (2,)}
    weights = {name: rng.random(shape, "float32") for name, shape in shapes.items()}
    node = helper.make_node
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], auto_pad="SAME_UPPER", strides=[2, 2]),
        node("BatchNormalization", ["c", "b", "b", "b", "b"], ["n"]),
        node("Clip", ["n", "low", "high"], ["k"]),
        node("MaxPool", ["k"], ["p"], kernel_shape=[2, 2]),
        node("GlobalAveragePool", ["p"], ["g"]),
        node("Flatten", ["g"], ["f"]),
        node("Gemm", ["f", "d", "e"], ["m"], transB=1),
        node("Softmax", ["m"], ["y"]),
    ]
    return onnx_model(nodes, ["n", 3, 8, 8], low=np.float32(0), high=np.float32(6), **weights)


@pytest.mark.parametrize("batch", [2, relay.Any()])
def test_an_imported_model_is_relays_ops(batch):
    model, x = classifier(), rng.standard_normal((2, 3, 8, 8), "float32")
    mod, _ = relay.frontend.from_onnx(model, {"x": (batch, 3, 8, 8)})
    calls = []
    relay.analysis.post_order_visit(mod["main"], calls.append)
    calls = [each for each in calls if isinstance(each, relay.Call)]
    assert [each.op.name.removeprefix("nn.") for each in calls] == [
        "conv2d", "bias_add", "batch_norm", "clip", "max_pool2d", "global_avg_pool2d",
        "batch_flatten", "dense", "add", "softmax",
    ]  # fmt: skip
    assert (calls[0].attrs.padding, calls[0].attrs.channels) == ([0, 0, 1, 1], 4)
    remade = Remake().visit(mod["main"].body)
    np.testing.assert_array_equal(results(remade, x=x)[0], sw.evaluate(model, {"x": x})["y"])


def test_a_node_that_no_call_would_make_again_keeps_its_own_name():
    """Relay's pool would add a last window, which starts in the padding."""
    x = sw.var("x", (1, 1, 4, 4))
    y = sw.nn.max_pool2d(x, 2, 2, padding=(0, 0, 1, 1), ceil_mode=True)
    call = tvm.IRModule.from_expr(y)["main"].body
    assert (call.op.name, call.attrs.kernel) == ("stepwell.max_pool", [2, 2])
    assert call.args[0] is x
    assert Remake().visit(call).shape == (1, 1, 2, 2)


def test_extents_from_data_and_loops_follow_a_rewrite():
    x = sw.var("x", ("rows", 4))
    flat = sw.reshape(x, [-1])
    kept = sw.compress(flat > 0, flat)
    count, grown = sw.while_loop(
        lambda n, v: n < 2,
        lambda n, v: (n + 1, sw.concatenate([v, v * 2])),
        (sw.const(0), kept),
    )
    main = tvm.IRModule.from_expr([sw.reshape(grown, [2, -1]), count, kept])["main"]
    names = relay.analysis.list_op_freqs(tvm.IRModule.from_expr(main))
    assert (names["stepwell.loop"], names["greater"]) == (1, 1)
    got = results(Remake().visit(Negate().visit(main.body)), x=X)
    positive = -X[X < 0]
    np.testing.assert_array_equal(got[0], np.outer([1, 2, 2, 4], positive).reshape(2, -1))
    np.testing.assert_array_equal(got[2], positive)


def test_what_is_demanded_of_open_sizes_survives_a_rewrite():
    x = sw.var("x", ("rows", 4))

    def doubled():
        demand(x.shape[0] >= 3, "it needs three rows")
        return x + x

    body = Remake().visit(tvm.IRModule.from_expr(with_demands(doubled))["main"].body)
    np.testing.assert_array_equal(results(body, x=X)[0], X + X)
    with pytest.raises(sw.Error, match="three rows"):
        results(body, x=X[:2])


def test_a_model_keeps_its_precision():
    weight = np.ones((4, 4), "float16")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = onnx_model(nodes, [3, 4], TensorProto.FLOAT16, w=weight)
    mod, _ = relay.frontend.from_onnx(model)
    header = relay.build(mod, "c").model.ir("graph").partition("func.func")[0]
    assert "float16" in header


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"dtype": {"x": "float16"}}, "float32 in the file"),
        ({"opset": 9}, "has opset 17"),
        ({"convert_config": {"use_nt_batch_matmul": False}}, "convert_config"),
        ({"shape": {"data": (1, 3, 8, 8)}}, 'no input "data"'),
    ],
)
def test_arguments_that_cannot_be_honoured(arguments, said):
    with pytest.raises(sw.Error, match=said):
        relay.frontend.from_onnx(classifier(), **arguments)
