"""Kernels that are compiled in other processes, kept on disk, and shown on a terminal."""

import gc
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from this_system import needs_linux, needs_posix

import stepwell as sw
from checking import random
from stepwell.driver import kernels, workers
from stepwell.driver.cache import keys, store
from stepwell.driver.workers import Workers
from stepwell.runtime import progress
from stepwell.runtime.hosts import HOST
from stepwell.runtime.system import without_collection

pytestmark = pytest.mark.host_only

NETWORK = """
import numpy as np, stepwell as sw

def network(seed=0, widths=range(9, 25)):
    '''A kernel of its own for each width. Gives the model, an input, and the result.'''
    generator = np.random.default_rng(seed)
    data = expected = generator.standard_normal((3, 8), np.float32)
    y = sw.var("x", data.shape)
    for width in widths:
        weight = generator.standard_normal((width, y.shape[1]), np.float32) / 3
        y, expected = sw.nn.relu(sw.nn.dense(y, weight)), np.maximum(expected @ weight.T, 0)
    return y, data, expected
"""
exec(NETWORK, _defined := {})
network = _defined["network"]


@pytest.fixture(autouse=True)
def two_cores_and_no_kernels(monkeypatch):
    monkeypatch.setattr(workers, "default_threads", lambda: 2)
    monkeypatch.setattr(keys, "IMPORTED_AT", float("inf"))
    monkeypatch.setattr(kernels, "_loaded", type(kernels._loaded)())


@pytest.fixture
def compiled_here(monkeypatch):
    seen, real = [], kernels.compile_kernel
    monkeypatch.setattr(kernels, "compile_kernel", lambda *given: seen.append(1) or real(*given))
    return seen


def leave_all_to_the_workers(monkeypatch):
    monkeypatch.setattr(Workers, "claim", lambda self, number: False)


def assert_right(model, data, expected):
    np.testing.assert_allclose(model(data), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("may_fork", [True, False])
def test_a_worker_makes_the_same_code(may_fork, monkeypatch, compiled_here):
    def code():
        kernels._loaded.clear()
        assert_right(sw.compile(y), data, expected)
        return {key: each.function.object_code for key, each in kernels._loaded.items()}

    y, data, expected = network()
    monkeypatch.setattr(HOST, "can_fork", may_fork and HOST.can_fork)
    with monkeypatch.context() as patch:
        leave_all_to_the_workers(patch)
        theirs = code()
    assert not compiled_here
    monkeypatch.setattr(workers, "default_threads", lambda: 1)
    assert code() == theirs
    assert len(compiled_here) == len(theirs) == 16


@pytest.mark.parametrize("child", ["raise SystemExit(1)", "import os; print(1); os.abort()"])
def test_the_jobs_of_a_worker_that_dies_are_run_here(child, monkeypatch, compiled_here):
    monkeypatch.setattr(workers, "_CHILD", child)
    leave_all_to_the_workers(monkeypatch)
    y, data, expected = network()
    assert_right(sw.compile(y), data, expected)
    assert len(compiled_here) == 16


def test_an_interrupt_ends_the_workers_and_leaves_no_files(monkeypatch):
    seen = []

    def interrupt(self, number):
        seen.append((self._children[0], self._folder))
        raise KeyboardInterrupt

    monkeypatch.setattr(Workers, "claim", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sw.compile(network()[0])
    ((child, folder),) = seen
    assert child.returncode is not None
    assert not folder.exists()


def test_a_worker_imports_nothing_from_the_current_folder(monkeypatch, tmp_path, compiled_here):
    (tmp_path / "random.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    leave_all_to_the_workers(monkeypatch)
    sw.compile(network()[0])
    assert not compiled_here


def test_what_imports_skip_in_the_path_is_skipped(monkeypatch, compiled_here):
    monkeypatch.setattr(sys, "path", [*sys.path, None])
    leave_all_to_the_workers(monkeypatch)
    sw.compile(network()[0])
    assert not compiled_here


def test_no_python_runs_while_a_compile_is_collected():
    """A signal's handler would run there, and its KeyboardInterrupt be lost."""
    y, called = network(widths=[9, 10])[0] + sw.exp(sw.const(np.float32(1))), []
    gc.collect()
    with without_collection():
        sw.compile(y).ir("te")
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
        gc.collect()
        sys.setprofile(None)
    assert not [code for code in called if "weakref" in code.co_filename]


@needs_linux("subreapers")
def test_the_forks_of_a_killed_worker_are_reaped():
    script = """
import ctypes, os, time
from stepwell.driver import workers
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER, as if this were process 1.
workers.default_threads = lambda: 2
with workers.shared() as children:
    children.start()
    children.offer(time.sleep, [(600,), (600,)])
    while not (children._folder / "1.taken").exists():
        time.sleep(0.01)
try:
    raise SystemExit(f"a child is left: {os.waitpid(-1, 0)}")
except ChildProcessError:
    pass
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@needs_posix("SIGPIPE")
def test_a_dead_worker_raises_no_sigpipe():
    script = """
import signal
from stepwell.driver import workers
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
workers.default_threads, workers._CHILD = lambda: 2, "pass"
with workers.shared() as children:
    children.start()
    assert children._children[0].wait() == 0
    children.offer(print, [()])
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_frozen_program_is_not_started_again(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(subprocess, "Popen", None)
    y, data, expected = network()
    assert_right(sw.compile(y), data, expected)


SCRIPT = f"""{NETWORK}
from stepwell.driver import kernels, workers
workers.default_threads = lambda: 2
workers.Workers.claim = lambda self, number: False
kernels.compile_kernel = None  # So that only a worker can.

def main():
    y, data, expected = network()
    np.testing.assert_allclose(sw.compile(y)(data), expected, rtol=1e-4, atol=1e-5)
    print("right", flush=True)

print("started", flush=True)
"""
IN_A_DAEMON = """
import multiprocessing
child = multiprocessing.get_context("fork").Process(target=main, daemon=True)
child.start()
child.join()
"""
IN_A_THREAD = "import threading; threading.Thread(target=main).start()"


@pytest.mark.parametrize(
    "call", ["main()", pytest.param(IN_A_DAEMON, marks=needs_posix("fork")), IN_A_THREAD]
)
@pytest.mark.parametrize("has_file", [True, False], ids=["script", "no file, as in a notebook"])
def test_a_program_with_no_main_guard_runs_once(call, has_file, tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT + call)
    command = [sys.executable, *([path] if has_file else ["-c", SCRIPT + call])]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert (done.stdout, done.stderr) == ("started\nright\n", "")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    monkeypatch.setattr(store, "WORTH_STORING_SECONDS", 0)
    monkeypatch.setattr(keys, "is_usable", lambda options: True)
    monkeypatch.setattr(workers, "default_threads", lambda: 1)
    keys.compiler_version.cache_clear()
    return tmp_path / "cache"


def from_a_file(path, seed, widths):
    y, data, expected = network(seed, widths)
    sw.compile(y, target="rasp5", opt_level=0).save(path)
    path.write_text(path.read_text().replace(', stepwell.target = "rasp5"', ""))
    kernels._loaded.clear()
    assert_right(sw.compile(path), data, expected)


def test_other_weights_and_a_sibling_network_reuse_kernels(cache, tmp_path, compiled_here):
    counts = []
    for seed, widths in (0, [9, 10, 11]), (1, [9, 10, 11]), (2, [9, 10, 12]):
        from_a_file(tmp_path / f"net{seed}.mlir", seed, widths)
        counts.append(len(compiled_here))
    assert counts == [3, 3, 4]


def test_a_damaged_kernel_is_compiled_again(cache, tmp_path, compiled_here):
    from_a_file(tmp_path / "first.mlir", 0, [9, 10])
    damaged = next(p for p in cache.glob(f"*{store.KERNEL}") if b"kernel_dense" in p.read_bytes())
    damaged.write_bytes(damaged.read_bytes().replace(b"AAAA", b"AAAB", 1))
    from_a_file(tmp_path / "second.mlir", 1, [9, 10])
    assert len(compiled_here) == 3


def test_the_kernels_of_a_model_in_memory_are_not_stored(cache):
    sw.compile(network(widths=[9])[0])
    assert not cache.exists()


def test_layers_that_differ_in_a_scalar_do_not_share_a_kernel():
    data, x = random([7]), sw.var("x", [7])
    for factor in 0.0, -0.0, 2.0:
        assert sw.compile(x * factor)(data).tobytes() == (data * np.float32(factor)).tobytes()


@pytest.fixture
def terminal(monkeypatch):
    """Call it to make standard error a terminal. That gives a function that reads the screen."""
    screen, end = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as reader, os.fdopen(end, "w") as writer:

        def attach():
            monkeypatch.setattr(sys, "stderr", writer)
            return read

        def read():
            os.write(end, b"$")
            text = b""
            while not text.endswith(b"$"):
                text += reader.read(4096)
            return text[:-1].decode()

        yield attach


@needs_posix("pseudo-terminals")
def test_a_long_compile_shows_its_progress_and_a_short_one_nothing(terminal, monkeypatch):
    shown, real = terminal(), kernels.compile_kernel
    monkeypatch.setattr(progress, "COMPILE_SECONDS", 3600)
    sw.compile(network(widths=[9])[0])
    assert shown() == ""
    monkeypatch.setattr(progress, "COMPILE_SECONDS", 0)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.05)
    monkeypatch.setattr(kernels, "compile_kernel", lambda *given: time.sleep(0.5) or real(*given))
    sw.compile(network(widths=[10, 11])[0])
    *lines, last = shown().split("\r\x1b[K")
    assert any(line.startswith("compiling the model") and "kernel 2 of 2" in line for line in lines)
    assert last == ""


def test_progress_is_not_written_to_a_file(monkeypatch, capfd):
    monkeypatch.setattr(progress, "COMPILE_SECONDS", 0)
    sw.compile(network(widths=[9])[0])
    assert capfd.readouterr() == ("", "")


def test_equal_kernels_of_two_names_are_compiled_once(tmp_path, compiled_here):
    data = random((4, 8))
    x = sw.var("x", data.shape)
    text = sw.compile(sw.exp(x) - sw.tanh(x), opt_level=0).ir("kernels")
    edited = text.replace("scalar.tanh", "scalar.exp").replace('"tanh"', '"exp"')
    (path := tmp_path / "twice.mlir").write_text(edited)
    kernels._loaded.clear()
    compiled_here.clear()
    assert not sw.compile(path)(data).any()
    assert len(compiled_here) == 2
