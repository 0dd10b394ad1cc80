"""FINN's streamlined layers and the channels-last ones, against their definitions in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper
from onnx_graphs import evaluate, floats, parse, single

import stepwell as sw
from checking import assert_same, check, onnxruntime_results, random

GENERAL, LAST = "qonnx.custom_op.general", "qonnx.custom_op.channels_last"


def whole(low, high, *shape, seed=0):
    return np.float32(np.random.default_rng(seed).integers(low, high, shape, endpoint=True))


def reached(x, thresholds, axis=-1):
    counts = (np.moveaxis(x, axis, -1)[..., None] >= thresholds).sum(-1)
    return np.float32(np.moveaxis(counts, -1, axis))


def columns(x, kernel, stride=1, dilation=1, pads=(0, 0, 0, 0), fill=0):
    x = np.pad(x, [(0, 0), pads[::2], pads[1::2], (0, 0)], constant_values=fill)
    spans = [(taps - 1) * dilation + 1 for taps in kernel]
    view = sliding_window_view(x, spans, (1, 2))[:, ::stride, ::stride, :, ::dilation, ::dilation]
    return np.moveaxis(view, 3, -1).reshape(*view.shape[:3], -1)


def pooled(x):
    return columns(x, (2, 2), 2).reshape(len(x), x.shape[1] // 2, -1, 4, x.shape[3]).max(3)


def network(text, **arrays):
    text = text.replace("G.", f"{GENERAL}.").replace("L.", f"{LAST}.")
    model = parse(text, 13, f', "{GENERAL}": 1, "{LAST}": 1')
    model.graph.initializer.extend(map(numpy_helper.from_array, arrays.values(), arrays))
    return model


@pytest.fixture
def always(monkeypatch):
    """Bit planes at any cost."""
    monkeypatch.setattr("stepwell.schedules.analysis.cost.multiplying_layer", lambda *_: 1e30)


@pytest.mark.parametrize(
    ("shape", "layout", "axis"),
    [
        ((2, 5, 3, 4), "", 1),
        ((2, 3, 4, 5), "NHWC", 3),
        ((2, 3, 5), "", 2),
        ((2, 5, 3), "", 1),
        ((2, 5, 5), "NCW", 1),
        ((4, 5), "NHWC", 1),
    ],
)
@pytest.mark.parametrize(("rows", "count", "fed"), [(5, 3, 1), (1, 16, 1), (5, 255, 1), (5, 4, 2)])
def test_thresholds_in_any_order(shape, layout, axis, rows, count, fed):
    x, thresholds = whole(-20, 20, *shape), whole(-20, 20, rows, count, seed=1)
    x.flat[:3], thresholds[0, 0] = (np.nan, np.inf, -np.inf), np.nan
    options = {"data_layout": layout, "out_scale": 2.0, "out_bias": -3.0, "out_dtype": "INT8"}
    model, feeds = single("MultiThreshold", 13, x, thresholds, fed=fed, domain=GENERAL, **options)
    levels = [3] * (layout == "NHWC" and count == 255)
    check(model, feeds, reached(x, thresholds, axis) * 2 - 3, opt_levels=levels)


def test_thresholds_for_other_channels_are_named():
    with pytest.raises(sw.Error, match=r'"node".*3 channels, but 4'):
        evaluate("MultiThreshold", 13, random((2, 3)), random((4, 1)), domain=GENERAL)


@pytest.mark.parametrize("fill", [0, -1])
def test_im2col(fill):
    x, pads = random((2, 7, 8, 3)), [1, 0, 2, 1]
    window = {"kernel_size": [3, 2], "stride": [2, 2], "dilations": [2, 2], "pad_amount": pads}
    model, feeds = single("Im2Col", 13, x, pad_value=fill, domain=GENERAL, **window)
    check(model, feeds, columns(x, (3, 2), 2, 2, pads, fill), opt_levels=[3])
    (old,) = evaluate("Im2Col", 13, x, kernel_size=2, stride=1, pad_amount=1, domain="finn")
    np.testing.assert_array_equal(old, columns(x, (2, 2), pads=[1] * 4))


def test_a_depthwise_product_is_a_depthwise_convolution():
    x, weight = random((1, 5, 5, 8)), np.float32(random((9, 1, 8)) * np.eye(8)).reshape(72, 8)
    model = network(
        """g (float[1, 5, 5, 8] x) => (float[1, 3, 3, 8] y) {
            c = G.Im2Col<kernel_size=[3, 3], stride=[1, 1], depthwise=1>(x)
            y = MatMul(c, w)
        }""",
        w=weight,
    )
    compiled = sw.compile(model)
    assert_same(compiled.run({"x": x}), columns(x, (3, 3)) @ weight)
    assert "groups = 8" in compiled.ir("graph")


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("fill", [0, 1])
def test_a_streamlined_network_stays_in_codes(fill):
    x, t0 = whole(-9, 9, 2, 32, 6, 6), whole(-5, 5, 32, 3)
    w1, t1 = whole(-1, 1, 288, 32), whole(-9, 9, 32, 1)
    w2, t2, w3 = whole(0, 1, 128, 32), whole(60, 68, 32, 1), whole(-1, 1, 128, 8)
    model = network(
        f"""g (float[n, 32, 6, 6] x) => (float[n, 8] y) {{
            a = G.MultiThreshold<out_bias=-2.0>(x, t0)
            b = Transpose<perm=[0, 2, 3, 1]>(a)
            c = G.Im2Col<kernel_size=[3, 3], stride=[1, 1], pad_amount=[1, 1, 1, 1],
                         pad_value={fill}>(b)
            d = MatMul(c, w1)
            e = G.MultiThreshold<data_layout="NHWC">(d, t1)
            f = G.MaxPoolNHWC<kernel_shape=[2, 2], strides=[2, 2]>(e)
            h = G.Im2Col<kernel_size=[2, 2], stride=[1, 1]>(f)
            i = G.XnorPopcountMatMul(h, w2)
            j = G.MultiThreshold<data_layout="NHWC", out_scale=2.0, out_bias=-1.0>(i, t2)
            k = G.DebugMarker<export_debug_name="k">(j)
            l = Flatten(k)
            y = MatMul(l, w3)
        }}""",
        t0=t0,
        w1=w1,
        t1=t1,
        w2=w2,
        t2=t2,
        w3=w3,
    )
    first = columns(reached(np.moveaxis(x, 1, -1), t0) - 2, (3, 3), pads=[1] * 4, fill=fill) @ w1
    agreeing = (columns(pooled(reached(first, t1)), (2, 2))[..., None] == w2).sum(-2)
    compiled = sw.compile(model)
    assert_same(compiled.run({"x": x}), (reached(agreeing, t2) * 2 - 1).reshape(2, -1) @ w3, 0, 0)
    text = compiled.ir("graph")
    assert text.count("graph.bit_plane_conv(") == 3 and "graph.or_pool(" in text
    assert "graph.patches" not in text and text.count("graph.cast(") == 1


@pytest.mark.usefixtures("always")
def test_a_channels_last_network_stays_in_codes():
    x, w1, w2 = random((1, 6, 6, 32)), whole(-1, 1, 32, 3, 3, 32), whole(-1, 1, 8, 1, 1, 32)
    gamma, mean = floats(*[0.25, -0.125] * 16), whole(-3, 3, 32) + 0.25
    model = network(
        """g (float[1, 6, 6, 32] x) => (float[1, 2, 2, 8] y)
        <float one = {1}, float zero = {0}, float two = {2}> {
            a = G.BipolarQuant(x, one)
            b = L.Conv<kernel_shape=[3, 3]>(a, w1)
            c = L.BatchNormalization<epsilon=0.0>(b, gamma, zeros, mean, ones)
            d = G.Quant<signed=0>(c, one, zero, two)
            e = L.MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(d)
            y = L.Conv(e, w2)
        }""",
        w1=w1,
        w2=w2,
        gamma=gamma,
        mean=mean,
        zeros=np.zeros(32, "f"),
        ones=np.ones(32, "f"),
    )
    sums = columns(np.where(x >= 0, 1, -1), (3, 3)) @ w1.reshape(32, -1).T
    expected = pooled(np.rint((sums - mean) * gamma).clip(0, 3)) @ w2.reshape(8, -1).T
    compiled = sw.compile(model)
    assert_same(compiled.run({"x": x}), np.float32(expected), 0, 0)
    text = compiled.ir("graph")
    assert text.count("graph.bit_plane_conv(") == 2 and text.count("graph.transpose(") == 2


def test_channels_last_in_one_dimension():
    x, weight, bias = random((2, 4, 9)), random((6, 2, 3), seed=1), random(6)
    window = {"group": 2, "pads": [1, 2], "strides": [2]}
    (expected,) = onnxruntime_results(*single("Conv", 13, x, weight, bias, **window)).values()
    (y,) = evaluate(
        "Conv", 13, x.swapaxes(1, 2), weight.swapaxes(1, 2), bias, domain=LAST, **window
    )
    np.testing.assert_allclose(y.swapaxes(1, 2), expected, atol=1e-5)


@pytest.mark.usefixtures("always")
def test_a_truncated_mean_has_few_bits():
    x, thresholds, weight = whole(-9, 9, 1, 7, 7, 32), whole(-9, 9, 1, 15), whole(-1, 1, 32, 8)
    model = network(
        """g (float[1, 7, 7, 32] x) => (float[1, 1, 1, 8] y) {
            a = G.MultiThreshold<out_bias=-8.0>(x, t)
            b = G.QuantAvgPool2d<kernel=7, stride=1, ibits=4, obits=3, data_layout="NHWC">(a)
            y = MatMul(b, w)
        }""",
        t=thresholds,
        w=weight,
    )
    sums = (reached(x, thresholds) - 8).sum((1, 2), keepdims=True)
    compiled = sw.compile(model)
    assert_same(compiled.run({"x": x}), sums // 2**7 @ weight, 0, 0)
    assert "graph.bit_plane_conv(" in compiled.ir("graph")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 0.5, 1, -2, 4, 6, -6]),
        ({"rounding_mode": "FLOOR"}, [0, 0, 1, -3, 3, 6, -6]),
        ({"saturation": 0, "has_inf": 1}, [0, 0.5, 1, -2, 4, np.inf, -np.inf]),
        ({"saturation": 0, "has_nan": 1}, [0, 0.5, 1, -2, 4, np.nan, np.nan]),
    ],
)
def test_floats_of_two_exponent_bits_and_one_more(options, expected):
    x, form = floats(0.25, 0.3, 1.25, -2.5, 3.5, 9, -99), floats(2, 1, 1, 448)
    (y,) = evaluate("FloatQuant", 13, x * 4, np.float32(4), *form, domain=GENERAL, **options)
    np.testing.assert_array_equal(y, floats(*expected) * 4)
