"""A product whose rows and weights are both far larger than L2 goes by blocks of its sum."""

from dataclasses import replace

import numpy as np
import pytest

import stepwell as sw
from checking import random
from stepwell import targets

pytestmark = pytest.mark.host_only
SMALL_CACHE = replace(targets.host(), name="small", l1_bytes=2**12, l2_bytes=2**15)
DATA, WEIGHT = random((45, 1500)), random((150, 1500), seed=1)


def compiled(layer, **options):
    model = sw.compile(layer, target=SMALL_CACHE, specialize=False, **options)
    assert " by 512, " in model.ir("te")
    return model


def test_the_epilogue_follows_the_last_block_and_threads_change_no_bit():
    layer = sw.tanh(sw.nn.dense(sw.var("x", DATA.shape), WEIGHT) / 40.0)
    one, three = (compiled(layer, threads=count)(DATA) for count in (1, 3))
    np.testing.assert_allclose(one, np.tanh(np.float64(DATA) @ WEIGHT.T / 40), atol=1e-5)
    np.testing.assert_array_equal(one, three)


def test_one_row_alone_has_the_bits_that_it_has_among_others():
    model = compiled(sw.nn.dense(sw.var("x", ("n", 1500)), WEIGHT))
    whole = model(DATA)
    np.testing.assert_allclose(whole, np.float64(DATA) @ WEIGHT.T, atol=1e-3)
    for count in 0, 1, 2, 7:
        np.testing.assert_array_equal(model(DATA[:count]), whole[:count])


def test_a_convolution_of_bytes_is_exact():
    image, filters = random((1, 5, 6, 1536), "uint8"), random((3, 3, 1536, 20), "int8")
    options = {"data_layout": "NHWC", "kernel_layout": "HWIO", "out_dtype": "int32"}
    layer = sw.nn.conv2d(sw.var("x", image.shape, "uint8"), filters, padding=1, **options)
    padded = np.pad(np.int64(image), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    expected = np.einsum("nyxcrs,rsck->nyxk", windows, filters)
    np.testing.assert_array_equal(compiled(layer, opt_level=2)(image), expected)


def test_square_patches_of_an_input_are_not_transposed():
    image, filters = random((1, 3, 32, 48)), random((8, 3, 16, 16), seed=1)
    got = sw.compile(sw.nn.conv2d(sw.var("x", image.shape), filters, strides=16))(image)
    expected = np.einsum("ncyrxs,kcrs->nkyx", image.reshape(1, 3, 2, 16, 3, 16), filters)
    np.testing.assert_allclose(got, expected, atol=1e-3)
