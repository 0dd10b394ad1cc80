"""Weights that are quantised by blocks: their results, and that they stay packed."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from portable import pretended
from this_system import LIBRARY

import stepwell as sw
from checking import check, onnxruntime_results, random

OTHERS = ("x86-64-v2", "rasp5", "rasp4b64", "rasp4b", "c")
ONCE = {"opt_levels": [3]}


def model(nodes, inputs, **weights):
    """The last node's first output is the model's."""
    stored = [
        w if isinstance(w, TensorProto) else numpy_helper.from_array(w) for w in weights.values()
    ]
    for name, tensor in zip(weights, stored, strict=True):
        tensor.name = name
    ports = [helper.make_tensor_value_info(name, *type_) for name, type_ in inputs.items()]
    result = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "g", ports, [result], stored)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def microsoft(op, inputs, **attributes):
    return helper.make_node(op, inputs, ["y"], domain="com.microsoft", **attributes)


def packed(codes, bits):
    parts = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % parts)])
    return sum(codes[..., n::parts].astype(np.uint8) << n * bits for n in range(parts))


def n_bits(units, depth, bits, block, zeros=None, accuracy=0, rows=("batch", "time")):
    """A model, and its weights as real numbers."""
    blocks, generator = -(-depth // block), np.random.default_rng(1)
    codes = generator.integers(0, 2**bits, (units, blocks, block))
    scales = random((units, blocks), seed=2) / 2**bits
    points, weights = 2 ** (bits - 1), {"w": packed(codes, bits), "s": scales}
    if zeros:
        points = generator.integers(0, 2**bits, scales.shape) + (0.25 if zeros == "float" else 0)
        weights["z"] = np.float32(points) if zeros == "float" else packed(points, bits)
    real = (codes - np.expand_dims(points, -1)) * scales[..., None]
    sizes = {"K": depth, "N": units, "bits": bits, "block_size": block, "accuracy_level": accuracy}
    node = microsoft("MatMulNBits", ["x", *weights], **sizes)
    made = model([node], {"x": (TensorProto.FLOAT, [*rows, depth])}, **weights)
    return made, real.reshape(units, -1)[:, :depth]


def rounded(x, block, bits):
    """What accuracy_level=4 makes of the activations."""
    whole = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % block)])
    blocks = whole.reshape(*x.shape[:-1], -1, block)
    steps = np.abs(blocks).max(-1, keepdims=True) / 127
    if bits == 2:
        fours = np.abs(blocks).reshape(*blocks.shape[:-1], -1, 4).sum(-1)
        steps = np.maximum(steps, fours.max(-1, keepdims=True) / 252)
    return (np.rint(blocks / np.maximum(steps, 1e-30)) * steps).reshape(whole.shape)[
        ..., : x.shape[-1]
    ]


def holds(compiled, real, convert=lambda x: x, shapes=((1, 1), (1, 3), (2, 7))):
    for shape in shapes:
        x = random((*shape, real.shape[1]))
        x[0, 0, :32] = 0
        np.testing.assert_allclose(compiled(x), convert(x) @ real.T, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("bits", "block", "zeros", "depth"),
    [(4, 32, None, 96), (4, 128, "packed", 200), (2, 16, "packed", 48), (8, 64, "float", 64)],
)
@pytest.mark.parametrize("accuracy", [0, 4])
def test_n_bits_follow_their_formula(bits, block, zeros, depth, accuracy):
    made, real = n_bits(21, depth, bits, block, zeros, accuracy, rows=(2, 3))
    x = random((2, 3, depth))
    expected = np.float32((rounded(x, block, bits) if accuracy else x) @ real.T)
    check(made, {"x": x}, expected, opt_levels=[0, 3], rtol=1e-4, atol=1e-4)


def test_rounded_activations_are_those_of_onnxruntime():
    made, _ = n_bits(24, 128, 4, 32, "packed", accuracy=4)
    check(made, {"x": random((1, 5, 128))}, rtol=1e-4, atol=1e-4, **ONCE)


@pytest.mark.parametrize(
    ("bits", "accuracy", "zeros"), [(4, 4, None), (4, 0, None), (2, 4, "packed")]
)
def test_one_compile_serves_a_token_and_a_prompt(bits, accuracy, zeros):
    """Weights that fit in a CPU's first cache get no tile for one row, so these fit in none."""
    made, real = n_bits(1100, 512, bits, 32, zeros, accuracy)
    compiled = sw.compile(made, threads=2)
    holds(compiled, real, lambda x: rounded(x, 32, bits) if accuracy else x)
    assert not compiled.pinned
    assert " lone " in compiled.ir("te")


@pytest.mark.host_only
@pytest.mark.parametrize("target", OTHERS)
def test_each_cpu_multiplies_packed_codes(target):
    x, parts, expected = sw.var("x", (3, 64)), [], []
    data = random((3, 64))
    for bits, units in (2, 260), (4, 12), (8, 12):
        codes = np.random.default_rng(bits).integers(0, 2**bits, (units, 64))
        scales = random((units, 2)) / 2**bits
        parts.append(sw.nn.packed_dense(x, codes, scales, 1, block_size=32, round_data=True))
        expected.append(
            np.float32(rounded(data, 32, bits) @ ((codes - 1) * scales.repeat(32, 1)).T)
        )
    check(parts, {"x": data}, expected, targets=[target], rtol=1e-4, atol=1e-4, **ONCE)


@pytest.mark.parametrize(
    ("width", "more", "bits", "name"),
    [
        (64, "avx512vnni", 2, "vpdpbusd512_2bit"),
        (64, "avx512vnni", 4, "vpdpbusd512_4bit"),
        (32, "avxvnni", 8, "vpdpbusd256_8bit"),
        (64, "", 2, "pshufb512_sums"),
        (64, "", 4, "pmaddubsw512"),
    ],
)
@pytest.mark.host_only
def test_instructions_that_no_emulator_has(monkeypatch, width, more, bits, name):
    target = pretended(monkeypatch, width, {32: "avx2", 64: "avx512bw"}[width], more)
    made, real = n_bits(300, 512, bits, 32, "packed", accuracy=4)
    compiled = sw.compile(made, target=target)
    assert name in compiled.ir("te")
    holds(compiled, real, lambda x: rounded(x, 32, bits))


@pytest.mark.parametrize(
    ("target", "bits", "instruction"),
    [
        ("x86-64-v3", 4, "vpmaddubsw"),
        ("x86-64-v3", 2, "vpshufb"),
        ("icelake-server", 4, "vpdpbusd"),
        ("rasp5", 4, "sdot"),
        ("rasp4b64", 4, "smlal"),
        ("rasp4b64", 2, "tbl"),
    ],
)
def test_the_cpu_s_own_instruction_is_used(target, bits, instruction):
    made, _ = n_bits(256, 64, bits, 32, accuracy=4, rows=(1, 1))
    assert instruction in sw.compile(made, target=target).ir("asm")


def test_the_largest_products_do_not_overflow():
    x = sw.var("x", (2, 256))
    data = np.float32([[1] * 256, [-1] * 256])
    for bits in 2, 4, 8:
        codes = np.full((256, 256), 2**bits - 1)
        codes[0, 0] = 0
        y = sw.nn.packed_dense(
            x, codes, np.ones((256, 1), np.float32), block_size=256, round_data=True
        )
        np.testing.assert_allclose(sw.compile(y)(data), data @ codes.T, 1e-5)


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("units", "depth"), [(20, 128), (6, 40), (4, 25)])
def test_bitsandbytes_types(kind, units, depth):
    node = microsoft(
        "MatMulBnb4", ["x", "w", "s"], K=depth, N=units, block_size=32, quant_type=kind
    )
    w, s = random([units * depth // 2], "uint8"), random([-(-units * depth // 32)])
    made = model([node], {"x": (TensorProto.FLOAT, [3, depth])}, w=w, s=s)
    targets = ["host", "rasp5"] if kind and depth == 128 else ["host"]
    check(made, {"x": random((3, depth))}, atol=1e-4, targets=targets, **ONCE)


def int4(codes):
    return helper.make_tensor("", TensorProto.INT4, codes.shape, codes.ravel().tolist())


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, True), (2, False)])
def test_rows_of_a_packed_table(bits, has_zeros):
    weights = {"w": random((9, 64 * bits // 8), "uint8"), "s": random((9, 2))}
    weights |= {"z": random((9, -(-2 * bits // 8)), "uint8", 3)} if has_zeros else {}
    node = microsoft("GatherBlockQuantized", ["w", "i", *[*weights][1:]], bits=bits, block_size=32)
    made = model([node], {"i": (TensorProto.INT64, [2, 2])}, **weights)
    check(made, {"i": np.int64([[0, 8], [-1, 3]])}, **ONCE)
    with pytest.raises(sw.Error, match=r"GatherBlockQuantized.*out of range"):
        sw.compile(made)(np.int64([[0, 9], [0, 0]]))


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 0), (0, 0)])
def test_a_table_of_int4(gather_axis, quantize_axis):
    codes = np.random.default_rng(0).integers(-8, 8, (40, 24))
    blocks = (40, 2) if quantize_axis else (3, 24)
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    node = microsoft("GatherBlockQuantized", ["w", "i", "s", "z"], block_size=16, **axes)
    zeros = int4(codes[: blocks[0], : blocks[1]])
    made = model([node], {"i": (TensorProto.INT64, [3])}, w=int4(codes), s=random(blocks), z=zeros)
    check(made, {"i": np.int64([5, 23, 0])}, **ONCE)


@pytest.mark.parametrize(
    ("low", "high", "block", "bits"), [(-8, 8, 32, 4), (-1, 2, 7, 2), (-128, 128, 512, 8)]
)
@pytest.mark.parametrize("reader", ["MatMul", "Gemm"])
def test_blocked_dequantize_linear_stays_packed(low, high, block, bits, reader, tmp_path):
    codes = np.random.default_rng(0).integers(low, high, (300, 200)).astype(np.int8)
    scales = random((-(-300 // block), 200)) / 50
    axis, flip = (0, {}) if reader == "MatMul" else (1, {"transB": 1})
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "s"], ["real"], axis=axis, block_size=block),
        helper.make_node(reader, ["x", "real"], ["y"], **flip),
    ]
    w, s = (np.ascontiguousarray(each.T if axis else each) for each in (codes, scales))
    made, x = model(nodes, {"x": (TensorProto.FLOAT, [2, 300])}, w=w, s=s), random((2, 300))
    compiled = sw.compile(made)
    np.testing.assert_allclose(compiled(x), x @ (codes * scales.repeat(block, 0)[:300]), 1e-4, 1e-4)
    assert f"bits = {bits}" in compiled.ir("graph")


@pytest.mark.host_only
def test_a_library_holds_the_packed_bytes(tmp_path):
    made, _ = n_bits(2048, 1024, 4, 128, accuracy=4)
    sw.compile(made).export(tmp_path / LIBRARY)
    assert (tmp_path / LIBRARY).stat().st_size < 2048 * 1024 * 0.65


def test_half_floats():
    made, _ = n_bits(16, 64, 4, 32, rows=(2,))
    made.graph.input[0].type.tensor_type.elem_type = TensorProto.FLOAT16
    scales = numpy_helper.to_array(made.graph.initializer[1]).astype(np.float16)
    made.graph.initializer[1].CopyFrom(numpy_helper.from_array(scales, "s"))
    feeds = {"x": random((2, 64), "float16")}
    check(made, feeds, onnxruntime_results(made, feeds), rtol=2e-3, atol=2e-3, **ONCE)


def test_what_does_not_fit_is_refused():
    x, codes, scales = sw.var("x", (2, 64)), np.zeros((4, 64), int), np.ones((4, 2), np.float32)
    with pytest.raises(sw.Error, match="scales must have the shape"):
        sw.nn.packed_dense(x, codes, scales, block_size=16)
    with pytest.raises(sw.Error, match="expects 32 features"):
        sw.nn.packed_dense(x, codes[:, :32], scales, block_size=16)
    with pytest.raises(sw.Error, match="0 to 300 do not fit in 8 bits"):
        sw.nn.packed_dense(x, codes + np.eye(4, 64, dtype=int) * 300, scales, block_size=32)
    with pytest.raises(sw.Error, match="not a block of 32 codes of 2 bits"):
        sw.nn.packed_dense(x, np.zeros((4, 2, 16), np.uint8), scales, block_size=32, bits=2)
