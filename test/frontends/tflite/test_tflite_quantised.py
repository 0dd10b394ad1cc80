"""Quantised ops against LiteRT's reference kernels."""

import numpy as np
import pytest
from lite_files import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    codes,
    fixed,
    litert,
    result,
    single,
)

import stepwell as sw
from checking import random

IMAGE = 2, 9, 8, 6
WINDOW = {"padding": SAME, "strideH": 2, "strideW": 1}


def kind(dtype):
    """A zero point for the type, and how much finer its steps are than a byte's."""
    return {"int8": (-7, 1), "uint8": (121, 1), "int16": (0, 256)}[dtype]


def data(shape, dtype, scale=0.031, seed=0):
    zero, finer = kind(dtype)
    return codes(shape, dtype, scale / finer, zero, seed)


def output(dtype, scale):
    zero, finer = kind(dtype)
    return result(dtype, scale / finer, zero and zero + 11)


def layer(name, dtype, x_shape, w_shape, axis, by_channel=True, bias_type=None):
    """The data, the weight and the bias."""
    x, units = data(x_shape, dtype), w_shape[axis]
    if dtype == "uint8":
        weight = fixed(random(w_shape, "uint8", 1), 0.004, 130)
    else:
        scales = np.linspace(0.003, 0.005, units) if by_channel else 0.004
        weight = fixed(random(w_shape, "int8", 1).clip(-127), scales, axis=axis)
    bias = (random([units], seed=2) * 3000).astype(
        bias_type or ("int64" if dtype == "int16" else "int32")
    )
    return [x, weight, fixed(bias, np.float32(weight.scale) * np.float32(x.scale))]


def exact_files(dtype):
    x, y = data(IMAGE, dtype), data(IMAGE, dtype, 0.047, seed=1)
    same = result(dtype, x.scale, x.zero)
    pool = {"filterHeight": 3, "filterWidth": 2, **WINDOW}
    conv = layer("CONV_2D", dtype, IMAGE, (8, 3, 3, 6), 0)
    yield "conv", single("CONV_2D", conv, output(dtype, 0.09), "Conv2D", **WINDOW)
    relu = {"fusedActivationFunction": RELU6, "dilationWFactor": 2, **WINDOW}
    yield "conv relu6", single("CONV_2D", conv, output(dtype, 0.06), "Conv2D", **relu)
    depthwise = layer("", dtype, IMAGE, (1, 3, 3, 12), 3)
    options = {"depthMultiplier": 2, "fusedActivationFunction": RELU, **WINDOW}
    yield (
        "depthwise",
        single("DEPTHWISE_CONV_2D", depthwise, output(dtype, 0.03), "DepthwiseConv2D", **options),
    )
    x_, weight, bias = layer("", dtype, IMAGE, (5, 3, 4, 6), 0)
    operands = [[2, 18, 8, 5], weight, x_, bias]
    yield (
        "transposed",
        single("TRANSPOSE_CONV", operands, output(dtype, 0.05), "TransposeConv", **WINDOW),
    )
    for by_channel in False, True:
        dense = layer("", dtype, (60, 4, 6), (37, 24), 0, by_channel)
        yield (
            f"dense {by_channel}",
            single("FULLY_CONNECTED", dense, output(dtype, 0.05), "FullyConnected"),
        )
    if dtype != "uint8":
        yield (
            "matmul",
            single("BATCH_MATMUL", [x, y], output(dtype, 0.4), "BatchMatMul", adjY=True),
        )
    yield "add", single("ADD", [x, y], output(dtype, 0.06), "Add", potScaleInt16=False)
    twin = data(IMAGE[-1:], dtype, seed=2)
    yield "add ties", single("ADD", [x, twin], output(dtype, 0.062), "Add", potScaleInt16=False)
    clamped = {"fusedActivationFunction": RELU_N1_TO_1, "potScaleInt16": False}
    yield "sub", single("SUB", [x, y], output(dtype, 0.02), "Sub", **clamped)
    yield "mul", single("MUL", [x, y], output(dtype, 0.15), "Mul")
    yield "average", single("AVERAGE_POOL_2D", [x], same, "Pool2D", **pool)
    yield "max", single("MAX_POOL_2D", [x], same, "Pool2D", fusedActivationFunction=RELU, **pool)
    yield "mean", single("MEAN", [x, [1, 2]], output(dtype, 0.007), "Reducer")
    yield "sum", single("SUM", [x, [-1]], output(dtype, 0.1), "Reducer", keepDims=True)
    yield "leaky", single("LEAKY_RELU", [x], output(dtype, 0.021), "LeakyRelu", alpha=0.2)
    yield "relu", single("RELU", [x], output(dtype, 0.018))
    yield "relu6", single("RELU6", [x], output(dtype, 0.07))
    if dtype != "int16":
        yield "prelu", single("PRELU", [x, data((1, 1, 6), dtype, 0.004, 3)], output(dtype, 0.021))
    yield "requantise", single("QUANTIZE", [x], output("int8", 0.062))
    halves = np.arange(-300, 300, dtype="float32") / 4 / kind(dtype)[1]
    yield "quantise", single("QUANTIZE", [halves], output(dtype, 0.5))
    yield "dequantise", single("DEQUANTIZE", [x])
    yield "pad", single("PAD", [x, [[0, 0], [1, 2], [0, 1], [0, 3]]], same)
    yield "to batch", single("SPACE_TO_BATCH_ND", [x, [2, 2], [[1, 0], [0, 2]]], same)
    yield "less", single("LESS", [x, y], "bool") if dtype != "int16" else single("NEG", [halves])
    if dtype == "uint8":
        yield "concat", single("CONCATENATION", [x, y], same, "Concatenation", axis=3)


def cases(files):
    return [
        pytest.param(file, id=f"{name} {dtype}")
        for dtype in ("int8", "uint8", "int16")
        for name, file in files(dtype)
    ]


@pytest.mark.parametrize("file", cases(exact_files))
def test_the_definitions_round_as_the_reference_kernels_do(file):
    content = file.bytes()
    (got,), (right,) = sw.evaluate(content, file.feeds).values(), litert(content)(file.feeds)
    assert len(np.unique(right)) > 1
    np.testing.assert_array_equal(got, right, strict=True)
