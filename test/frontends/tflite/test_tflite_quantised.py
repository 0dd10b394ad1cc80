"""Quantised ops against LiteRT's reference kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from lite_files import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    File,
    Spec,
    check_file,
    codes,
    fixed,
    litert,
    result,
    single,
    state,
)

import stepwell as sw
from checking import check, random
from stepwell.tools.cli import main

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


def layer(dtype, x_shape, w_shape, axis, by_channel=True, bias_type=None):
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
    conv = layer(dtype, IMAGE, (8, 3, 3, 6), 0)
    yield "conv", single("CONV_2D", conv, output(dtype, 0.09), "Conv2D", **WINDOW)
    relu = {"fusedActivationFunction": RELU6, "dilationWFactor": 2, **WINDOW}
    yield "conv relu6", single("CONV_2D", conv, output(dtype, 0.06), "Conv2D", **relu)
    depthwise = layer(dtype, IMAGE, (1, 3, 3, 12), 3)
    options = {"depthMultiplier": 2, "fusedActivationFunction": RELU, **WINDOW}
    yield (
        "depthwise",
        single("DEPTHWISE_CONV_2D", depthwise, output(dtype, 0.03), "DepthwiseConv2D", **options),
    )
    x_, weight, bias = layer(dtype, IMAGE, (5, 3, 4, 6), 0)
    operands = [[2, 18, 8, 5], weight, x_, bias]
    yield (
        "transposed",
        single("TRANSPOSE_CONV", operands, output(dtype, 0.05), "TransposeConv", **WINDOW),
    )
    for by_channel in False, True:
        dense = layer(dtype, (60, 4, 6), (37, 24), 0, by_channel)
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
    yield (
        "leaky negative",
        single("LEAKY_RELU", [x], output(dtype, 0.0155), "LeakyRelu", alpha=-0.25),
    )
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


def every_code(scale):
    return Spec("int16", np.arange(-(2**15), 2**15).astype("int16"), scale)


def fine_files():
    """With enough results to show a factor that was rounded to float32."""
    x, y = every_code(1.37e-4), result("int16", 1.13e-4)
    yield single("MUL", [x, codes([2**16], "int16", 2.9e-4)], result("int16", 7e-4), "Mul")
    yield single("LEAKY_RELU", [x], y, "LeakyRelu", alpha=0.2)
    yield single("PRELU", [x, codes([2**16], "int8", 0.0043)], y)
    operands = layer("uint8", (1, 128, 128, 16), (32, 1, 1, 16), 0)
    yield single("CONV_2D", operands, output("uint8", 0.0348), "Conv2D", strideH=1, strideW=1)


@pytest.mark.parametrize("file", [*fine_files()])
def test_factors_are_worked_out_in_float64(file):
    check_file(file, opt_levels=[], atol=0, rtol=0)


def test_a_mean_of_many_16_bit_codes_does_not_overflow():
    x = Spec("int16", np.full((1, 300, 300, 1), 30000, "int16"), 1e-4)
    file = single("MEAN", [x, [1, 2]], result("int16", 2e-4), "Reducer")
    check(file.bytes(), file.feeds, np.int16([[15000]]), opt_levels=[])


def test_quantising_by_channel():
    """As the converter leaves the weights of a model that was trained with fake quantisers."""
    file, grid = File(), Spec("int8", None, [0.01, 0.02, 0.004], axis=1)
    rounded = file.main.tensor(grid, shape=[40, 3])
    file.main.op("QUANTIZE", [random((40, 3))], [rounded])
    file.main.op("DEQUANTIZE", [rounded])
    check_file(file, opt_levels=[])


def test_bilinear_resizing_of_codes_is_that_of_floats_rounded():
    x = data(IMAGE, "int16")
    floats = single(
        "RESIZE_BILINEAR", [x.values.astype("float32"), [13, 19]], options="ResizeBilinear"
    )
    file = single("RESIZE_BILINEAR", [x, [13, 19]], result("int16", x.scale), "ResizeBilinear")
    (got,), (right,) = (
        sw.evaluate(file.bytes(), file.feeds).values(),
        litert(floats.bytes())(floats.feeds),
    )
    np.testing.assert_allclose(got, right, rtol=0, atol=0.6)


def network(dtype):
    """A residual block between float ends, with each kind of scaling."""
    file = File()
    op, own = file.main.op, output(dtype, 0.031)
    x = op("QUANTIZE", [random((1, 14, 14, 16))], own)
    _, *pointwise = layer(dtype, IMAGE, (16, 1, 1, 16), 0)
    _, *depthwise = layer(dtype, IMAGE, (1, 3, 3, 16), 3)
    window = {"strideH": 1, "strideW": 1}
    y = op("CONV_2D", [x, *pointwise], own, "Conv2D", fusedActivationFunction=RELU, **window)
    y = op("DEPTHWISE_CONV_2D", [y, *depthwise], own, "DepthwiseConv2D", **window)
    y = op("ADD", [x, y], output(dtype, 0.062), "Add", potScaleInt16=False)
    y = op("LEAKY_RELU", [op("MUL", [x, y], own, "Mul")], own, "LeakyRelu", alpha=0.25)
    y = op(
        "FULLY_CONNECTED", [y, *pointwise_matrix(dtype)], output(dtype, 0.0203), "FullyConnected"
    )
    op("DEQUANTIZE", [y])
    return file


def pointwise_matrix(dtype):
    return layer(dtype, IMAGE, (10, 16), 0)[1:]


@pytest.mark.parametrize(
    ("dtype", "levels", "targets"),
    [("int8", [2, 3], ["host"]), ("uint8", [3], ["rasp5", "c"]), ("int16", [3], ["host"])],
)
def test_compiled_code_gives_the_reference_kernels_bits(dtype, levels, targets):
    check_file(network(dtype), opt_levels=levels, targets=targets, atol=0, rtol=0)


def scaling(factor, values, activation=0, kind="CONV_2D"):
    """Each value times the factor, as the sums of a layer."""
    x = Spec("int8", np.int8([values % 128, values // 128]).T[None, None], 1.0)
    weight = np.int8([[[[1, 64, 64]]]])
    x.values = np.concatenate([x.values, x.values[..., 1:]], axis=3)
    operands = [x, fixed(weight, factor), fixed([0], factor)]
    options = {"fusedActivationFunction": activation}
    if kind == "CONV_2D":
        return single(
            kind, operands, result("int8", 1.0), "Conv2D", strideH=1, strideW=1, **options
        )
    operands[1].values = weight[0, 0]
    return single(kind, operands, result("int8", 1.0), "FullyConnected", **options)


@pytest.mark.host_only
@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize("factor", [0.5, 0.125, 3 / 64, 0.0123, 1.5])
def test_float32_puts_every_tie_where_the_integers_do(kind, factor):
    file = scaling(factor, np.arange(-3000, 3000), RELU * (factor == 0.125), kind)
    check_file(file)


def test_verify_allows_for_a_near_tie(tmp_path, capsys):
    values = np.arange(-16000, 16000)
    for factor in np.float32(np.linspace(0.004, 0.0078, 300)):
        file = scaling(factor, values)
        steps = values.astype("float32") * factor + np.float32(2.0**-8)
        (exact,) = litert(file.bytes())(file.feeds)
        if (np.rint(steps).clip(0, 127) != exact.ravel())[values > 0].any():
            break
    (tmp_path / "m.tflite").write_bytes(file.bytes())
    np.savez(tmp_path / "x.npz", **file.feeds)
    assert not np.array_equal(sw.compile(file.bytes(), check=True)(*file.feeds.values()), exact)
    assert main(["verify", str(tmp_path / "m.tflite"), "-i", str(tmp_path / "x.npz")]) == 0
    assert "All 1 layers match" in capsys.readouterr().out


def rounded_files(dtype):
    """LiteRT's own kernels for these differ from each other."""
    x, (_, finer) = data(IMAGE, dtype), kind(dtype)
    least = {"int8": -128, "uint8": 0, "int16": 0}[dtype]
    unit = result(dtype, 1 / 256 if finer == 1 else 1 / 32768, least)
    yield "logistic", single("LOGISTIC", [x], unit)
    yield (
        "resize",
        single("RESIZE_BILINEAR", [x, [5, 16]], result(dtype, x.scale, x.zero), "ResizeBilinear"),
    )
    if dtype != "int16":
        yield "softmax", single("SOFTMAX", [x], unit, "Softmax", beta=1.0)
        yield "tanh", single("TANH", [x], result(dtype, 1 / 128, least + 128))
        yield "hard swish", single("HARD_SWISH", [x], output(dtype, 0.02))


@pytest.mark.parametrize("file", cases(rounded_files))
def test_other_ops_are_their_real_functions_rounded(file):
    content = file.bytes()
    (got,), (right,) = sw.evaluate(content, file.feeds).values(), litert(content)(file.feeds)
    steps = 1 if got.itemsize == 1 else 256  # The 16-bit kernels interpolate in 10 bits.
    assert got.dtype == right.dtype
    np.testing.assert_allclose(got.astype(int), right, rtol=0, atol=steps)


@pytest.mark.parametrize(("name", "extreme"), [("REDUCE_MAX", np.max), ("REDUCE_MIN", np.min)])
def test_an_extreme_takes_the_scale_of_its_result(name, extreme):
    x = codes((5, 3), "int8", 0.75, -7)
    file = single(name, [x, [1]], result("int8", 2.25, 4), "Reducer")
    right = np.rint((extreme(x.values, axis=1) + 7.0) / 3) + 4
    check(file.bytes(), file.feeds, np.int8(right), opt_levels=[])


def dynamic_files():
    x = random(IMAGE) + np.float32([0, 2]).reshape(2, 1, 1, 1)
    bias = fixed(random([8], seed=2))
    for by_channel in False, True:
        weight = layer("int8", IMAGE, (8, 6), 0, by_channel)[1]
        options = {"asymmetricQuantizeInputs": by_channel, "fusedActivationFunction": RELU}
        yield single("FULLY_CONNECTED", [x, weight, bias], options="FullyConnected", **options)
        weight = layer("int8", IMAGE, (8, 3, 3, 6), 0, by_channel)[1]
        yield single("CONV_2D", [x, weight, bias], options="Conv2D", **WINDOW)
        table = layer("int8", IMAGE, (8, 6), 0, by_channel)[1]
        yield single("EMBEDDING_LOOKUP", [np.int32([7, 0, 3]), table])
    operands = [x, layer("int8", IMAGE, (1, 3, 3, 6), 3)[1], fixed(bias.values[:6])]
    yield single("DEPTHWISE_CONV_2D", operands, options="DepthwiseConv2D", **WINDOW)
    weight = layer("int8", IMAGE, (6, 8), 0, by_channel=False)[1]
    yield single("BATCH_MATMUL", [x[0, 0], weight], options="BatchMatMul")
    for depth in 6, 3:  # Equal scales, in one group and in two.
        weight = fixed(random((8, 3, 3, depth), "int8", 1).clip(-127), [0.004] * 8)
        yield single("CONV_2D", [x, weight, bias], options="Conv2D", **WINDOW)


@pytest.mark.parametrize("file", [*dynamic_files()])
def test_dynamic_range_layers_round_each_sample_to_8_bits(file):
    content = file.bytes()
    right = litert(content, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)(file.feeds)
    check(content, file.feeds, right, opt_levels=[3], atol=1e-4)


def unsigned(*shape, zero=0):
    return fixed(random(shape, "uint8", 1), 0.004, zero)


@pytest.mark.parametrize(
    "file",
    [
        single("FULLY_CONNECTED", [random(IMAGE), unsigned(8, 6), None], options="FullyConnected"),
        single(
            "CONV_2D",
            [random(IMAGE), unsigned(8, 3, 3, 6, zero=128), fixed(random([8]))],
            options="Conv2D",
            **WINDOW,
        ),
        single("EMBEDDING_LOOKUP", [np.int32([7, 0, 3]), unsigned(8, 6)]),
        # One step, on data that LiteRT's rounding to 8 bits leaves as it is.
        single(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            [
                np.sign(random((3, 1, 6))),
                unsigned(8, 6),
                unsigned(8, 8),
                fixed(random([8])),
                state((3, 8)),
            ],
            options="SequenceRNN",
        ),
    ],
)
def test_dynamic_range_weights_typed_uint8_are_signed(file):
    check_file(file, atol=1e-4)


def test_weights_of_four_bits():
    values = random((8, 6), "int8") >> 4
    file = single(
        "FULLY_CONNECTED",
        [data(IMAGE, "int8"), fixed(values, 0.05), None],
        output("int8", 0.1),
        "FullyConnected",
    )
    right = litert(file.bytes())(file.feeds)
    nibbles = values.view("uint8").reshape(-1, 2) & 15
    file.main.table.tensors[1].type, file.model.buffers[1].data = 17, nibbles @ np.uint8([1, 16])
    check(file.bytes(), file.feeds, right, opt_levels=[])


def test_weights_of_two_bits():
    values = random((8, 16), "int8") >> 6
    operands = [data((5, 16), "int8"), fixed(values, 0.05), None]
    file = single("FULLY_CONNECTED", operands, output("int8", 0.0203), "FullyConnected")
    packed = (values.view("uint8").reshape(-1, 4) & 3) @ np.uint8([1, 4, 16, 64])
    file.main.table.tensors[1].type, file.model.buffers[1].data = 19, packed
    check_file(file, opt_levels=[])
