"""Relay scripts, as their authors write them."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from this_system import needs_posix

import stepwell as sw
from checking import random, skip_unless_runnable
from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.contrib import graph_executor, graph_runtime, utils

A, B = random((2, 3)), random((2, 3), seed=1)


def difference():
    a, b = relay.var("a", relay.TensorType((2, 3))), relay.var("b", shape=(2, 3))
    return relay.Function([b, a], relay.Tuple([a - b, relay.sum(a, axis=-1)]))


@pytest.fixture(scope="module")
def factory():
    with tvm.transform.PassContext(opt_level=3):
        return relay.build(tvm.IRModule.from_expr(difference()), "llvm", params={"b": B})


def test_a_factory_makes_runners(factory):
    runner = graph_executor.GraphModule(factory["default"](tvm.cpu()))
    runner.set_input("a", tvm.nd.array(A.astype("float64")))
    runner.set_input(b=B)
    runner.run()
    assert runner.get_num_outputs() == 2
    assert_array_equal(runner.get_output(0).numpy(), A - B, strict=True)
    assert_allclose(runner.get_output(1, tvm.nd.empty((2,))).asnumpy(), A.sum(-1), 1e-6)
    assert len(runner.benchmark(tvm.cpu(), repeat=2, number=1).results) == 2


def test_a_runner_is_fed_through_its_inputs_and_called_by_name(factory):
    runner = factory["default"](tvm.cpu())
    held = runner["get_input"]("a")
    assert (held.shape, held.dtype) == ((2, 3), "float32")
    runner.set_input(a=B)
    held.copyfrom(A)
    runner.get_function("run")()
    assert_array_equal(runner["get_output"](0).numpy(), A - B)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda m: m.run(), '"a" has not been set'),
        (lambda m: m.get_input("a").shape and m.run(), '"a" has not been set'),
        (lambda m: m.share_params, "share_params is not supported"),
        (lambda m: m["profile"], "no function 'profile'"),
        (lambda m: m.get_output(0), "until `run`"),
        (lambda m: m.get_output(2), "no output 2"),
        (lambda m: m.set_input(c=A), "no input 'c'"),
        (lambda m: m.set_input(1, A), "no input 1"),
        (lambda m: m.set_input("a", A.T), "has shape"),
        (lambda m: m.set_input("b", A), "built in with other values"),
    ],
)
def test_a_runner_refuses_misuse(factory, misuse, words):
    graph, lib, _ = factory
    with pytest.raises(tvm.TVMError, match=words):
        misuse(graph_runtime.create(graph, lib, tvm.cpu()))


@pytest.mark.parametrize(("target", "name"), [("llvm", "net.tar"), ("c", "net.so")])
def test_a_library_with_every_input_bound_loads_again(tmp_path, target, name):
    skip_unless_runnable("c")
    graph, lib, params = relay.build(difference(), target, params={"a": A, "b": B})
    lib.export_library(str(tmp_path / name), workspace_dir=str(tmp_path))
    runner = graph_runtime.create(graph, tvm.module.load(str(tmp_path / name)), tvm.cpu())
    runner.load_params(relay.save_param_dict(params))
    runner.run()
    assert_array_equal(runner.get_output(0).numpy(), A - B)


@pytest.mark.parametrize(
    ("target", "name", "how"),
    [("c", "net.so", {}), ("llvm", "net.tar", {}), ("llvm", "net.so", {"options": ["-s"]})],
)
@needs_posix("symbolic links without a privilege")
def test_an_export_keeps_the_users_files(tmp_path, target, name, how):
    skip_unless_runnable("c")
    built = relay.build(tvm.IRModule.from_expr(difference()), target)
    header, real, link = tmp_path / "net.h", tmp_path / "real", tmp_path / name
    real.touch(0o600)
    link.symlink_to("real")
    header.write_text("/* Mine. */")
    with pytest.raises(sw.Error, match="net.h, which Stepwell did not write"):
        built.export_library(link, **how)
    assert (header.read_text(), real.read_text()) == ("/* Mine. */", "")
    header.unlink()
    built.export_library(link, **how)
    assert set(tmp_path.iterdir()) == {header, real, link}
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert "net_run(" in header.read_text()
    assert_array_equal(sw.load(real)(a=A, b=B)[0], A - B)


def test_a_loaded_factory_makes_runners(factory):
    folder = utils.tempdir()
    factory.export_library(folder.relpath("deploy.so"))
    runner = tvm.runtime.load_module(folder.relpath("deploy.so"))["default"](tvm.cpu())
    folder.remove()
    runner.run(a=A)
    assert_array_equal(runner.get_output(0).numpy(), A - B)
    assert not folder.path.exists()


def test_a_foreign_graph_is_refused(factory):
    def binding(**changes):
        entry = {"shape": [3], "dtype": "float32", "sha256": ""} | changes
        return json.dumps(json.loads(factory.get_graph_json()) | {"bound": {"b": entry}})

    other = json.loads(factory.get_graph_json()) | {"inputs": []}
    for text, words in [
        ('{"nodes": []}', "not written by"),
        (json.dumps(other), "different builds"),
        (binding(shape=3), "not the JSON text"),
        (binding(dtype="V0"), "not the JSON text"),
        ("[" * 100_000, "not the JSON text"),
    ]:
        with pytest.raises(sw.Error, match=words):
            graph_executor.create(text, factory.get_lib(), tvm.cpu())


def test_an_executor_takes_the_order_of_the_function():
    first, _ = relay.create_executor("graph", target="llvm").evaluate(difference())(B, A)
    assert_array_equal(first.numpy(), A - B)


def test_source_is_for_the_target():
    lib = relay.build(difference(), tvm.target.arm_cpu("rasp4b")).get_lib()
    assert "armv8l" in lib.get_source()
    assert "vsub.f32" in lib.get_source("asm")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("llvm", "host"),
        ("llvm -mcpu=core-avx2", "x86-64-v3"),
        ("llvm -mtriple=x86_64-linux-gnu", "x86-64"),
        ("llvm -mcpu=x86-64", "x86-64"),
        ("llvm -mcpu=core2 -mattr=+sse4.2", "x86-64-v2"),
        ("llvm -mtriple=armv7l-linux-gnueabihf -mattr=+neon", "cortex-a9"),
        ("llvm -mtriple=armv7l-linux-gnueabihf -mattr=+neon,+vfp4", "armv7"),
        ("llvm -device=arm_cpu -mtriple=aarch64-linux-gnu -mattr=+neon", "aarch64"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+v8.2a,+dotprod", "rasp5"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a72", "rasp4b64"),
        ("llvm -target=armv7l-linux-gnueabihf -mcpu=cortex-a53", "armv7"),
        ("llvm -mtriple=armv8l-linux-gnueabihf -mcpu=cortex-a72", "rasp4b"),
    ],
)
def test_targets(text, name):
    assert tvm.target.Target(text).name == name


@pytest.mark.parametrize(
    "text", ["cuda", "llvm -mcpu=z80", "llvm -mtriple=aarch64-linux-android", "llvm -fast-math"]
)
def test_a_target_that_we_cannot_honour_is_refused(text):
    with pytest.raises(sw.Error, match=text):
        tvm.target.Target(text)


def test_constants_narrow():
    given = [1, np.ones(2), tvm.nd.array(np.ones(2))]
    assert [relay.const(value).dtype for value in given] == ["int32", "float32", "float64"]
    with pytest.raises(sw.Error, match="int32"):
        relay.const(2**40)


def test_a_function_must_list_what_it_reads():
    with pytest.raises(sw.Error, match="reads x"):
        tvm.IRModule.from_expr(relay.Function([], relay.var("x", "int32") + 1))


def test_a_missing_name_says_so():
    with pytest.raises(sw.Error, match=r"tvm\.relay\.nn\.fifo_buffer is not supported"):
        relay.nn.fifo_buffer()
    assert not hasattr(tvm, "topi") and not hasattr(relay, "compile")
    assert all(getattr(relay.nn, name).__name__ == name for name in sw.nn.__all__)


def test_a_workload_has_made_up_parameters():
    y = relay.var("data", shape=(1, 3, 8, 8))
    y = relay.nn.conv2d(y, relay.var("weight"), kernel_size=(3, 3), channels=5)
    y = relay.nn.batch_norm(y, *map(relay.var, ["gamma", "beta", "mean", "var"]))[0]
    module, params = relay.testing.create_workload(relay.Function(relay.analysis.free_vars(y), y))
    assert [p.name_hint for p in module["main"].params] == ["data", *params]
    assert relay.transform.InferType()(module)["main"].ret_type.shape == (1, 5, 6, 6)
    bound = np.sqrt(6 / (8 * 9))
    expected = np.random.RandomState(0).uniform(-bound, bound, (5, 3, 3, 3))
    assert_allclose(params["weight"].numpy(), expected, 1e-6)
    assert [params[name].numpy()[0] for name in ("gamma", "beta", "mean", "var")] == [1, 0, 0, 1]


def test_an_onnx_model_keeps_its_inputs_in_order():
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3]) for name in "aby"]
    graph = helper.make_graph([helper.make_node("Sub", "ba", "y")], "g", ports[:2], ports[2:])
    module, params = relay.frontend.from_onnx(helper.make_model(graph), {"a": (2, 3), "b": (2, 3)})
    run = relay.build_module.create_executor("graph", module, tvm.cpu(), "llvm", params).evaluate()
    assert_array_equal(run(A, B).numpy(), B - A)


FILE = (
    struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 1, 1)
    + b"w"
    + struct.pack("<3Q3i2BH2q2h", 1, 0xDD5E40F096B4A13F, 0, 1, 0, 1, 0, 16, 1, 2, 4, -3, 9)
)


def test_parameter_files_have_the_bytes_of_tvm():
    assert relay.save_param_dict({"w": np.array([-3, 9], ">i2")}) == FILE
    params = {"é": np.float16(2), "none": np.zeros((0, 2)), "mask": A.T > 0}
    loaded = tvm.runtime.load_param_dict(relay.save_param_dict(params))
    for name, array in params.items():
        assert_array_equal(loaded[name].numpy(), array, strict=True)


def test_damaged_parameter_files_are_refused():
    overwritten = [FILE[:i] + b"\xff" + FILE[i + 1 :] for i in range(len(FILE) - 4)]
    del overwritten[57:65]  # The device, which does not matter.
    for data in [FILE + b"\0", *(FILE[:size] for size in range(len(FILE))), *overwritten]:
        with pytest.raises(sw.Error, match="cannot be read"):
            relay.load_param_dict(data)


def test_running_a_library_imports_no_compiler():
    script = (
        "import sys; from stepwell.compat import tvm; tvm.module.load, tvm.contrib.graph_runtime;"
        "sys.exit('xdsl' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("from stepwell.compat.tvm import autotvm", "stepwell.tune"),
        ("import stepwell.compat.tvm.topi.nn", "te.compute"),
        ("from stepwell.compat.tvm.relay.frontend import from_mxnet", "from_onnx"),
    ],
)
def test_a_missing_import_says_what_to_use(line, advice):
    with pytest.raises(ImportError, match=advice):
        exec(line)


def test_a_download_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_DATA_ROOT_PATH", str(tmp_path))
    (source := tmp_path / "source").write_text("cat")
    for _ in range(2):
        path = tvm.contrib.download.download_testdata(source.as_uri(), "cat.txt", module="data")
        assert (path, Path(path).read_text()) == (str(tmp_path / "data" / "cat.txt"), "cat")
        source.unlink(missing_ok=True)
    with pytest.raises(sw.Error, match="cannot be fetched"):
        tvm.contrib.download.download(source.as_uri(), tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_fast_math_renames_ops():
    module = tvm.IRModule.from_expr(relay.nn.softmax(relay.exp(relay.var("x", shape=(2, 3))), 0))
    body = relay.transform.FastMath()(module)["main"].body
    assert (body.op.name, body.attrs.axis, body.args[0].op.name) == (
        "nn.fast_softmax",
        0,
        "fast_exp",
    )
