"""Programs and `.pt2` files: their inputs, the sizes that they take, and what is refused."""

import io
import json
import pickle
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from damage import survives_damage
from test_pytorch_ops import Calling, X, applied, saved
from torch import nn
from torch.export import Dim, export

import stepwell as sw
from checking import assert_same
from stepwell.tools.cli import main


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(5, 2)
        self.tied, self.table = self.head.weight, torch.arange(6.0).reshape(2, 3).t()
        self.register_buffer("shift", torch.ones(2), persistent=False)

    def forward(self, x, more, *, count):
        y = self.head(x) * count + self.shift + self.table[1] + self.tied[:, 0]
        y = y * 2 if x.shape[0] % 3 == 0 else y
        return {"y": y, "rest": (None, more["Wide"].sum(), y)}


@pytest.fixture(scope="module")
def program():
    length = Dim("length", min=3, max=50)
    shapes = {"x": {0: Dim.AUTO, 1: length}, "more": {"Wide": {0: 2 * length + 1}}, "count": None}
    return export(Net(), (X, {"Wide": torch.ones(9)}), {"count": 3}, dynamic_shapes=shapes)


@pytest.fixture(scope="module")
def content(program):
    return saved(program)


@pytest.mark.parametrize("is_file", [False, True])
def test_a_program_takes_the_sizes_that_it_was_exported_for(program, content, is_file):
    model = sw.compile(content if is_file else program, specialize=False)
    assert [spec.name for spec in model.inputs] == ["x", "more_wide"]
    assert [spec.name for spec in model.outputs][:2] == ["mul_1", "sum_1"]
    x, wide = torch.randn(6, 7, 5), torch.randn(15)
    right = program.module()(x, {"Wide": wide}, count=3)
    expected = [y.detach() for y in (right["y"], *right["rest"][1:])]
    assert_same(pickle.loads(pickle.dumps(model)).run({"x": x, "more_wide": wide}), expected)
    for rows, length, width, words in [
        (4, 7, 15, r"holds only if .*% 3"),
        (3, 51, 103, 'axis 1 of input "x" from 3 to 50'),
        (3, 7, 14, "more_wide"),
    ]:
        with pytest.raises(sw.Error, match=words):
            model(torch.ones(rows, length, 5), torch.ones(width))


def test_weights_are_copied_and_name_their_layers():
    net = Calling(applied, nn.Linear(5, 2))
    model, right = sw.compile(export(net, (X,))), net(X)[0].detach()
    net.layers[0].weight.data.zero_()
    np.testing.assert_allclose(model(X), right, atol=1e-6)
    assert "layers.0 (linear)" in model.ir("graph")


def test_an_integer_input_and_builder_expressions():
    net = Calling(lambda x, count: x[:, :count] + count)
    traced = export(net, (torch.ones(2, 9), 3), dynamic_shapes=((None, Dim.AUTO),))
    x = torch.randn(2, 9)
    for source in traced, saved(traced):
        got = sw.evaluate(-sw.from_pytorch(source), {"inputs_0": x, "inputs_1": 5})
        assert_same(got, -net(x, 5)[0])


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[3] / "docs" / "pytorch.md").read_text("utf-8"), {}
    exec(page.split("```python")[1].split("```")[0], names)
    right = names["net"](names["x"]).detach()
    for got in names["y"], names["model"](names["x"]), sw.load("net.so")(names["x"]):
        np.testing.assert_allclose(got, right, atol=1e-6)


def test_commands_take_a_file(content, tmp_path, capsys):
    (path := tmp_path / "net.pt2").write_bytes(content)
    assert main(["verify", str(path), "--shape", "x=3x4x5", "--shape", "more_wide=9"]) == 0
    assert "layers match" in capsys.readouterr().out


def edited(content, suffix, change):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(made := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(suffix) else old.read(name))
    return made.getvalue()


class Touching:
    """Unpickled, it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_in_a_file_is_run(content, tmp_path):
    mark = tmp_path / "mark"
    code, feeds = f"open({str(mark)!r}, 'w')", {"x": X, "more_wide": torch.ones(9)}

    def replacing(old, new, suffix="model.json"):
        changed = edited(content, suffix, lambda data: data.replace(old.encode(), new.encode()))
        assert changed != edited(content, suffix, bytes)
        return changed

    right = sw.evaluate(content, feeds)
    for harmless in (
        edited(content, "sample_inputs/model.pt", lambda _: pickle.dumps(Touching(mark))),
        replacing('"guards_code": [', f'"guards_code": [{json.dumps(code)}, '),
        replacing("Integer(1)", code),
        replacing('"p_head_bias"', json.dumps(f"b={code}")),
    ):
        assert_same(sw.evaluate(harmless, feeds), right)
    for refused, words in (
        (replacing('"use_pickle": false', '"use_pickle": true', "config.json"), "is a pickle"),
        (replacing("torch.ops.aten.sum.default", "torch.os.system"), "torch.os.system is not"),
        (replacing("aten.sum.default", "aten.from_file.default"), "from_file.default is not"),
        (replacing("aten.sum.default", "aten.save.default"), "save.default is not"),
    ):
        with pytest.raises(sw.Error, match=words):
            sw.evaluate(refused, feeds)
    assert not mark.exists()


@pytest.mark.parametrize("kind", ["as_string", "as_int", "as_float"])
def test_text_in_place_of_a_number_is_not_run(kind, tmp_path):
    net, mark = Calling(lambda x: x * (x.shape[0] / 3)), tmp_path / "mark"

    def rounding(data):
        nodes = (model := json.loads(data))["graph_module"]["graph"]["nodes"]
        (ratio,) = (node["outputs"][0] for node in nodes if "truediv" in node["target"])
        inputs = [{"name": "", "arg": x} for x in (ratio, {kind: f"open({str(mark)!r}, 'w')"})]
        nodes.append({"target": "builtins.round", "inputs": inputs, "outputs": []})
        return json.dumps(model)

    content = saved(export(net, (X,), dynamic_shapes=(({0: Dim.AUTO},),)))
    with suppress(sw.Error):
        sw.from_pytorch(edited(content, "model.json", rounding))
    assert not mark.exists()


def test_a_guard_that_is_not_understood_leaves_only_the_examples_sizes(content):
    odd = edited(content, "model.json", lambda data: data.replace(b"% 3", b"@ 3"))
    with pytest.raises(sw.Error, match="only those of its example"):
        sw.evaluate(odd, {"x": torch.ones(6, 4, 5), "more_wide": torch.ones(9)})


def test_what_is_no_program_is_told_what_to_do(content):
    torch.save({"weight": X}, checkpoint := io.BytesIO())
    training = export(nn.BatchNorm1d(4), (X,))
    unknown = export(Calling(lambda x: (x.lgamma(), torch.fft.rfft(x).abs())), (X,))
    for model, words in [
        (checkpoint.getvalue(), "checkpoint, which holds no graph"),
        (nn.ReLU(), "must be exported first"),
        (content[:-100], "damaged or cut short"),
        (training, r"running_mean.*`.eval\(\)`"),
        (saved(training), r"running_mean.*`.eval\(\)`"),
        (unknown, r'aten.lgamma \("lgamma"\), aten._fft_r2c'),
    ]:
        with pytest.raises(sw.Error, match=words):
            sw.compile(model)


def test_damaged_files_give_a_result_or_a_refusal():
    net = nn.Sequential(
        nn.Conv1d(4, 4, 3), nn.GELU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(4, 2)
    )
    survives_damage("model", [saved(export(net, (X,), dynamic_shapes=({0: Dim.AUTO},)))], 60)
