"""Arrays, files and folders as the feeds of each call."""

import numpy as np
import pytest

import stepwell as sw
from checking import random

spec = sw.TensorSpec.of
X = random((6, 3, 4))


@pytest.mark.parametrize("batch", [1, "batch", "n", None])
@pytest.mark.parametrize("stacked", [X, X[:, None], X.astype("float64"), list(X[:, None])])
def test_a_stack_is_on_a_new_or_an_existing_axis(batch, stacked):
    samples = sw.read_samples(stacked, [spec("x", (batch, 3, 4), "float32")])
    assert {(feeds["x"].shape, feeds["x"].dtype.name) for feeds in samples} == {
        ((1, 3, 4), "float32")
    }
    np.testing.assert_array_equal([feeds["x"][0] for feeds in samples], X)
    np.testing.assert_array_equal(samples[-2:][1]["x"][0], X[5])


def test_batches_stay_whole_where_they_must_or_may():
    assert len(sw.read_samples(X, [spec("x", (None, 3, 4), "float32")], split=False)) == 1
    np.testing.assert_array_equal(sw.read_samples(X, [spec("x", (2, 3, 4), "f4")])[2]["x"], X[4:])
    assert len(sw.read_samples(X[:, 0, 0], [spec("x", ["time"], "float32")])) == 1
    graph = [spec("nodes", ("n", 4), "float32"), spec("weights", ("e", 4), "float32")]
    assert len(sw.read_samples({"nodes": X[0], "weights": X[:, 0]}, graph)) == 1


def test_several_inputs_are_split_together_and_a_single_value_is_shared(tmp_path):
    specs = [
        spec("x", ("batch", 3, 4), "float32"),
        spec("state", (2, "batch"), "float32"),
        spec("rate", (), "int64"),
    ]
    np.savez(tmp_path / "all.npz", x=X, state=X[:, 0, :2].T, rate=8)
    last = (samples := sw.read_samples(tmp_path / "all.npz", specs))[5]
    assert (len(samples), last["rate"].shape, last["rate"]) == (6, (), 8)
    np.testing.assert_array_equal(last["state"], X[5:, 0, :2].T)


def test_a_folder_is_read_in_natural_order_and_only_when_asked(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "b" / "back").symlink_to(tmp_path)
    for length, name in enumerate(["a2", "a10", "b/1"], 1):
        np.savez(tmp_path / name, ids=np.arange(length)[None])
    for name in ".DS_Store", "._a2.npz", "README.txt":
        (tmp_path / name).write_text("nothing")
    said = []
    samples = sw.read_samples(tmp_path, [spec("ids", ("n", "t"), "int32")], say=said.append)
    np.savez(tmp_path / "a10", ids=[[7, 7]])
    assert [feeds["ids"].tolist() for feeds in samples] == [[[0]], [[7, 7]], [[0, 1, 2]]]
    assert samples.label(1) == str(tmp_path / "a10.npz")
    assert len(said) == 1
    assert all(name in said[0] for name in (".DS_Store", "._a2.npz", "README.txt"))


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"a": X}, '"b" is missing'),
        ({"a": X, "b": X[:4]}, '6 for "a", 4 for "b"'),
        ({"a": X[:0], "b": X[:0]}, "must be 1x3x4, but is 0x3x4"),
        ({"a": X.transpose(0, 2, 1), "b": X}, "must be 1x3x4, but is 6x4x3"),
        ({"c": X}, 'no input "c"'),
        (X, "say which input"),
        ("a=empty", "holds no arrays"),
        ("a=damaged", "x.npy"),
        ("a=missing.npy", "cannot read missing.npy"),
        ("a=", "names no file"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, monkeypatch, given, says):
    monkeypatch.chdir(tmp_path)
    for folder in "empty", "damaged":
        (tmp_path / folder).mkdir()
    (tmp_path / "damaged" / "x.npy").touch()
    with pytest.raises(sw.Error, match=says):
        sw.read_samples(given, [spec(name, (1, 3, 4), "float32") for name in "ab"])
