"""Expressions whose inputs have open extents."""

import pickle

import numpy as np
import pytest
from open_checking import agrees_with_fixed, inputs_for, lowered, open_module, outcome, random_sizes

import stepwell as sw
from checking import assert_same, random
from onnx_models import WEIGHT, layer, parse
from stepwell import evaluator, extend, te
from stepwell.frontends.source import NeedsPins

nn = sw.nn
FILTERS, PAIR = random((4, 2, 3, 3), seed=1), random(2, seed=2)
SPARSE = random(3), np.array([0, 17, 5], np.int32), np.array([0, 2, 3], np.int32)
BITS = random((8, 2, 3, 3), "uint8")
LAYERS = {
    "conv": lambda x: nn.conv2d(x, FILTERS, 2, "SAME"),
    "transposed": lambda x: nn.conv2d_transpose(x, FILTERS[:2], 2, 1),
    "sparse": lambda x: nn.sparse_conv2d(x, SPARSE, 3, padding=1),
    "bit-serial": lambda x: nn.bitserial_conv2d((x * 9).astype("uint8"), BITS, padding=1),
    "average": lambda x: nn.avg_pool2d(x, 3, 2, padding=1, ceil_mode=True),
    "adaptive": lambda x: nn.adaptive_avg_pool2d(x, (3, 1)),
    "group norm": lambda x: nn.group_norm(x, PAIR, PAIR, 2),
    "lrn": lambda x: nn.lrn(x, 3),
    "flatten": nn.batch_flatten,
    "upsample": lambda x: nn.upsampling(x, 2, 1.5),
    "resize": lambda x: sw.image.resize2d(x, (x.shape[3], 5), method="cubic"),
    "mirror": lambda x: nn.mirror_pad(x, [(0, 0), (0, 0), (3, 1), (0, 2)]),
    "pad to even": lambda x: nn.pad(x, [(0, 0), (0, 0), (0, x.shape[2] % 2), (0, 0)]),
    "to depth": lambda x: nn.space_to_depth(x, 2),
    "to batch": lambda x: nn.space_to_batch_nd(x, [1, 2], [(0, 0), (1, 0)]),
    "slices": lambda x: x[:, -1, 1 : x.shape[2] // 2 + 1, ::-2],
    "listed": lambda x: x[:, :, [3, -2]],
    "reshape": lambda x: sw.reshape(x, (x.shape[0], -1, x.shape[3])),
    "split": lambda x: sw.split(x, 3, axis=2)[1],
    "tile": lambda x: sw.repeat(sw.tile(x, (2, 1)), 2, 3),
    "count": lambda x: sw.sum(x, 2) / x.shape[2] + sw.arange(x.shape[3]),
    "variance": lambda x: sw.variance(x, (2, 3)),
    "argmax": lambda x: sw.argmax(x, (2, 3)),
    "sort": lambda x: sw.sort(x, 2),
    "cumsum": lambda x: sw.cumsum(x, 2, exclusive=True),
    "take": lambda x: sw.take(x, np.array([1, 20]), 2, mode="wrap"),
    "shape": lambda x: x[..., None] + sw.shape_of(x, "float32"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_an_open_expression_is_the_one_built_at_each_size(name):
    build = LAYERS[name]
    y = build(sw.var("x", ("n", 2, "h", "w")))
    module, many = open_module(y), [*random_sizes("nhw", 8, 9), {"n": 2, "h": 6, "w": 4}]
    agrees_with_fixed(y, many)
    for sizes in (each for each in many if all(each.values())):
        (x,) = inputs_for(y, sizes).values()
        got = outcome(evaluator.evaluate_module, module, [x])
        wanted = outcome(lambda x: sw.evaluate(build(sw.var("x", x.shape)), {"x": x}), x)
        assert isinstance(got, sw.Error) == isinstance(wanted, sw.Error), (sizes, got, wanted)
        if not isinstance(got, sw.Error):
            assert_same(wanted, got)


def test_a_name_ties_extents_and_none_does_not():
    a, b = sw.var("a", ("n", None, "n")), sw.var("b", (None,))
    model = pickle.loads(pickle.dumps(sw.compile(sw.sum(a) + sw.sum(b))))
    assert [spec.shape for spec in model.inputs] == [("n", None, "n"), (None,)]
    assert model(np.ones((2, 3, 2), "f4"), np.ones(5, "f4")) == 17
    with pytest.raises(sw.Error, match='axis 2 of input "a" must be n'):
        model(np.ones((2, 3, 4), "f4"), np.ones(5, "f4"))


@pytest.mark.parametrize(
    "asks", [lambda n: n == 1, lambda n: n != 1, lambda n: n % 2, lambda n: n in {1, 2}]
)
def test_python_cannot_test_an_open_extent(asks):
    with pytest.raises(sw.Error, match="only a call can tell|the open extent n as a number"):
        bool(asks(sw.var("x", ("n",)).shape[0]))


def test_an_open_divisor_may_be_negative():
    x = sw.var("x", ("n",), "int64")
    model = sw.compile([x + 7 // (x.shape[0] - 3), x + 7 % (x.shape[0] - 3)], specialize=False)
    for n in 1, 2, 4, 6:
        assert [y[0] for y in model(np.zeros(n, np.int64))] == [*divmod(7, n - 3)]


def test_an_extent_must_fit_the_type_of_the_other_operand():
    x = sw.var("x", ("n",), "uint8")
    model = sw.compile(x < x.shape[0])
    assert model(np.full(255, 100, np.uint8)).all()
    with pytest.raises(sw.Error, match="260 is not a value of type uint8"):
        model(np.full(260, 100, np.uint8))


def test_a_refusal_names_the_line():
    y = sw.split(sw.var("x", ("n",)), 2)[0]
    with pytest.raises(sw.Error, match=r"test_builder_open.py:\d+ \(split\): n does not split"):
        evaluator.evaluate_module(open_module(y), [random(5)])


def test_a_size_must_come_from_an_input_that_is_read():
    with pytest.raises(sw.Error, match='open size "n"'):
        sw.compile(sw.zeros_like(sw.var("x", ("n",))))


def test_an_imported_model_stays_open():
    module = open_module(sw.from_onnx(layer("rows")) + 1)
    x = random((5, 12))
    np.testing.assert_allclose(
        evaluator.evaluate_module(module, [x])[0], np.maximum(x @ WEIGHT, 0) + 1, atol=1e-5
    )


def test_a_formula_that_refuses_unequal_extents_ties_them():
    @extend.op
    def paired_rows(a, b):
        if a.shape[0] != b.shape[0]:
            raise ValueError("the rows differ")
        assert a.shape[0] > 1
        return te.compute(a.shape, lambda i: a[i] - b[a.shape[0] - 1 - i])

    module = open_module(paired_rows(sw.var("a", ("n",)), sw.var("b", ("m",))))
    a, b = random(5), random(5, seed=1)
    np.testing.assert_array_equal(evaluator.evaluate_module(module, [a, b])[0], a - b[::-1])
    with pytest.raises(sw.Error, match="the rows differ"):
        evaluator.evaluate_module(module, [a, b[:4]])
    with pytest.raises(sw.Error, match="n >= 2"):
        evaluator.evaluate_module(module, [a[:1], b[:1]])


def _is_past_a_list(extent):
    try:
        return not [1, 1, 1, 1, 1][extent]
    except Exception:
        return True


@pytest.mark.parametrize(
    ("is_long", "reason"),
    [
        (lambda n: n > 4, "whether rows >= 5"),
        (lambda n: n in {5, 6}, "rows as a number"),
        (_is_past_a_list, "rows as a number"),
    ],
)
def test_a_formula_that_chooses_by_an_extent_pins_it(is_long, reason):
    @extend.op
    def doubled_if_long(x):
        return te.compute(x.shape, lambda i, j: x[i, j] * (2 if is_long(x.shape[0]) else 1))

    @extend.onnx_op("DoubledIfLong", domain="test.open")
    def convert(node, x):
        return doubled_if_long(x)

    model = parse("g (float[rows, other] x) => (float[1] y) { y = test.open.DoubledIfLong(x) }")
    model.opset_import.add(domain="test.open", version=1)
    with pytest.raises(NeedsPins, match=reason) as caught:
        open_module(model)
    assert list(caught.value.axes) == [(0, 0)]


def _signs(x):
    return sw.where(x >= 0, 1.0, -1.0)


def _pruned(shape):
    return random(shape) * (np.random.default_rng(0).random(shape) < 0.05)


WIDE = 64, 64, 3, 3
REWRITES = {
    "winograd_conv": lambda x: nn.conv2d(x, random(WIDE) / 24, padding=1),
    "sparse_conv2d": lambda x: nn.conv2d(x, _pruned((64, 64, 1, 1))),
    "bit_plane_conv": lambda x: nn.conv2d(_signs(x), np.sign(random(WIDE)), padding=(1, 2)),
    "any_size = true": lambda x: nn.conv2d(_signs(x), np.sign(random(WIDE)), 2, "SAME"),
}


@pytest.mark.parametrize("stage", ["graph", "te"])
@pytest.mark.parametrize("mark", REWRITES)
def test_rewrites_of_layers_hold_at_every_size(mark, stage):
    y = REWRITES[mark](sw.var("x", ("n", 64, "h", "w")))
    module = lowered(open_module(y, [(1, 64, 28, 28)]), stage)
    assert stage != "graph" or mark in str(module)
    for shape in (1, 64, 1, 1), (2, 64, 2, 7), (0, 64, 3, 3), (1, 64, 9, 6):
        x = random(shape)
        assert_same(sw.evaluate(y, {"x": x}), evaluator.evaluate_module(module, [x]), 1e-4, 1e-4)


@pytest.mark.parametrize("mark", REWRITES)
def test_a_rewritten_open_graph_takes_fixed_sizes_too(mark):
    y = REWRITES[mark](sw.var("x", ("n", 64, "h", "w")))
    module, feeds = (
        lowered(open_module(y, [(1, 64, 28, 28)]), "graph"),
        {"x": random((1, 64, 3, 4))},
    )
    assert_same(sw.evaluate(module, feeds), sw.evaluate(y, feeds), 1e-4, 1e-4)


def test_two_axes_that_must_each_equal_the_other():
    v, data = sw.var("v", ("n",)), np.float32([1, 2, 3, 4])
    (count,) = v.shape
    model = sw.compile(sw.broadcast_to(v[:, None] * v, (count, (count + 1) // 2 * 2)))
    np.testing.assert_array_equal(model(data), np.outer(data, data))
    with pytest.raises(sw.Error, match="must agree"):
        model(data[:3])
