"""`quantize`, whose files are judged by onnxruntime on samples that it has never seen."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from this_system import needs_posix

import stepwell as sw
from checking import onnxruntime_results, random
from onnx_models import parse
from stepwell.tools import cli

pytestmark = pytest.mark.host_only


@pytest.fixture(autouse=True)
def untimed(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stepwell.quantisation.api.latencies", lambda *_: [2.0, 1.0])


def weight(*shape, seed=1):
    return random(shape, seed=seed) / np.float32(np.sqrt(shape[0] if len(shape) == 2 else 30))


def samples(count, *shape, seed=0):
    return random((count, *shape), seed=seed)


def error_in_onnxruntime(model, path, inputs, output=0):
    """With its default settings, under which sums of two large products may saturate."""
    given = model if isinstance(model, str) else model.SerializeToString()
    sessions = [onnxruntime.InferenceSession(each) for each in (given, path)]
    expected, got = (
        np.concatenate([session.run(None, {"x": x})[output].ravel() for x in inputs])
        for session in sessions
    )
    return np.sqrt(np.mean((got - expected) ** 2)) / expected.std()


def nodes_of(path, op):
    return [node for node in onnx.load(path).graph.node if node.op_type == op]


def quantised(path):
    """The layers whose data and weights both come from codes."""
    real = {node.output[0] for node in nodes_of(path, "DequantizeLinear")}
    return [node.name for node in onnx.load(path).graph.node if len(real & {*node.input}) == 2]


def mobile_network():
    """Its channels differ in size a thousandfold, which ruins one scale for the whole tensor."""
    sizes = np.float32(np.geomspace(1, 1000, 16))[:, None, None]
    return parse(
        """g (float[1, 3, 12, 12] x) => (float[1, 10] y) {
            stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w1)
            active = HardSwish(stem)
            depthwise = Conv <pads = [1, 1, 1, 1], group = 16> (active, w2)
            point = Conv(depthwise, w3)
            grouped = Conv <pads = [2, 2, 2, 2], dilations = [2, 2], group = 2> (point, w4)
            sum = Add(point, grouped)
            flat = Flatten(sum)
            y = Gemm <transB = 1> (flat, w5, bias)
        }""",
        w1=weight(16, 3, 3, 3),
        w2=weight(16, 1, 3, 3, seed=2) * sizes[:, None],
        w3=weight(16, 16, 1, 1, seed=3) / sizes,
        w4=weight(16, 8, 3, 3, seed=4),
        w5=weight(10, 576, seed=5),
        bias=random(10),
    )


def chain(**weights):
    """`y = a(x) + b(x * x)`."""
    return parse(
        """g (float[batch, 32] x) => (float[batch, 32] y) {
            a = MatMul(x, wa)
            squares = Mul(x, x)
            b = MatMul(squares, wb)
            y = Add(a, b)
        }""",
        **{"wa": weight(32, 32), "wb": weight(32, 32, seed=2)} | weights,
    )


def test_a_mobile_network_keeps_its_results_and_runs_on_integers():
    model = mobile_network()
    before = model.SerializeToString()
    outcome = sw.quantize(model, samples(40, 3, 12, 12), "q.onnx")
    assert model.SerializeToString() == before
    onnx.checker.check_model("q.onnx", full_check=True)
    assert quantised("q.onnx") == ["make_stem", "make_point", "make_grouped", "make_y"]
    assert (outcome.layers, outcome.kept, outcome.calibrated, outcome.held_out) == (4, (), 30, 10)
    measured = error_in_onnxruntime(model, "q.onnx", samples(40, 1, 3, 12, 12, seed=9))
    assert measured < 0.08
    assert outcome.error == pytest.approx(measured, rel=0.3)
    layers = [
        line for line in sw.compile("q.onnx").ir("graph").splitlines() if "graph.conv" in line
    ]
    assert sum("int32" in line for line in layers) == 3
    assert "2.00x as fast" in str(outcome)
    assert "Also in float: 1 layer of" in str(outcome)


def with_a_fragile_layer():
    """`fragile` takes the small differences of large values, and a product magnifies them."""
    return parse(
        """g (float[batch, 32] x) => (float[batch, 32] y) {
            sturdy = MatMul(x, w1)
            raised = Add(x, offset)
            fragile = MatMul(raised, w2)
            lowered = Sub(fragile, back)
            y = Add(sturdy, lowered)
        }""",
        w1=weight(32, 32),
        w2=weight(32, 32, seed=2),
        offset=np.float32(500),
        back=500 * weight(32, 32, seed=2).sum(axis=0),
    )


def test_only_the_layer_that_does_harm_is_kept():
    model = with_a_fragile_layer()
    outcome = sw.quantize(model, samples(64, 32), "q.onnx")
    assert [kept.name for kept in outcome.kept] == ["make_fragile"]
    assert quantised("q.onnx") == ["make_sturdy"]
    assert error_in_onnxruntime(model, "q.onnx", samples(1, 64, 32, seed=9)) < 0.2
    assert "make_fragile" in str(outcome)
    assert not sw.quantize(model, samples(64, 32), "q.onnx", tolerance=5).kept


def test_a_tolerance_that_leaves_no_gain_writes_nothing(tmp_path):
    with pytest.raises(sw.Error, match=r'tolerance of 1e-05 leaves no gain.*output "y"'):
        sw.quantize(chain(), samples(16, 32), "q.onnx", tolerance=1e-5)
    assert not list(tmp_path.iterdir())


def test_few_samples_and_no_speed_are_said(monkeypatch):
    monkeypatch.setattr("stepwell.quantisation.api.latencies", lambda *_: [1.0, 1.0])
    notes = " ".join(sw.quantize(chain(), samples(16, 32), "q.onnx").notes)
    assert "16 samples are too few" in notes
    assert "no gain in speed" in notes


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (samples(3, 32), {}, "too few samples: 3"),
        (samples(1, 32).repeat(40, axis=0), {}, "too few samples: 1 distinct"),
        (samples(8, 32) * np.float32([np.nan, *[1] * 31]), {}, 'input "x" holds NaN'),
        (samples(8, 31), {}, '"x"'),
        (None, {}, "give samples"),
        (None, {"bits": 4, "tolerance": 0.1}, "give samples"),
        (samples(8, 32), {"bits": 3}, "bits must be 8 or 4"),
        (samples(8, 32), {"tolerance": float("nan")}, "tolerance must be"),
        (samples(8, 32), {"outputs": ["squares"]}, "nothing to quantise"),
    ],
)
def test_bad_arguments(given, options, message):
    with pytest.raises(sw.Error, match=message):
        sw.quantize(chain(), given, "q.onnx", **options)


def test_models_and_places_that_are_refused():
    onnx.save(chain(), "float.onnx")
    data, x = samples(8, 32), sw.var("x", (1, 32))
    sw.quantize("float.onnx", data, "q.onnx", tolerance=1)
    for model, output, message in [
        ("q.onnx", "again.onnx", "q.onnx: nothing to quantise"),
        ("float.onnx", "float.onnx", "this command reads float.onnx"),
        ("float.onnx", "missing/q.onnx", "no folder missing"),
        (sw.nn.relu(x), "q.onnx", "only ONNX models"),
    ]:
        with pytest.raises(sw.Error, match=message):
            sw.quantize(model, data, output)


def test_zeros_of_pruned_weights_stay_and_the_file_repeats(tmp_path):
    pruned = weight(32, 32) * (random((32, 32), seed=7) > 1)
    for name in "q.onnx", "again.onnx":
        sw.quantize(chain(wa=pruned), samples(64, 32), name)
    stored = {t.name: numpy_helper.to_array(t) for t in onnx.load("q.onnx").graph.initializer}
    assert not stored["make_a/weight_codes"][pruned == 0].any()
    assert "wa" not in stored
    assert (tmp_path / "q.onnx").read_bytes() == (tmp_path / "again.onnx").read_bytes()


def test_a_file_as_old_exporters_wrote_it():
    """Opset 9, weights among the inputs and in a side file, and nodes out of order."""
    model = parse(
        """g (float[1, 32] x, float[32, 32] w) => (float[1, 32] y) {
            turned = Transpose(w)
            a = MatMul(x, turned)
            active = Relu(a)
            y = MatMul(active, w)
        }""",
        w=weight(32, 32),
    )
    model.opset_import[0].version, model.ir_version = 9, 3
    model.graph.node.reverse()
    model.graph.node[0].name = model.graph.node[2].name = ""
    helper.set_model_props(model, {"author": "somebody"})
    onnx.save(model, "old.onnx", save_as_external_data=True, location="old.data")
    sw.quantize("old.onnx", samples(64, 32), "q.onnx")
    onnx.checker.check_model("q.onnx", full_check=True)
    assert len(quantised("q.onnx")) == 2
    assert onnx.load("q.onnx").metadata_props[0].value == "somebody"
    assert error_in_onnxruntime("old.onnx", "q.onnx", samples(40, 1, 32, seed=9)) < 0.1


def test_an_output_whose_shape_changes_asks_for_another_tensor():
    model = parse(
        """g (float[400, 32] x) => (int64[2, n] y) {
            scores = MatMul(x, w)
            active = Relu(scores)
            y = NonZero(active)
        }""",
        w=weight(32, 32),
    )
    with pytest.raises(sw.Error, match=r'output "y".*--tensor'):
        sw.quantize(model, samples(16, 400, 32), "q.onnx")
    outcome = sw.quantize(model, samples(16, 400, 32), "q.onnx", outputs=["scores"])
    assert list(outcome.errors) == ["scores"]
    assert [output.name for output in onnx.load("q.onnx").graph.output] == ["y"]


def test_a_layer_that_changes_a_shape_is_kept_and_explained():
    model = chain()
    model.graph.node.append(helper.make_node("Relu", ["a"], ["active"]))
    model.graph.node.append(helper.make_node("NonZero", ["active"], ["places"]))
    model.graph.output.append(helper.make_tensor_value_info("places", onnx.TensorProto.INT64, None))
    outcome = sw.quantize(model, samples(400, 32), "q.onnx")
    assert [(kept.name, kept.error) for kept in outcome.kept] == [("make_a", np.inf)]
    assert "error is inf changed an output's shape" in " ".join(outcome.notes)


def test_outputs_that_no_sample_moves_prove_nothing():
    """As with a detector that finds nothing in the samples."""
    model = parse(
        """g (float[1, 32] x) => (int64[2, n] y) {
            scores = MatMul(x, w)
            found = Greater(scores, least)
            y = NonZero(found)
        }""",
        w=weight(32, 32),
        least=np.float32(100),
    )
    with pytest.raises(sw.Error, match=r"every sample gives the same outputs.*--tensor"):
        sw.quantize(model, samples(16, 32), "q.onnx")


def test_a_report_on_named_tensors_says_what_it_leaves_out():
    outcome = sw.quantize(chain(), samples(40, 32), "q.onnx", outputs=["a"])
    assert quantised("q.onnx") == ["make_a"]
    (note,) = outcome.notes
    assert (
        "both times are of the model as far as the named tensors. The rest, with 1 layer," in note
    )


def test_layers_kept_for_the_sake_of_a_decision_come_with_advice():
    model = with_a_fragile_layer()
    model.graph.node.append(helper.make_node("ArgMax", ["y"], ["best"], axis=1))
    model.graph.output.append(helper.make_tensor_value_info("best", onnx.TensorProto.INT64, None))
    outcome = sw.quantize(model, samples(64, 32), "q.onnx", tolerance=0.6)
    assert 'ArgMax makes decisions from "y"' in " ".join(outcome.notes)


def test_a_sample_of_middling_size_is_timed(monkeypatch):
    def rows(calls, *_):
        return [call()["y"].shape[1] for call in calls]

    monkeypatch.setattr("stepwell.quantisation.api.latencies", rows)
    graph = "g (float[1, n, 32] x) => (float[1, n, 32] y) { y = MatMul(x, w) }"
    given = [samples(1, n, 32) for n in (1, 2, 90, 3, 5, 4, 50)]
    outcome = sw.quantize(parse(graph, w=weight(32, 32)), given, "q.onnx")
    assert outcome.before.seconds == outcome.after.seconds == 4


def test_samples_of_different_ranks():
    model = chain()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(sw.Error, match='input "x" have from 2 to 3 axes'):
        sw.quantize(model, [*samples(4, 2, 32), *samples(4, 2, 2, 32, seed=1)], "q.onnx")


def language_model():
    """Its table is also its last layer's weight. One depth is no whole number of blocks."""
    return parse(
        """g (int64[1, length] x) => (float[1, length, 1024] y) {
            embedded = Gather(table, x)
            queries = MatMul(embedded, wq)
            keys = MatMul(embedded, wk)
            turned = Transpose <perm = [0, 2, 1]> (keys)
            scores = MatMul(queries, turned)
            shares = Softmax(scores)
            mixed = MatMul(shares, embedded)
            rows = Reshape(mixed, flat)
            wide = Gemm(rows, up, bias)
            narrow = MatMul(wide, down)
            sum = Add(embedded, narrow)
            head = Transpose(table)
            y = MatMul(sum, head)
        }""",
        table=random((1024, 64)),
        wq=weight(64, 16) / 4,
        wk=weight(64, 16, seed=2),
        up=weight(64, 72, seed=3),
        bias=random(72),
        down=weight(72, 64, seed=4),
        flat=np.int64([-1, 64]),
    )


def texts(count, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.integers(0, 1024, (1, generator.integers(8, 24))) for _ in range(count)]


def test_a_transformer_on_samples_of_many_lengths():
    outcome = sw.quantize(model := language_model(), texts(40), "q.onnx")
    assert (outcome.layers, len(nodes_of("q.onnx", "QuantizeLinear"))) == (5, 4)
    assert error_in_onnxruntime(model, "q.onnx", texts(8, seed=9)) < 0.05


def bits_of(path):
    layers = nodes_of(path, "MatMulNBits")
    return {node.name: helper.get_node_attr_value(node, "bits") for node in layers}


@needs_posix("/dev/stdout")
def test_four_bits_need_no_samples(monkeypatch, tmp_path):
    """Its weights go to a side file, as those past 2 GB would."""
    monkeypatch.setattr("stepwell.quantisation.files.MOST_INNER_BYTES", 1000)
    for _ in range(2):
        outcome = sw.quantize(model := language_model(), None, "q.onnx", bits=4)
    assert outcome.error is None
    assert "not measured" in str(outcome)
    assert outcome.bytes == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert outcome.bytes < model.ByteSize() / 2
    assert [*bits_of("q.onnx").values()] == [4] * 5
    assert len(nodes_of("q.onnx", "GatherBlockQuantized")) == 1
    assert error_in_onnxruntime(model, "q.onnx", texts(4)) < 0.15
    (expected,) = onnxruntime_results("q.onnx", {"x": texts(1)[0]}).values()
    np.testing.assert_allclose(sw.compile("q.onnx")(texts(1)[0]), expected, atol=0.3)
    (tmp_path / "q.onnx.data").write_text("somebody else's")
    with pytest.raises(sw.Error, match="Stepwell did not write"):
        sw.quantize(model, None, "q.onnx", bits=4)
    with pytest.raises(sw.Error, match="Name an ordinary file"):
        sw.quantize(model, None, "/dev/stdout", bits=4)


def test_at_four_bits_the_layers_that_are_kept_have_eight():
    outcome = sw.quantize(model := language_model(), texts(32), "q.onnx", bits=4, tolerance=0.08)
    bits = bits_of("q.onnx")
    assert set(bits.values()) == {4, 8}
    assert {kept.name for kept in outcome.kept} == {name for name in bits if bits[name] == 8}
    assert error_in_onnxruntime(model, "q.onnx", texts(8, seed=9)) < 0.08


def test_names_that_are_not_utf8():
    model = language_model().SerializeToString()
    for name in b"embedded", b"table", b"queries":
        model = model.replace(name, b"\xff" + name[1:])
    assert sw.quantize(model, None, "q.onnx", bits=4).layers == 5
    assert bits_of("q.onnx")["make_\\xffueries"] == 4
    assert error_in_onnxruntime(language_model(), "q.onnx", texts(4)) < 0.15


@needs_posix("/dev/stdout")
def test_a_model_on_standard_output_is_not_mixed_with_its_report(capfdbinary):
    onnx.save(chain(), "float.onnx")
    assert cli.main(["quantize", "float.onnx", "--bits", "4", "-o", "/dev/stdout"]) == 0
    printed = capfdbinary.readouterr()
    onnx.checker.check_model(printed.out)
    assert b"Wrote /dev/stdout" in printed.err


def test_the_command_on_a_folder_of_photographs(tmp_path, capsys):
    onnx.save(mobile_network(), "float.onnx")
    (tmp_path / "photos").mkdir()
    for number in range(12):
        Image.fromarray(random((20, 24, 3), "uint8", number)).save(f"photos/{number}.png")
    words = ["quantize", "float.onnx", "-i", "photos", "--mean", "0.5", "--std", "0.2", "-o"]
    assert cli.main([*words, "q.onnx", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["layers"], printed["held_out"], printed["speedup"]) == (4, 3, 2)
    assert printed["errors"]["y"] == printed["error"] < 0.2
    assert cli.main([*words, "photos/1.png"]) == 1
    assert "this command reads" in capsys.readouterr().err
