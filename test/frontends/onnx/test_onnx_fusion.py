"""Layers that exporters spell out end in few kernels, of vector code, with no transposing copy."""

import re

import numpy as np
import pytest
from onnx_graphs import parse

import stepwell as sw
from checking import assert_same, onnxruntime_results, random

LAYER_NORM = """g (float[2,128,384] x, float[384] gain, float[384] shift) => (float[] y)
    <float two = {2}, float epsilon = {1e-5}> {
    mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  square = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(square)  safe = Add(variance, epsilon)  root = Sqrt(safe)
    unit = Div(centred, root)  scaled = Mul(unit, gain)  y = Add(scaled, shift) }"""
GELU = """g (float[128,96] x, float[96,384] w) => (float[] y)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    h = MatMul(x, w)  a = Div(h, root)  b = Erf(a)  c = Add(b, one)  d = Mul(h, c)
    y = Mul(d, half) }"""
SOFTMAX = """g (float[8,128,128] x) => (float[] y) <int64[1] last = {-1}> {
    peak = ReduceMax<axes = [-1]>(x)  shifted = Sub(x, peak)  power = Exp(shifted)
    total = ReduceSum(power, last)  y = Div(power, total) }"""
_HEADS = """g (float[1,128,256] q, float[1,128,256] k, float[1,128,256] v, float[1,1,128,128] mask,
    float[256,64] w)"""
SPELLED_ATTENTION = f"""{_HEADS} => (float[] y) <int64[4] split = {{1, 128, 4, 64}},
    int64[3] joined = {{1, 128, 256}}, float scale = {{0.35355}}, float zero = {{0}}> {{
    q1 = Reshape(q, split)  q2 = Transpose<perm = [0, 2, 1, 3]>(q1)  q3 = Mul(q2, scale)
    k1 = Reshape(k, split)  k2 = Transpose<perm = [0, 2, 3, 1]>(k1)  k3 = Mul(k2, scale)
    v1 = Reshape(v, split)  v2 = Transpose<perm = [0, 2, 1, 3]>(v1)
    scores = MatMul(q3, k3)  masked = Add(scores, mask)  shares = Softmax<axis = -1>(masked)
    bad = IsNaN(shares)  good = Where(bad, zero, shares)  heads = MatMul(good, v2)
    back = Transpose<perm = [0, 2, 1, 3]>(heads)  all = Reshape(back, joined)
    y = MatMul(all, w) }}"""
ATTENTION = f"""{_HEADS} => (float[] y) {{
    all = Attention<q_num_heads = 4, kv_num_heads = 4>(q, k, v, mask)  y = MatMul(all, w) }}"""
LAYERS = {
    "layer norm": (LAYER_NORM, 14, 1),
    "gelu": (GELU, 14, 2),
    "softmax": (SOFTMAX, 14, 2),
    "spelled-out attention": (SPELLED_ATTENTION, 14, 5),
    "attention": (ATTENTION, 23, 6),
}


@pytest.mark.parametrize("name", LAYERS)
def test_few_vector_kernels(name):
    text, opset, most = LAYERS[name]
    model = sw.compile(parse(text, opset), target="x86-64-v3", threads=2)
    stages = model.ir("te")
    # Only the bounds of attention's bands, two numbers for 24 queries, are not on vectors.
    assert stages.count('<"scalar"') <= stages.count('"attention.bands"')
    assert '<"plain"' not in stages
    assert not re.search(r'te.compute "(transpose|reshape)"', stages)
    # What is made of a mask alone is made once, for all the layers.
    launches = re.findall(r'plan.launch.*strategy = "([\w.]+)', model.ir("loop"))
    assert 0 < sum(not re.search("spans|bands|limits", name) for name in launches) <= most


@pytest.mark.parametrize("name", LAYERS)
def test_results_are_kept(name):
    proto = parse(*LAYERS[name][:2])
    model = sw.compile(proto)
    feeds = {spec.name: random(spec.shape, seed=n) / 2 for n, spec in enumerate(model.inputs)}
    if "mask" in feeds:
        feeds["mask"][..., 100:] = feeds["mask"][:, :, 5] = -np.inf
        assert not model.run(feeds)["y"][0, 5].any()
    assert_same(model.run(feeds), onnxruntime_results(proto, feeds), 2e-5, 2e-5, name)


def test_long_attention_never_stores_all_its_scores():
    text = SPELLED_ATTENTION.replace("128", "1536")
    plan = sw.compile(parse(text), target="x86-64-v3", threads=2).ir("loop")
    stored = re.findall(r"plan.arena at \d+ : memref<(\d+)xf32>", plan)
    assert max(map(int, stored)) < 1536 * 1536
