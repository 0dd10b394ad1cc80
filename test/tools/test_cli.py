"""The `stepwell` command, as a shell would see it."""

import io
import os
import platform
import sys
import time

import numpy as np
import onnx
import pytest
from this_system import LIBRARY, needs_posix

import stepwell as sw
from checking import assert_same, random, skip_unless_runnable
from onnx_models import WEIGHT, layer, layer_result, pair, parse
from stepwell.driver.tuning_log import Log
from stepwell.runtime.hosts import HOST
from stepwell.runtime.progress import progress
from stepwell.tools import cli, inputs, opt

X = random((2, 12))
BREAK_RELU = """
from dataclasses import dataclass
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker
from stepwell import graph

class Wrong(graph.Pattern):
    def rewrite(self, op, *operands):
        if op.name == "graph.relu" and graph.producer(operands[0], sole={only_when_fused}):
            return operands[0]

@dataclass(frozen=True)
class BreakRelu(ModulePass):
    name = "break-relu"

    def apply(self, context, module):
        PatternRewriteWalker(Wrong()).rewrite_module(module)
"""


@pytest.fixture
def stepwell(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has net.onnx and x.npy, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    onnx.save(layer("n"), "net.onnx")
    np.save("x.npy", X)

    def run(line, *more, status=0, main=cli.main):
        try:
            returned = main([*line.split(), *more])
        except SystemExit as leaving:
            returned = leaving.code
        out, err = capsys.readouterr()
        assert returned == status, err
        assert not (out if status else err)
        return out + err

    return run


def results(path="out.npz"):
    with np.load(path) as archive:
        return dict(archive)


def test_version_and_targets(stepwell):
    assert stepwell("--version") == f"stepwell {sw.__version__}\n"
    rows = {line.split()[0]: line for line in stepwell("targets").splitlines()}
    assert {"host", "c", "x86-64-v3"} <= set(rows)
    assert "dotprod" in rows["rasp5"]


def test_run_takes_inputs_as_people_save_them(stepwell, tmp_path):
    np.save("fortran.npy", np.asfortranarray(X))
    np.save("big.npy", X.astype(">f8"))
    np.savez("named.npz", x=X)
    np.savez_compressed("unnamed.npz", X)
    (tmp_path / "mes données=1.NPY").write_bytes((tmp_path / "x.npy").read_bytes())
    files = ["x=fortran.npy", "big.npy", "named.npz", "x=unnamed.npz", "mes données=1.NPY"]
    for word in [*files, f"x={files[-1]}"]:
        stepwell("run net.onnx -o out.npz -i", word)
        assert_same(results(), {"y": layer_result(X)})
    assert "y: float32 2x8" in stepwell("run net.onnx -i x.npy")
    stepwell("run net.onnx --param x=x.npy --tensor h -o h.npy")
    np.testing.assert_allclose(np.load("h.npy"), X @ WEIGHT, atol=1e-5)


def test_names_may_hold_anything(stepwell):
    model = pair("2, 12")
    names = {"a": "in:0", "b": "in:0=b", "total": "file", "gap": "../gap/1"}
    for value in (*model.graph.input, *model.graph.output):
        value.name = names[value.name]
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [names[n] for n in side] for side in (node.input, node.output)
        )
    onnx.save(model, "odd.onnx")
    np.save("b.npy", 3 * X)
    stepwell("run odd.onnx -i in:0=b=b.npy -i in:0=x.npy --shape in:0=b=2x12 -o out.npz")
    assert_same(results(), {"file": 4 * X, "../gap/1": -2 * X})


@pytest.mark.parametrize("text", ["1x3x8", "1,3,8", "1X3X8", "(1, 3, 8)", "[1,3,8,]", "1 3 8"])
def test_shapes_as_people_type_them(text):
    assert inputs.read_shapes([f"a=b={text}"], ["a=b"]) == {"a=b": (1, 3, 8)}
    assert inputs.read_shapes([text], ["only"]) == {"only": (1, 3, 8)}


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("run missing.onnx", "missing.onnx"),
        ("run x.npy", "NumPy array"),
        ("run net.onnx", '"x" is missing'),
        ("run net.onnx -i z=x.npy", 'no input "z"'),
        ("run net.onnx -i x=missing.npy", "missing.npy"),
        ("run net.onnx -i x=net.onnx", "not a .npy"),
        ("run net.onnx -i x.npy -i x=x.npy", "twice"),
        ("run net.onnx -i x.npy -o no/out.npz", f"no{os.sep}out.npz"),
        ("run net.onnx -i x.npy --plugin missing.py", "missing.py"),
        ("compile net.onnx -o net.o --typical 2x13", '"x" must be n x 12'),
        ("compile net.onnx -o net.o --shape x=2xx12", "not a shape"),
        ("compile net.onnx -o net.txt --shape 2x12", ".dylib, .o or .c"),
        ("compile net.onnx -o net.onnx --emit te --shape 2x12", "this command reads net.onnx"),
        ("compile net.onnx -o net.o --target rasp", "rasp5"),
        ("bench net.onnx --target armv7", "emulate"),
    ],
)
def test_a_failure_is_one_message_and_no_file(stepwell, tmp_path, line, says):
    message = stepwell(line, status=1)
    assert says in message
    assert message.count("\n") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.onnx", "x.npy"]


@pytest.mark.parametrize("line", ["", "fly", "compile net.onnx", "bench net.onnx --threads 0"])
def test_wrong_usage(stepwell, line):
    assert "usage" in stepwell(line, status=2)


def test_a_stage_goes_through_stepwell_opt_with_its_weights(stepwell, tmp_path):
    assert "te.compute" in stepwell("compile net.onnx --shape x=2x12 --emit te")
    stepwell("compile net.onnx --shape x=2x12 --emit graph -o net.mlir")
    stepwell("net.mlir -o again.mlir", main=opt.main)
    (tmp_path / "net.weights.npz").unlink()
    stepwell("run again.mlir -i x.npy -o out.npz")
    assert_same(results(), layer_result(X))


@pytest.mark.parametrize(
    "line",
    [
        "run net.onnx -i x.npy -o net.onnx",
        "run net.onnx -i x.npy -o x.npy",
        pytest.param("run net.onnx -i x.npy -o link", marks=needs_posix("plain symbolic links")),
        "run net.onnx --param x=x.npy -o ./x.npy",
        "run net.onnx -i x.npy --plugin mine.py -o mine.py",
        "run net.onnx -i x.npy --tuning net.log -o net.log",
        "run net.mlir -i x.npy -o net.weights.npz",
        "bench net.onnx -i x.npy --trace net.onnx",
        "tune net.onnx -i x.npy --plugin mine.py -o mine.py",
        "compile net.txt -o net.mlir",
        "opt net.mlir -o net.mlir",
        "opt net.mlir -o net.weights.npz",
        "opt net.mlir --plugin mine.py -o mine.py",
    ],
)
def test_no_command_replaces_what_it_reads(stepwell, tmp_path, line):
    stepwell("compile net.onnx --shape 2x12 -o net.mlir")
    (tmp_path / "net.txt").write_bytes((tmp_path / "net.mlir").read_bytes())
    if line.endswith("link"):
        (tmp_path / "link").symlink_to("net.onnx")
    (tmp_path / "mine.py").touch()
    Log().write(tmp_path / "net.log")

    def files():
        return {path: path.stat().st_ino for path in tmp_path.iterdir() if path.is_file()}

    before, main = files(), opt.main if line.startswith("opt") else cli.main
    assert "this command reads" in stepwell(line.removeprefix("opt"), main=main, status=1)
    assert files() == before


@pytest.mark.parametrize("name", ["used", "unused", "narrow", "in_branch", "in_training"])
def test_no_command_replaces_a_side_file(stepwell, tmp_path, name):
    def stored(name, code=onnx.TensorProto.FLOAT):
        (tmp_path / name).write_bytes(bytes(8))
        tensor = onnx.TensorProto(name=name, data_type=code, dims=[2], data_location="EXTERNAL")
        tensor.external_data.add(key="location", value=name)
        return tensor

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[2] x) => (float[2] y) { y = Add(x, used) }""")
    tensors = stored("used"), stored("unused"), stored("narrow", onnx.TensorProto.BFLOAT16)
    model.graph.initializer.extend(tensors)
    branch = onnx.helper.make_graph([], "branch", [], [], [stored("in_branch")])
    model.graph.node.append(onnx.helper.make_node("If", ["x"], ["z"], then_branch=branch))
    model.training_info.add().algorithm.initializer.append(stored("in_training"))
    (tmp_path / "side.onnx").write_bytes(model.SerializeToString())
    np.save("x.npy", X[0, :2])
    for line in "run side.onnx -i x.npy -o", "compile side.onnx --emit te -o":
        assert "this command reads" in stepwell(line, name, status=1)
    assert (tmp_path / name).read_bytes() == bytes(8)


def test_stepwell_opt_failures(stepwell, tmp_path):
    (tmp_path / "bad.mlir").write_text("\n%x = graph.nothing")
    assert "bad.mlir:2:" in stepwell("bad.mlir -o out.mlir", main=opt.main, status=1)
    assert "missing.mlir" in stepwell("missing.mlir", main=opt.main, status=1)
    assert "no-such-pass" in stepwell("bad.mlir -p no-such-pass", main=opt.main, status=2)
    assert not (tmp_path / "out.mlir").exists()


def test_a_library_runs_and_is_timed(stepwell):
    skip_unless_runnable("c")
    stepwell(f"compile net.onnx --shape 2,12 -o {LIBRARY.upper()}")
    stepwell(f"run {LIBRARY.upper()} -i x.npy -o out.npz")
    assert_same(results(), layer_result(X))
    assert " ms" in stepwell(f"bench {LIBRARY.upper()}")


def test_a_library_for_another_cpu_is_emulated_but_not_timed(stepwell):
    target = "x86-64-v2" if platform.machine() == "aarch64" else "rasp5"
    skip_unless_runnable(target)
    stepwell(f"compile net.onnx --shape 2,12 --target {target} -o net.so")
    stepwell("run net.so -i x.npy -o out.npz")
    assert_same(results(), layer_result(X))
    assert f"for target {target}" in stepwell("bench net.so", status=1)


def test_bench(stepwell, monkeypatch):
    monkeypatch.setattr("stepwell.runtime.latency.latencies.__defaults__", (1, 0.01))
    printed = stepwell("bench net.onnx --shape 4x12 --threads 1 --against onnxruntime --profile")
    assert all(word in printed for word in ("1 thread\n", "as fast", "GMAC/s", "make_h"))


def test_every_command_takes_an_open_model(stepwell, monkeypatch):
    monkeypatch.setattr("stepwell.runtime.latency.latencies.__defaults__", (1, 0.01))
    assert "typically 24" in stepwell("compile net.onnx --typical 24x12 --emit te")
    assert "All 2 layers match" in stepwell("verify net.onnx --typical 5x12")
    assert "make_h" in stepwell("bench net.onnx --threads 1 --profile")
    assert '"x" 7x12' in stepwell("bench net.onnx --shape ?x12 --typical 7x12")
    assert "trials" in stepwell("tune net.onnx --typical 16x12 --budget 0.1 -o log.json")
    stepwell(f"compile net.onnx -o {LIBRARY}")
    assert "ms" in stepwell(f"bench {LIBRARY} --typical 3x12")
    stepwell(f"run {LIBRARY} -i x.npy -o out.npz")
    assert_same(results(), layer_result(X))


@pytest.mark.parametrize("target", ["host", "rasp4b", "c"])
def test_run_and_verify_on_any_target(stepwell, target):
    skip_unless_runnable(target)
    stepwell(f"run net.onnx -i x.npy -o out.npz --target {target}")
    assert_same(results(), layer_result(X))
    assert "All 2 layers match" in stepwell(f"verify net.onnx --shape 3x12 --target {target}")


@pytest.mark.parametrize("only_when_fused", [False, True])
def test_verify_names_the_first_layer_that_differs(stepwell, tmp_path, only_when_fused):
    graph = """g (float[2, 12] x) => (float[2, 12] y) {
        a = Sin(x)\n b = Relu(a)\n side = Cos(x)\n c = Add(b, side)\n y = Tanh(c) }"""
    onnx.save(parse(graph), "deep.onnx")
    (tmp_path / "wrong.py").write_text(BREAK_RELU.format(only_when_fused=only_when_fused))
    message = stepwell("verify deep.onnx --plugin wrong.py", status=1)
    assert "make_b" in message
    assert ("fused" in message) == only_when_fused


@pytest.mark.host_only
def test_verify_sees_inside_loops_and_past_extents_from_data(stepwell, tmp_path):
    graph = """g (float[12] x) => (float[n] y) {
        up = Greater(x, low)\n some = Compress(x, up)
        y = Loop(trips, , some) <body = b (int64 i, bool c, float[n] s) => (c, u) {
            t = Sin(s)\n [inner] r = Relu(t)\n u = Sub(r, s) }> }"""
    onnx.save(parse(graph, low=np.array(-0.5, "float32"), trips=np.array(3)), "loop.onnx")
    assert "inner (Relu)" in stepwell("verify loop.onnx")
    (tmp_path / "wrong.py").write_text(BREAK_RELU.format(only_when_fused=False))
    message = stepwell("verify loop.onnx --plugin wrong.py", status=1)
    assert "inside make_y (Loop), the first layer that differs is inner (Relu)" in message


def test_a_plugins_own_error_names_its_line(stepwell, tmp_path):
    (tmp_path / "broken.py").write_text("import stepwell\n1 / 0\n")
    assert "broken.py:2: ZeroDivisionError" in stepwell("--plugin broken.py run net.onnx", status=1)


def test_progress_shows_on_a_terminal_and_is_erased(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(HOST, "enable_escapes", lambda terminal: True)
    with progress("compiling"):
        deadline = time.monotonic() + 30
        while not sys.stderr.getvalue() and time.monotonic() < deadline:
            time.sleep(0.05)
    assert "compiling..." in sys.stderr.getvalue()
    assert sys.stderr.getvalue().endswith("\r\x1b[K")
