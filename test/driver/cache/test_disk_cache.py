"""The disk cache: when it hits, when it must not, and what it survives."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from this_system import IS_WINDOWS, needs_linux, needs_posix

import stepwell as sw
from checking import random
from onnx_models import parse
from stepwell import extend, targets
from stepwell.driver import build, recalled
from stepwell.driver.cache import keys, store
from stepwell.driver.tuning_log import Log, Machine, Site
from stepwell.frontends.onnx.registry import CONVERTERS
from stepwell.runtime.files import require_replaceable, sparing_inputs
from stepwell.runtime.hosts import HOST
from stepwell.schedules import user_schedules
from stepwell.targets import intrinsics
from stepwell.tools import cli

X, W = random((2, 12)), random((12, 32), seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache that stores even tiny models, whatever other tests have registered."""
    from stepwell.frontends import onnx as importer

    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    monkeypatch.setattr(store, "WORTH_STORING_SECONDS", 0)
    monkeypatch.setattr(keys, "IMPORTED_AT", float("inf"))
    monkeypatch.setattr(user_schedules, "REGISTERED", [])
    monkeypatch.setattr(intrinsics, "_BUILT_IN", dict(intrinsics.INTRINSICS))
    monkeypatch.setattr(importer, "_BUILT_IN", {op: dict(v) for op, v in CONVERTERS.items()})
    keys.compiler_version.cache_clear()
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    seen, real = [], build.build_afresh
    monkeypatch.setattr(build, "build_afresh", lambda *given: seen.append(1) or real(*given))
    return seen


def save(path, weight=W, rows=2, **options):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, width])]
        for name, width in (("x", 12), ("y", 32))
    ]
    graph = helper.make_graph(nodes, "g", *ports, [numpy_helper.from_array(weight, "w")])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path, **options
    )
    return path


@pytest.fixture
def net(tmp_path):
    return save(tmp_path / "net.onnx")


def assert_right(model, weight=W, x=X):
    np.testing.assert_allclose(model(x), np.maximum(x @ weight, 0), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_hit_is_a_whole_model_that_outlives_its_files(is_external, builds, tmp_path):
    options = {"save_as_external_data": is_external, "location": "w.bin", "size_threshold": 0}
    net = save(tmp_path / "net.onnx", **options)
    first, second = sw.compile(net), sw.compile(net)
    assert isinstance(second, recalled.Recalled)
    for path in net, tmp_path / "w.bin":
        path.write_bytes(b"gone")
    assert_right(second)
    assert len(builds) == 1
    assert (second.inputs, second.outputs) == (first.inputs, first.outputs)
    assert second.ir("te") == first.ir("te")
    assert "MatMul" in str(second.profile({"x": X}))
    assert_right(pickle.loads(pickle.dumps(second)))
    with pytest.raises(sw.Error, match='input "x"'):
        second(X[:1])


def expression():
    return sw.nn.relu(sw.nn.dense(sw.var("x", X.shape), sw.const(W.T)))


def test_files_of_any_format_and_later_shapes_are_cached(tmp_path, builds):
    path = save(tmp_path / "open.onnx", rows="n")
    sw.compile(expression()).save(tmp_path / "net.mlir")
    builds.clear()
    for _ in range(2):
        assert_right(sw.compile(tmp_path / "net.mlir"))
        model = sw.compile(path)
        assert_right(model)
        assert_right(model, x=X[:1])
    assert len(builds) == 2


@pytest.mark.parametrize("options", [{}, {"specialize": False}, {"typical": {"x": (8, 12)}}])
def test_open_code_is_recalled_without_its_model(tmp_path, builds, monkeypatch, options):
    path = save(tmp_path / "open.onnx", rows="n")
    assert_right(first := sw.compile(path, **options))
    with monkeypatch.context() as patch:
        patch.delattr(recalled.Snapshot, "source")
        second = sw.compile(path, **options)
        for rows in 2, 0, 37:
            assert_right(second, x=random((rows, 12)))
        assert (second.inputs, second.outputs, second.pinned) == (first.inputs, first.outputs, {})
        assert len(builds) == 1
        assert sum(kernel.macs for kernel in second.profile({"x": X}).kernels) == 2 * W.size
    assert second.ir("te") == first.ir("te")
    with pytest.raises(sw.Error, match='input "x"'):
        second(X.T)


def test_a_first_call_of_another_size_has_an_entry_of_its_own(tmp_path, builds):
    path = save(tmp_path / "open.onnx", rows="n")
    for rows in 1, 60, 1, 70:
        assert_right(sw.compile(path), x=random((rows, 12)))
    assert len(builds) == 2


def test_a_command_uses_it(net, builds, tmp_path):
    np.save(tmp_path / "x.npy", X)
    for _ in range(2):
        assert cli.main(["run", str(net), "-i", str(tmp_path / "x.npy")]) == 0
    assert len(builds) == 1


def test_a_hit_keeps_the_arguments_as_they_were(tmp_path):
    path = save(tmp_path / "open.onnx", rows="n")
    for _ in range(2):
        shapes, outputs = {"x": [2, 12]}, ["h"]
        model = sw.compile(path, shapes=shapes, outputs=outputs)
        shapes["x"][0], outputs[0] = 5, "y"
    assert isinstance(model, recalled.Recalled)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model))(X), X @ W, atol=1e-5)


@needs_posix("/dev/fd")
def test_nothing_that_was_given_in_memory_is_stored(net, folder, tmp_path):
    for source in net.read_bytes(), onnx.load(net), expression():
        assert_right(sw.compile(source))
    with tempfile.TemporaryFile(buffering=0) as nameless:
        nameless.write(net.read_bytes())
        assert_right(sw.compile(f"/dev/fd/{nameless.fileno()}"))
    sw.compile(net, params={"x": X})()
    assert_right(pickle.loads(pickle.dumps(sw.compile(save(tmp_path / "n.onnx", rows="n")))))
    onnx.save(
        parse("g (float[24] x, int64[1] at) => (float[a, b] y) { y = Unsqueeze(x, at) }"), net
    )
    assert sw.compile(net)(X.ravel(), [1]).shape == (24, 1)
    assert not folder.exists()


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
@needs_posix("modes and owners")
def test_a_folder_that_others_may_write_is_not_used(net, folder, builds, mode):
    sw.compile(net)
    entries = sorted(folder.iterdir())
    folder.chmod(mode)
    with pytest.warns(UserWarning, match="cache in .* is not used"):
        assert_right(sw.compile(net))
        assert_right(sw.compile(net, opt_level=1))
    assert (len(builds), sorted(folder.iterdir())) == (3, entries)


@needs_posix("modes and owners")
def test_an_entry_that_others_may_write_is_replaced(net, folder, builds):
    sw.compile(net)
    for entry in folder.iterdir():
        entry.chmod(0o666)
    for _ in range(2):
        assert_right(sw.compile(net))
    assert len(builds) == 2


@needs_posix("modes and owners")
def test_only_this_user_and_root_are_trusted():
    def owned_by(user):
        return SimpleNamespace(st_uid=user, st_mode=0o755)

    users = os.geteuid(), 0, os.geteuid() + 1
    assert [HOST.is_private(Path(), owned_by(user)) for user in users] == [True, True, False]


@pytest.mark.parametrize("is_external", [False, True])
def test_changed_weights_miss(tmp_path, is_external):
    options = {"save_as_external_data": is_external, "location": "w.bin", "size_threshold": 0}
    for weight in W, -W, W:
        (tmp_path / "w.bin").unlink(missing_ok=True)
        path = save(tmp_path / "net.onnx", weight, **options)
        os.utime(path, (1, 1))
        assert_right(sw.compile(path), weight)


def test_each_option_is_in_the_key(net, builds, tmp_path):
    host = targets.host()
    Log.of(Machine.of(host, 1), {Site("tile", "any"): "1x8"}).write(tmp_path / "log")
    changes = [
        {},
        {"threads": 2},
        {"opt_level": 1},
        {"outputs": ["h"]},
        {"target": replace(host, l2_bytes=host.l2_bytes * 2)},
        {"tuning": tmp_path / "log"},
    ]
    for change in changes * 2:
        sw.compile(net, **{"threads": 1} | change)
    assert len(builds) == len(changes)


def test_a_users_code_is_never_served_from_it(net, builds, monkeypatch):
    class Nothing(extend.Pass):
        def rewrite(self, op, *inputs):
            return None

    sw.compile(net)
    sw.compile(net, passes=[Nothing()])
    assert len(builds) == 2
    with monkeypatch.context() as patch:
        patch.setitem(CONVERTERS, ("", "Relu"), {})
        extend.onnx_op("Relu")(lambda node, x: -x)
        np.testing.assert_allclose(sw.compile(net)(X), -(X @ W), rtol=1e-5, atol=1e-5)
    with monkeypatch.context() as patch:
        patch.setitem(intrinsics.INTRINSICS, "mine", next(iter(intrinsics.INTRINSICS.values())))
        sw.compile(net)
    extend.schedule("acosh")(lambda loops: False)
    try:
        sw.compile(net)
    finally:
        extend.unschedule("acosh")
    assert len(builds) == 5
    for factor in 2, 3:
        op = extend.op(lambda x: sw.te.compute(x.shape, lambda *i: x[i] * factor), "uncached")  # noqa: B023
        sw.compile(op(sw.var("x", X.shape))).save(net.with_suffix(".mlir"))
        assert np.array_equal(sw.compile(net.with_suffix(".mlir"))(X), X * factor)


@pytest.mark.parametrize("where", [0, 0.02, 0.5, 0.99, "cut", "empty"])
def test_a_damaged_entry_is_replaced(net, folder, builds, where):
    weight = random((12, 32), seed=len(str(where)) + 100)  # Weights in memory are not read again.
    sw.compile(save(net, weight))
    for path in folder.iterdir():
        data = bytearray(path.read_bytes())
        if isinstance(where, str):
            del data[-9 if where == "cut" else 0 :]
        else:
            data[int(where * len(data))] ^= 1
        path.write_bytes(data)
    for _ in range(2):
        assert_right(sw.compile(net), weight)
    assert len(builds) == 2


def test_a_folder_that_cannot_be_made_only_misses(net, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(net / "below a file"))
    assert_right(sw.compile(net))


@needs_linux("XDG_CACHE_HOME")
def test_the_default_folder_is_the_users(monkeypatch, tmp_path):
    monkeypatch.delenv("STEPWELL_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert store.folder() == tmp_path / "stepwell"


@needs_posix("HOME")
def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STEPWELL_CACHE_DIR", "~/compiled")
    assert store.folder() == tmp_path / "compiled"
    monkeypatch.setenv("STEPWELL_CACHE_DIR", "~no-such-user/compiled")
    with pytest.raises(sw.Error, match="STEPWELL_CACHE_DIR"):
        store.folder()


def contents(key):
    return store.read(key, lambda record, file: (record, file.read()))


def test_the_least_recently_used_leave_first(folder, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_BYTES", str(7 << 19))
    folder.mkdir(0o700)
    (folder / "notes.txt").write_bytes(bytes(4 << 20))
    for age, key in enumerate("abc"):
        store.write(key, key, [memoryview(bytes(1 << 20))])
        os.utime(next(folder.glob(f"{key}.*")), (age, age))
    assert contents("a")
    store.write("d", "d", [memoryview(bytes(1 << 20))])
    store.write("too large", "", [memoryview(bytes(4 << 20))])
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_readers_see_whole_entries_while_many_write():
    def work(number):
        store.write("key", number, [memoryview(bytes([number]) * 100_000)] * 4)
        found = contents("key")
        if found is None and IS_WINDOWS:  # There, a file cannot be opened while it is replaced.
            return True
        record, data = found
        return data == bytes([record]) * 400_000

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(64)))


def test_an_interrupt_leaves_nothing(net, folder, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(store, "_shrink", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sw.compile(net)
    assert not list(folder.iterdir())


SCRIPT = """
import sys, numpy, stepwell
from stepwell.driver.cache import keys
if sys.argv[2] == "store":
    from stepwell.driver.cache import store
    store.WORTH_STORING_SECONDS = 0
if sys.argv[2] == "edit":
    with open(stepwell.__file__, "a") as file:
        file.write("# Edited.\\n")
if sys.argv[2] in ("store", "load"):
    total = stepwell.compile(sys.argv[1])(numpy.ones((2, 12), "float32")).sum()
    print(total, {"xdsl", "onnx"}.isdisjoint(sys.modules))
else:
    print(keys.compiler_version())
"""


def test_a_fresh_process_needs_no_compiler_until_the_source_changes(net):
    with tempfile.TemporaryDirectory() as home:
        ignored = shutil.ignore_patterns(".*", "test", "docs", "examples", "benchmarks", "build")
        shutil.copytree(Path(sw.__file__).parent, Path(home, "stepwell"), ignore=ignored)

        def run(task):
            command = [sys.executable, "-c", SCRIPT, net, task]
            return subprocess.check_output(command, cwd=home, text=True).split()

        (total, _), version = run("store"), run("version")
        assert float(total) == pytest.approx(2 * np.maximum(W.sum(0), 0).sum(), 1e-5)
        assert run("load") == [total, "True"]
        assert run("edit") == ["None"]
        assert run("version") not in (version, ["None"])


def test_a_hit_spares_the_side_file(tmp_path):
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    sw.compile(path := save(tmp_path / "net.onnx", **options))
    with sparing_inputs():
        assert isinstance(sw.compile(path), recalled.Recalled)
        with pytest.raises(sw.Error, match="this command reads"):
            require_replaceable(tmp_path / "w.bin")


@pytest.mark.host_only
@pytest.mark.parametrize("specialize", [False, True])
def test_what_is_carried_is_in_the_key_and_is_recalled(tmp_path, builds, specialize):
    graph = "g (float[2, p] past, float[2, n] x) => (float[2, t] all)"
    onnx.save(parse(graph + "{ all = Concat<axis = 1>(past, x) }"), path := tmp_path / "net.onnx")
    compiled = partial(sw.compile, path, specialize=specialize)
    compiled()(X, X)
    for _ in range(2):
        stream = (model := compiled(carry={"all": "past"})).stream({"past": X})
        stream.run({"x": -X}), stream.run({"x": X})
        np.testing.assert_array_equal(stream.state()["past"], np.hstack([X, -X, X]))
    assert isinstance(model, recalled.Recalled)
    assert (len(builds), model.carry, compiled().carry) == (2, {"all": "past"}, {})
