"""The error of a float sum does not grow with its length."""

import numpy as np
import pytest

import stepwell as sw
from checking import check, random
from stepwell.dialects.graph import contractions, normalisation, pooling, reductions

LONG = 1 << 20


def offset(shape):
    """Terms of one sign, for which a single chain of additions is at its worst."""
    return random(shape) * 0.1 + np.float32(7.3)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((LONG + 13,), [0]),
        ((3, 1000, 1031), [1, 2]),
        ((LONG // 4, 5), [0]),
        ((701, 3, 701), [0, 2]),
    ],
)
def test_sums_along_any_axes(shape, axes):
    data = offset(shape)
    y = reductions.sum_(sw.var("x", shape), axes=axes)
    check(y, {"x": data}, np.float32(data.sum(tuple(axes), "float64")), rtol=1e-6, atol=0)


@pytest.mark.parametrize("target", ["host", "rasp5", "c"])
def test_instance_norm_over_a_megapixel(target):
    data = offset((1, 2, 1024, 1024))
    wide = data.astype("float64")
    mean, variance = wide.mean((2, 3), keepdims=True), wide.var((2, 3), keepdims=True)
    expected = np.float32((wide - mean) / np.sqrt(variance + 1e-5))
    y = normalisation.standardise(sw.var("x", data.shape), axes=[2, 3])
    check(y, {"x": data}, expected, opt_levels=[3], targets=[target], atol=2e-5)


def test_a_pool_over_a_megapixel():
    data = offset((1, 3, 1024, 1024))
    y = pooling.avg_pool(sw.var("x", data.shape), kernel=[1024, 1024])
    expected = np.float32(data.mean((2, 3), "float64", keepdims=True))
    check(y, {"x": data}, expected, opt_levels=[0, 3], rtol=1e-6, atol=0)


@pytest.mark.parametrize("rows", [1, 7])
def test_a_deep_product(rows):
    a, b = offset((rows, 100_003)), offset((100_003, 19))
    y = contractions.matmul(sw.var("x", a.shape), b)
    expected = np.float32(a.astype("float64") @ b)
    check(y, {"x": a}, expected, opt_levels=[0, 3], rtol=2e-6, atol=0)


def test_threads_change_no_bit():
    data = offset((4, LONG // 4))
    y = reductions.sum_(sw.var("x", data.shape), axes=[1])
    one, three = (sw.compile(y, threads=threads)(data) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("width", [3, 768, 1000])
def test_a_constant_row_is_normalised_to_zero(width):
    data = np.float32([[0.1], [1234.567], [-1e7 / 3]]).repeat(width, 1)
    y = normalisation.standardise(sw.var("x", data.shape), axes=[1], epsilon=1e-12)
    check(y, {"x": data}, np.zeros_like(data), rtol=0, atol=0)


def test_an_integer_mean_of_nothing_is_zero():
    y = reductions.mean(sw.var("x", (2, 0), "int32"), axes=[1])
    check(y, {"x": np.zeros((2, 0), "int32")}, np.zeros(2, "int32"))
