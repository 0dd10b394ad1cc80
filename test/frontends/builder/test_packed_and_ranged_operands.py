"""Weights from `bitpack`, `reshape_like`'s ranges, and `sparse_add`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import stepwell as sw

rng = np.random.default_rng(0)


def value(expression):
    return sw.evaluate(expression, {})["output0"]


@pytest.mark.parametrize(("layout", "bit_axis"), [("OIHW", 0), ("HWIO", 2), ("HWIO", 4)])
def test_a_convolution_reads_a_packed_weight(layout, bit_axis):
    data, weight = rng.integers(0, 2, (1, 20, 3, 3)), rng.integers(0, 4, (5, 20, 3, 3))
    ordered = weight.transpose(["OIHW".index(letter) for letter in layout])
    packed = sw.nn.bitpack(ordered, 2, layout.index("I"), bit_axis, "uint8")
    y = sw.nn.bitserial_conv2d(data, packed, weight_bits=2, kernel_layout=layout)
    assert_array_equal(value(y).ravel(), (data * (2 * weight - 3)).sum(axis=(1, 2, 3)))


def test_a_dense_layer_reads_a_packed_weight():
    data, weight = rng.integers(0, 2, (2, 64)), rng.integers(0, 8, (5, 64))
    packed = sw.nn.bitpack(weight, 3, 1, 1)
    y = sw.nn.bitserial_dense(data, packed, weight_bits=3, unipolar=False)
    assert_array_equal(value(y), data @ weight.T)
    with pytest.raises(sw.Error, match="bits=2, pack_axis=1, bit_axis=1"):
        sw.nn.bitserial_dense(data, packed, weight_bits=2)


def test_reshape_like_changes_a_range_of_axes():
    x, like = sw.var("x", (2, 3, 4, 5)), sw.var("like", (7, 6, 2))
    assert sw.reshape_like(x, like, 1, -1, -2).shape == (2, 6, 2, 5)
    with pytest.raises(sw.Error, match="no axes from 1 to 5"):
        sw.reshape_like(x, like, 1, 5)


def test_sparse_add_has_empty_rows_and_repeated_columns():
    matrix = np.float32([1, 2, 4]), np.int32([1, 1, 0]), np.int32([0, 0, 2, 3, 3])
    y = sw.nn.sparse_add(np.ones((4, 2), np.float32), matrix)
    assert_array_equal(value(y), [[1, 1], [1, 4], [5, 1], [1, 1]])
    with pytest.raises(sw.Error, match="has 4 rows"):
        sw.nn.sparse_add(np.ones((3, 2), np.float32), matrix)
