"""The search, its log, and the options that passes offer it."""

import dataclasses
import pickle
import random as chance
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from checking import assert_same, random
from stepwell import targets
from stepwell.driver.tuning_log import Entry, Log, Machine, Site
from stepwell.schedules import choices
from stepwell.tools.cli import main
from stepwell.tuning import search, trials

SAMPLES = Path(__file__).parent.parent / "samples"
SAMPLE = SAMPLES / "tuning-1.json"
PI = Machine("aarch64 cortex-a76", 4)
HERE = Machine.of(targets.host(), 1)
X, W = random((24, 16)), random((48, 16), seed=1)
pytestmark = pytest.mark.host_only


def layer():
    return sw.nn.dense(sw.var("x", X.shape), sw.const(W))


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    monkeypatch.setattr(search, "_TRIAL_SECONDS", 0)
    monkeypatch.setattr(search, "_CONFIRM_SECONDS", 0)
    monkeypatch.setattr(search, "_MOST_OPTIONS", 2)


def tile_labels():
    with choices.watched() as offers:
        sw.compile(layer(), threads=1)
    return next(offer.labels for offer in offers if offer.decision == "tile")


def pretend(monkeypatch, seconds):
    """Give each launch a time that depends on its strategy alone."""

    def interleaved(variants, inputs, duration):
        launches = [variant.executable.summary.launches for variant in variants]
        return [np.array([[seconds(one.strategy) for one in own]] * 4) for own in launches]

    monkeypatch.setattr(trials, "_interleaved", interleaved)


def test_a_faster_option_is_found_and_used(tmp_path, monkeypatch):
    best, log = tile_labels()[1], tmp_path / "log"
    pretend(monkeypatch, lambda strategy: 1 if best in strategy else 2)
    outcome = sw.tune(layer(), log, threads=1)
    assert (outcome.speedup, outcome.choices, outcome.is_exhausted) == (2, 1, True)
    model = sw.compile(layer(), threads=1, tuning=log)
    assert sw.tune(layer(), log, threads=1).trials == 0

    pretend(monkeypatch, lambda strategy: 3 if best in strategy else 2)
    assert sw.tune(layer(), log, threads=1).choices == 0
    assert not any(Log.read(log).chosen(HERE).values())

    model = pickle.loads(pickle.dumps(model))
    assert best in model.ir("te")
    np.testing.assert_allclose(model(X), X @ W.T, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("disabled", [[], ["use-sparse"]])
def test_a_disabled_pass_is_left_out_of_the_trials(tmp_path, monkeypatch, disabled):
    weight, timed = random((256, 256)), []
    y = sw.nn.dense(sw.var("x", (64, 256)), sw.const(weight * (weight > 2.3)))
    pretend(monkeypatch, lambda strategy: timed.append(strategy) or 1)
    sw.tune(y, tmp_path / "log", threads=1, disabled_passes=disabled)
    assert timed and any("sparse" in strategy for strategy in timed) == (not disabled)


def test_a_win_that_does_not_repeat_is_not_kept(tmp_path, monkeypatch):
    best, luck = tile_labels()[0], iter([1])
    pretend(monkeypatch, lambda strategy: next(luck, 3) if best in strategy else 2)
    lines = []
    assert sw.tune(layer(), tmp_path / "log", threads=1, progress=lines.append).choices == 0
    assert any("not kept" in line for line in lines)


def test_a_wrong_candidate_is_rejected(tmp_path, monkeypatch):
    best, compiled = tile_labels()[0], trials._compiled

    def faulty(job, chosen):
        variant = compiled(job, chosen)
        variant.outputs[0][3, 3] += best in chosen.values()
        return variant

    monkeypatch.setattr(trials, "_compiled", faulty)
    pretend(monkeypatch, lambda strategy: 1 if best in strategy else 2)
    lines = []
    assert sw.tune(layer(), tmp_path / "log", threads=1, progress=lines.append).choices == 0
    assert any("differs" in line for line in lines)


def test_an_interrupted_search_resumes(tmp_path, monkeypatch):
    def interrupt(line):
        if "tried" in line:
            raise KeyboardInterrupt

    pretend(monkeypatch, lambda strategy: 1)
    whole = sw.tune(layer(), tmp_path / "whole", threads=1).trials
    with pytest.raises(KeyboardInterrupt):
        sw.tune(layer(), tmp_path / "cut", threads=1, progress=interrupt)
    assert sw.tune(layer(), tmp_path / "cut", threads=1).trials == whole - 1
    assert Log.read(tmp_path / "cut") == Log.read(tmp_path / "whole")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut", "whole"]


def test_searches_that_overlap_keep_each_others_entries(tmp_path, monkeypatch):
    best, log, others = tile_labels()[1], tmp_path / "log", [2]
    pretend(monkeypatch, lambda strategy: 1 if best in strategy else 2)

    def run_another(line):
        if others:
            sw.tune(layer(), log, threads=others.pop())

    sw.tune(layer(), log, threads=1, progress=run_another)
    stored = Log.read(log)
    assert best in stored.chosen(HERE).values()
    assert stored.entries[HERE._replace(threads=2)]


def test_many_write_one_log_at_once(tmp_path):
    path, shared = tmp_path / "log", Site("tile", "shared")
    Log.of(HERE, {shared: "chosen meanwhile"}).write(path)

    def store(number):
        own = {shared: Entry(None, {str(number): 1}), Site("tile", str(number)): Entry("4x8")}
        Log({HERE: own}).merge_into(path, Log())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store, range(32)))
    entries = Log.read(path).entries[HERE]
    assert len(entries) == 33
    assert entries[shared] == Entry("chosen meanwhile", {str(number): 1 for number in range(32)})


def test_trials_run_on_dask(tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=1, processes=True, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        outcome = sw.tune(
            layer(), tmp_path / "log", threads=1, budget=600, executor=client.get_executor()
        )
    assert outcome.trials >= 3
    assert outcome.is_exhausted
    model = sw.compile(layer(), threads=1, tuning=tmp_path / "log")
    np.testing.assert_allclose(model(X), X @ W.T, rtol=1e-5, atol=1e-5)


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sw.compile(layer()).save("net.mlir")
    assert main(["tune", "net.mlir", "-o", "net.log", "--budget", "0.001"]) == 0
    assert "after 0 trials. Run it again" in capsys.readouterr().out
    assert main(["run", "net.mlir", "--tuning", "net.mlir"]) == 1
    Path("notes").write_text("Mine.")
    assert main(["tune", "net.mlir", "-o", "notes"]) == 1
    assert capsys.readouterr().err.count(" is not a tuning log") == 2
    assert main(["bench", "net.mlir", "--tuning", "net.log", "--trace", "trace.json"]) == 0
    assert "traceEvents" in Path("trace.json").read_text()


def test_the_manuals_examples(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "tuning.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.log", "trace.json"]


@pytest.mark.parametrize("seed", range(2))
def test_any_choices_give_the_right_result(seed, tmp_path):
    def conv(x, *shape, **attributes):
        weight = random(shape, seed=sum(shape)) / np.float32(np.sqrt(np.prod(shape[1:])))
        return sw.nn.relu(sw.nn.conv2d(x, sw.const(weight), **attributes))

    x = sw.var("x", (1, 16, 12, 14))
    sparse = sw.nn.sparse_conv2d(x, (random((3,)), [5, 70, 143], [0, 1, 3]), 3, padding=1)
    y = conv(x, 24, 16, 3, 3, padding=1)
    y = conv(conv(conv(y, 40, 24, 1, 1), 40, 1, 3, 3, padding=1, groups=40), 16, 40, 1, 1)
    deep = sw.nn.dense(sw.var("z", (84, 8192)), sw.const(random((96, 8192)) / 90))
    feeds = {"x": random((1, 16, 12, 14)), "z": random((84, 8192))}
    y, generator = [y, deep, sparse], chance.Random(seed)
    with choices.watched() as offers:
        default = sw.compile(y, threads=1).ir("te")
    assert {offer.decision for offer in offers} == {*search._ORDER}
    sites = {Site(o.decision, o.subject.computation): o.labels for o in reversed(offers)}
    chosen = {site: generator.choice([*labels, "no such option"]) for site, labels in sites.items()}
    Log.of(HERE, chosen).write(tmp_path / "log")
    model = sw.compile(y, threads=1, tuning=tmp_path / "log")
    assert model.ir("te") != default
    assert_same(model.run(feeds), sw.evaluate(y, feeds), atol=1e-4)


def test_a_stored_log_of_version_1():
    """Never write the sample again: users have files just like it."""
    entries = Log.read(SAMPLE).entries[PI]
    assert Entry("3x8", {"3x8": 0.9, "4x12": 1.02}) in entries.values()
    assert "3x8" in sw.compile(layer(), target="rasp5", threads=4, tuning=SAMPLE).ir("te")
    with pytest.warns(UserWarning, match="is not used: it is for aarch64 cortex-a76"):
        assert "3x8" not in sw.compile(layer(), target="rasp5", threads=3, tuning=SAMPLE).ir("te")


def test_an_entry_outlives_a_small_change_to_a_formula(tmp_path):
    """The computations are as Stepwell 0.1.0 described them."""
    sigmoid = Site("tile", "dense float32 24x48 over 16 of float32 in 50 ops", 128)
    winograd = Site("fusion", "winograd_conv.output float32 1x64x28x28 of float32 in 142 ops", 128)
    path = tmp_path / "log"
    Log.of(PI, {sigmoid: "2x16", winograd: "apart"}).write(path)

    def text(y, tuning):
        return sw.compile(y, target="rasp5", threads=4, tuning=tuning).ir("loop")

    conv = sw.nn.relu(sw.nn.conv2d(sw.var("x", (1, 64, 28, 28)), random((64, 64, 3, 3)), padding=1))
    assert text(conv, path) != text(conv, None)
    assert "2x16)" in text(sw.sigmoid(layer()), path)
    assert "2x16)" not in text(layer(), path)


def test_a_layer_follows_the_nearest_count_unless_it_has_an_entry_of_version_2():
    def is_tuned(**labels):
        """The layer has 32 operations."""
        stem = "dense float32 24x48 over 16"
        sites = {f"in_{n}": Site("tile", f"{stem} of float32 in {n} ops", 128) for n in range(50)}
        sites["own"] = Site("tile", stem)
        log = Log.of(PI, {sites[name]: label for name, label in labels.items()})
        return "3x8" in sw.compile(layer(), target="rasp5", threads=4, tuning=log).ir("te")

    assert is_tuned(in_31="3x8", in_34=None) and is_tuned(in_40="3x8")
    assert not is_tuned(in_30="3x8", in_33=None) and not is_tuned(in_41="3x8")
    assert is_tuned(own="3x8", in_32=None) and not is_tuned(own=None, in_32="3x8")


def test_every_entry_of_a_log_from_release_0_1_0_applies(tmp_path):
    x = sw.var("x", (1, 32, 14, 14))
    y = sw.nn.relu(sw.nn.conv2d(x, random((32, 32, 3, 3)), padding=1))
    y = sw.nn.relu(sw.nn.conv2d(y, random((96, 32, 1, 1))))
    y = sw.nn.relu(sw.nn.conv2d(y, random((96, 1, 3, 3)), padding=1, groups=96))
    y = sw.nn.conv2d(y, random((32, 96, 1, 1))) + x
    log = Log.read(SAMPLES / "tuning-1-block.json")
    log.write(tmp_path / "log")
    assert Log.read(tmp_path / "log") == log
    with choices.watched() as offers:
        text = sw.compile(y, target="x86-64-v3", threads=4, tuning=tmp_path / "log").ir("te")
    labels = log.labels(targets.lookup("x86-64-v3"), 4)
    assert len(labels) == 12
    assert {offer.followed for offer in offers} - {None} == set(labels)
    assert re.findall(r"contraction (\w+)", text) == ["4x16", "5x16", "5x16"]
    assert " at 1" not in text


def test_a_search_goes_on_from_a_log_of_version_1(tmp_path, monkeypatch):
    best, log = tile_labels()[1], tmp_path / "log"
    cpu = f"{HERE.cpu} {8 * targets.host().vector_bytes}-bit"
    text = SAMPLE.read_text().replace("aarch64 cortex-a76 128-bit", cpu).replace("3x8", best)
    log.write_text(text.replace('"threads": 4', '"threads": 1'))
    before = Log.read(log).entries[HERE]
    pretend(monkeypatch, lambda strategy: 1 if best in strategy else 2)
    assert sw.tune(layer(), log, threads=1).choices == 1
    after = Log.read(log).entries[HERE]
    assert '"version": 2' in log.read_text()
    assert all(after[site] == entry for site, entry in before.items())
    own = after[Site("tile", "dense float32 24x48 over 16")]
    assert (own.choice, own.tried["4x12"]) == (best, 1.02)


def test_a_stored_log_of_version_2():
    """Its entries hold whatever is fused with the layer, and at any width of vectors."""

    def text(y):
        return sw.compile(y, target="rasp5", threads=4, tuning=SAMPLES / "tuning-2.json").ir("te")

    assert "3x8" in text(layer()) and "3x8" in text(sw.sigmoid(layer()))
    narrow = sw.nn.dense(sw.var("x", X.shape), W[:32])
    assert "4x12" in text(narrow)
    wide = dataclasses.replace(targets.TARGETS["rasp5"], vector_bytes=32)
    labels = Log.read(SAMPLES / "tuning-2.json").labels(wide, 4)
    assert set(labels.values()) == {"3x8", None}


def test_a_log_as_an_editor_saves_it(tmp_path):
    for encoding in "utf-8-sig", "utf-16":
        (tmp_path / "log").write_text(SAMPLE.read_text(), encoding, newline="\r\n")
        assert Log.read(tmp_path / "log") == Log.read(SAMPLE)


def test_bad_logs_are_named(tmp_path):
    good, path = SAMPLE.read_bytes().rstrip(), tmp_path / "bad.log"
    cases = [(good[:cut], "cut short|not a tuning log") for cut in range(0, len(good), 7)]
    cases += [
        (good.replace(b'"version": 1', b'"version": 3'), "version 3.*Upgrade"),
        (good.replace(b'"threads": 4', b'"threads": "4"'), "entry 1 .* is damaged"),
        (good.replace(b"0.9", b"NaN"), "entry 1 .* is damaged"),
        (good.replace(b"entries", b"entriez"), "lost its entries"),
        (good.replace(b"cortex", b"\xff\xfe"), "damaged"),
        (b"[" * 100_000, "not a tuning log"),
        (pickle.dumps({}), "not a tuning log"),
    ]
    for data, words in cases:
        path.write_bytes(data)
        with pytest.raises(sw.Error, match=f"bad.log.*({words})"):
            sw.compile(layer(), tuning=path)
    with pytest.raises(sw.Error, match="cannot read the tuning log .*missing"):
        sw.compile(layer(), tuning=tmp_path / "missing")
    with pytest.raises(sw.Error, match="budget"):
        sw.tune(layer(), path, budget=float("nan"))
