"""A float16 model overflows only where onnxruntime does."""

import numpy as np
import pytest
from onnx_graphs import evaluate, parse, single

import stepwell as sw
from checking import check, random

X = np.array([300, 0.1234, -400, 1.001], np.float16)
SQUARES = X.astype(np.float32) ** 2


def model(body, results="float16[?] y"):
    stored = "int64[1] flat = {4}, int64[2] square = {2, 2}, float two = {2}, float big = {1000}"
    return parse(f"g (float16[4] x) => ({results}) <{stored}> {{ {body} }}", 21)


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
    check(source, feeds, opt_levels=[3], targets=["host", "rasp5"], rtol=1e-3, atol=1e-3)
    stored = f"{'x'.join(map(str, weight))}xf"
    text = sw.compile(source, target="rasp5").ir("graph")
    assert f"{stored}16" in text and f"{stored}32" not in text
