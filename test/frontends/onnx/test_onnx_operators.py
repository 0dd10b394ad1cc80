"""Each op means what it did in its opset, as onnxruntime or a NumPy formula tells."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_graphs import agrees, evaluate, floats, ints, single

import stepwell as sw
from checking import check, random
from stepwell.frontends.onnx import registry
from stepwell.frontends.onnx.converters import functions

X = random((2, 3, 4))
IMAGE = random((2, 4, 5, 6))
EXTREMES = floats(-1e4, -90, -20, -1.5, -1e-6, 0, 1e-6, 0.3, 2, 20, 90, 1e4)


@pytest.mark.parametrize(
    "op",
    [
        "Relu",
        "Sigmoid",
        "Tanh",
        "Erf",
        "Elu",
        "Selu",
        "Celu",
        "Softplus",
        "Softsign",
        "Mish",
        "HardSigmoid",
        "HardSwish",
        "Gelu",
        "LeakyRelu",
        "ThresholdedRelu",
        "Shrink",
        "Sign",
        "Abs",
        "Neg",
        "Floor",
        "Ceil",
        "Round",
    ],
)
def test_activations_hold_at_the_extremes(op):
    agrees(op, 20, EXTREMES)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [7, 11, 13])
def test_softmax_flattens_before_opset_13(op, opset):
    agrees(op, opset, X * 50)
    for axis in range(3):
        agrees(op, opset, X, axis=axis)


def test_log_softmax_keeps_small_probabilities():
    (result,) = evaluate("LogSoftmax", 13, floats(0, -30))
    np.testing.assert_allclose(result, [-np.exp(-30), -30], rtol=1e-6)


def test_attributes_became_inputs():
    agrees("Clip", 7, X, min=-0.5)
    agrees("Clip", 13, X, None, np.float32(0.5), fed=2)
    agrees("Clip", 13, X, np.float32(1), np.float32(0))
    agrees("Squeeze", 11, X[:1, :1], axes=[-2])
    agrees("Squeeze", 13, X[:1, :1])
    agrees("Unsqueeze", 11, X, axes=[4, 0])
    agrees("Unsqueeze", 13, X, ints(-1, 1))
    agrees("Split", 11, X, outputs=2, axis=1, split=[1, 2])
    agrees("Split", 13, X, ints(0, 4), outputs=2, axis=2)
    agrees("Split", 18, X, outputs=2, axis=1, num_outputs=2)
    agrees("Slice", 9, X, starts=[1, -3], ends=[99, -1], axes=[0, 2])
    agrees("Pad", 9, X, pads=[0, 1, -1, 0, 0, 2], value=1.5)
    agrees("TopK", 9, X, outputs=2, k=2)
    agrees("Dropout", 9, X, ratio=0.3)


def test_slices_clamp_their_bounds():
    bounds = [-(2**63), -7, -2, 0, 3, 9, 2**40]
    for start, end, step in itertools.product(bounds, bounds, [-2, 3]):
        agrees("Slice", 13, np.arange(5), ints(start), ints(end), ints(0), ints(step))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    agrees("Pad", 19, X, ints(0, 2, 1, 1, 0, 3), mode=mode)
    agrees("Pad", 19, X, ints(2, 1), np.float32(7), ints(-1), mode=mode, fed=3)


def test_shapes():
    agrees("Reshape", 13, X, ints(0, -1, 2))
    agrees("Reshape", 14, X[:0], ints(4, 0), allowzero=1)
    agrees("Flatten", 13, X, axis=0)
    agrees("Expand", 13, X[:, :1], ints(2, 1, 5, 1))
    agrees("Tile", 13, X, ints(2, 1, 3))
    agrees("Concat", 13, X[:, :0], X, X, axis=-2, fed=2)
    agrees("Trilu", 14, X, np.int64(-1), upper=0, fed=2)
    agrees("EyeLike", 13, X[0], k=1)
    agrees("Range", 11, np.int64(9), np.int64(-2), np.int64(-3), fed=3)
    agrees("SpaceToDepth", 13, IMAGE[:, :, :4], blocksize=2)
    for mode in "DCR", "CRD":
        agrees("DepthToSpace", 13, random((1, 8, 2, 3)), blocksize=2, mode=mode)


def test_integer_arithmetic():
    a, b = ints(-7, 7, -7, 7, 2**40 + 1), ints(2, -2, -2, 2, 3)
    agrees("Div", 14, a, b, fed=2)
    agrees("Mod", 13, a, b, fed=2)
    agrees("Mod", 13, a, b, fed=2, fmod=1)
    agrees("Cast", 13, floats(-2.9, 2.9, 0), to=6)
    (powers,) = evaluate("Pow", 15, ints(3, -2, -1, 1, 5), ints(39, 3, -3, -2, -1), fed=2)
    assert powers.tolist() == [3**39, -8, -1, 1, 0]
    agrees("Pow", 15, X, ints(3))
    agrees("Pow", 15, abs(X), floats(-1.5))


@pytest.mark.parametrize(
    "op", ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
)
def test_reductions(op):
    data = abs(X) * (100 if op == "LogSumExp" else 1)
    agrees(f"Reduce{op}", 11, data, axes=[-1, 0], keepdims=0)
    agrees(f"Reduce{op}", 18, data, ints(1))
    agrees(f"Reduce{op}", 18, data)


def test_running_totals_and_searches():
    for op in "ArgMax", "ArgMin":
        agrees(op, 13, X.round(), axis=-1, select_last_index=1)
    for exclusive, reverse in itertools.product([0, 1], repeat=2):
        agrees("CumSum", 14, X, np.int64(1), exclusive=exclusive, reverse=reverse)
    for k, largest in itertools.product([1, 5, 37], [0, 1]):
        agrees("TopK", 11, random((37, 3)).round(), ints(k), outputs=2, axis=0, largest=largest)


def test_gathers_and_scatters():
    places = ints(2, -1, 0, 1).reshape(2, 1, 2)
    agrees("Gather", 13, X, places, axis=1, fed=2)
    agrees("Gather", 13, X, np.int64(-1), axis=2)
    agrees("GatherElements", 13, X, places, axis=1, fed=2)
    agrees("GatherND", 13, X, places, batch_dims=1, fed=2)
    agrees("OneHot", 11, ints(0, -1, 7), np.int64(3), floats(2, 5), axis=0)
    agrees("ReverseSequence", 13, X, ints(2, 3), batch_axis=0, time_axis=1, fed=2)
    agrees("Compress", 13, X, np.array([True, False, True]), axis=1)
    for reduction in "add", "mul", "min", "max":
        twice = ints(1, 1, -1, 1).reshape(1, 1, 4)
        agrees("ScatterElements", 18, X, twice, X[:1, :1], axis=2, reduction=reduction, fed=3)
        agrees("ScatterND", 18, X, ints(1, 1)[:, None], X, reduction=reduction, fed=3)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements"])
def test_an_index_out_of_range_names_the_op(op):
    updates = [floats(1)] * op.startswith("Scatter")
    with pytest.raises(sw.Error, match=op):
        evaluate(op, 13, floats(1, 2), ints(2), *updates, fed=2)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iji->j", [(3, 2, 3)]),
        ("i,j", [(3,), (4,)]),
        ("bA, b", [(3, 1), (3,)]),
        ("ab,cd->", [(2, 3), (4, 5)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [random(shape, seed=i) for i, shape in enumerate(shapes)]
    (result,) = evaluate("Einsum", 12, *operands, equation=equation, fed=3)
    np.testing.assert_allclose(result, np.einsum(equation, *operands), atol=1e-5, strict=True)


def test_matrix_products():
    for a, b in itertools.product([(4,), (2, 1, 3, 4)], [(4,), (5, 4, 2)]):
        agrees("MatMul", 13, random(a), random(b), fed=2)
    for left, right in itertools.product([0, 1], repeat=2):
        square = random((3, 3))
        agrees("Gemm", 13, square, square * 2, square[:, :1], transA=left, transB=right, beta=0.5)
    agrees("Det", 11, random((3, 5, 5)))
    agrees("Det", 11, floats(0, 1, 2, 0, 3, 4, 0, 5, 6).reshape(3, 3))


def test_normalisations():
    scale, bias = random(4, seed=1), random(4, seed=2)
    agrees("BatchNormalization", 9, IMAGE, scale, bias, bias, abs(scale))
    agrees("BatchNormalization", 7, X, X[0], X[1], X[1], abs(X[0]), spatial=0)
    agrees("InstanceNormalization", 9, IMAGE, scale, bias)
    agrees("GroupNormalization", 21, IMAGE, scale, bias, num_groups=2, tolerance=1e-4)
    agrees("LayerNormalization", 17, X, X[0], X[1], axis=1, outputs=3)
    agrees("RMSNormalization", 23, X, scale)
    agrees("MeanVarianceNormalization", 13, IMAGE)
    agrees("LRN", 13, IMAGE, size=3, alpha=0.5)
    agrees("LpNormalization", 13, X, axis=1, p=1)


def test_a_large_mean_does_not_cancel_the_variance():
    data = floats(1, 2, 3, 6) + 1e4
    for op, rest, attributes in [
        ("LayerNormalization", [floats(1, 1, 1, 1)], {}),
        ("MeanVarianceNormalization", [], {"axes": [0]}),
    ]:
        (result,) = evaluate(op, 17, data, *rest, **attributes)
        np.testing.assert_allclose(result, floats(-2, -1, 0, 3) / 3.5**0.5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_an_integer_exponent_keeps_its_parity(dtype):
    wide = [3, 2**24 + 1, 2**24 + 2, 2**31 - 1, 2**53 + 1, 2**53 + 2, 2**63 - 1, -(2**63) + 1]
    for exponents in ints(*wide), np.array(wide[:4], np.int32), np.array([2**64 - 1], np.uint64):
        expected = np.where(exponents % 2, -1, 1).astype(dtype)
        for fed in 1, 2:
            model, feeds = single("Pow", 15, -abs(expected), exponents, fed=fed)
            check(model, feeds, expected, opt_levels=[3], rtol=0, atol=0)


def test_large_powers_of_zero_and_of_nearly_one():
    bases, exponents = floats(-0.0, 0, -2, 1 + 2**-23), ints(-(2**60) - 1, 2**60, 2049, 2**29 + 31)
    (result,) = evaluate("Pow", 15, bases, exponents, fed=2)
    expected = floats(-np.inf, 0, -np.inf, (1 + 2**-23) ** (2**29 + 31))
    np.testing.assert_allclose(result, expected, 2e-7)


def test_the_table_of_function_bodies_is_the_standards():
    newest = min(onnx.defs.onnx_opset_version(), registry.NEWEST_OPSET)
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if s.since_version <= newest]
    for op, versions in functions.DEFINED_IN.items():
        known = sorted(s.since_version for s in schemas if s.name == op and not s.domain)
        assert known == [version for version in versions if version <= newest], op


def test_an_old_onnx_package_lends_no_outdated_body(monkeypatch):
    monkeypatch.setattr(functions, "schema_of", lambda op, v: registry.schema_of(op, min(v, 23)))
    (window,) = evaluate("HammingWindow", 28, np.array(4), fed=0)
    np.testing.assert_allclose(window, np.array([4, 25, 46, 25]) / 46, atol=1e-6)
    with pytest.raises(sw.Error, match="HammingWindow.*opset 29.*upgrade onnx"):
        evaluate("HammingWindow", 29, np.array(4), fed=0)


def test_float16_accumulates_in_float32():
    ones = np.ones(4096, np.float16)
    assert evaluate("ReduceSum", 13, ones)[0] == 4096
    assert evaluate("CumSum", 14, ones, np.int64(0))[0][-1] == 4096
    assert evaluate("ReduceL2", 13, ones * 100)[0] == 6400
    assert evaluate("Gemm", 13, ones[None] * 100, ones[:, None], alpha=0.125)[0] == 51200


@pytest.mark.parametrize("length", [12, 15, 600])
def test_fourier_transforms(length):
    signal = random((2, length, 2), "float64")
    numbers = signal[..., 0] + 1j * signal[..., 1]
    for operand, attributes, expected in [
        (signal, {}, np.fft.fft(numbers)),
        (signal, {"inverse": 1}, np.fft.ifft(numbers)),
        (signal[..., :1], {"onesided": 1}, np.fft.rfft(numbers.real)),
        (signal, {"onesided": 1, "inverse": 1}, np.fft.irfft(numbers)),
    ]:
        (result,) = evaluate("DFT", 20, operand, **attributes)
        np.testing.assert_allclose(result @ [1, 1j][: result.shape[-1]], expected, atol=1e-10)


def test_ops_that_expand_through_their_function_bodies():
    agrees("HannWindow", 17, np.int64(8))
    agrees("STFT", 17, random((2, 40, 1)), np.int64(6), random(16), np.int64(16))
    agrees("AffineGrid", 20, random((2, 2, 3)), ints(2, 1, 3, 4))
    agrees("CenterCropPad", 18, X, ints(2, 7), axes=[1, 2])
    agrees("SoftmaxCrossEntropyLoss", 13, X[0], ints(3, 0, 1), ignore_index=0, fed=2)
    tables = random((5, 3)), random((5, 3), seed=1)
    agrees("RotaryEmbedding", 23, IMAGE, *tables, np.tile(np.arange(5), (2, 1)), interleaved=1)
