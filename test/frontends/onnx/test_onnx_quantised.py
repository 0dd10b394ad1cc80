"""Quantised ops give what onnxruntime gives."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import agrees, evaluate, floats, parse, single

import stepwell as sw
from checking import check, random

F, U, S = np.float32, np.uint8, np.int8
MICROSOFT = {"domain": "com.microsoft"}
X, Y = random((2, 4, 5, 6), "uint8"), random((2, 4, 5, 6), "uint8", 1)
# Weights have seven bits, since onnxruntime saturates sums of larger products on some CPUs.
A, B = random((3, 40), "uint8"), random((40, 5), "int8", 1) // 2
IN, OTHER, OUT = (F(0.0213), U(117)), (F(0.0371), U(9)), (F(0.0457), U(101))
COLUMNS = floats(0.011, 0.02, 0.003, 0.007, 0.013), np.array([0, 1, -2, 3, -128], S)


def scales(*shape):
    return np.abs(random(shape, seed=2)) / 20 + F(0.01)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [((), {}), ((7,), {"axis": -1}), ((3,), {"axis": 0}), ((3, 2), {"block_size": 4})],
)
def test_quantisers(dtype, shape, options):
    parameters = scales(*shape), random(shape, dtype, 3)
    agrees("QuantizeLinear", 21, random((3, 7)) * 5, *parameters, **options)
    agrees("DequantizeLinear", 21, random((3, 7), dtype), *parameters, **options)


def test_the_codes_type_without_a_zero_point():
    agrees("QuantizeLinear", 13, floats(-1, 0.26, 99), F(0.1))
    agrees("QuantizeLinear", 21, floats(-99, 0.26), F(0.1), output_dtype=TensorProto.INT8)


def test_codes_of_four_bits():
    text = """g (float[3] x) => (float[3] y) <float s = {0.5}> {
        q = QuantizeLinear <output_dtype = 22> (x, s)
        y = DequantizeLinear(q, s) }"""
    check(parse(text, 21), {"x": floats(-9, 1.2, 9)}, floats(-4, 1, 3.5), opt_levels=[3])


@pytest.mark.parametrize("version", [11, 13])
def test_softmax_by_the_opset_that_it_came_from(version):
    model, feeds = single("QLinearSoftmax", 13, X, *IN, F(1 / 256), U(0), axis=2, **MICROSOFT)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", version))
    check(model, feeds, opt_levels=[])


@pytest.mark.parametrize("x", [random((4, 9)), floats(1, 2.5), floats(-3, -1), floats(0, 0)])
def test_dynamic_quantisation(x):
    agrees("DynamicQuantizeLinear", 11, x, outputs=3)


def test_integer_products():
    agrees("MatMulInteger", 13, A, B, U(250), COLUMNS[1])
    agrees("MatMulInteger", 13, A[0], B)
    agrees("QLinearMatMul", 13, A, *IN, B, *COLUMNS, F(0.71), U(128))
    window = {"pads": [1, 0, 2, 1], "strides": [2, 1], "group": 2}
    weight, bias = random((6, 2, 3, 3), "int8") // 2, np.arange(6, dtype=np.int32) * 999
    agrees("ConvInteger", 13, X, weight.view(U), U(200), U(3), **window)
    parameters = scales(6), np.zeros(6, S), F(0.71), U(128)
    agrees("QLinearConv", 13, X, *IN, weight, *parameters, bias, **window)


def test_a_zero_point_for_each_row():
    zeros = np.array([0, 100, 255], U)
    (sums,) = evaluate("MatMulInteger", 13, A, B, zeros)
    np.testing.assert_array_equal(sums, (A.astype(int) - zeros[:, None]) @ B)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("QLinearAdd", (X, *IN, Y[0], *OTHER, *OUT), {}),
        ("QLinearMul", (X, *IN, Y, *OTHER, *OUT), {}),
        ("QLinearSigmoid", (X, *IN, F(1 / 256), U(0)), {}),
        ("QLinearLeakyRelu", (X, *IN, *OUT), {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", (X, *IN, *OUT), {"channels_last": 1}),
        ("QLinearAveragePool", (X, *IN, *OUT), {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}),
        ("QLinearConcat", (*OUT, X, *IN, Y, *OUT), {"axis": 1}),
        ("QLinearWhere", (X > 99, X, *IN, Y, *OTHER, *OUT), {}),
        ("QGemm", (A, *IN, B.T, *COLUMNS, np.arange(5, dtype=np.int32)), {"transB": 1}),
        ("QGemm", (A.T, *IN, B, *COLUMNS, None, F(0.7), U(99)), {"transA": 1, "alpha": 0.5}),
        ("MatMulIntegerToFloat", (A, B, IN[0], COLUMNS[0], IN[1], COLUMNS[1], scales(5)), {}),
        ("DynamicQuantizeMatMul", (random((2, 3, 40)), B, *COLUMNS), {}),
    ],
)
def test_onnxruntimes_own_ops(op, operands, attributes):
    agrees(op, 13, *operands, **attributes, **MICROSOFT)


@pytest.mark.parametrize("padding", [{"pads": [1] * 4}, {"auto_pad": "VALID"}])
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_pools_on_codes(padding, ceil_mode):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": ceil_mode, **padding}
    for codes in X, X.view(S):
        agrees("NhwcMaxPool", 13, codes, **window, **MICROSOFT)
    for counted, last in itertools.product((0, 1), repeat=2):
        options = {"count_include_pad": counted, "channels_last": last}
        agrees("QLinearAveragePool", 13, X, *IN, *OUT, **window, **options, **MICROSOFT)


@pytest.mark.parametrize("zero_points", [[], [random((5, 2), "uint8", 4)], [scales(5, 3) * 99]])
def test_weights_of_four_bits_in_blocks(zero_points):
    operands = random((2, 40)), random((5, 3, 8), "uint8"), scales(5, 3), *zero_points
    agrees("MatMulNBits", 13, *operands, K=40, N=5, block_size=16, **MICROSOFT)


@pytest.mark.parametrize(
    ("op", "operands", "options", "message"),
    [
        ("QuantizeLinear", (random((2, 3)), scales(4)), {}, "axis 1 has 3 elements"),
        ("DequantizeLinear", (A, scales(3, 9)), {"block_size": 4}, r"shape \(3, 10\)"),
        ("QuantizeLinear", (floats(1), F(1)), {"output_dtype": 14}, "complex64"),
        ("MatMulInteger", (A, B, S(1)), {}, "one type"),
        ("QLinearAdd", (X, None, U(0), Y, *OTHER, *OUT), MICROSOFT, "missing"),
    ],
)
def test_what_does_not_fit_is_named(op, operands, options, message):
    with pytest.raises(sw.Error, match=message):
        sw.evaluate(*single(op, 21, *operands, **options))
