"""Low-bit layers are found by their values, and give what the float graph gives.

Scales are powers of two wherever the float graph is the reference, so that its sums are exact.
"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import stepwell as sw
from checking import assert_same, random, skip_unless_runnable
from stepwell.dialects.graph import quantisation
from stepwell.targets import intrinsics

KINDS = {
    "bipolar": [-1, 1],
    "binary": [0, 1],
    "ternary": [-1, 0, 1],
    "unsigned": [0, 1, 2, 3],
    "signed": [-2, -1, 0, 1],
    "narrow": range(-3, 4),
    "shifted": range(-1, 5),
}


def quantised(x, kind, scale=1.0):
    if kind == "bipolar":
        return sw.where(x >= 0, sw.const(scale), sw.const(-scale))
    return sw.rint(sw.clip(x / scale, min(KINDS[kind]), max(KINDS[kind]))) * scale


def weights(kind, *shape, seed=0):
    generator = np.random.default_rng(seed)
    scales = 2.0 ** generator.integers(-2, 1, (shape[0], *[1] * (len(shape) - 1)))
    return np.float32(generator.choice(list(KINDS[kind]), shape) * scales)


def normalised(x, spread, axis=1):
    """With scales of both signs, and one of zero."""
    gamma, beta, mean, deviation = random((4, x.shape[axis]), seed=3)
    gamma[0], variance = 0, np.float32(spread**2) * (1 + deviation**2)
    result = sw.nn.batch_norm(x, gamma, beta, mean, variance, axis=axis)
    return result[0] if isinstance(result, tuple) else result


def same_as_floats(y, data, target="host"):
    """Gives the graph after its passes."""
    skip_unless_runnable(target)
    model = sw.compile(y, target=target)
    assert_same(model.run({"x": data}), sw.evaluate(y, {"x": data}), rtol=0, atol=0)
    return model.ir("graph")


def network(activations, weight_kind, channels=64):
    x = quantised(sw.var("x", (2, channels, 6, 6)), activations, 0.5)
    x = sw.nn.conv2d(x, weights(weight_kind, 64, channels, 3, 3), padding=1)
    x = sw.nn.max_pool2d(quantised(normalised(x, 8), activations), 2, 2)
    return sw.nn.dense(sw.nn.batch_flatten(x), weights(weight_kind, 32, 576, seed=1))


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    ("activations", "weight_kind"),
    [("bipolar", "bipolar"), ("unsigned", "ternary"), ("signed", "binary")],
)
def test_a_network_stays_in_codes(activations, weight_kind):
    text = same_as_floats(network(activations, weight_kind), random((2, 64, 6, 6)))
    assert "batch_norm" not in text
    assert text.count("graph.bit_plane_conv") == text.count("graph.threshold") == 2
    assert ("graph.or_pool" in text) == (activations == "bipolar")


@pytest.mark.parametrize("target", ["rasp4b", "aarch64", "c"])
def test_ternary_weights_on_other_targets(target):
    y = sw.nn.dense(quantised(sw.var("x", (3, 512)), "bipolar"), weights("ternary", 21, 512))
    assert '"ternary"' in same_as_floats(y, random((3, 512)), target)


@pytest.fixture
def always(monkeypatch):
    """Bit planes at any cost."""
    monkeypatch.setattr("stepwell.schedules.analysis.cost.multiplying_layer", lambda *_: 1e30)


@pytest.mark.usefixtures("always")
@settings(max_examples=8, phases=[Phase.generate])
@given(
    kinds=st.tuples(*[st.sampled_from(list(KINDS))] * 2),
    sizes=st.tuples(st.integers(1, 70), st.integers(1, 40)),
    rank=st.integers(1, 3),
    window=st.tuples(st.integers(1, 2), st.integers(0, 3), st.integers(1, 2)),
)
def test_padding_adds_zero_whatever_code_zero_means(kinds, sizes, rank, window):
    (channels, outputs), convolve = sizes, getattr(sw.nn, f"conv{rank}d")
    shape, kernel = (1, channels, *[5, 4, 3][:rank]), [3, 2, 1][:rank]
    x = quantised(sw.var("x", shape), kinds[0], 0.25)
    y = convolve(x, weights(kinds[1], outputs, channels, *kernel), *window)
    assert "graph.bit_plane_conv" in same_as_floats(y, random(shape))


@pytest.mark.usefixtures("always")
def test_the_masked_avx512_intrinsic_in_plain_vectors(monkeypatch):
    wide = intrinsics.lookup("vpopcnt_masked_32")
    wide = replace(wide, available=lambda target: True, cost=0.1)
    monkeypatch.setitem(intrinsics.INTRINSICS, wide.name, wide)
    monkeypatch.setitem(intrinsics.popcount.METHODS, "ternary", [wide])
    assert '"ternary"' in same_as_floats(network("signed", "ternary", 40), random((2, 40, 6, 6)))


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("kind", ["bipolar", "narrow"])
def test_thresholds_agree_with_the_formula_at_each_step(kind):
    """The inputs are the floats on both sides of every step, and the ends of the range."""
    x = sw.var("x", (1500, 8))
    codes = quantised(normalised(x, 3), kind, 0.5)
    data = np.sort(random((300, 8)) * 30, axis=0)
    half = sw.compile(codes, opt_level=0)
    low, high = data[:-1], data[1:]
    padded = lambda a: np.resize(a, (1500, 8))  # noqa: E731
    for _ in range(32):
        middle = (low + high) / 2
        is_low = half(padded(middle))[:299] == half(padded(low))[:299]
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    ends = np.float32([[-1e30], [1e30], [0], [-0.0]]).repeat(8, axis=1)
    y = sw.nn.dense(codes, np.eye(8, dtype=np.float32))
    text = same_as_floats(y, padded(np.concatenate([low, high, ends])))
    assert "graph.threshold" in text


@pytest.mark.usefixtures("always")
def test_a_residual_between_the_batch_norm_and_the_quantiser():
    x = quantised(sw.var("x", (1, 32, 5, 5)), "unsigned", 0.5)
    mapped = sw.nn.conv2d(x, weights("ternary", 32, 32, 3, 3), padding=1)
    joined = quantised(sw.nn.relu(normalised(mapped, 8) + x), "unsigned")
    y = sw.nn.conv2d(joined, weights("bipolar", 8, 32, 1, 1))
    assert same_as_floats(y, random((1, 32, 5, 5))).count("graph.bit_plane_conv") == 2


@pytest.mark.usefixtures("always")
def test_a_step_that_is_not_monotonic_keeps_its_formula():
    x = quantised(abs(sw.var("x", (4, 16))) - 1, "bipolar")
    text = same_as_floats(x @ weights("ternary", 8, 16).T, random((4, 16)) * 2)
    assert "graph.abs" in text and "graph.bit_plane_conv" in text


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    "quantiser",
    [sw.sign, lambda x: sw.round(sw.clip(x, -2, 1)), lambda x: sw.clip(sw.floor(x), 0, 3) - 1],
)
def test_quantisers_need_no_pattern(quantiser):
    y = sw.nn.dense(quantiser(sw.var("x", (4, 16))), weights("bipolar", 8, 16))
    assert "graph.bit_plane_conv" in same_as_floats(y, random((4, 16)) * 2)


def clipped_codes(high):
    scale, zero = np.float32(0.25), np.int8(0)
    codes = sw.clip(quantisation.quantise(sw.var("x", (16, 256)), scale, zero), 0, high)
    return sw.nn.dense(quantisation.dequantise(codes, scale, zero), weights("ternary", 64, 256))


@pytest.mark.parametrize(("high", "is_serial"), [(1, True), (127, False)])
def test_a_clip_between_quantisers_shows_the_bit_width(high, is_serial):
    same_as_floats(clipped_codes(high), random((16, 256)))
    text = sw.compile(clipped_codes(high), target="rasp5").ir("graph")
    assert ("graph.bit_plane_conv" in text) == is_serial


def test_many_bits_take_8_bit_products():
    x = sw.rint(sw.clip(sw.var("x", (16, 64)) * 16, -32, 31))
    y = sw.nn.dense(x, np.float32(random((32, 64), "int8")))
    same_as_floats(y, random((16, 64)))
    text = sw.compile(y, target="cascadelake").ir("graph")
    assert 'out_dtype = "int32"' in text and "bit_plane_conv" not in text


def test_layers_that_are_not_low_bit_stay():
    x = sw.var("x", (4, 256))
    for y in (
        sw.nn.dense(sw.clip(x, 0, 3), weights("bipolar", 64, 256)),
        sw.nn.dense(quantised(x, "bipolar"), random((64, 256))),
    ):
        assert "int32" not in sw.compile(y).ir("graph")


def test_the_profile_names_the_strategy():
    model = sw.compile(network("bipolar", "bipolar"))
    assert "bit-serial" in str(model.profile({"x": random((2, 64, 6, 6))}))
