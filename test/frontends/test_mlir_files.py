"""`.mlir` files and the weights beside them: as saved, as edited, and damaged."""

import contextlib
import pickle
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from checking import assert_same, check, random
from onnx_models import layer, layer_result
from stepwell import limits, pipeline
from stepwell.frontends import arrays, mlir

X = random((2, 12))
TEXT = """// Written by hand.
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %c = graph.constant [1.0, -2.0, 3.0] : tensor<3xf32>
  %s = graph.add(%x, %c) : tensor<3xf32> from "größe"
  %y = graph.relu(%s) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
"""
ONES, RESULT = {"x": np.ones(3, np.float32)}, np.float32([2, 0, 4])


@pytest.fixture
def saved(tmp_path):
    sw.compile(layer()).save(tmp_path / "net.mlir")
    return tmp_path / "net.mlir"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        f"\n\n\t{TEXT.rstrip()}".encode(),
    ],
    ids=["plain", "bom", "crlf", "cr", "spaced"],
)
def test_text_as_people_save_it(tmp_path, data):
    (tmp_path / "mon réseau.MLIR").write_bytes(data)
    check(tmp_path / "mon réseau.MLIR", ONES, RESULT, opt_levels=[3])


def test_a_module_is_copied_and_its_values_have_names():
    module = mlir.parse(TEXT, "text", pipeline.context())
    before = str(module)
    check(module, ONES, [RESULT, np.float32([2, -1, 4])], outputs=["y", "s"], opt_levels=[3])
    assert str(module) == before


@pytest.mark.parametrize("stage", ["graph", "te", "loop", "affine"])
def test_a_saved_stage_runs(tmp_path, stage):
    sw.compile(layer()).save(tmp_path / "net.mlir", stage)
    model = pickle.loads(pickle.dumps(sw.compile(tmp_path / "net.mlir")))
    assert model.outputs[0].shape == (2, 8)
    assert_same(model.run({"x": X}), layer_result(X))


@pytest.mark.parametrize("stage", ["graph", "te", "loop"])
def test_names_survive_the_text(stage):
    name = 'größe "1" \\ // {\n\u732b'
    with sw.graph.source(name):
        negated = -sw.graph.var(name, (3,))
    model = sw.compile(sw.compile({name: negated}).ir(stage).encode())
    assert_same(model.run({name: RESULT}), {name: -RESULT})


def test_an_edited_kernel_is_not_taken_for_the_one_of_its_name():
    model = sw.compile(sw.var("x", (3,)) * 7.5)
    edited = model.ir("loop").replace("7.5", "2.5")
    assert edited != model.ir("loop")
    assert_same(sw.compile(edited.encode()).run(ONES), np.float32([2.5] * 3))


def test_a_lowered_file_keeps_its_target_and_its_signature():
    text = sw.compile(TEXT.encode(), target="rasp5").ir("loop").encode()
    with pytest.raises(sw.Error, match="scheduled for target rasp5"):
        sw.compile(text, target="rasp4b")
    with pytest.raises(sw.Error, match="graph stage"):
        sw.compile(text, params=ONES)
    with pytest.raises(sw.Error):
        sw.compile(sw.compile(TEXT.encode()).ir("llvm").encode())


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (TEXT[:100], ":3:"),
        (TEXT.replace("graph.relu", "graph.rel"), ":5:.*graph.rel"),
        (TEXT.replace("[1.0, -2.0, 3.0]", "[1.0, 2.0]"), "holds 3 values"),
        (TEXT.replace("graph.relu(%s)", "graph.relu(%s) {axis = 1}"), "no attribute"),
        (TEXT.replace("graph.relu(%s)", "graph.relu(%s, %s)"), "relu"),
        (TEXT.replace("relu(%s)", "relu(%y)"), ""),
        (TEXT.replace("%x: tensor<3xf32>", "%x: tensor<?xf32>"), "what each `.` stands for"),
        (TEXT.replace("%x: tensor<3xf32>", "%x: tensor<3xbf16>"), "bf16"),
        (f"builtin.module attributes {{stepwell.format = 3}} {{{TEXT}}}", "format 3.*Upgrade"),
        ("builtin.module attributes {stepwell.format = 3 : i64} { new.syntax }", "format 3"),
        ("builtin.module {}", "@main"),
        (TEXT.replace('größe"', "g" * 99), ":4: a string is not closed"),
        (TEXT.replace("größe", "g" * 99 + r"\q"), ":4: .*escape"),
        ("builtin.module {" * 5000, "nest"),
        ("func.func @main(%x: " + "tuple<" * 5000, "nest"),
        (TEXT.replace("<3x", f"<{'1x' * limits.MAX_RANK}3x"), "17 axes"),
        (TEXT.replace("1.0, -2.0, 3.0", "1.0").replace("<3x", "<999999x999999x"), "64 GiB"),
        (f"builtin.module attributes {{a = 1 : i{2**63}}} {{{TEXT}}}", "at most 16777215 bits"),
    ],
    ids=range(18),
)
def test_bad_text_is_refused_by_name(tmp_path, text, says):
    (tmp_path / "net.mlir").write_text(text, encoding="utf-8")
    with pytest.raises(sw.Error, match=f"net.mlir.*{says}"):
        sw.compile(tmp_path / "net.mlir")


def test_too_many_nodes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 1)
    for model in (TEXT.encode(), sw.exp(sw.exp(sw.var("x", (1,))))):
        with pytest.raises(sw.Error, match="the limit is 1"):
            sw.compile(model)


def damaged(data, count):
    generator = np.random.default_rng(0)
    for place in generator.integers(0, len(data), count):
        yield data[:place]
        yield data[:place] + bytes([generator.integers(256)]) + data[place + 1 :]
        yield data[:place] + data[place + 3 :]


def test_damaged_text_raises_only_errors_that_name_it(saved):
    sw.compile(saved, target="rasp5")
    for data in damaged(saved.read_bytes(), 100):
        saved.write_bytes(data)
        try:
            sw.compile(saved, target="rasp5")
        except sw.Error as error:
            assert "net." in str(error)


def test_damaged_weights_never_give_a_wrong_result(saved):
    weights = saved.with_name("net.weights.npz")
    for data in damaged(weights.read_bytes(), 60):
        weights.write_bytes(data)
        try:
            assert_same(sw.evaluate(saved, {"x": X}), layer_result(X))
        except sw.Error as error:
            assert "net.weights.npz" in str(error)


def test_weights_that_are_wrong_or_missing(saved):
    path = saved.with_name("net.weights.npz")
    stored = arrays.read(path)
    for changed, says in [
        (stored | {"stepwell.format": np.array(2)}, "format 2"),
        ({name: array * 2 if array.ndim else array for name, array in stored.items()}, "not the"),
        ({"stepwell.format": np.array(1)}, "another .mlir"),
        ({"w": X}, "not a file of weights"),
    ]:
        arrays.write(path, changed)
        with pytest.raises(sw.Error, match=f"net.weights.npz.*{says}"):
            sw.compile(saved)
    path.unlink()
    with pytest.raises(sw.Error, match="no .*net.weights.npz"):
        sw.compile(saved)
    with pytest.raises(sw.Error, match="its path"):
        sw.compile(saved.read_bytes())


def test_arrays_are_never_unpickled_or_trusted(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, np.array([Path()], object))
    with pytest.raises(sw.Error, match="x.npy.*only numbers"):
        arrays.read(path)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**10,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(sw.Error, match="x.npy is cut short"):
        arrays.read(path)
    np.save(path, X)
    for data in damaged(path.read_bytes(), 100):
        path.write_bytes(data)
        with contextlib.suppress(sw.Error):
            assert arrays.read(path).nbytes == X.nbytes
