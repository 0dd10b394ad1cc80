"""`bench` and `verify` from Python, and the JSON of the commands."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from this_system import LIBRARY, needs_posix

import stepwell as sw
from checking import random
from onnx_models import layer, parse
from stepwell.driver import roofline
from stepwell.driver.devices.channel import Lost
from stepwell.reports import benchmark, checking
from stepwell.tools import cli, showing

pytestmark = pytest.mark.host_only


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("stepwell.runtime.latency.latencies.__defaults__", (1, 0.01))
    monkeypatch.setattr(roofline, "peak_macs", lambda *_: 1e9)
    monkeypatch.setattr(roofline, "peak_bytes", lambda *_: 1e12)
    monkeypatch.chdir(tmp_path)
    onnx.save(layer("n"), "net.onnx")


def printed_json(line, capsys):
    assert cli.main([*line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_bench_takes_a_file_a_model_or_a_library():
    result = sw.bench("net.onnx", {"x": random((3, 12))}, threads=1, against="onnxruntime")
    assert (result.threads, result.shapes, [*result.against]) == (
        1,
        {"x": (3, 12)},
        ["onnxruntime"],
    )
    assert "as fast" in str(result)
    model = sw.compile(layer())
    assert sw.bench(model, profile=True).profile.layers[0].macs == 2 * 12 * 8
    model.export(LIBRARY)
    assert sw.bench(LIBRARY, threads=1).seconds > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"plot": "plot.bmp"}, "must end in .png"),
        ({"plot": "missing/plot.png"}, "no folder missing"),
        ({"against": "other"}, "onnxruntime or litert"),
        ({"samples": {"z": 1}}, '"z"'),
        ({"thread": 1}, "no argument `thread`"),
    ],
)
def test_bench_refuses(arguments, words):
    with pytest.raises(sw.Error, match=words):
        sw.bench("net.onnx", **arguments)


def test_another_engine_is_not_timed_beside_a_device():
    with pytest.raises(sw.Error, match="here and not on pi"):
        benchmark.check_request("host", "pi", "onnxruntime", None, None)


def test_every_report_takes_samples_and_options_alike():
    Image.new("RGB", (8, 6), "orange").save("orange.png")
    net = sw.var("x", (1, 3, "h", "w")) * sw.var("gain", ())
    options = {"params": {"gain": 2.0}, "opt_level": 1, "mean": 0.5}
    assert sw.bench(net, "orange.png", **options).shapes == {"x": (1, 3, 6, 8)}
    assert sw.bench(net, "orange.png", shapes={"x": (1, 3, 4, 4)}, **options).seconds > 0
    assert sw.verify(net, "orange.png", **options).worst.error == 0
    found = sw.compare(net, net, "orange.png", **options)
    assert (found.error, len(found.layers), found.notes) == (0, 1, ())
    model = sw.compile(net, params={"gain": 2.0})
    assert sw.compare(model, net, "orange.png", **options).error == 0
    assert sw.info(model).inputs == model.inputs
    assert "not compiled" not in str(sw.info(model))
    for report in sw.bench, sw.verify, partial(sw.compare, model):
        with pytest.raises(sw.Error, match="compiled already"):
            report(model, "orange.png", opt_level=1)


def test_a_failure_to_run_a_region_is_no_difference(monkeypatch):
    def lost(*_):
        raise Lost("lost the connection")

    x, inner = sw.var("x", ()), checking.verify
    # Regions are verified through the module's own name.
    calls = iter([inner, lost])
    monkeypatch.setattr(checking, "verify", lambda *arguments: next(calls)(*arguments))
    with pytest.raises(Lost, match=r"^lost"):
        sw.verify(sw.while_loop(lambda n: n > 1, lambda n: n / 2, x), {"x": 8.0})


@pytest.mark.parametrize("name", ["cli.md", "inputs.md", "reports.md"])
def test_a_pages_examples(name):
    page = (Path(__file__).parents[2] / "docs" / name).read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("".join(blocks), {})


def test_bench_prints_json_and_draws(capsys):
    found = printed_json("bench net.onnx --shape 4x12 --profile --plot plot.png", capsys)
    assert (found["profile"][0]["name"], found["profile"][0]["macs"]) == ("make_h (MatMul)", 384)
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


@needs_posix("symbolic links without a privilege")
def test_a_plot_does_not_replace_the_model(capsys):
    Path("plot.png").symlink_to("net.onnx")
    assert cli.main(["bench", "net.onnx", "--plot", "plot.png"]) == 1
    assert "this command reads" in capsys.readouterr().err


def test_verify_names_the_worst_layer():
    model = parse("g (float[4096] x) => (y) { a = Neg(x)\n b = Tanh(a)\n y = Relu(b) }")
    result = sw.verify(model, {"x": random(4096)})
    assert [each.error > 0 for each in result.layers] == [False, True, False]
    assert result.worst.name == "make_b (Tanh)" and result.worst.error < 1e-5
    assert f"worst error is {result.worst.error:.1e}" in str(result)


def test_verify_and_targets_print_json(capsys):
    np.save("x.npy", np.full((2, 12), np.nan, "float32"))
    found = printed_json("verify net.onnx -i x.npy", capsys)
    assert [each["name"] for each in found["layers"]] == ["make_h (MatMul)", "make_y (Relu)"]
    (pi,) = (each for each in printed_json("targets", capsys) if each["name"] == "rasp5")
    assert (pi["cpu"], pi["vector_bits"]) == ("cortex-a76", 128)


def test_json_has_no_nan(capsys):
    showing.print_json({"values": (float("nan"), float("-inf"), 1.5)})
    assert json.loads(capsys.readouterr().out) == {"values": [None, None, 1.5]}
