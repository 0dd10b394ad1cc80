"""Each builder function against a NumPy formula."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import stepwell as sw
from checking import assert_same, check, random
from stepwell.dialects.graph.value import DEFINITIONS

X = random((2, 4, 6, 6))
N = np.array([[-7, -2, 0], [3, 8, 5]], np.int32)
HALVES = np.array([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609], np.float32)
ODD = np.array([np.nan, np.inf, -np.inf, 1, 0], np.float32)
G, B, M, V = random(4, seed=1), random(4, seed=2), random(4, seed=3), abs(random(4, seed=4))


def same(build, data, expected):
    y = build(sw.var("x", data.shape, data.dtype))
    outputs = list(y) if isinstance(y, tuple) else y
    assert_same(sw.evaluate(outputs, {"x": data}), expected, 1e-4, 1e-5)


def channel(vector):
    return vector[:, None, None]


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


# Each of these means the same on an expression as on an array.
@pytest.mark.parametrize(
    ("formula", "data"),
    [
        (lambda x: (2 - x) * x / 3 + 1 / (abs(-x) + 1) + x**2 + 2**x, X),
        (lambda x: (x // 3) * 100 + x % 3 + 7 % (abs(x) + 1) + x**3, N),
        (lambda x: ((x & 6) | (1 ^ ~x)) + (x << 2) + (x >> 1), N),
        (lambda x: (x == 0) | (x > 4) & (x != 8) | (x <= -7), N),
        (lambda x: (x < 3) ^ (x >= 0), N),
        (lambda x: x @ X[0] + X[1] @ x, X),
        (lambda x: x @ X[0, 0, 0], X),
        (lambda x: x[0, 0, 0] @ x, X),
        (lambda x: x[1, -1, None, 5:0:-2], X),
        (lambda x: x[..., 1:100, None, -2], X),
        (lambda x: x[:, [2, 1, -4], ::-1], X),
        (lambda x: x[1, [[0, 1]]], X),
        (lambda x: x[:, 3:1], X),
    ],
)
def test_operators(formula, data):
    same(formula, data, formula(data))


@pytest.mark.parametrize(
    "name",
    [
        "abs", "ceil", "cos", "cosh", "exp", "expm1", "floor", "negative", "rint", "sign", "sin",
        "sinh", "tan", "tanh", "trunc",
    ],
)  # fmt: skip
def test_functions_that_numpy_has(name):
    same(getattr(sw, name), X, getattr(np, name)(X))


CASES = {
    "round": (sw.round, HALVES, np.float32([-3, -1, 0, 1, 2, 3, 8388609])),
    "classes": (
        lambda x: (sw.isnan(x), sw.isinf(x), sw.isfinite(x)),
        ODD,
        [np.isnan(ODD), np.isinf(ODD), np.isfinite(ODD)],
    ),
    "logs": (
        lambda x: (sw.log2(x), sw.log10(x), sw.rsqrt(x)),
        V,
        [np.log2(V), np.log10(V), V**-0.5],
    ),
    "mod": (lambda x: (sw.mod(x, 3), sw.divide(x, 3)), N, [np.fmod(N, 3), (N / 3).astype("i4")]),
    "where": (lambda x: sw.where(x, 1, 0.5), N, np.where(N, 1, 0.5).astype("f4")),
    "clip": (lambda x: sw.clip(x, 0.0, np.inf), N, N.clip(0)),
    "reinterpret": (lambda x: sw.reinterpret(x, "int32"), X, X.view("i4")),
    "logical": (lambda x: sw.logical_xor(x, sw.logical_not(x > 0)), N, (N != 0) ^ (N <= 0)),
    "sum": (lambda x: sw.sum(x, 1, True, exclude=True), X, X.sum((0, 2, 3), keepdims=True)),
    "all": (lambda x: (sw.all(x, 1), sw.any(x > 4, -1)), N, [N.all(1), (N > 4).any(1)]),
    "argmax": (lambda x: sw.argmax(x, (2, 3)), X, X.reshape(2, 4, 36).argmax(2).astype("i4")),
    "argmin": (lambda x: sw.argmin(x, keepdims=True), N, np.int32([[0]])),
    "std": (lambda x: sw.std(x, 1, unbiased=True), X, X.std(1, ddof=1)),
    "logsumexp": (lambda x: sw.logsumexp(x + 200, 1), X, np.log(np.exp(X).sum(1)) + 200),
    "reshape": (lambda x: sw.reshape(x, (0, -4, 2, -1, -3)), X, X.reshape(2, 2, 2, 36)),
    "reshape rest": (lambda x: sw.reshape(x, (-3, -2)), X, X.reshape(8, 6, 6)),
    "squeeze": (lambda x: sw.squeeze(sw.expand_dims(sw.transpose(x), -1, 2)), X, X.T),
    "stack": (lambda x: sw.stack([x, -x], -1), N, np.stack([N, -N], -1)),
    "split": (lambda x: sw.split(x, [1, 3], 1), X, np.split(X, [1, 3], 1)),
    "sections": (lambda x: sw.split(x, 3, -1), X, np.split(X, 3, -1)),
    "slice": (lambda x: sw.strided_slice(x, [5], [0], [-2], axes=[2]), X, X[:, :, 5:0:-2]),
    "sizes": (lambda x: sw.strided_slice(x, [1, 1], [-1, 2], slice_mode="size"), X, X[1:, 1:3]),
    "tile": (lambda x: sw.tile(x, (2, 1, 3)), N, np.tile(N, (2, 1, 3))),
    "repeat": (lambda x: sw.repeat(sw.reverse(x, 0), 2, 1), N, N[::-1].repeat(2, 1)),
    "blocks": (
        lambda x: sw.layout_transform(x, "NCHW", "NHCW2c"),
        X,
        X.reshape(2, 2, 2, 6, 6).transpose(0, 3, 1, 4, 2),
    ),
    "unblocks": (
        lambda x: sw.layout_transform(sw.layout_transform(x, "NCHW", "NCHW2c"), "NCHW2c", "NHWC"),
        X,
        X.transpose(0, 2, 3, 1),
    ),
    "full": (
        lambda x: x + sw.ones_like(x) + sw.arange(3, dtype="int32"),
        N,
        N + np.int32([1, 2, 3]),
    ),
    "take": (
        lambda x: (sw.take(X, x, 1), sw.take(X, x, mode="wrap")),
        N,
        [np.take(X, N, 1, mode="clip"), np.take(X, N, mode="wrap")],
    ),
    "take by batch": (
        lambda x: sw.take(x, N % 6, 2, batch_dims=1),
        X,
        np.stack([X[i][:, N[i] % 6] for i in (0, 1)]),
    ),
    "gather": (lambda x: sw.gather(x, 1, N % 3), N, np.take_along_axis(N, N % 3, 1)),
    "gather_nd": (lambda x: sw.gather_nd(x, [[1, 0, 1], [2, 0, 0]]), N, np.int32([5, -7, 3])),
    "scatter_nd": (
        lambda x: sw.scatter_nd(x, [[1, 1], [2, 2]], np.int32([10, 20]), "add"),
        N,
        np.int32([[-7, -2, 0], [3, 8, 35]]),
    ),
    "scatter_elements": (
        lambda x: sw.scatter_elements(x, [[2], [0]], x[:, 1:2], axis=1),
        N,
        np.int32([[-7, -2, -2], [8, 8, 5]]),
    ),
    "one_hot": (lambda x: sw.one_hot(x[1], 1, 0, 6, 0), N, np.eye(9, dtype="f4")[:6, N[1]]),
    "cumsum": (lambda x: sw.cumsum(x, dtype="int64"), N, N.cumsum()),
    "cumprod": (lambda x: sw.cumprod(x, 1, exclusive=True), N, np.int32([[1, -7, 14], [1, 3, 24]])),
    "sort": (
        lambda x: (sw.sort(x, 1), sw.argsort(x, 2)),
        X,
        [np.sort(X, 1), X.argsort(2).astype("i4")],
    ),
    "upsampling": (lambda x: sw.nn.upsampling(x, 2, 3), X, X.repeat(2, 2).repeat(3, 3)),
    "resize": (lambda x: sw.image.resize2d(x, (3, 6)), X, (X[:, :, ::2] + X[:, :, 1::2]) / 2),
    "conv1d_transpose": (
        lambda x: sw.nn.conv1d_transpose(x[None, None], G[None, None], padding=(1, 0)),
        B,
        np.convolve(B, G)[None, None, 1:],
    ),
    "bias": (lambda x: sw.nn.bias_add(x, B), X, X + channel(B)),
    "prelu": (lambda x: sw.nn.prelu(x, G), X, np.where(X < 0, X * channel(G), X)),
    "dense": (lambda x: sw.nn.dense(x, X[0, 0, :3], units=3), X, X @ X[0, 0, :3].T),
    "batch_matmul": (lambda x: sw.nn.batch_matmul(x, x), X[0], X[0] @ X[0].swapaxes(1, 2)),
    "batch_norm": (
        lambda x: sw.nn.batch_norm(x, G, B, M, V, scale=False)[0],
        X,
        (X - channel(M)) / np.sqrt(channel(V) + 1e-5) + channel(B),
    ),
    "layer_norm": (
        lambda x: sw.nn.layer_norm(x, G, B, axis=1),
        X,
        standard(X, 1) * channel(G) + channel(B),
    ),
    "instance_norm": (
        lambda x: sw.nn.instance_norm(x, G, B, center=False),
        X,
        standard(X, (2, 3)) * channel(G),
    ),
    "group_norm": (
        lambda x: sw.nn.group_norm(x, G, B, 2),
        X,
        standard(X.reshape(2, 2, -1), 2).reshape(X.shape) * channel(G) + channel(B),
    ),
    "lrn": (
        lambda x: sw.nn.lrn(x, 3, alpha=0.6),
        X,
        X
        / (2 + 0.2 * np.stack([(X[:, max(c - 1, 0) : c + 2] ** 2).sum(1) for c in range(4)], 1))
        ** 0.75,
    ),
    "pad": (
        lambda x: sw.nn.pad(x, [(1, 0), (0, 2)], 9),
        N,
        np.pad(N, [(1, 0), (0, 2)], constant_values=9),
    ),
    "pad by a value": (
        lambda x: sw.nn.pad(x, [(1, 1)] * 2, sw.max(x)),
        N,
        np.pad(N, 1, constant_values=8),
    ),
    "reflect": (
        lambda x: sw.nn.pad(x, [(1, 1)] * 2, pad_mode="reflect"),
        N,
        np.pad(N, 1, "reflect"),
    ),
    "depth": (lambda x: sw.nn.depth_to_space(sw.nn.space_to_depth(x, 3), 3), X, X),
    "pixel shuffle": (
        lambda x: sw.nn.depth_to_space(x, 2, mode="CRD")[:, 0, 1::2, ::2],
        X,
        X[:, 2],
    ),
    "global": (lambda x: sw.nn.global_avg_pool2d(x, "NHWC"), X, X.mean((1, 2), keepdims=True)),
    "adaptive": (
        lambda x: sw.nn.adaptive_avg_pool2d(x, (1, 4))[:, :, 0],
        X,
        np.stack([X[..., a:b].mean((2, 3)) for a, b in [(0, 2), (1, 3), (3, 5), (4, 6)]], -1),
    ),
    "max_pool3d": (
        lambda x: sw.nn.max_pool3d(x[None], 2, 2, layout="NDHWC")[0],
        X,
        X.reshape(1, 2, 2, 2, 3, 2, 6).max((1, 3, 5)),
    ),
    "avg_pool1d": (
        lambda x: sw.nn.avg_pool1d(x, 6, padding=(2, 0), strides=4, count_include_pad=True),
        X[0],
        X[0, ..., :4].sum(-1, keepdims=True) / 6,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name):
    same(*CASES[name])


def convolve(data, weight, pads, stride=1):
    """NCHW by OIHW, with as many groups as the shapes imply."""
    padded = np.pad(data, [(0, 0), (0, 0), *pads])
    views = sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    groups = data.shape[1] // weight.shape[1]
    parts = zip(np.split(views, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nchwrs,kcrs->nkhw", *part) for part in parts], 1)


@pytest.mark.parametrize(
    ("padding", "pads"),
    [(1, [(1, 1)] * 2), ((2, 0), [(2, 2), (0, 0)]), ((0, 1, 2, 3), [(0, 2), (1, 3)])],
)
def test_conv2d_in_both_layouts(padding, pads):
    weight = random((6, 2, 3, 2), seed=1)
    expected = convolve(X, weight, pads, 2)
    options = {"strides": 2, "padding": padding, "groups": 2}
    same(lambda x: sw.nn.conv2d(x, weight, **options), X, expected)
    options |= {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    same(
        lambda x: sw.nn.conv2d(x, weight.transpose(2, 3, 1, 0), **options),
        X.transpose(0, 2, 3, 1),
        expected.transpose(0, 2, 3, 1),
    )


def test_a_depthwise_weight_may_hold_its_multiplier_as_the_second_axis():
    weight = random((4, 2, 3, 3), seed=1)
    expected = convolve(X, weight.reshape(8, 1, 3, 3), [(0, 0)] * 2)
    same(lambda x: sw.nn.conv2d(x, weight, groups=4, channels=8), X, expected)


@pytest.mark.parametrize("out_dtype", ["", "int32"])
def test_an_integer_convolution_wraps_unless_it_is_widened(out_dtype):
    data, weight = random((1, 3, 5, 5), "int8"), random((2, 3, 3, 3), "int8", 1)
    exact = convolve(data.astype("i8"), weight.astype("i8"), [(0, 0)] * 2)
    same(
        lambda x: sw.nn.conv2d(x, weight, out_dtype=out_dtype),
        data,
        exact.astype(out_dtype or "int8"),
    )


def test_every_graph_op_is_within_reach():
    families = [getattr(sw.graph, name) for name in dir(sw.graph)]
    members = [member for family in families for member in getattr(family, "__dict__", {}).values()]
    ours = [d for d in DEFINITIONS.values() if d.body.__module__.startswith("stepwell.dialects.")]
    assert not set(ours) - {member for member in members if isinstance(member, sw.graph.Definition)}


def test_a_network_compiles():
    weight, matrix = random((3, 4, 3, 3), seed=1), random((5, 3), seed=2)
    hidden = sw.nn.relu(sw.nn.conv2d(sw.var("x", X.shape), weight, padding=1))
    scores = sw.nn.dense(sw.nn.batch_flatten(sw.nn.global_max_pool2d(hidden)), matrix)
    features = np.maximum(convolve(X, weight, [(1, 1)] * 2), 0)
    expected = {"scores": features.max((2, 3)) @ matrix.T, "corner": features[:, :, 0, -1]}
    outputs = {"scores": scores, "corner": hidden[:, :, 0, -1]}
    check(outputs, {"x": X}, expected, opt_levels=[0, 3], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("rows", [4, 5])
def test_an_adaptive_mean_of_integers_truncates_once(rows):
    data = random((2, 3, rows, 7), "int8")
    cells = [
        [data[..., ys, xs].mean((2, 3)) for xs in (slice(3), slice(2, 5), slice(4, 7))]
        for ys in (slice(rows - 2), slice(2, rows))
    ]
    y = sw.nn.adaptive_avg_pool2d(sw.var("x", data.shape, "int8"), (2, 3))
    check(y, {"x": data}, np.transpose(cells, (2, 3, 0, 1)).astype("int8"), opt_levels=[3])


@pytest.mark.host_only
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_logarithm_of_a_power_is_whole(dtype):
    exponents, x = np.arange(-37, 38), sw.var("x", (2, 75), dtype)
    powers = np.array([2.0**exponents, [float(f"1e{each}") for each in exponents]], dtype)
    results = sw.compile([sw.log2(x[0]), sw.log10(x[1])])(powers)
    np.testing.assert_array_equal(results, [exponents, exponents])
