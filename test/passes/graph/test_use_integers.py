"""Graphs with quantisers give the codes that their formulas give in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwell as sw
from checking import assert_same, check, random, skip_unless_runnable
from stepwell.dialects.graph.quantisation import dequantise, quantise
from stepwell.passes.graph.codes import whole_rows

F = np.float32


def codes(x, scale, zero):
    ends = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + zero, ends.min, ends.max).astype(zero.dtype)


def reals(x, scale, zero):
    return (x.astype(F) - zero) * scale


@pytest.mark.parametrize("zero", [np.uint8(3), np.int8(-128), np.uint16(40001), np.int16(-1)])
def test_ties_go_to_even_before_the_zero_point_is_added(zero):
    x = np.concatenate([np.arange(-12, 12) / 4, [-np.inf, np.inf, -1e9, 1e9, 127.75]]).astype(F)
    y = quantise(sw.var("x", x.shape), F(0.5), zero)
    check(y, {"x": x}, codes(x, F(0.5), zero), opt_levels=[0, 3])


@given(st.integers(1, 255), st.integers(1, 40), st.floats(1e-9, 1e6), st.integers(0, 99))
def test_weights_are_recovered_from_their_values(most, depth, scale, seed):
    steps = np.random.default_rng(seed).integers(-most, most + 1, (5, depth))
    steps[0] = 0
    found, scales = whole_rows(steps.astype(F) * F(scale))
    common = np.maximum(np.gcd.reduce(steps, axis=1), 1)
    np.testing.assert_array_equal(found, steps // common[:, None])
    np.testing.assert_allclose(scales[1:][found[1:].any(1)], (common * scale)[steps.any(1)], 1e-6)


def test_weights_that_were_never_quantised_are_left():
    assert whole_rows(random((4, 50))) is None
    assert whole_rows(np.array([[1, np.inf]], F)) is None


def test_sums_round_as_their_formula_does_for_every_pair_of_codes():
    a, b = np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2)
    x, y, outputs, expected = sw.var("a", a.shape, "uint8"), sw.var("b", a.shape, "uint8"), [], []
    for p, q, r in F([[0.1, 0.1, 0.2], [0.246, 0.105, 0.0777], [0.3, 0.7, 0.1]]):
        left, right, zero = (p, np.uint8(131)), (q, np.uint8(0)), np.uint8(7)
        outputs.append(quantise(sw.nn.relu(dequantise(x, *left) + dequantise(y, *right)), r, zero))
        expected.append(codes(np.maximum(reals(a, *left) + reals(b, *right), 0), r, zero))
    check(outputs, {"a": a, "b": b}, expected, opt_levels=[3])


@pytest.mark.parametrize("depth", [64, 4096])
def test_16_bit_data_never_overflows(depth):
    x, w = random((2, depth), "uint16"), random((8, depth), "int8", 1)
    x[0], w[0] = 65535, 127
    data = dequantise(sw.var("x", x.shape, "uint16"), F(0.25), np.uint16(5))
    model = sw.compile(sw.nn.dense(data, dequantise(w, F(0.5), np.int8(0))))
    assert 'out_dtype = "int32"' in model.ir("graph")
    np.testing.assert_allclose(model(x), (x - 5.0) @ w.T / 8, 1e-6)


def block(x):
    """A mobile block, pooled and joined, with scales that leave no sum whole."""

    def layer(x, shape, zero, seed, **window):
        weight = dequantise(random(shape, "int8", seed), F(0.0011), np.int8(0))
        return rounded(sw.nn.conv2d(x, weight, **window) + random((shape[0], 1, 1)), 0.043, zero)

    def rounded(x, scale, zero):
        return dequantise(quantise(x, F(scale), np.uint8(zero)), F(scale), np.uint8(zero))

    x = rounded(x, 0.021, 119)
    y = layer(layer(x, (16, 16, 1, 1), 0, 1), (16, 1, 3, 3), 101, 2, padding=1, groups=16)
    pooled = [sw.nn.max_pool2d(v, 2, strides=2) for v in (x, rounded(x + y, 0.057, 99))]
    return quantise(sw.concatenate(pooled, axis=1), F(0.057), np.uint8(99))


@pytest.fixture(scope="module")
def block_on_host():
    x = random((1, 16, 4, 4))
    y = block(sw.var("x", x.shape))
    return y, x, sw.compile(y, opt_level=1)(x)


def test_integer_layers_stay_within_a_step_of_floats(block_on_host):
    y, x, result = block_on_host
    (reference,) = sw.evaluate(y, {"x": x}).values()
    assert np.abs(result.astype(int) - reference).max() <= 1
    assert np.mean(result == reference) > 0.98


@pytest.mark.parametrize("target", ["host", "rasp5", "armv7", "c"])
def test_every_target_gives_the_same_codes(block_on_host, target):
    skip_unless_runnable(target)
    y, x, result = block_on_host
    assert_same(sw.compile(y, target=target).run({"x": x}), result)
