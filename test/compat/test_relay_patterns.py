"""Dataflow patterns. What is expected is what TVM 0.19 does."""

import pytest

from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.relay.dataflow_pattern import (
    DFPatternCallback,
    FunctionPattern,
    dominates,
    has_dtype,
    has_shape,
    is_constant,
    is_expr,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    rewrite,
    wildcard,
)

CONV = is_op("nn.conv2d")(wildcard(), wildcard())


def variables(names, **typed):
    return [relay.var(name, **typed) for name in names.split()]


def test_alternatives_options_and_attributes():
    x, w = variables("x w")
    conv = relay.op.nn.conv2d(x, w, kernel_size=(3, 3))
    assert (is_op("add") | is_op("subtract"))(None).match(x - w)
    assert CONV.optional(is_op("nn.relu")).match(relay.nn.relu(conv))
    assert CONV.has_attr({"kernel_size": [3, 3], "data_layout": "NCHW"}).match(conv)
    assert not CONV.has_attr({"data_layout": "NHWC"}).match(conv)
    assert wildcard().has_attr({"TOpPattern": 1})(None).match(x + w)
    assert not wildcard().has_attr({"TOpPattern": 0})(None).match(conv)


def test_types():
    x = relay.var("x", shape=(2, 3), dtype="int8")
    assert has_dtype("int8").has_shape((2, 3)).has_type(relay.TensorType((2, 3), "int8")).match(x)
    assert not has_shape((3, 2)).match(x)


def test_sums_commute_and_a_pattern_stands_for_one_expression():
    (x, y), same = variables("x y"), wildcard()
    assert (is_constant() + is_var("x")).match(x + relay.const(0))
    assert not (is_expr(relay.const(0)) - is_var("x")).match(x - relay.const(0))
    assert (same * same).match(x * x)
    assert not (same * same).match(x * y)
    assert (is_var("x") * is_var("y") / is_constant()).match(x * (y / relay.const(2.0)))


def test_tuples_functions_branches_and_lets():
    (x, y, z), a, b = variables("x y z"), wildcard(), wildcard()
    field = relay.TupleGetItem(relay.Tuple([x, y]), 1)
    assert is_tuple_get_item(is_tuple([a, b]), 1).match(field)
    assert not is_tuple_get_item(is_tuple(None), 0).match(field)
    assert FunctionPattern([a, b], a + b).match(relay.Function([x, y], x + y))
    assert is_if(is_op("less")(a, b), a, b).match(relay.expr.If(x < y, x, y))
    assert is_let(a, b, a).match(relay.expr.Let(z, x < y, z))


def test_a_dominator_is_partitioned_whole():
    conv = relay.nn.conv2d(*variables("x w"))
    y = relay.nn.relu(relay.nn.relu(conv)) + relay.nn.leaky_relu(conv)
    elementwise = wildcard().has_attr({"TOpPattern": 0})(wildcard())
    pattern = dominates(CONV, elementwise, wildcard() + wildcard())
    assert not pattern.match(relay.nn.softmax(conv) + conv)
    call = pattern.partition(y)
    name = "nn.conv2d_nn.relu_nn.relu_nn.leaky_relu_add_"
    assert call.op.attrs["PartitionedFromPattern"] == name
    assert [each.name_hint for each in call.args] == ["x", "w"]


def test_partition_keeps_the_constants_that_it_asks_for():
    x = relay.var("x", shape=(2,))
    y = x * relay.const(2.0)
    assert len((wildcard() * is_constant()).partition(y).args) == 1
    call = (wildcard() * wildcard()).partition(y, {"Composite": "mine"})
    assert [each.name_hint for each in call.op.params] == ["FunctionVar_0_0", "FunctionVar_0_1"]
    assert call.op.attrs["Composite"] == "mine"
    assert (wildcard() * wildcard()).partition(y, check=lambda pre: False).same_as(y)


class Replace(DFPatternCallback):
    def __init__(self, pattern, make, **options):
        super().__init__(**options)
        self.pattern, self.make = pattern, make

    def callback(self, pre, post, node_map):
        return self.make(post, node_map)


def test_a_batch_norm_is_recognised():
    def formula(x, gamma, beta, mean, variance, sqrt, epsilon):
        return gamma * (x - mean) / sqrt(variance + epsilon) + beta

    def fused(post, found):
        operands = [found[each][0] for each in leaves]
        return relay.nn.batch_norm(*operands, epsilon=found[epsilon][0].data.numpy().item())[0]

    given, leaves, epsilon = variables("x g b m v"), [wildcard() for _ in range(5)], is_constant()
    callback = Replace(formula(*leaves, is_op("sqrt"), epsilon), fused)
    y = rewrite(callback, formula(*given, relay.sqrt, relay.const(0.25)))
    assert tvm.ir.structural_equal(y, relay.nn.batch_norm(*given, epsilon=0.25)[0])


def test_a_match_that_is_read_from_outside_is_left():
    inner = relay.exp(relay.var("x", shape=(2,)))
    y, pattern = relay.log(inner) + inner, is_op("log")(is_op("exp")(wildcard()))
    assert tvm.ir.structural_equal(pattern.partition(y), y)
    assert tvm.ir.structural_equal(rewrite(Replace(pattern, lambda post, _: -inner), y), y)


def test_rewriting_ends():
    x = relay.var("x", shape=(2,))
    growing = is_op("exp")(wildcard()), lambda post, _: -post
    y = rewrite([Replace(*growing, rewrite_once=True)], relay.exp(x))
    assert tvm.ir.structural_equal(y, -relay.exp(x))
    with pytest.raises(tvm.TVMError, match="100"):
        rewrite(Replace(*growing), relay.exp(x))
