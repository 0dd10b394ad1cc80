"""Fused and plain attention against onnxruntime: a prompt, then tokens, on one compile."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import stepwell as sw
from checking import assert_same, check, onnxruntime_results, random, skip_unless_runnable

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
ANGLES = np.outer(np.arange(200), 100.0 ** -np.linspace(0, 1, 8))
TABLES = {"cos": np.float32(np.cos(ANGLES)), "sin": np.float32(np.sin(ANGLES))}


def parse(text, opset=21, **weights):
    head = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>\n'
    model = onnx.parser.parse_model(head + text)
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def single(op, inputs, outputs=1, **attributes):
    """A model of one node, and its feeds. An input may be None."""
    names = ["" if array is None else f"x{n}" for n, array in enumerate(inputs)]
    feeds = {name: array for name, array in zip(names, inputs, strict=True) if name}
    results = [f"y{n}" for n in range(outputs)]
    node = helper.make_node(op, names, results, domain="com.microsoft", **attributes)
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feeds.items()
    ]
    graph = helper.make_graph([node], "g", ports, map(helper.make_empty_tensor_value_info, results))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def grouped(attributes=""):
    """Six heads of 16 share two, as onnxruntime-genai's builder writes a layer."""
    return parse(
        f"""g (float[b, s, 160] x, int64[b, t] mask, float[b, 2, p, d] pk, float[b, 2, p, d] pv)
            => (float[b, s, 96] y, float[b, 2, t, d] k, float[b, 2, t, d] v) {{
        count = ReduceSum <keepdims = 0> (mask, ones)
        last = Sub(count, one)
        lasts = Cast <to = 6> (last)
        shape = Shape(mask)
        width = Gather(shape, one)
        total = Cast <to = 6> (width)
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 6, kv_num_heads = 2, do_rotary = 1
            {attributes}> (x, "", "", pk, pv, lasts, total, cos, sin) }}""",
        ones=np.int64([1]),
        one=np.array(1),
        **TABLES,
    )


def generate(model, compiled, steps, feeds_for, past_shape):
    """Each step of a stream must give what onnxruntime does when it is fed its own past."""
    past = dict.fromkeys(["pk", "pv"], np.zeros(past_shape, np.float32))
    stream, held = compiled.stream(past), 0
    for count in steps:
        feeds = feeds_for(held, count)
        expected = onnxruntime_results(model, feeds | past)
        past, held = {"pk": expected.pop("k"), "pv": expected.pop("v")}, held + count
        assert_same(stream.run(feeds), expected, **CLOSE)
    assert_same(stream.state(), past, **CLOSE)
    return stream


def tokens(held, count):
    return {"x": random((1, count, 160), seed=held), "mask": np.ones((1, held + count), np.int64)}


def carrying(model, **options):
    return sw.compile(model, carry={"k": "pk", "v": "pv"}, specialize=False, **options)


def test_a_prompt_then_tokens_up_to_the_longest_context():
    model = grouped()
    compiled = carrying(model, threads=2)
    stream = generate(model, compiled, [70, 1, 1, 27, 100, 1], tokens, (1, 2, 0, 16))
    with pytest.raises(sw.Error, match="longest context is 200 tokens"):
        stream.run(tokens(200, 1))
    with pytest.raises(sw.Error, match="mask must cover the past and the new"):
        compiled.stream({name: past[:, :, :5] for name, past in stream.state().items()}).run(
            tokens(9, 1)
        )
    assert "pack panels" not in compiled.ir("te")

    # Sequences of several lengths: the prompts are padded, and each grows from its own end.
    def ragged(held, count):
        lengths = np.array([[40], [3], [17]]) + held + count - 40
        return {
            "x": random((3, count, 160), seed=held),
            "mask": np.int64(np.arange(held + count) < lengths),
        }

    generate(model, compiled, [40, 1, 1], ragged, (3, 2, 0, 16))


@pytest.mark.host_only
def test_a_window_a_softcap_and_interleaved_pairs():
    model = grouped(
        ", local_window_size = 9, softcap = 2.0, rotary_interleaved = 1, smooth_softmax = 1"
    )
    generate(model, carrying(model), [150, 1, 1], tokens, (1, 2, 0, 16))


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("count", "held", "lasts", "total"), [(5, 0, [4, 2], 5), (1, 90, [70, 3], 71)]
)
def test_every_input_of_group_query_attention(count, held, lasts, total):
    """The second past is a buffer of a fixed length."""
    q, k, v = (random((2, count, width), seed=n) for n, width in enumerate((96, 32, 32)))
    past = [random((2, 1, held, 32), seed=n) for n in (4, 5)]
    sizes = np.int32(lasts), np.array(total, np.int32)
    others = (
        np.arange(2 * count).reshape(2, count) * 3 + 1,
        random((2, 1, count, max(total, held))),
        random([3]),
    )
    others = others if not held else (others[0], None, others[2])
    inputs = [q, k, v, *past, *sizes, *TABLES.values(), *others]
    model, feeds = single(
        "GroupQueryAttention", inputs, 3, num_heads=3, kv_num_heads=1, do_rotary=1
    )
    expected = onnxruntime_results(model, feeds)
    assert_same(sw.evaluate(model, feeds), expected, **CLOSE)
    compiled = sw.compile(model, params={"x6": feeds.pop("x6")})
    assert_same(compiled.run(feeds), expected, **CLOSE)
    with pytest.raises(sw.Error, match=r"GroupQueryAttention.*out of range"):
        compiled.run(feeds | {"x5": np.int32([total, 0])})


@pytest.mark.host_only
@pytest.mark.parametrize("case", ["padding", "lengths", "past", "cross", "packed"])
def test_multi_head_attention(case):
    q, k, v = (random((2, 3, 16), seed=n) for n in range(3))
    bias, past = random([48]), [random((2, 2, 4, 8), seed=n) for n in (5, 6)]
    inputs = {
        "padding": [q, k, v, bias, np.int32([[0, 1, 1], [1, 1, 0]]), random((1, 2, 3, 3))],
        "lengths": [q, k, v, None, np.int32([2, 3])],
        "past": [q, k, v, bias, None, None, *past],
        "cross": [q, *past],
        "packed": [np.stack([x.reshape(2, 3, 2, 8) for x in (q, k, v)], 3)],
    }[case]
    causal = int(case in ("padding", "past"))
    model, feeds = single(
        "MultiHeadAttention", inputs, 3 if case == "past" else 1, num_heads=2, unidirectional=causal
    )
    # onnxruntime has no CPU kernel for the packed form.
    same = (
        single("MultiHeadAttention", [q, k, v], num_heads=2) if case == "packed" else (model, feeds)
    )
    check(model, feeds, onnxruntime_results(*same), opt_levels=[3], **CLOSE)


@pytest.mark.host_only
def test_attention_with_its_own_weights_takes_a_past():
    inputs = [random((2, 3, 8)), random((8, 24)), random([24]), None, random((2, 2, 2, 4, 4))]
    check(*single("Attention", inputs, 2, num_heads=2, unidirectional=1), opt_levels=[3], **CLOSE)


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("shape", "places", "attributes"),
    [
        ((2, 3, 32), [7], {}),
        ((2, 2, 3, 16), [[1, 5, 2], [0, 0, 199]], {"interleaved": 1}),
        ((1, 2, 48), [[4, 5]], {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embeddings(shape, places, attributes):
    model, feeds = single(
        "RotaryEmbedding", [random(shape), np.int64(places), *TABLES.values()], **attributes
    )
    check(model, feeds, opt_levels=[3], **CLOSE)
    with pytest.raises(sw.Error, match=r"RotaryEmbedding.*out of range"):
        sw.compile(model).run(feeds | {"x1": np.full_like(feeds["x1"], -1)})


PLAIN = """g (float[b, 4, s, 16] q, float[b, 2, s, 16] nk, float[b, 2, s, 16] nv,
    float[b, 1, s, t] mask, float[b, 2, p, 16] pk, float[b, 2, p, 16] pv)
    => (float[b, 4, s, 16] y, float[b, 2, t, 16] k, float[b, 2, t, 16] v) {
    k = Concat <axis = 2> (pk, nk)
    v = Concat <axis = 2> (pv, nv)
    k5 = Unsqueeze(k, two)
    v5 = Unsqueeze(v, two)
    k6 = Expand(k5, twice)
    v6 = Expand(v5, twice)
    keys = Reshape(k6, heads)
    values = Reshape(v6, heads)
    columns = Transpose <perm = [0, 1, 3, 2]> (keys)
    left = Mul(q, half)
    right = Mul(columns, half)
    scores = MatMul(left, right)
    masked = Add(scores, mask)
    shares = Softmax <axis = -1> (masked)
    blind = IsNaN(shares)
    safe = Where(blind, zero, shares)
    y = MatMul(safe, values) }"""


@pytest.mark.host_only
def test_the_form_that_pytorch_exports_copies_no_past():
    shapes = {"two": [2], "twice": [1, 1, 2, 1, 1], "heads": [0, 4, -1, 16]}
    numbers = {"half": np.array(0.5, np.float32), "zero": np.array(0, np.float32)}
    model = parse(PLAIN, **{name: np.int64(each) for name, each in shapes.items()}, **numbers)

    def feeds(held, count):
        own, seen = np.arange(held, held + count)[:, None], np.arange(held + count)
        mask = np.where((seen <= own) & (seen > own - 70), 0, np.finfo(np.float32).min)
        mask[5:6], mask[6:7] = -np.inf, np.finfo(np.float32).min
        q, nk, nv = (
            random((1, heads, count, 16), seed=held + n) for n, heads in enumerate((4, 2, 2))
        )
        return {"q": q, "nk": nk, "nv": nv, "mask": np.float32(mask)[None, None]}

    compiled = carrying(model)
    generate(model, compiled, [170, 1, 2], feeds, (1, 2, 0, 16))
    assert '"spans", "bias"' in compiled.ir("graph")
    assert "pack panels" not in compiled.ir("te")


@pytest.mark.host_only
def test_a_plain_softmax_of_nothing_is_still_nan():
    q, mask = sw.var("q", (1, 2, 3, 8)), np.zeros((3, 3), np.float32)
    mask[1] = -np.inf
    compiled = sw.compile(sw.nn.softmax(q @ sw.transpose(q, (0, 1, 3, 2)) + mask) @ q)
    assert "graph.attention" in compiled.ir("graph")
    np.testing.assert_array_equal(
        np.isnan(compiled(random((1, 2, 3, 8)))).all((0, 1, 3)), [0, 1, 0]
    )


@pytest.mark.parametrize(("queries", "keys", "window"), [(1, 130, 20), (50, 131, None)])
def test_the_builder_s_attention(queries, keys, window):
    shapes = {"q": (2, 4, queries, 8), "k": (2, 2, keys, 8), "v": (2, 2, keys, 20)}
    feeds = {name: random(shape, seed=len(shape) + ord(name)) for name, shape in shapes.items()}
    q, k, v = feeds.values()
    own, seen = np.arange(keys - queries, keys)[:, None], np.arange(keys)
    scores = np.tanh(q @ k.repeat(2, 1).swapaxes(2, 3) / 8**0.5 / 3) * 3
    shares = np.exp(scores) * ((seen <= own) & (seen > own - (window or keys)))
    expected = np.float32(shares / shares.sum(-1, keepdims=True) @ v.repeat(2, 1))
    operands = (sw.var(name, shape) for name, shape in shapes.items())
    y = sw.nn.attention(*operands, causal=True, window=window, softcap=3)
    check(y, feeds, expected, opt_levels=[0, 3], **CLOSE)


@pytest.mark.host_only
def test_the_builder_s_rotary_embeddings():
    x, cos, sin = random((1, 2, 200, 16)), *TABLES.values()
    turned = (x[..., :8] + 1j * x[..., 8:]) * (cos + 1j * sin)
    expected = np.concatenate([turned.real, turned.imag], -1)
    check(sw.nn.rotary(sw.var("x", x.shape), cos, sin), {"x": x}, expected, opt_levels=[3])


@pytest.mark.host_only
def test_a_mask_broadcasts_or_fits():
    q, x = sw.var("q", (1, 2, 3, 4)), random((1, 2, 3, 4))
    shares = np.exp(x @ x.swapaxes(2, 3) / 2)
    expected = shares / shares.sum(-1, keepdims=True) @ x
    check(
        sw.nn.attention(q, q, q, np.ones((3, 1), bool)), {"q": x}, expected, opt_levels=[3], **CLOSE
    )
    for columns in 2, 7:
        with pytest.raises(sw.Error, match="does not broadcast"):
            sw.nn.attention(q, q, q, np.zeros((3, columns), np.float32))
    text = "g (float[1, 2, 3, 4] q, float[3, 7] m) => (float[] y) { y = Attention(q, q, q, m) }"
    with pytest.raises(sw.Error, match="more columns than there are keys"):
        sw.compile(parse(text, opset=24))


@pytest.mark.host_only
def test_padding_may_be_hidden_by_minus_infinity():
    inputs = [
        *(random((2, 3, 8), seed=n) for n in range(3)),
        None,
        np.int32([[1, 1, 1], [1, 1, 0]]),
    ]
    model, feeds = single("MultiHeadAttention", inputs, num_heads=2, mask_filter_value=-np.inf)
    assert_same(sw.compile(model).run(feeds), onnxruntime_results(model, feeds), **CLOSE)


@pytest.mark.host_only
@pytest.mark.parametrize("last", ["p = Identity(r)", "n = IsNaN(r)\n p = Where(n, zero, r)"])
def test_found_attention_keeps_what_where_does(last):
    """It replaces a NaN, and an earlier mask. There may be no keys at all."""
    model = parse(
        f"""g (float[1, 2, 6, 4] q, float[1, 2, t, 4] k, float[1, 2, t, 4] v, float[t] padding,
            bool[6, t] seen) => (float[] y) {{
        columns = Transpose <perm = [0, 1, 3, 2]> (k)
        raw = MatMul(q, columns)
        padded = Add(raw, padding)
        masked = Where(seen, padded, least)
        r = Softmax(masked)
        {last}
        y = MatMul(p, v) }}""",
        least=np.array(np.finfo(np.float32).min),
        zero=np.array(0, np.float32),
    )
    compiled = sw.compile(model, specialize=False)
    assert "graph.attention" in compiled.ir("graph")
    for keys in 7, 0:
        q, k, v = (random((1, 2, count, 4), seed=n) for n, count in enumerate((6, keys, keys)))
        q[0, 0, 4, 0], k[:, :, 6:] = np.nan, np.nan
        padding = np.where(np.arange(keys) < 2, np.finfo(np.float32).min, np.float32(0))
        feeds = {"q": q, "k": k, "v": v, "padding": padding, "seen": np.tri(6, keys, dtype=bool)}
        assert_same(compiled.run(feeds), onnxruntime_results(model, feeds), **CLOSE)


@pytest.mark.host_only
def test_the_edge_of_a_tile_stays_within_its_band():
    """Three vectors take 8 rows, whose edge would go 3 at a time."""
    x = random((1, 1, 47, 12))
    shares = np.exp(x @ x.swapaxes(2, 3) / 12**0.5) * np.tri(47)
    q = sw.var("q", (1, 1, "n", 12))
    compiled = sw.compile(sw.nn.attention(q, q, q, causal=True), target="rasp5")
    assert "values (contraction 8x12)" in compiled.ir("loop")
    skip_unless_runnable("rasp5")
    np.testing.assert_allclose(compiled(x), shares / shares.sum(-1, keepdims=True) @ x, **CLOSE)


@pytest.mark.host_only
def test_a_past_of_a_window_s_size_drops_its_oldest():
    model = grouped(", local_window_size = 9, sliding_window_cache = 1")
    compiled = carrying(model)
    for room in 9, 13:
        past = dict.fromkeys(["pk", "pv"], np.zeros((1, 2, room, 16), np.float32))
        stream, held = compiled.stream(past), 0
        for count in 5, 1, 30, 1, 1, 1, 1, 1, 7, 1:
            expected = onnxruntime_results(model, tokens(held, count) | past)
            past = {"pk": expected.pop("k"), "pv": expected.pop("v")}
            assert_same(stream.run(tokens(held, count)), expected, **CLOSE)
            held += count
        for name, own in stream.state().items():  # Rows beyond the window may hold anything.
            np.testing.assert_allclose(own[:, :, :9], past[name][:, :, :9], **CLOSE)
    with pytest.raises(sw.Error, match="as zeros for 9 tokens"):
        compiled.stream({name: own[:, :, :0] for name, own in past.items()}).run(tokens(0, 1))
