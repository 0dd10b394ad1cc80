"""TensorFlow's ops against the formulas of its documentation."""

import itertools
import math

import numpy as np
import pytest
from graphdefs import Graph
from numpy.lib.stride_tricks import sliding_window_view

import stepwell as sw
from checking import assert_same, check, random, skip_unless_runnable

X = random((2, 6, 7, 4))
W = random((3, 2, 4, 6), seed=1)
G, B, M, V = random(4, seed=1), random(4, seed=2), random(4, seed=3), abs(random(4, seed=4))


def single(op, *inputs, data=X, **attributes):
    graph = Graph()
    graph.placeholder("x", data.shape, data.dtype)
    graph.node(op, *inputs, **attributes)
    return sw.evaluate(graph.bytes(), {"x": data})


def patches(x, kernel, strides, pads, dilations=(1, 1), fill=0):
    """(n, y, x, channel, row, column)."""
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    views = sliding_window_view(padded, spans, (1, 2))[:, :: strides[0], :: strides[1]]
    return views[..., :: dilations[0], :: dilations[1]]


def convolve(x, w, strides, pads, dilations=(1, 1)):
    return np.einsum("nyxcrs,rsck->nyxk", patches(x, w.shape[:2], strides, pads, dilations), w)


def in_format(layout, data, expected, **lists):
    """The same case with its tensors and per-axis attributes in this layout."""
    order = ["NHWC".index(letter) for letter in layout]
    moved = {k: np.reshape(v, (4, -1))[order].ravel().tolist() for k, v in lists.items()}
    return {"data": data.transpose(order), "data_format": layout, **moved}, expected.transpose(
        order
    )


# For 6x7 under a 3x2 window with strides of 2, SAME puts the odd cell at the end of each axis.
PADDINGS = {"VALID": [(0, 0), (0, 0)], "SAME": [(0, 1), (0, 1)], "EXPLICIT": [(2, 0), (1, 1)]}
WINDOWS = list(itertools.product(["NHWC", "NCHW"], PADDINGS))


def window(padding):
    explicit = {"explicit_paddings": [0, 0, 2, 0, 1, 1, 0, 0]} if padding == "EXPLICIT" else {}
    return {"strides": [1, 2, 2, 1], **explicit}


@pytest.mark.parametrize(("layout", "padding"), WINDOWS)
def test_conv2d(layout, padding):
    expected = convolve(X, W, (2, 2), PADDINGS[padding])
    options, expected = in_format(layout, X, expected, **window(padding))
    assert_same(single("Conv2D", "x", W, padding=padding, **options), expected)


@pytest.mark.parametrize(("layout", "padding"), WINDOWS)
def test_depthwise_conv2d(layout, padding):
    views = patches(X, (3, 2), (2, 2), PADDINGS[padding])
    expected = np.einsum("nyxcrs,rscm->nyxcm", views, W).reshape(*views.shape[:3], -1)
    options, expected = in_format(layout, X, expected, **window(padding))
    assert_same(single("DepthwiseConv2dNative", "x", W, padding=padding, **options), expected)


@pytest.mark.parametrize(("layout", "padding"), WINDOWS)
def test_conv2d_backprop_input_scatters_what_conv2d_gathers(layout, padding):
    pads = PADDINGS[padding]
    gradient = convolve(X, W, (2, 2), pads) / 10
    total = np.pad(np.zeros_like(X), [(0, 0), *pads, (0, 0)])
    for y, x in np.ndindex(gradient.shape[1:3]):
        part = np.einsum("nk,rsck->nrsc", gradient[:, y, x], W)
        total[:, 2 * y : 2 * y + 3, 2 * x : 2 * x + 2] += part
    expected = total[:, pads[0][0] :, pads[1][0] :][:, :6, :7]
    options, expected = in_format(layout, gradient, expected, **window(padding))
    results = single("Conv2DBackpropInput", expected.shape, W, "x", padding=padding, **options)
    assert_same(results, expected)


@pytest.mark.parametrize(("layout", "padding"), WINDOWS)
@pytest.mark.parametrize(("op", "reduce"), [("MaxPool", np.nanmax), ("AvgPool", np.nanmean)])
def test_padding_takes_no_part_in_pooling(op, reduce, layout, padding):
    expected = reduce(patches(X - 5, (3, 2), (2, 2), PADDINGS[padding], fill=np.nan), (4, 5))
    options, expected = in_format(layout, X - 5, expected, ksize=[1, 3, 2, 1], **window(padding))
    assert_same(single(op, "x", padding=padding, **options), expected)


def test_conv3d_with_channels_first():
    data, weight = random((1, 2, 3, 4, 5)), random((2, 2, 2, 2, 3), seed=1)
    views = sliding_window_view(data, (2, 2, 2), (2, 3, 4))[:, :, :, ::2]
    options = {"strides": [1, 1, 1, 2, 1], "padding": "VALID", "data_format": "NCDHW"}
    expected = np.einsum("ncdhwqrs,qrsck->nkdhw", views, weight)
    assert_same(single("Conv3D", "x", weight, data=data, **options), expected)


@pytest.mark.parametrize("between", [None, "Identity"])
@pytest.mark.parametrize("crop", [1, 3])
def test_a_convolution_between_space_and_batch_is_dilated(between, crop):
    graph = Graph()
    y = graph.node("SpaceToBatchND", graph.placeholder("x", X.shape), [2, 2], [[2, 2], [1, 2]])
    y = graph.node("Conv2D", y, W, strides=[1] * 4, padding="VALID")
    graph.node(
        "BatchToSpaceND", graph.node(between, y) if between else y, [2, 2], [[0, 0], [0, crop]]
    )
    expected = convolve(X, W, (1, 1), [(2, 2), (1, 2)], (2, 2))[:, :, :-crop]
    assert_same(sw.evaluate(graph.bytes(), {"x": X}), expected)
    assert ("dilations" in str(sw.from_tensorflow(graph.bytes()))) == (not between and crop == 1)


ROW = np.float32([0, 10, 20]).reshape(1, 1, 3, 1)


@pytest.mark.parametrize(
    ("op", "flags", "expected"),
    [
        ("ResizeBilinear", {}, [0, 6, 12, 18, 20]),
        ("ResizeBilinear", {"align_corners": True}, [0, 5, 10, 15, 20]),
        ("ResizeBilinear", {"half_pixel_centers": True}, [0, 4, 10, 16, 20]),
        ("ResizeNearestNeighbor", {}, [0, 0, 10, 10, 20]),
        ("ResizeNearestNeighbor", {"align_corners": True}, [0, 10, 10, 20, 20]),
        ("ResizeNearestNeighbor", {"half_pixel_centers": True}, [0, 0, 10, 20, 20]),
    ],
)
def test_resize(op, flags, expected):
    rows = np.float32([expected] * 2).reshape(1, 2, 5, 1)
    assert_same(single(op, "x", [2, 5], data=ROW, **flags), rows)


PADS = [[0, 0], [1, 2], [0, 1], [0, 0]]
SQUARES = np.stack([(X[..., max(c - 1, 0) : c + 2] ** 2).sum(-1) for c in range(4)], -1)
CASES = [
    ("Relu6", ["x"], {"data": X * 5}, (X * 5).clip(0, 6)),
    ("Elu", ["x"], {}, np.where(X < 0, np.exp(X) - 1, X)),
    ("Selu", ["x"], {}, 1.050701 * np.where(X < 0, 1.673263 * (np.exp(X) - 1), X)),
    ("Softplus", ["x"], {"data": X * 100}, np.logaddexp(0, X * 100)),
    ("LeakyRelu", ["x"], {}, np.where(X < 0, X * 0.2, X)),
    ("SquaredDifference", ["x", G], {}, (X - G) ** 2),
    ("AddN", ["x", "x", X], {"N": 3}, X * 3),
    ("Cast", ["x"], {"DstT": np.dtype("int32"), "Truncate": False}, X.astype("int32")),
    ("Select", [[True, False], "x", -X], {}, np.stack([X[0], -X[1]])),
    ("BiasAdd", ["x", X[0, :, 0, 0]], {"data_format": "NCHW"}, X + X[0, :, :1, :1]),
    ("BatchMatMulV2", ["x", X[0]], {"adj_y": True}, X @ X[0].swapaxes(1, 2)),
    ("MatMul", ["x", "x"], {"data": X[0, 0], "transpose_a": True}, X[0, 0].T @ X[0, 0]),
    (
        "FusedBatchNormV3",
        ["x", G, B, M, V],
        {"is_training": False, "epsilon": 0.01},
        (X - M) / np.sqrt(V + 0.01) * G + B,
    ),
    (
        "FusedBatchNorm",
        ["x", G, B, M[:0], V[:0]],
        {},
        (X - X.mean((0, 1, 2))) / np.sqrt(X.var((0, 1, 2)) + 1e-4) * G + B,
    ),
    ("LRN", ["x"], {"depth_radius": 1, "alpha": 0.5}, X / np.sqrt(1 + 0.5 * SQUARES)),
    ("Mean", ["x", [1, -2]], {"keep_dims": True}, X.mean((1, 2), keepdims=True)),
    ("Sum", ["x", np.int32([])], {}, X),
    ("Cumsum", ["x", 0], {"exclusive": True, "reverse": True}, np.stack([X[1], X[1] * 0])),
    ("TopKV2", ["x", 2], {}, [-np.sort(-X)[..., :2], np.argsort(-X)[..., :2].astype("i4")]),
    ("GatherNd", ["x", [[1, 2], [0, 5]]], {}, X[[1, 0], [2, 5]]),
    ("Range", [5, 0, -2], {}, np.int32([5, 3, 1])),
    ("Range", [0.0, 0.3, 0.1], {}, np.float32([0, 0.1, 0.2])),
    ("Range", [-3.0, 3.0, 0.01], {}, np.arange(600, dtype="f") * np.float32(0.01) - 3),
    ("Range", [1.0, 1.0, -1.0], {}, np.float32([])),
    ("EnsureShape", ["x"], {"shape": (2, -1, 7, 4)}, X),
    ("ArgMax", ["x", -1], {}, X.argmax(-1)),
    ("PadV2", ["x", PADS, 3.0], {}, np.pad(X, PADS, constant_values=3)),
    ("MirrorPad", ["x", PADS], {"mode": "SYMMETRIC"}, np.pad(X, PADS, "symmetric")),
    ("Slice", ["x", [1, 2, 0, 0], [1, -1, 3, 4]], {}, X[1:, 2:, :3]),
    (
        "StridedSlice",
        ["x", [-1, 0, 0, 2], [0, 0, 0, 0], [1, 1, 1, -1]],
        {"shrink_axis_mask": 1, "ellipsis_mask": 2, "new_axis_mask": 4, "end_mask": 8},
        X[-1, ..., None, 2::-1],
    ),
    ("Split", [3, "x"], {"num_split": 2}, np.split(X, 2, 3)),
    ("SplitV", ["x", [1, -1, 2], 2], {"num_split": 3}, np.split(X, [1, 5], 2)),
    ("Unpack", ["x"], {"num": 2}, list(X)),
    ("ConcatV2", ["x", -X, -1], {}, np.concatenate([X, -X], -1)),
    ("Tile", ["x", [1, 2, 1, 2]], {}, np.tile(X, [1, 2, 1, 2])),
    ("ReverseV2", ["x", [1, 3]], {}, X[:, ::-1, :, ::-1]),
    ("GatherV2", ["x", [[3], [0]], 1], {}, X[:, [[3], [0]]]),
    ("GatherV2", ["x", [[3], [0]], 1], {"batch_dims": 1}, np.stack([X[0, 3:4], X[1, :1]])),
    ("OneHot", ["x", 3, 5.0, 1.0], {"data": np.int32([2, -1])}, np.float32([[1, 1, 5], [1, 1, 1]])),
    (
        "DepthToSpace",
        ["x"],
        {"block_size": 2},
        X.reshape(2, 6, 7, 2, 2).swapaxes(2, 3).reshape(2, 12, 14, 1),
    ),
]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"), CASES, ids=[c[0] for c in CASES]
)
def test_op(op, inputs, attributes, expected):
    assert_same(single(op, *inputs, **attributes), expected, 1e-4)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "said"),
    [
        ("Range", [5, 0, 1], {}, "do not lead"),
        ("Range", [0.0, 1.0, 0.0], {}, "do not lead"),
        ("Range", [0.0, 1e15, 1.0], {}, "the result"),
        ("EnsureShape", ["x"], {"shape": (3, -1, 7, 4)}, "the shape must be"),
        ("Pow", [[2, 3], [1, -2]], {}, "to the power -2"),
        ("Tile", ["x", [2]], {}, "needs 4 multiples"),
        ("ReverseV2", ["x", [1, -3]], {}, "twice"),
        ("MirrorPad", ["x", [[2, 0], *PADS[1:]]], {"mode": "REFLECT"}, "by 1 at most"),
    ],
)
def test_what_tensorflow_refuses(op, inputs, attributes, said):
    with pytest.raises(sw.Error, match=rf"\({op}\): .*{said}"):
        single(op, *inputs, **attributes)


def test_a_computed_exponent_is_refused_only_if_negative():
    graph, data = Graph(), np.int32([2, 3])
    x = graph.placeholder("x", data.shape, "int32")
    graph.node("Pow", graph.node("Pow", x, x), graph.node("Neg", [0, -2]))
    check(graph.bytes(), {"x": data}, (data**data) ** np.int32([0, 2]), opt_levels=[])
    graph.node("Pow", x, graph.node("Neg", 1), name="bad")
    with pytest.raises(sw.Error, match=r'"bad" \(Pow\): .* power -1'):
        sw.compile(graph.bytes())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("op", "sign"), [("ArgMax", 1), ("ArgMin", -1)])
def test_a_search_passes_over_nan(op, sign, dtype):
    """Eigen's reducer starts at position 0 with the worst finite number, and only takes better."""
    nan, inf = np.nan, np.inf
    rows = [[nan, -3, -2], [1, nan, inf], [2, 2, nan], [nan, nan, nan], [nan, -inf, nan]]
    data, graph = sign * np.array(rows, dtype), Graph()
    graph.node(op, graph.placeholder("x", data.shape, dtype), 1)
    check(graph.bytes(), {"x": data}, np.int64([2, 2, 0, 0, 0]), opt_levels=[3])


@pytest.mark.parametrize(
    ("dtype", "reach", "rtol"),
    [("float16", 2.8, 1e-3), ("float32", 9, 1e-5), ("float64", 26, 2e-13)],
)
def test_erfc_is_accurate_where_it_is_small(dtype, reach, rtol):
    data = np.array([*np.linspace(-6, reach, 500), 0, 50, np.inf, -np.inf, np.nan], dtype)
    graph = Graph()
    graph.node("Erfc", graph.placeholder("x", data.shape, dtype))
    expected = np.array([math.erfc(value) for value in data], dtype)
    check(graph.bytes(), {"x": data}, expected, opt_levels=[3], rtol=rtol, atol=0)


@pytest.mark.parametrize("target", ["host", "c", "armv7"])
@pytest.mark.parametrize(
    ("op", "more", "attributes"),
    [("GatherV2", [0], {}), ("GatherV2", [1], {"batch_dims": 1}), ("GatherNd", [], {})],
)
def test_a_negative_index_stops_the_run(op, more, attributes, target):
    skip_unless_runnable(target)
    graph = Graph()
    graph.node(op, X, graph.placeholder("x", (2, 1), "int32"), *more, name="pick", **attributes)
    model = sw.compile(graph.bytes(), target=target)
    model(np.int32([[1], [0]]))
    with pytest.raises(sw.Error, match="pick"):
        model(np.int32([[1], [-1]]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_a_shift_clamps_its_count(dtype):
    limits = np.iinfo(dtype)
    data = np.array([[limits.min], [100], [limits.max]], dtype)
    counts = np.array([-30, -1, 0, 3, limits.bits, 100]).astype(dtype)
    expected = data >> counts.clip(0, limits.bits - 1)
    assert_same(single("RightShift", "x", counts, data=data), expected)
