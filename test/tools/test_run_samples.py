"""`stepwell run` on photographs and on several samples, and a classifier's answer."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from onnx_models import parse
from stepwell import Error
from stepwell.reports.classes import best, fitted_labels, read_labels
from stepwell.tools import cli

pytestmark = pytest.mark.host_only
COLOURS = {"1.png": (200, 50, 0), "2.png": (0, 250, 100), "10.png": (10, 20, 90)}
MEANS = np.array(list(COLOURS.values())) / 255


@pytest.fixture
def stepwell(tmp_path, monkeypatch, capsys):
    """net.onnx gives the mean of each channel."""
    monkeypatch.chdir(tmp_path)
    graph = """g (float[n, 3, 4, 4] x) => (float[n, 3] y) {
        y = ReduceMean <axes = [2, 3], keepdims = 0> (x) }"""
    onnx.save(parse(graph), "net.onnx")
    Path("photos").mkdir()
    for name, colour in COLOURS.items():
        Image.new("RGB", (9, 7), colour).save(f"photos/{name}")
    Path("labels.txt").write_bytes(b"\xef\xbb\xbfred\r\ngreen\r\nblue\r\n")

    def run(line, status=0):
        try:
            returned = cli.main(line.split())
        except SystemExit as leaving:
            returned = leaving.code
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return run


@pytest.mark.parametrize(
    "words",
    [
        "net.onnx -i photos --mean 0.5,0.4,-0.3 --std 0.25",
        "--std .25 --mean 0.5 0.4 -0.3 net.onnx -i photos/1.png photos/2.png photos/10.png",
        "net.onnx --mean [127.5, 102, -76.5] --std=63.75 -i x=photos",
    ],
)
def test_outputs_are_stacked(stepwell, words):
    out, err = stepwell(f"run {words} -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), (MEANS - [0.5, 0.4, -0.3]) / 0.25, atol=1e-5)
    assert (out, err.count("\n")) == ("", 1)
    assert "resized to 4x4" in err


def test_a_classifiers_answer(stepwell):
    lines = stepwell("run net.onnx -i photos/2.png --top 2 --labels labels.txt").out.splitlines()
    assert [line.split()[-1] for line in lines] == ["label", "green", "blue"]
    found = json.loads(stepwell("run net.onnx -i photos --labels labels.txt --json").out)["samples"]
    assert [each["sample"] for each in found] == [f"photos{os.sep}{name}" for name in COLOURS]
    assert [each["outputs"]["y"]["top"][0][0]["label"] for each in found] == [
        "red",
        "green",
        "blue",
    ]
    (plain,) = json.loads(stepwell("run net.onnx -i photos/1.png --json").out)["samples"]
    np.testing.assert_allclose(plain["outputs"]["y"]["values"], MEANS[:1], atol=1e-6)


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        ("run net.onnx -i photos -o photos/2.png", 1, "this command reads"),
        ("run net.onnx -i photos --labels labels.txt -o labels.txt", 1, "this command reads"),
        ("run net.onnx -i photos --labels missing.txt", 1, "missing.txt"),
        ("run net.onnx -i photos --tensor x --top 1", 1, "one score for each class"),
        ("run net.onnx -i batches -o out.npz", 1, 'cannot stack "y"'),
        ("run net.onnx -i photos --mean 1 2", 2, "one number or three"),
        ("run net.onnx -i photos --fast", 2, "unrecognized"),
        ("run net.onnx photos", 2, "unrecognized"),
        ("compare net.onnx net.onnx", 2, "with -i"),
        ("compare net.onnx net.onnx -i photos --tolerance nan", 2, "from 0 up"),
    ],
)
def test_failures(stepwell, line, status, says):
    Path("batches").mkdir()
    for count in 1, 2:
        np.save(f"batches/{count}.npy", np.zeros((count, 3, 4, 4)))
    assert says in stepwell(line, status).err
    assert not Path("out.npz").exists()


def test_other_commands_take_the_first_sample(stepwell):
    assert f"first of 3 samples, photos{os.sep}1.png" in stepwell("verify net.onnx -i photos").err


@pytest.mark.parametrize(
    "text",
    [
        "cat, tabby\n20 km/h\n\n",
        "0 cat, tabby\r1 20 km/h",
        "{0: 'cat, tabby',\n 1: '20 km/h'}",
        '\ufeff["cat, tabby", "20 km/h"]',
        '{"size": 3, "id2label": {"1": "20 km/h", "0": "cat, tabby"}}',
        '{"0": ["n01", "cat, tabby"], "1": ["n02", "20 km/h"]}',
        '{"cat, tabby": 0, "20 km/h": 1}',
    ],
)
def test_labels_as_people_save_them(tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels") == {0: "cat, tabby", 1: "20 km/h"}


def test_a_background_class_is_allowed_for_and_no_other_difference():
    labels = {number: f"line {number}" for number in range(1001)}
    assert fitted_labels(labels, 1000, Path("file"))[0][0] == "line 1"
    del labels[1000]
    assert fitted_labels(labels, 1001, Path("file"))[0][1] == "line 0"
    with pytest.raises(Error, match="1000 labels, and the model 999 classes"):
        fitted_labels(labels, 999, Path("file"))


def test_only_logits_go_through_a_softmax():
    chances = np.array([0.25, 0.625, 0.125])
    for scores in chances, np.log(chances) + 3, (chances * 256 - 128).astype("int8"):
        found = [(choice.index, choice.probability) for choice in best(scores, 2, {})]
        assert found == [(1, pytest.approx(0.625)), (0, pytest.approx(0.25))]


def test_labels_from_a_table_with_a_header(tmp_path):
    table = 'index,mid,display_name\n0,/m/a,Speech,\n"1",/m/b,"Shout, yell"\n,,\n'
    (path := tmp_path / "classes.csv").write_text(table)
    assert read_labels(path) == {0: "Speech", 1: "Shout, yell"}
