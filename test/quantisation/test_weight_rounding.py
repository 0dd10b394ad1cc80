"""Rounding by the data's correlations, and the patches that those come from."""

import numpy as np
import pytest

from checking import random
from stepwell.quantisation.calibration import SPAN, Statistics
from stepwell.quantisation.layers import Layer, Site
from stepwell.quantisation.rounding import rounded
from stepwell.runtime.accuracy import Distance


def moments_of(layer, data):
    statistics = Statistics(Site("x", len(layer.kernel), (layer,)))
    for sample in data:
        statistics.add(sample, np.random.default_rng(0))
    return statistics.moments(layer)


@pytest.mark.parametrize("depth", [40, SPAN + 40])
def test_it_beats_the_nearest_codes_on_other_data(depth):
    """The data has few causes, and a mean."""
    data = (
        random((5, 500, 8)) @ random((8, depth), seed=1) + random((5, 500, depth), seed=2) / 4 + 3
    )
    layer, step = Layer(0, "", "Gemm", random((16, depth), seed=3), 0), np.float32(0.5)
    codes = rounded(layer.matrices, step, (-8, 7), moments_of(layer, data[:4]))[0]
    nearest = np.rint(layer.weight / step).clip(-8, 7)
    ours, plain = (np.linalg.norm(data[4] @ (c * step - layer.weight).T) for c in (codes, nearest))
    assert ours < plain / 2
    assert -8 <= codes.min() <= codes.max() <= 7


def test_patches_are_in_the_order_of_the_weights():
    """So the moments give the sum of a convolution's squared results."""
    data, weight = random((1, 4, 9)), random((6, 2, 3), seed=1)
    layer = Layer(0, "", "Conv", weight, 0, groups=2, dilations=(2,))
    padded = np.pad(data[0], [(0, 0), (2, 2)]).reshape(2, 2, 13)
    taps = np.stack([padded[..., tap : tap + 9] for tap in (0, 2, 4)], axis=2)
    results = np.einsum("goct,gctx->gox", weight.reshape(2, 3, 2, 3), taps)
    (sums,) = moments_of(layer, [data]).sums
    squares = np.einsum("goi,gij,goj->go", layer.matrices, sums, layer.matrices)
    np.testing.assert_allclose(squares, np.square(results).sum(axis=2), rtol=1e-4)


def test_the_error_is_over_all_samples_and_ignores_an_offset():
    expected, noise, distance = (
        random((3, 50)) + np.float32([[90], [100], [95]]),
        random(50),
        Distance(),
    )
    for row in expected:
        distance.add(np.append(row, -np.inf), np.append(row + noise, -np.inf))
    assert distance.error == pytest.approx(np.sqrt(np.mean(noise**2)) / expected.std(), rel=1e-4)
    distance.add(np.ones(2), np.array([1, np.nan]))
    assert distance.error == np.inf
