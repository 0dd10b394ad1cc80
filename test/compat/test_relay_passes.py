"""The built-in passes. The op counts and attributes that are expected are TVM 0.19's."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stepwell as sw
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.ir.module import entry
from stepwell.compat.tvm.relay import nn, transform
from stepwell.compat.tvm.relay.dataflow_pattern import is_op, wildcard
from stepwell.compat.tvm.relay.testing import run_infer_type, run_opt_pass

pytestmark = pytest.mark.host_only
SHAPE = (1, 4, 6, 6)
NHWC = {"nn.conv2d": ["NHWC", "default"]}


def weights(*shape, low=0.1):
    return relay.const(np.random.default_rng(shape).uniform(low, 1, shape).astype("float32"))


def conv(x, size=3, **attrs):
    kernel = weights(4, 4 // attrs.get("groups", 1), size, size, low=-1)
    return nn.conv2d(x, kernel, padding=(size // 2, size // 2), **attrs)


def norm(x):
    return nn.batch_norm(x, weights(4), weights(4), weights(4), weights(4))[0]


def network():
    x = relay.var("x", shape=SHAPE)
    y = nn.max_pool2d(nn.relu(norm(nn.bias_add(conv(x), weights(4)))) + x, (2, 2))
    return nn.softmax(nn.dense(nn.batch_flatten(nn.global_avg_pool2d(y)), weights(3, 4)))


def calls(expr):
    found = []
    relay.analysis.post_order_visit(expr, found.append)
    return [each for each in found if isinstance(each, relay.Call)]


def counts(expr):
    return Counter(each.op.name for each in calls(expr) if isinstance(each.op, tvm.ir.Op))


def results(mod):
    main, rng = entry(mod), np.random.default_rng(0)
    shapes = {p.name_hint: [n if isinstance(n, int) else 2 for n in p.shape] for p in main.params}
    feeds = {name: rng.uniform(-1, 1, shape).astype("float32") for name, shape in shapes.items()}
    body = main.body.lowered
    return list(sw.evaluate(list(body) if isinstance(body, tuple) else body, feeds).values())


def after(expr, *passes, tolerance=1e-4):
    """`main` after the passes, which must have kept its results."""
    mod = tvm.IRModule.from_expr(expr)
    with tvm.transform.PassContext(opt_level=4):
        changed = tvm.transform.Sequential(passes)(mod)
    for new, old in zip(results(changed), results(mod), strict=True):
        assert new.shape == old.shape
        assert_allclose(new, old, tolerance, tolerance * max(1, np.abs(old).max()))
    return changed["main"]


def test_constants_fold_through_tuples_branches_and_lets():
    x, name = relay.var("x", shape=(2,)), relay.var("name", shape=(2,))
    half = relay.split(weights(4) * relay.const(2.0), 2)[1]
    chosen = relay.If(relay.const(1) < relay.const(2), x + name * name, x)
    main = after(relay.Let(name, half, chosen), transform.FoldConstant())
    assert counts(main) == {"add": 1}


def test_random_numbers_are_neither_folded_nor_shared():
    y = relay.random_uniform((3,)) - relay.random_uniform((3,))
    both = transform.Sequential([transform.FoldConstant(), transform.EliminateCommonSubexpr()])
    with tvm.transform.PassContext(opt_level=3):
        assert counts(run_opt_pass(y, both)) == {"random_uniform": 2, "subtract": 1}


def test_qnn_ops_fold_only_when_asked():
    y = relay.qnn.op.quantize(weights(4), relay.const(0.5), relay.const(0))
    assert counts(run_opt_pass(y, transform.FoldConstant())) == {"qnn.quantize": 1}
    assert not counts(run_opt_pass(y, transform.FoldConstant(fold_qnn=True)))


@pytest.mark.parametrize(
    ("make", "left"),
    [
        (lambda x: relay.reshape(relay.reshape(x, (8,)), (4, -1)), {"reshape": 1}),
        (lambda x: relay.exp(relay.transpose(relay.transpose(x))), {"exp": 1}),
        (lambda x: relay.clip(relay.clip(x, 0, 0.2), 0.5, 1), {"clip": 1}),
        (lambda x: relay.exp(x * relay.ones_like(x) + relay.const(0.0)), {"exp": 1}),
        (lambda x: (x + weights(4)) * weights(4) * weights(2, 1), {"multiply": 1, "add": 1}),
        (lambda x: x.astype("int32").astype("float32"), {"cast": 2}),
        (lambda x: x + x, {"multiply": 1}),
    ],
)
def test_simplify_expr(make, left):
    assert counts(after(make(relay.var("x", shape=(2, 4))), transform.SimplifyExpr())) == left


def test_a_shape_that_folds_becomes_an_attribute():
    x = relay.var("x", shape=(2, 4))
    y = relay.reshape(relay.exp(x), relay.reverse(relay.shape_of(x), 0))
    assert "dyn.reshape" in counts(y)
    assert counts(after(y, transform.DynamicToStatic())) == {"exp": 1, "reshape": 1}


def test_common_subexpressions_are_shared_unless_skipped():
    x = relay.var("x", shape=(3,))
    y = nn.relu(x + relay.const(1.0)) * nn.relu(x + relay.const(1.0))
    assert counts(after(y, transform.EliminateCommonSubexpr())).total() == 3
    skipping = transform.EliminateCommonSubexpr(lambda call: call.op.name == "nn.relu")
    assert counts(after(y, skipping)).total() == 4


def test_layout_transforms_remain_only_at_the_edges():
    main = after(network(), transform.ConvertLayout(NHWC), transform.FoldConstant())
    attrs = {each.op.name: each.attrs for each in calls(main)}
    assert counts(main)["layout_transform"] == 2
    assert (attrs["nn.conv2d"].kernel_layout, attrs["nn.batch_norm"].axis) == ("HWIO", 3)
    assert attrs["nn.max_pool2d"].layout == "NHWC"


def test_a_layout_of_other_letters_is_refused():
    with pytest.raises(sw.Error, match="nn.conv2d must be the letters NCHW"):
        after(network(), transform.ConvertLayout({"nn.conv2d": ["NCHW4c", "default"]}))


def test_a_batch_norm_folds_into_its_convolution():
    passes = transform.SimplifyInference(), transform.FoldConstant(), transform.FoldScaleAxis()
    assert not {"multiply", "nn.batch_norm"} & set(counts(after(network(), *passes)))


@pytest.mark.parametrize(("low", "left"), [(0.1, 0), (-9, 1)])
def test_only_a_positive_scale_passes_a_relu(low, left):
    x, scale = relay.var("x", shape=SHAPE), weights(4, 1, 1, low=low)
    for y in conv(nn.relu(x * scale + weights(4, 1, 1))), nn.relu(conv(x)) * scale:
        assert counts(after(y, transform.FoldScaleAxis()))["multiply"] == left


def test_fused_groups():
    main = after(network(), transform.SimplifyInference(), transform.FoldConstant())
    fused = after(main, transform.FuseOps())
    groups = [counts(each.op).total() for each in calls(fused) if each.attrs is None]
    assert [size for size in groups if size] == [6, 1, 1, 1, 1, 1]
    assert tvm.ir.structural_equal(after(fused, transform.DefuseOps()), main)
    assert relay.op.get("nn.relu").get_attr("TOpPattern") == relay.op.OpPattern.ELEMWISE


def test_parallel_layers_combine():
    x, v = relay.var("x", shape=SHAPE), relay.var("v", shape=(2, 4))
    y = relay.Tuple([conv(x) for _ in range(3)] + [nn.dense(v, weights(3, 4)) for _ in range(3)])
    found = counts(after(y, transform.CombineParallelConv2D(), transform.CombineParallelDense()))
    assert (found["nn.conv2d"], found["nn.dense"], found["nn.batch_matmul"]) == (1, 0, 1)


def test_mixed_precision():
    main = after(network(), transform.ToMixedPrecision(), tolerance=1e-2)
    types = {each.op.name: each.args[0].checked_type.dtype for each in calls(main)}
    assert (types["nn.conv2d"], types["nn.softmax"]) == ("float16", "float32")
    assert counts(main)["cast"] == 11


def test_composites_are_named():
    table = [("mine.pool", is_op("nn.max_pool2d")(wildcard() + wildcard()))]
    main = after(network(), transform.MergeComposite(table))
    (function,) = (each.op for each in calls(main) if isinstance(each.op, relay.Function))
    assert dict(function.attrs) == {
        "PartitionedFromPattern": "add_nn.max_pool2d_",
        "Composite": "mine.pool",
    }


def test_functions_are_inlined_or_removed():
    x, y, unread = (relay.var(name, shape=(2,)) for name in "xyz")
    helper = relay.GlobalVar("helper")
    inlined = relay.Function([y], -y).with_attr("Inline", 1)
    mod = tvm.IRModule({helper: inlined, "unused": relay.Function([y], y)})
    mod["main"] = relay.Function([x], relay.Let(unread, relay.exp(x), helper(x)))
    passes = transform.RemoveUnusedFunctions(), transform.Inline(), transform.DeadCodeElimination()
    tidy = transform.Sequential(passes)(mod)
    assert tvm.ir.structural_equal(tidy, tvm.IRModule.from_expr(-x))
    assert run_infer_type(-x).checked_type.shape == (2,)


STEPS = [
    lambda a, b: conv(a),
    lambda a, b: conv(a, groups=4),
    lambda a, b: conv(a, 1) + conv(a, 1) - conv(a, 1),
    lambda a, b: nn.conv2d_transpose(a, weights(4, 4, 1, 1)),
    lambda a, b: nn.conv2d(nn.pad(a, [(0, 0), (0, 0), (2, 0), (1, 1)]), weights(4, 4, 3, 3)),
    lambda a, b: nn.avg_pool2d(nn.pad(a, [(0, 0), (0, 0), (1, 0), (0, 1)]), (2, 2)),
    lambda a, b: nn.max_pool2d(a, (3, 3), padding=(1, 1)),
    lambda a, b: nn.relu(conv(a) + weights(4, 1, 1)) * weights(4, 1, 1),
    lambda a, b: conv(nn.bias_add(a * weights(1, 4, 1, 1), weights(4))),
    lambda a, b: norm(a),
    lambda a, b: nn.relu(a),
    lambda a, b: nn.dropout(a),
    lambda a, b: a + b,
    lambda a, b: a * relay.tanh(b) + 1,
    lambda a, b: a * weights(4, 1, 1, low=-1),
    lambda a, b: a + weights(6),
    lambda a, b: a - relay.mean(b, axis=[2], keepdims=True),
    lambda a, b: a + relay.expand_dims(relay.max(b, axis=[0, 1, 3], exclude=True), 2),
    lambda a, b: relay.transpose(a, (0, 1, 3, 2)),
    lambda a, b: relay.concatenate([relay.split(a, 2, 1)[1], relay.split(b, 2, 1)[0]], 1),
    lambda a, b: relay.reshape(relay.reshape(a, (0, -1)), (0, 4, 6, 6)),
    lambda a, b: nn.softmax(a, axis=1),
    lambda a, b: nn.layer_norm(a + weights(6), weights(6), weights(6), epsilon=0.1),
    lambda a, b: nn.group_norm(a, weights(4), weights(4), 2, epsilon=0.1),
    lambda a, b: nn.dense(a * weights(6), weights(6, 6)) * weights(6),
    lambda a, b: relay.clip(a, -0.5, 2) * relay.ones_like(b),
    lambda a, b: relay.If(relay.sum(weights(2)) > relay.const(0.0), a, b),
    lambda a, b: sw.nn.relu(a) + b,
]
PASSES = [
    lambda: transform.ConvertLayout({**NHWC, "nn.conv2d_transpose": ["NHWC", "default"]}),
    lambda: transform.ConvertLayout({"nn.conv2d": ["NCHW", "OHWI"], "nn.max_pool2d": ["NHWC"]}),
    *tvm.transform.BUILT_IN.values(),
]


def random_graph(rng):
    values = [relay.var("x", shape=(relay.Any() if rng.random() < 0.3 else 1, *SHAPE[1:]))]
    for _ in range(8):
        step = STEPS[rng.integers(len(STEPS))]
        values.append(step(values[-1], values[rng.integers(len(values))]))
    return relay.Tuple([values[-1], values[rng.integers(1, len(values))]])


@pytest.mark.parametrize("seed", range(len(PASSES)))
def test_no_pass_changes_a_result(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng)
    after(graph, PASSES[seed % len(PASSES)]())
    after(graph, *(PASSES[number]() for number in rng.integers(len(PASSES), size=6)))
