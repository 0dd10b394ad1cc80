"""Copying, pickling, measuring and rebuilding Relay's expressions."""

import copy
import pickle

import numpy as np
import pytest

import stepwell as sw
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.relay.frontend.common import infer_shape

pytestmark = pytest.mark.host_only


def network():
    x, weight = relay.var("x", shape=(1, 4, 8, 8)), relay.const(np.ones((6, 2, 3, 3), "float32"))
    features = relay.nn.batch_flatten(relay.nn.conv2d(x, weight, groups=2) * 2)
    return tvm.IRModule.from_expr(relay.nn.dense(features, relay.var("w"), units=5))


def result(expr, **feeds):
    return next(iter(sw.evaluate([expr], feeds).values()))


def test_a_module_survives_pickle_and_deepcopy():
    module = network()
    x, name = relay.var("x", shape=(4,)), relay.var("name", shape=(2,))
    half = relay.Let(name, relay.split(x, 2)[0], relay.If(relay.const(True), name, -name))
    module["other"] = relay.Function([x], relay.Tuple([half, x[:2]]))
    module["caller"] = module.get_global_var("other")(x)
    tvm.ir.assert_structural_equal(pickle.loads(pickle.dumps(module)), module)
    tvm.ir.assert_structural_equal(copy.deepcopy(module["main"]), module["main"])


def test_a_deep_expression_with_no_shape_pickles():
    chain = relay.var("x", dtype="int8")
    for _ in range(1100):
        chain = -chain
    (x,) = relay.analysis.free_vars(pickle.loads(pickle.dumps(chain)))
    assert (x.name_hint, x.dtype) == ("x", "int8")


def test_types_of_expressions_equal_their_classes():
    body = network()["main"].body
    kinds = [type(each) for each in (body, body.args[1], relay.var("shapeless"))]
    assert kinds == [relay.Call, relay.Var, relay.Var]
    assert {relay.Var: 0, relay.Call: 1}[type(body)] == 1


def test_analyses_count_and_extract():
    module = network()
    body = module["main"].body
    assert relay.analysis.get_total_mac_number(module["main"]) == 216 * 18 + 5 * 216
    assert [each.concrete_shape for each in body.type_args] == [(1, 216), (5, 216)]
    assert infer_shape(relay.analysis.extract_intermdeiate_expr(module, 2)["main"].body) == (1, 216)
    assert "%2 = nn.batch_flatten(%1)!;" in module.astext(annotate=lambda call: "!")


@pytest.mark.parametrize("cut", [np.s_[:, 1:3], np.s_[:, ::-1], np.s_[:, 4:0:-2]])
def test_bind_changes_the_batch_of_a_slice(cut):
    x, data = sw.var("x", (1, 5)), np.arange(15, dtype="float32").reshape(3, 5)
    larger = relay.bind(x[cut], {x: relay.var("x", shape=(3, 5))})
    np.testing.assert_array_equal(result(larger, x=data), data[cut])


def test_a_loop_refuses_another_batch():
    x = sw.var("x", (1, 5))
    (doubled,) = sw.while_loop(lambda y: sw.sum(y) < 9, lambda y: [y * 2], [x])
    with pytest.raises(sw.Error, match=r"made for Tensor\[\(1, 5\)"):
        relay.bind(doubled, {x: relay.var("x", shape=(3, 5))})


def test_a_variable_made_again_keeps_its_named_axes():
    x = sw.var("x", ("rows", "columns"))
    function = tvm.IRModule.from_expr(sw.broadcast_to(sw.sum(x), x.shape))["main"]
    again = relay.bind(function.body, {x: relay.Var("y", function.params[0].type_annotation)})
    assert result(again, y=np.ones((2, 3), "float32")).tolist() == [[6] * 3] * 2


def test_mixed_precision_does_not_narrow_what_float32_computed():
    x = relay.var("x", shape=(1, 1))
    ratio = relay.nn.dense(x, relay.const([[1.0]])) / relay.exp(x)
    mixed = relay.transform.ToMixedPrecision()(tvm.IRModule.from_expr(ratio))["main"].body
    np.testing.assert_allclose(result(mixed, x=np.float32([[20]])), 20 / np.exp(20), rtol=1e-5)
