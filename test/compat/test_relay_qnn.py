"""`relay.qnn`, against results of TVM 0.19 for "llvm", and against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import stepwell as sw
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.relay import const
from stepwell.compat.tvm.relay.qnn import op as qnn

pytestmark = pytest.mark.host_only

A = np.int8([-128, -37, -5, -1, 0, 3, 70, 127])
B = np.int8([-128, 90, 7, -2, 1, -9, 70, 127])
TIES = np.int32([-1000, -10, -6, -2, 2, 6, 10, 1000])


def constants(*values):
    return [const(value) for value in values]


def codes(dtype, *shape):
    return np.random.default_rng(len(shape)).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize(
    ("make", "by_tvm"),
    [
        (
            lambda: qnn.quantize(
                const(np.float32([-99, -1.25, -0.25, 0.25, 0.75, 99])), *constants(0.5, 1)
            ),
            [-128, -2, 0, 2, 3, 127],
        ),
        (
            lambda: qnn.quantize(
                const(np.float32([116.5, 53.5]) * np.float32(0.30454975)), *constants(0.30454975, 0)
            ),
            [117, 54],
        ),
        (
            lambda: qnn.requantize(const(TIES), *constants(0.25, 0, 1.0, 1)),
            [-128, -1, 0, 1, 2, 3, 4, 127],
        ),
        (
            lambda: qnn.requantize(const(TIES), *constants(0.25, 0, 1.0, 1), rounding="TONEAREST"),
            [-128, -2, -1, 0, 2, 3, 4, 127],
        ),
        (
            lambda: qnn.requantize(
                const(TIES),
                *constants(0.25, 0, 1.0, 1),
                rounding="TONEAREST",
                compute_dtype="float32",
            ),
            [-128, -2, -1, 1, 2, 3, 4, 127],
        ),
        (
            lambda: qnn.requantize(
                const(TIES.reshape(2, 4)),
                *constants([0.3, 2.5], [1, -1], 0.4, 100),
                axis=0,
                out_dtype="uint8",
            ),
            [0, 92, 95, 98, 119, 144, 169, 255],
        ),
        (
            lambda: qnn.add(*constants(A, B, 0.3, 2, 0.25, -3, 0.5, 5)),
            [-128, 29, 6, 4, 6, 3, 83, 127],
        ),
        (
            lambda: qnn.subtract(*constants(A, B, 0.3, 2, 0.25, -3, 0.5, 5)),
            [-11, -65, -4, 2, 2, 9, 9, 15],
        ),
        (
            lambda: qnn.mul(*constants(A, B, 0.3, 2, 0.25, -3, 2.0, 5)),
            [127, -128, 2, 5, 5, 5, 127, 127],
        ),
        (
            lambda: qnn.concatenate(
                constants(A[:4], B[:4]),
                constants(0.5, 0.25),
                constants(5, -3),
                *constants(0.5, 5),
                0,
            ),
            [-128, -37, -5, -1, -57, 52, 10, 6],
        ),
        (
            lambda: qnn.leaky_relu(const(A), 0.1, *constants(0.3, 2, 0.5, 5)),
            [-3, 2, 4, 4, 4, 6, 46, 80],
        ),
        (
            lambda: qnn.avg_pool2d(
                *constants(A.reshape(1, 2, 4, 1), 0.3, 2, 0.5, 5),
                (2, 2),
                (1, 1),
                (0, 0, 0, 0),
                (1, 1),
            ),
            [-20, 8, 32],
        ),
        (
            lambda: qnn.tanh(*constants(A, 0.02, 2, 1 / 128, 0)),
            [-127, -84, -18, -8, -5, 3, 112, 126],
        ),
        (lambda: qnn.hardswish(*constants(A, 0.05, 2, 0.05, 0)), [0, -7, -3, -1, -1, 1, 68, 125]),
    ],
)
def test_rounding_and_saturation_are_relays(make, by_tvm):
    assert sw.evaluate(make(), {})["output0"].ravel().tolist() == by_tvm


def test_an_input_is_multiplied_by_the_reciprocal_of_the_scale():
    scale = np.float32(0.30454975)
    y = qnn.quantize(relay.var("x", shape=(2,)), *constants(scale, 0))
    assert sw.evaluate(y, {"x": np.float32([116.5, 53.5]) * scale})["output0"].tolist() == [116, 53]


@pytest.mark.parametrize("level", [0, 3])
def test_a_compiled_convolution_is_exact(level):
    data, kernel = codes("uint8", 1, 6, 6, 8), codes("int8", 3, 3, 8, 4)
    zeros, shifts = np.int32([0, -7, 3, 127]), np.array([9, 10, 11, 2])
    x, scales = relay.var("x", shape=data.shape, dtype="uint8"), np.float32(0.5**shifts)
    layouts = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    y = qnn.conv2d(x, *constants(kernel, 120, zeros, 1.0, scales), (3, 3), 4, padding=1, **layouts)
    y = qnn.requantize(y, *constants(scales, 0, 1.0, 3))
    padded = np.pad(data.astype(int) - 120, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))
    sums = np.einsum("nhwcrs,rsck->nhwk", windows, kernel - zeros)
    expected = (np.floor(sums * 0.5**shifts + 0.5) + 3).clip(-128, 127)
    assert_array_equal(sw.compile(y, opt_level=level)(data), expected)


@pytest.mark.parametrize("zero_point", [5, 300])
def test_products_take_off_the_zero_points(zero_point):
    a, b = codes("int8", 2, 3, 5), codes("uint8", 4, 5)
    expected = (a.astype(int) - zero_point) @ (b.astype(int) - 9).T
    dense = qnn.dense(*constants(a, b, zero_point, 9, 1.0, 1.0), units=4)
    batched = qnn.batch_matmul(*constants(a, np.stack([b, b]), zero_point, 9, 1.0, 1.0))
    for result in sw.evaluate([dense, batched], {}).values():
        assert_array_equal(result, expected)


def test_the_config_at_the_build_counts_and_a_scale_may_be_a_parameter():
    x, scale = relay.var("x", shape=(8,), dtype="int32"), relay.var("scale", shape=())
    module = tvm.IRModule.from_expr(qnn.requantize(x, scale, *constants(0, 1.0, 0)))
    with qnn.requantize_config(rounding="TONEAREST"):
        library = relay.build(module, "llvm", params={"scale": np.float32(0.25)})
    assert library.model(TIES).tolist() == [-128, -3, -2, -1, 1, 2, 3, 127]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: qnn.quantize(*constants(A, 1.0, 0)), "must be float32"),
        (lambda: qnn.dequantize(*constants(A, 0, 1.0)), "zero point must be an integer"),
        (lambda: qnn.requantize(*constants(A, 1.0, 0, 0.0, 0)), "not 0"),
        (lambda: qnn.requantize(*constants(A, 1.0, 0, 1.0, 0), rounding="UP"), "TONEAREST"),
        (lambda: qnn.add(*constants(A, TIES, 1.0, 0, 1.0, 0, 1.0, 0)), "one type"),
        (lambda: qnn.softmax, "qnn.dequantize"),
    ],
)
def test_a_mistake_is_named(make, said):
    with pytest.raises(sw.Error, match=said):
        make()
