"""`info` on every kind of model. Multiply-adds are checked against each layer's formula."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from this_system import IS_WINDOWS, LIBRARY

import stepwell as sw
from checking import random, skip_unless_runnable
from onnx_models import layer, parse
from stepwell.driver import build
from stepwell.runtime.inventory import Inventory, Weights
from stepwell.tools import cli

TEST = Path(__file__).parent.parent
sys.path += [str(TEST / "frontends" / name) for name in ("tflite", "tensorflow")]

import graphdefs  # noqa: E402
import lite_files  # noqa: E402

pytestmark = pytest.mark.host_only


def ones(*shape):
    return np.ones(shape, "float32")


def network(batch="1"):
    pruned = ones(6, 2, 3, 3)
    pruned[:3] = 0
    graph = f"""g (float[{batch}, 4, 9, 9] x) => (float[{batch}, 5] y) {{
        a = Conv<group = 2, strides = [2, 2]>(x, w)\n b = Relu(a)\n c = Flatten(b)
        v = Cast<to = 1>(codes)\n d = MatMul(c, v)\n y = Relu(d) }}"""
    return parse(graph, w=pruned, codes=np.ones((96, 5), "int8"))


NETWORK_MACS = 6 * 4 * 4 * (2 * 3 * 3) + 96 * 5


def test_a_model_is_described_and_not_compiled(monkeypatch):
    monkeypatch.setattr(build, "build", None)
    found = sw.info(network())
    assert [*map(str, found.inputs + found.outputs)] == ["x: float32 1x4x9x9", "y: float32 1x5"]
    assert found.ops == {"Relu": 2, "Conv": 1, "Flatten": 1, "Cast": 1, "MatMul": 1}
    weights = [(w.dtype, w.elements, w.bytes, w.sparsity) for w in found.weights]
    assert weights == [("int8", 480, 480, 0), ("float32", 108, 432, 0.5)]
    assert (found.multiply_adds, found.refused, found.error) == (NETWORK_MACS, (), None)


def test_open_inputs_are_counted_at_a_stated_shape():
    guessed, given = sw.info(network("n")), sw.info(network("n"), shapes={"x": (3, 4, 9, 9)})
    assert (guessed.outputs[0].shape, guessed.counted_at) == (("n", 5), {"x": (1, 4, 9, 9)})
    assert (guessed.multiply_adds, given.multiply_adds) == (NETWORK_MACS, 3 * NETWORK_MACS)
    assert 'at "x" 3x4x9x9' in str(given)


@pytest.mark.parametrize(
    ("shape", "nodes", "weights", "expected"),
    [
        ("2, 3, 5, 4", "t = Transpose<perm = [0, 1, 3, 2]>(x)\n y = MatMul(x, t)", {}, 6 * 25 * 4),
        ("2, 4", "v = MatMul(w, w)\n y = Gemm(x, v)", {"w": ones(4, 4)}, 2 * 4 * 4),
        ("2, 8", "y = LayerNormalization(x, w)", {"w": ones(8)}, 0),
        ("2, 8", "y = ReduceProd(x)", {}, 0),
        (
            "1, 3, 5, 5",
            "y = ConvTranspose<strides = [2, 2]>(x, w)",
            {"w": ones(3, 4, 2, 2)},
            25 * 3 * 4 * 2 * 2,
        ),
        (
            "7, 2, 3",
            "y = LSTM<hidden_size = 5>(x, w, r)",
            {"w": ones(1, 20, 3), "r": ones(1, 20, 5)},
            7 * 2 * 20 * (3 + 5),
        ),
        (
            "7, 2, 3",
            "y = GRU<hidden_size = 5>(x, w, r)",
            {"w": ones(1, 15, 3), "r": ones(1, 15, 5)},
            7 * 2 * 15 * (3 + 5),
        ),
        (
            "2, 4",
            "y = Loop(n, , x) <body = b (int64 i, bool c, float[2, 4] s) => (c, u) "
            "{ u = MatMul(s, w) }>",
            {"w": ones(4, 4), "n": np.array(50)},
            50 * 2 * 4 * 4,
        ),
    ],
)
def test_multiply_adds(shape, nodes, weights, expected):
    model = parse(f"g (float[{shape}] x) => (y) {{ {nodes} }}", **weights)
    assert sw.info(model).multiply_adds == expected


def test_four_bit_weights_take_half_a_byte():
    model = layer()
    model.graph.initializer.add(
        name="q", data_type=onnx.TensorProto.INT4, dims=[6], raw_data=b"10\0"
    )
    (packed,) = (each for each in sw.info(model).weights if each.dtype == "int4")
    assert (packed.bytes, packed.zeros) == (3, 3)


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_packed_codes_are_counted_one_by_one(accuracy_level):
    graph = """g (float[1, 16] x) => (y) {
        y = com.microsoft.MatMulNBits<K = 16, N = 2, bits = 4, block_size = 16>(x, q, s) }"""
    codes = np.uint8([0x00, 0x10, 0x01, 0x11] * 4).reshape(2, 1, 8)
    model = parse(graph, q=codes, s=ones(2))
    model.graph.node[0].attribute.add(name="accuracy_level", type="INT", i=accuracy_level)
    model.opset_import.add(domain="com.microsoft", version=1)
    found = sw.info(model)
    assert (found.weights[0], found.multiply_adds) == (Weights("uint4", 1, 32, 16, 16), 32)


def test_every_refused_op_is_listed_with_the_rest_of_the_report():
    graph = """g (float[2, 12] x) => (float[2, 8] y, z) {
        h = MatMul(x, w)\n a = my.First(h)\n b = my.Second(a)\n y = my.First(b)
        unread = my.Third(x)\n z = MatMul(h, w) }"""
    found = sw.info(parse(graph, w=ones(12, 8)))
    refused = {each.op: each.nodes for each in found.refused}
    assert refused == {
        "my.First": ("make_a", "make_y"),
        "my.Second": ("make_b",),
        "MatMul": ("make_z",),
    }
    assert (found.multiply_adds, found.weight_bytes) == (2 * 12 * 8, 12 * 8 * 4)
    assert found.outputs[0].shape == (2, 8)
    assert "my.Second" in str(found)


def test_a_refused_op_in_a_branch_is_listed():
    graph = """g (bool c, float[2] x) => (y) { s = my.Outer(x)
        y = If(c) <then_branch = t () => (a) { a = my.Inner(s) },
                   else_branch = e () => (b) { b = Neg(s) }> }"""
    assert {each.op for each in sw.info(parse(graph)).refused} == {"my.Outer", "my.Inner"}


def test_a_shape_that_values_decide_is_no_refusal():
    model = parse("g (float[4, 6] x, int64[n] s) => (y) { y = Reshape(x, s) }")
    found = sw.info(model)
    assert (found.error, found.ops) == (None, {"Reshape": 1})


def test_tflite():
    file = lite_files.File()
    operands = [ones(2, 6), lite_files.fixed(ones(4, 6)), None]
    y = file.main.op("FULLY_CONNECTED", operands, options="FullyConnected")
    assert sw.info(file.bytes()).multiply_adds == 2 * 4 * 6
    file.main.op("SVDF", [file.main.op("MyLayer", [y], custom=b"")])
    found = sw.info(file.bytes())
    assert found.ops == {"FULLY_CONNECTED": 1, "MyLayer": 1, "SVDF": 1}
    assert [each.op for each in found.refused] == ["MyLayer", "SVDF"]
    assert (found.multiply_adds, found.weight_bytes) == (2 * 4 * 6, 4 * 6 * 4)


def test_a_graphdef():
    graph = graphdefs.Graph()
    y = graph.node("MatMul", graph.placeholder("x", (2, 6)), ones(6, 4))
    graph.node("Other", graph.node("Unheard", y))
    found = sw.info(graph.bytes())
    assert found.ops == {"Placeholder": 1, "Const": 1, "MatMul": 1, "Unheard": 1, "Other": 1}
    assert [each.op for each in found.refused] == ["Unheard", "Other"]
    assert (found.multiply_adds, found.weight_bytes) == (2 * 4 * 6, 4 * 6 * 4)


def test_an_expression_counts_tied_weights_once():
    weight = sw.const(random((6, 6)))
    found = sw.info(sw.nn.dense(sw.nn.dense(sw.var("x", (2, 6)), weight), weight))
    assert (found.ops, found.multiply_adds, found.weight_bytes) == ({"dense": 2}, 144, 144)


@pytest.mark.parametrize("stage", ["graph", "te", "kernels", "affine", "llvm"])
def test_saved_stages(stage, tmp_path):
    sw.compile(layer(), target="rasp5").save(tmp_path / "net.mlir", stage)
    found = sw.info(tmp_path / "net.mlir")
    assert [*map(str, found.inputs + found.outputs)] == ["x: float32 2x12", "y: float32 2x8"]
    assert found.multiply_adds == (None if stage == "llvm" else 2 * 12 * 8)
    assert found.target == (None if stage == "graph" else "rasp5")


@pytest.mark.parametrize("name", ["library-1.elf", "library-4.elf", "a5fcbec/net.elf"])
def test_a_library_is_read_and_not_loaded(name, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", None)
    found = sw.info(TEST / "samples" / name)
    assert found.inputs and found.outputs and found.target == "x86-64-v2"
    assert "sse4.2" in str(found)
    assert found.ops is None and "does not record" in found.notes[0]


def test_a_library_records_what_its_model_holds(tmp_path):
    skip_unless_runnable("c")
    path, again = tmp_path / LIBRARY, tmp_path / "again" / LIBRARY
    again.parent.mkdir()
    for each in path, again:
        sw.compile(network("n"), typical={"x": (3, 4, 9, 9)}).export(each, "net")
    assert IS_WINDOWS or path.read_bytes() == again.read_bytes()  # A DLL holds the time.
    found = sw.info(path)
    assert found.ops == {"Relu": 2, "Conv": 1, "Flatten": 1, "Cast": 1, "MatMul": 1}
    weights = [(w.dtype, w.elements, w.sparsity) for w in found.weights]
    assert weights == [("int8", 480, 0), ("float32", 108, 0.5)]
    assert (found.multiply_adds, found.counted_at) == (3 * NETWORK_MACS, {"x": (3, 4, 9, 9)})
    assert sw.load(path)(ones(2, 4, 9, 9)).shape == (2, 5)
    assert b'"format_version": 2' in path.read_bytes()

    sw.compile(network(), outputs=["b"]).export(path)
    part = sw.info(path)
    assert (part.ops, part.weight_bytes) == ({"Conv": 1, "Relu": 1}, 432)
    assert part.multiply_adds == NETWORK_MACS - 96 * 5


@pytest.mark.parametrize("recorded", [None, 3, {"ops": []}, {"weights": [{"dtype": "int8"}]}])
def test_an_inventory_that_cannot_be_read_is_left_out(recorded):
    assert Inventory.of(recorded) is None


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    model, path = network("n"), str(tmp_path / "net.onnx")
    name = "\x1b[2J" + "long/" * 40
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    onnx.save(model, path)
    assert cli.main(["info", path, "--shape", "2x4x9x9", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["inputs"] == [{"name": name, "shape": [2, 4, 9, 9], "dtype": "float32"}]
    assert found["multiply_adds"] == 2 * NETWORK_MACS
    model.graph.node[1].op_type = "Unheard"
    onnx.save(model, path)
    assert cli.main(["info", path]) == 0
    printed = capsys.readouterr().out
    assert "would be refused" in printed and "\x1b" not in printed
    assert max(map(len, printed.splitlines())) <= 80
    Path(path).write_bytes(b"\x08\x07\x12")
    assert cli.main(["info", path]) == 1
    assert "net.onnx" in capsys.readouterr().err
