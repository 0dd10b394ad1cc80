"""A float16 model overflows only where onnxruntime does."""

import re

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx_graphs import evaluate, parse, single

import stepwell as sw
from checking import check, onnxruntime_results, random

X = np.array([300, 0.1234, -400, 1.001], np.float16)
SQUARES = X.astype(np.float32) ** 2


def model(body, results="float16[?] y", opset=21):
    stored = "int64[1] flat = {4}, int64[2] square = {2, 2}, float two = {2}, float big = {1000}"
    return parse(f"g (float16[4] x) => ({results}) <{stored}> {{ {body} }}", opset)


@pytest.mark.parametrize(
    ("body", "dtype"),
    [
        ("p = Pow(x, two) m = ReduceMean(p) r = Sqrt(m) y = Div(x, r)", "float16"),
        ("p = Mul(x, x) m = Max(p, x) y = Sqrt(m)", "float16"),
        ("p = Mul(x, x) g = Gelu(p) y = Div(g, x)", "float16"),
        ("p = Mul(x, x) n = LayerNormalization(p, x) y = Neg(n)", "float16"),
        ("p = MatMul(x, x) y = Div(x, p)", "float16"),
        ("p = Mul(x, x) m = Reshape(p, flat) y = Softmax(m)", "float16"),
        ("f = Cast<to=1>(x) p = Mul(f, f) h = Cast<to=10>(p) y = Sqrt(h)", "float16"),
        ("i = Cast<to=7>(x) p = Mul(i, i) h = Cast<to=10>(p) y = Div(h, x)", "float16"),
        ("p = Mul(x, x) y = Cast<to=1>(p)", "float"),
        ("p = Mul(x, x) y = Cast<to=6>(p)", "int32"),
        ("p = Mul(x, x) q = Add(p, p) y = Less(p, q)", "bool"),
        # In these, onnxruntime overflows too.
        ("y = Mul(x, x)", "float16"),
        ("p = Mul(x, x) y = IsInf(p)", "bool"),
    ],
)
def test_results_between_nodes_may_pass_the_greatest_float16(body, dtype):
    check(model(body, f"{dtype}[?] y"), {"x": X}, opt_levels=[0, 3], rtol=1e-3)


@pytest.mark.parametrize("between", ["Identity(h)", "Reshape(h, square)"])
def test_a_cast_to_float16_and_back_rounds(between):
    body = f"f = Cast<to=1>(x) p = Mul(f, f) h = Cast<to=10>(p) m = {between} w = Cast<to=1>(m)"
    with np.errstate(over="ignore"):
        expected = SQUARES.astype(np.float16).astype(np.float32)
    source = model(f"{body} y = Reshape(w, flat)", "float[?] y")
    check(source, {"x": X}, expected, opt_levels=[3], rtol=0, atol=0)


@pytest.mark.parametrize("parts", ["h, x", "x, h", "p, h"])
def test_a_cast_rounds_at_any_place_in_a_concatenation(parts):
    body = "p = Mul(x, x) f = Cast<to=1>(x) q = Mul(f, big) h = Cast<to=10>(q)"
    source = model(f"{body} c = Concat<axis=0>({parts}) y = Cast<to=1>(c)", "float[?] y")
    check(source, {"x": X}, opt_levels=[3], rtol=0, atol=0)


@pytest.mark.parametrize("wide", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_a_cast_from_float16_and_back_does_not_round(wide):
    body = f"p = Mul(x, x) f = Cast<to={wide}>(p) h = Cast<to=10>(f) g = Cast<to=1>(h) y = Sqrt(g)"
    check(model(body, "float[?] y"), {"x": X}, opt_levels=[3])


@pytest.mark.parametrize(
    ("body", "constant"),
    [
        ("k = Constant<value_float=-9999.0>() h = Cast<to=10>(k)", -9999),
        ("k = Constant<value_int=-9999>() h = Cast<to=10>(k)", -9999),
        ("k = Constant<value_float=1.0003>() p = Mul(k, big) h = Cast<to=10>(p)", 1000.3),
        ("k = Constant<value_float=0.1>() c = Cast<to=10>(k) h = Expand(c, flat)", 0.1),
    ],
)
def test_a_cast_of_a_constant_is_a_stored_float16(body, constant):
    x, stored = np.float16([-9999, 0.1, 1000.3, 1]), np.float16(constant)
    source = model(f"{body} y = Sub(x, h) e = Equal(x, h)", "float16[4] y, bool[4] e")
    check(source, {"x": x}, [x - stored, x == stored], opt_levels=[0, 3], rtol=0, atol=0)


def test_a_cast_of_an_extent_may_pass_the_greatest_float16():
    body = "s = Shape(x) n = Cast<to=10>(s) y = Div(x, n)"
    source = parse(f"g (float16[N] x) => (float16[N] y) {{ {body} }}", 21)
    check(source, {"x": np.full(70000, 700, np.float16)}, opt_levels=[], rtol=0, atol=0)


@pytest.mark.parametrize(
    "body",
    [
        "p = Mul(x, x) q = Clip<min=1e-9, max=100000.0>(p) y = Sqrt(q)",
        "p = Pad<pads=[1, 0], value=70000.0>(x) y = Sqrt(p)",
        "y = ThresholdedRelu<alpha=0.3>(x)",
        "y = LeakyRelu<alpha=1e-8>(x)",
    ],
)
def test_attributes_are_not_rounded(body):
    feeds = {"x": np.float16([300, -60000, 0, 0.3])}
    check(model(body, opset=10), feeds, opt_levels=[3], rtol=0, atol=0)


def test_the_bounds_of_a_fused_clip_are_not_rounded():
    body = """c = com.microsoft.FusedConv<activation="Clip", activation_params=[1e-9, 1e5]>(x, x)
        y = Sqrt(c)"""
    text = f"g (float16[1, 1, 1] x) => (float16[1, 1, 1] y) {{ {body} }}"
    for x, bound in (0, 1e-9), (400, 1e5):
        feeds = {"x": np.full((1, 1, 1), x, np.float16)}
        expected = np.full((1, 1, 1), np.sqrt(bound), np.float16)
        check(parse(text, 21, ', "com.microsoft": 1'), feeds, expected, opt_levels=[], atol=0)


def test_an_output_is_rounded_but_its_readers_are_not_affected():
    source = model("p = Mul(x, x) y = Sqrt(p)", "float16[4] p, float16[4] y")
    with np.errstate(over="ignore"):
        check(source, {"x": X}, [X * X, abs(X)], opt_levels=[3], rtol=0, atol=0)


def test_sequences_and_shapes_see_the_same_numbers():
    body = "p = Mul(x, x) s = SplitToSequence(p) j = ConcatFromSequence<axis=0>(s) y = Sqrt(j)"
    check(model(body), {"x": X}, abs(X), opt_levels=[])
    body = """b = Cast<to=10>(big) n = Cast<to=10>(flat) p = Mul(b, b) q = Mul(p, n) r = Div(q, p)
        s = Cast<to=7>(r) y = Reshape(x, s)"""
    check(model(body), {"x": X}, X, opt_levels=[])


def test_a_factor_may_be_too_small_for_float16():
    ones = np.full((1, 64), 1000, np.float16)
    for op, domain in ("Gemm", ""), ("FusedMatMul", "com.microsoft"):
        (result,) = evaluate(op, 18, ones, ones.T, alpha=1e-8, domain=domain)
        assert result == np.float16(0.64)


def test_a_quantiser_divides_in_the_precision_that_it_states():
    x, scale = random((999,), "float16") * 40, np.float16(0.013)
    (stated,) = evaluate("QuantizeLinear", 23, x, scale, np.int16(0), precision=10)
    np.testing.assert_array_equal(stated, (x / scale).round())
    check(*single("QuantizeLinear", 21, x, scale, np.int16(0)), opt_levels=[])


def test_a_table_is_looked_up_in_float16():
    source, _ = single("Gather", 18, np.zeros((4, 2), np.float16), np.array([1]), fed=2)
    assert "f32" not in sw.compile(source).ir("graph")


@pytest.mark.parametrize(
    ("op", "data", "weight", "attributes"),
    [
        ("MatMul", (3, 1024), (1024, 601), {}),
        ("Conv", (1, 1024, 2, 3), (1202, 512, 1, 1), {"group": 2}),
    ],
)
def test_large_weights_stay_float16(op, data, weight, attributes):
    arrays = random(data, "float16"), random(weight, "float16", seed=1)
    source, feeds = single(op, 18, *arrays, fed=1, **attributes)
    options = {"opt_levels": [3], "targets": ["host", "rasp5"], "precision": "float32"}
    check(source, feeds, rtol=1e-3, atol=1e-3, **options)
    text = sw.compile(source, target="rasp5", precision="float32").ir("te")
    assert re.findall(r"te\.constant .* : tensor<[\dx]+(\w+)>", text) == ["f16"]


@pytest.mark.parametrize(
    ("body", "data", "dtype"),
    [
        ("y = MatMul(w, x)", (1024, 3), "float16"),
        ("y = MatMul(w, x)", (2, 1024, 5), "float16"),
        ("y = MatMul(w, x)", (1024,), "float16"),
        ("y = Gemm(w, x)", (1024, 3), "float16"),
        ("y = Sub(w, x)", (1024,), "float16"),
        ("i = Cast<to=7>(x) g = Gather(w, i) y = Neg(g)", (9,), "float16"),
        ("i = Cast<to=7>(x) f = Cast<to=1>(w) y = Gather(f, i)", (9,), "float16"),
        ("h = Cast<to=10>(w) y = Gemm<transB=1>(x, h)", (2, 1024), "float32"),
    ],
)
def test_large_tables_and_left_operands_stay_float16(body, data, dtype):
    def with_weight(array):
        source = parse(f"g (float16{list(data)} x) => (y) {{ {body} }}", 21)
        source.graph.initializer.append(numpy_helper.from_array(array, "w"))
        return source

    weight, feeds = random((601, 1024), dtype, seed=1), {"x": random(data, "float16")}
    source = with_weight(weight)
    expected = onnxruntime_results(with_weight(weight.astype(np.float16)), feeds)
    options = {"opt_levels": [3], "targets": ["host", "rasp5"], "precision": "float32"}
    check(source, feeds, expected, rtol=1e-3, atol=1e-3, **options)
    text = sw.compile(source, target="rasp5", precision="float32").ir("graph")
    assert re.findall(r"graph\.constant .* : tensor<601x1024x(\w+)>", text) == ["f16"]
