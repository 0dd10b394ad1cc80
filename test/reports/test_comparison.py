"""`compare`, on small networks whose damage is known."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from PIL import Image
from this_system import LIBRARY, needs_posix

import stepwell as sw
from checking import random, skip_unless_runnable
from onnx_models import parse
from stepwell.tools import cli

sys.path.append(str(Path(__file__).parents[1] / "frontends" / "tflite"))
import lite_files

pytestmark = pytest.mark.host_only
X = random((12, 3, 4, 5))
W1, W2, W3 = (random(shape, seed=n) for n, shape in enumerate([(8, 3), (8, 8), (6, 8)], 1))


def network(second=W2):
    graph = """g (float[1, 3, 4, 5] x) => (float[1, 6] y) {
        a = Conv(x, w1)\n b = Relu(a)\n c = Conv(b, w2)\n d = Relu(c)\n e = Conv(d, w3)
        f = GlobalAveragePool(e)\n y = Flatten(f) }"""
    return parse(graph, **{f"w{n}": w[..., None, None] for n, w in enumerate([W1, second, W3], 1)})


def formula(second=W2):
    c = np.maximum(X.transpose(0, 2, 3, 1) @ W1.T, 0) @ second.T
    return c, (np.maximum(c, 0) @ W3.T).mean((1, 2))


def error(reference, other):
    return np.sqrt(np.mean((other - reference) ** 2)) / reference.std()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "float.onnx")
    np.save("x.npy", X)


@needs_posix("backslash in a name")
def test_the_command_names_the_damaged_layer_and_fails(capsys):
    damaged = W2 + random(W2.shape, seed=9)
    model = network(damaged)
    model.graph.node[2].name = "renamed"
    onnx.save(model, "$\\bad$.onnx")
    line = ["compare", "float.onnx", "$\\bad$.onnx", "-i", "x.npy"]
    assert cli.main([*line, "--json", "--plot", "errors.svg"]) == 1
    out, err = capsys.readouterr()
    found, ((c, y), (other_c, other_y)) = json.loads(out), (formula(), formula(damaged))
    assert "past the tolerance of 0.2" in err
    assert found["error"] == pytest.approx(error(y, other_y), 1e-3)
    assert found["outputs"][0]["agreement"] == np.mean(y.argmax(1) == other_y.argmax(1))
    assert found["parting"][0] == "make_c"
    errors = {layer["name"]: layer["error"] for layer in found["layers"]}
    assert errors["make_b"] < 1e-5
    assert errors["make_c"] == pytest.approx(error(c, other_c), 1e-3)
    assert "make_c" in Path("errors.svg").read_text()
    assert cli.main([*line, "--tolerance", "100"]) == 0
    assert "make_c" in capsys.readouterr().out


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantisers_renaming_and_dropped_activations_are_no_damage(form):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": x[None]} for x in X])

        def get_next(self):
            return next(self.feeds, None)

    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    form = quantization.QuantFormat[form]
    quantization.quantize_static("float.onnx", "int8.onnx", Reader(), form, **options)
    session = onnxruntime.InferenceSession("int8.onnx")
    theirs = np.concatenate([session.run(None, {"x": x[None]})[0] for x in X])
    found = sw.compare("float.onnx", "int8.onnx", X)
    assert found.passed
    assert found.error == pytest.approx(error(formula()[1], theirs), 0.2)
    named = [(layer.name, layer.op) for layer in found.layers[:3]]
    assert named == [("make_a", "Conv+Relu"), ("make_c", "Conv+Relu"), ("make_e", "Conv")]
    assert all(0 < layer.error < 0.1 for layer in found.layers)


def lite_network(second, scale, zero):
    """The same network, channels last, on int8 codes."""
    file, window = lite_files.File(), {"strideH": 1, "strideW": 1}
    x = file.main.op("DEQUANTIZE", [lite_files.codes((1, 4, 5, 3), "int8", scale, zero)])
    for weight, activation in (W1, lite_files.RELU), (second, lite_files.RELU), (W3, 0):
        operands = [x, *map(lite_files.fixed, (weight[:, None, None], 0 * weight[:, 0]))]
        x = file.main.op(
            "CONV_2D", operands, options="Conv2D", fusedActivationFunction=activation, **window
        )
    file.main.op("MEAN", [x, [1, 2]], options="Reducer")
    return file.bytes()


def test_layers_of_another_format_and_layout_are_matched_by_value():
    damaged = W2 + 0.3 * random(W2.shape, seed=9)
    found = sw.compare("float.onnx", lite_network(damaged, np.abs(X).max() / 127, 0), "x.npy")
    assert found.error == pytest.approx(error(formula()[1], formula(damaged)[1]), 0.1)
    assert [layer.name for layer in found.layers[:3]] == ["make_a", "make_c", "make_e"]
    assert found.layers[0].error < 0.02
    assert found.parting[0].name == "make_c"


@pytest.mark.parametrize(
    ("scale", "zero", "options", "says"),
    [
        (1 / 255, -128, {}, "whole pixels"),
        (2.2 / 255, 0, {"mean": [0.5, 0.45, 0.55], "std": 0.5}, "quantised by"),
    ],
)
def test_a_photograph_is_fitted_to_each(scale, zero, options, says):
    Image.fromarray(random((8, 10, 3), "uint8")).save("photo.png")
    said, lite = [], lite_network(W2, scale, zero)
    found = sw.compare("float.onnx", lite, "photo.png", layers=False, say=said.append, **options)
    assert found.error < 0.02
    assert "NCHW" in said[0]
    assert says in said[1]


def test_a_saved_graph_has_layers_and_a_library_only_outputs():
    skip_unless_runnable("c")
    sw.compile(network(-W2), opt_level=0).save("damaged.mlir")
    sw.compile("float.onnx", opt_level=0).save("float.mlir")
    assert sw.compare("float.mlir", "damaged.mlir", X).parting[0].name == "make_c"
    sw.compile("float.onnx").export(LIBRARY)
    found = sw.compare(LIBRARY, "float.onnx", X, plot="errors.png")
    assert (found.error < 1e-5, found.layers, found.outputs[0].agreement) == (True, (), 1)
    assert f"{LIBRARY} is compiled" in str(found)
    assert Image.open("errors.png").width > 500


def test_a_quantised_file_agrees_with_its_own_compiled_model():
    grid, file = lite_files.codes((1, 6), "int8", 0.5, 3), lite_files.File()
    y = file.main.op("DEQUANTIZE", [grid])
    file.main.op("QUANTIZE", [y], lite_files.result("int8", 0.25, -7))
    lite, codes = file.bytes(), random((4, 6), "int8")
    for pair in (lite, sw.compile(lite)), (sw.compile(lite), lite):
        assert sw.compare(*pair, codes, layers=False).error == 0


def test_only_scores_of_classes_have_a_top_answer():
    x = sw.var("x", (1, 3, 4, 5))
    row = sw.reshape(x, (1, 60))
    net = {"scores": row, "pooler_output": row, "rows": sw.reshape(x, (15, 4))}
    found = sw.compare(net, net, X, layers=False)
    assert [(each.name, each.answers) for each in found.outputs if each.agreement] == [
        ("scores", 12)
    ]


def test_the_command_compares_chosen_tensors(capsys):
    onnx.save(network(-W2), "damaged.onnx")
    line = ["compare", "float.onnx", "damaged.onnx", "-i", "x.npy"]
    assert cli.main([*line, "--tensor", "b", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [each["name"] for each in found["layers"]] == ["make_a", "make_b"]


def test_outputs_that_cannot_be_alike():
    x = sw.var("x", (1, 3, 4, 5))
    for other in sw.log(x), sw.sum(x, axis=2):
        found = sw.compare(sw.abs(x), other, X, layers=False)
        assert (found.error, found.passed) == (np.inf, False)
    with pytest.raises(sw.Error, match="different inputs"):
        sw.compare(x + 1, x + sw.var("z", (1,)), X)
    with pytest.raises(sw.Error, match="is given float32 1x3x4x5"):
        sw.compare(x + 1, sw.var("z", (7,)) + 1, X)
    with pytest.raises(sw.Error, match=".png, .svg or .pdf"):
        sw.compare(x + 1, x + 1, X, plot="errors.txt")
