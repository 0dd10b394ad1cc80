"""Ops that ONNX has dropped, and batch norms that were left in training mode."""

import numpy as np
import pytest
from onnx_graphs import agrees, evaluate, ints

import stepwell as sw
from checking import random

X = random((2, 3, 6, 7)) + 3


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [], {"scale": 0.5}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.25}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": -0.5}),
        ("ThresholdedRelu", [], {"alpha": 3.0}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [], {"border": [1, 2, 3, 0]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [3, 4]}),
        ("DynamicSlice", [ints(1, -4), ints(99, -1), ints(1, 3)], {}),
        *(
            ("MeanVarianceNormalization", [], {"across_channels": a, "normalize_variance": n})
            for a in (0, 1)
            for n in (0, 1)
        ),
    ],
)
def test_retired_ops(op, operands, attributes):
    agrees(op, 7, X, *operands, **attributes)


def test_fills():
    (filled,) = evaluate("ConstantFill", 7, X, value=2.0, extra_shape=[2], dtype=6)
    np.testing.assert_array_equal(filled, np.full((*X.shape, 2), 2, np.int32), strict=True)
    (given,) = evaluate("GivenTensorFill", 7, ints(2, 1), values=[1.0, 2.0], input_as_shape=1)
    np.testing.assert_array_equal(given, np.float32([[1], [2]]), strict=True)


def test_a_crop_stays_inside():
    with pytest.raises(sw.Error, match=r'"node".*not inside'):
        evaluate("Crop", 7, X, border=[1, 2, 0, 0], scale=[5, 4])


@pytest.mark.parametrize(
    ("opset", "options"), [(15, {"training_mode": 1, "outputs": 3}), (9, {"outputs": 5})]
)
@pytest.mark.parametrize("data", [X, X[:, :, 0, 0] * [[1], [2]]])
def test_batch_norm_in_training(opset, options, data):
    statistics = abs(random((4, 3), seed=1))
    agrees("BatchNormalization", opset, np.float32(data), *statistics, momentum=0.75, **options)
