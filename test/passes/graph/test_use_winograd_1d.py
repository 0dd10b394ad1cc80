"""Winograd's algorithm along one axis gives each result what its own window holds."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import stepwell as sw
from checking import random
from stepwell.dialects.graph.winograd_1d import SIZES, winograd_conv_1d, winograd_weight_1d

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


def direct(data, weight, dilation, pads):
    padded = np.pad(data.astype("float64"), [(0, 0), (0, 0), pads])
    windows = sliding_window_view(padded, (weight.shape[2] - 1) * dilation + 1, 2)
    return np.einsum("ncxr,kcr->nkx", windows[..., ::dilation], weight.astype("float64"))


def assert_as_direct(result, data, weight, dilation, pads):
    """Each error is measured against the terms of its own window, not against the tensor's."""
    exact = direct(data, weight, dilation, pads)
    bound = 1e-4 * direct(abs(data), abs(weight), dilation, pads)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(result[~finite], exact[~finite])
    assert np.all(abs(result - exact)[finite] <= bound[finite])


def by_tiles(shape, weight, size, dilation, pads):
    taps, gains = weight.T.copy(), abs(weight).max((0, 2))
    transformed = winograd_weight_1d(taps, size=size)
    x = sw.var("x", shape)
    return winograd_conv_1d(x, transformed, taps, gains, dilations=[dilation], pads=pads)


def with_outliers(channels, length):
    """Each signal has a kind of its own, at both ends and inside."""
    kinds = [np.nan, np.inf, -np.inf, -3.4e34, 1e19, -9999, 300, 30]
    data = random((len(kinds) + 2, channels, length))
    for signal, value in zip(data, kinds, strict=False):
        signal[0, 0] = signal[-1, -1] = signal[1, length // 2] = value
    data[-2, :, : length // 2] = 0
    data[-1, :, length // 2 :] *= 1e-6
    return data


@pytest.mark.parametrize(("size", "kernel"), [(n, k) for n in SIZES for k in range(2, n)])
def test_the_formula_of_every_tile(size, kernel):
    data, weight = with_outliers(8, 61), random((5, 8, kernel), seed=1)
    geometry = 1 + kernel % 3, (kernel // 2, 3)
    (result,) = sw.evaluate(by_tiles(data.shape, weight, size, *geometry), {"x": data}).values()
    assert_as_direct(result, data, weight, *geometry)


def test_an_outlier_stays_in_its_windows():
    data, weight, geometry = with_outliers(11, 83), random((16, 11, 3), seed=1), (3, (3, 8))
    model = sw.compile(by_tiles(data.shape, weight, 6, *geometry))
    assert_as_direct(model(data), data, weight, *geometry)


@pytest.mark.host_only
def test_the_direct_formula_is_not_taken_for_a_sparse_product():
    y = by_tiles((1, 8, 64), random((8, 8, 3)), 6, 1, (1, 1))
    assert "sparse" not in sw.compile(y).ir("te")


@pytest.mark.host_only
def test_an_open_length_runs_in_bands_on_any_number_of_threads():
    weight, geometry = random((32, 32, 7), seed=1), (6, (18, 18))
    x = sw.transpose(sw.var("x", ("n", "t", 32)), (0, 2, 1))
    y = sw.transpose(sw.nn.conv1d(x, weight, dilation=6, padding=18), (0, 2, 1))
    one, three = (
        sw.compile(y, typical={"x": (1, 30_000, 32)}, specialize=False, threads=threads)
        for threads in (1, 3)
    )
    assert re.search(r'"contraction.* at 2>', one.ir("te"))
    for length in 1, 7, 23, 24, 25, 1001:
        data = random((2, length, 32))
        data[1, length // 2, 3] = 1e9
        assert_as_direct(one(data).swapaxes(1, 2), data.swapaxes(1, 2), weight, *geometry)
        np.testing.assert_array_equal(one(data), three(data))
