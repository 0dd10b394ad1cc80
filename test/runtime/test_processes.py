"""Signals, forks, float modes and memory, for every form that a model runs in."""

import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal
from this_system import LIBRARY, needs_linux, needs_posix

import stepwell as sw
from checking import skip_unless_runnable
from onnx_models import parse
from stepwell import targets
from stepwell.backends.c import entry as c_entry
from stepwell.driver import jit
from stepwell.lowering.plan_to_llvm import interpreter
from stepwell.runtime.executable import Frames

X = np.arange(8, dtype=np.float32)


def run_python(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=300)
    assert (done.returncode, done.stderr.decode()) == (0, "")


@pytest.fixture(params=["jit", "library", "c", "open jit", "open library", "open c"])
def pausing(request, monkeypatch, tmp_path):
    """A model that gives X + 1, X + 2 and X + 3 in three launches, and pauses after each."""
    skip_unless_runnable("c")
    monkeypatch.setattr(interpreter, "PAUSE_NANOSECONDS", -1)
    monkeypatch.setattr(c_entry, "_WORK_BETWEEN_PAUSES", 0)
    monkeypatch.setattr(jit, "_interpreters", [])
    graph = """g (float[n] x) => (float[n] a, float[n] b, float[n] c) {
        a = Add(x, one)\n b = Add(a, one)\n c = Add(b, one) }"""
    form, shapes = request.param.split()[-1], None if "open" in request.param else {"x": X.shape}
    source, target = parse(graph, one=np.float32(1)), "c" if form == "c" else "host"
    model = sw.compile(source, shapes=shapes, target=target, opt_level=0, threads=1)
    if form == "library":
        model.export(tmp_path / LIBRARY)
        return sw.load(tmp_path / LIBRARY, threads=1)
    return model


def after_each_return(monkeypatch, action):
    """Do something whenever generated code returns to Python."""
    call = Frames.call

    def watched(frames, function, *rest):
        return call(frames, lambda *given: (function(*given), action())[0], *rest)

    monkeypatch.setattr(Frames, "call", watched)


def test_ctrl_c_stops_a_run_between_kernels(pausing, monkeypatch):
    out = {spec.name: np.zeros_like(X) for spec in pausing.outputs}
    with monkeypatch.context() as patch:
        after_each_return(patch, lambda: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            pausing.run({"x": X}, out=out)
    assert not list(out.values())[-1].any()
    assert_array_equal(pausing(X), [X + 1, X + 2, X + 3])


def test_only_the_main_thread_pauses(pausing, monkeypatch):
    returns = []
    after_each_return(monkeypatch, lambda: returns.append(None))
    with ThreadPoolExecutor(1) as pool:
        assert_array_equal(pool.submit(pausing, X).result(), [X + 1, X + 2, X + 3])
    assert len(returns) == 1
    pausing(X)
    assert len(returns) > 3


HOST_PROGRAM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fenv.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT (1 << 18)
static double x[COUNT], alone[COUNT], together[COUNT];
static int (*run)(const void **, void **, void *, int);
static void *workspace;

static int differs(void) {
  const void *inputs[] = {x};
  void *first[] = {alone}, *second[] = {together};
  int failed = run(inputs, first, workspace, 1);
  for (int i = 0; i < 20; i++)
    failed |= run(inputs, second, workspace, 3) || memcmp(alone, together, sizeof x);
  return failed;
}

int main(int argc, char **argv) {
  void *library = dlopen("./net.so", RTLD_NOW);
  size_t (*size)(int) = dlsym(library, "net_workspace_size");
  void (*release)(void) = dlsym(library, "net_release");
  sigset_t term;
  int number;
  run = dlsym(library, "net_run");
  workspace = aligned_alloc(64, (size(3) / 64 + 1) * 64);
  for (int i = 0; i < COUNT; i++) x[i] = i;
  if (differs()) return 2;

  fesetround(FE_UPWARD);
  usleep(5000); /* The workers fall asleep. */
  if (differs()) return 3;

  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  sigprocmask(SIG_BLOCK, &term, NULL);
  kill(getpid(), SIGTERM);
  usleep(20000);
  sigwait(&term, &number);

  if (argc > 1) { /* qemu cannot start a thread in the child of a process that has several. */
    if (!fork()) alarm(60), number = differs(), release(), _exit(number);
    if (wait(&number) < 0 || number) return 4;
  }
  release();
  dlclose(library);
  usleep(20000);
  return 0;
}
"""
CROSS = {"rasp5": ("aarch64", "aarch64-linux-gnu"), "rasp4b": ("arm", "arm-linux-gnueabihf")}


@pytest.mark.parametrize("form", ["host", "rasp5", "rasp4b", "-fopenmp", "-DSW_PTHREADS=1"])
@needs_linux("these signals, forks and emulators")
def test_workers_mind_the_float_mode_signals_forks_and_unloading(form, tmp_path):
    target = "c" if form.startswith("-") else form
    skip_unless_runnable("c" if target == "host" else target)
    net = sw.var("x", (1 << 18,), "float64") * sw.const(0.1, "float64")
    compiler, start = "cc", ["./main", "fork"]
    if target in CROSS and not targets.runs_on_host(targets.lookup(target)):
        architecture, triple = CROSS[target]
        compiler = f"{triple}-gcc"
        start = [f"qemu-{architecture}", "-cpu", "max", "-L", f"/usr/{triple}", "./main"]
    sw.compile(net, target=target).export(tmp_path / ("net.c" if target == "c" else "net.so"))
    (tmp_path / "main.c").write_text(HOST_PROGRAM)
    lines = [f"{compiler} main.c -o main -ldl -lm"]
    if target == "c":
        lines.append(f"cc -std=c99 -O1 {form} -pthread -shared -fPIC net.c -o net.so -lm")
    for words in (*map(str.split, lines), start):
        subprocess.run(words, cwd=tmp_path, check=True, timeout=300)


@pytest.mark.parametrize(
    ("flags", "is_refused"),
    [
        ("-funsafe-math-optimizations", False),
        ("-ffast-math -fno-finite-math-only -DSW_VECTORS=0", False),
        ("-ffinite-math-only", True),
        ("-ffast-math", True),
    ],
)
def test_no_flag_bends_the_floats_of_the_c_form(flags, is_refused, tmp_path):
    skip_unless_runnable("c")
    x, given = sw.var("x", (16,)), np.linspace(-5, 5, 16, dtype=np.float32)
    sw.compile([sw.exp(x), x / sw.const(3.0)], target="c").export(tmp_path / "net.c")
    words = f"cc -O2 {flags} -fPIC -c net.c".split()
    built = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert ("needs IEEE floats" in built.stderr) == is_refused
    if not is_refused:
        subprocess.run(["cc", "-shared", "net.o", "-o", "net.so", "-lm"], cwd=tmp_path, check=True)
        powers, thirds = sw.load(tmp_path / "net.so")(given)
        np.testing.assert_allclose(powers, np.exp(given), rtol=1e-6)
        assert_array_equal(thirds, given / 3)


# `busy(begun)` runs on a thread, and the main thread forks once it has begun.
FORK = """
import os, signal, threading, time, warnings
import stepwell as sw
warnings.simplefilter("ignore", DeprecationWarning)
{}
begun = threading.Event()
thread = threading.Thread(target=busy, args=[begun])
thread.start()
begun.wait()
if not os.fork():
    signal.alarm(100)
    os._exit(int(sw.compile(sw.var("x", (1,)) * sw.const(3.0))([2.0])[0] != 6))
assert os.wait()[1] == 0
thread.join()
"""
BUSY = {
    "importing": """
import sys

class Slow:
    def find_spec(self, name, *rest):
        if name == "stepwell.frontends.builder.nn":
            begun.set()
            time.sleep(0.3)

sys.meta_path.insert(0, Slow())

def busy(begun):
    sw.var
""",
    "compiling": """
sw.compile(sw.exp(sw.var("x", (1,))))
import logging

class Slow(sw.extend.Pass):
    def rewrite(self, op, *operands):
        begun.set()
        time.sleep(0.3)
        logging.getLogger("a pass").debug("This takes a lock that a fork also takes.")

def busy(begun):
    sw.compile(sw.tanh(sw.var("x", (5,))), passes=[Slow()])
""",
    "in_llvm": """
sw.compile(sw.exp(sw.var("x", (1,))))
from llvmlite.binding import ffi

def busy(begun):
    with ffi.lib._lock:  # As while a kernel is freed.
        begun.set()
        time.sleep(0.3)
""",
    "compiling_under_ctrl_c": """
sw.compile(sw.exp(sw.var("x", (1,))))
from stepwell.locks import LOCK
signal.signal(signal.SIGINT, signal.default_int_handler)

def busy(begun):
    from stepwell import locks

    with LOCK:
        begun.set()
        while LOCK not in locks._taken.get(threading.main_thread().ident, ()):
            time.sleep(0.01)
        time.sleep(0.3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.3)
""",
}


@pytest.mark.parametrize("doing", BUSY)
@needs_posix("fork")
def test_a_fork_while_another_thread_is(doing):
    run_python(FORK.format(BUSY[doing]))


@needs_linux("a limit on the address space")
def test_no_memory_for_a_tensor_is_an_error():
    run_python("""
import numpy as np, pytest, resource, stepwell as sw
shape = (1 << 16, 1 << 16)
widen = sw.compile(sw.broadcast_to(sw.var("x", (1,)), shape), threads=1)
total = sw.compile(sw.sum(sw.var("x", shape), axis=1), threads=1)
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
for out in None, {}:
    with pytest.raises(sw.Error, match='output "output0" .* 17,179,869,184 bytes'):
        widen.run({"x": [1.0]}, out=out)
with pytest.raises(sw.Error, match='copy of input "x"'):
    total(np.broadcast_to(np.float32(1), shape))
""")


@needs_posix("fork")
def test_a_child_that_exits_leaves_its_parents_temporary_folders(tmp_path):
    run_python(f"""
import os, sys, threading, warnings
from pathlib import Path
from stepwell.compat.tvm.contrib import utils
from stepwell.runtime.files import staged
warnings.simplefilter("ignore", DeprecationWarning)
folder, begun, exited = utils.tempdir(), threading.Event(), threading.Event()

def write():
    with staged(Path({str(tmp_path / "out")!r})) as (draft,):
        draft.write_text("whole")
        begun.set()
        exited.wait()

threading.Thread(target=write).start()
begun.wait()
if not os.fork():
    sys.exit()
os.wait()
exited.set()
path = folder.path
assert path.is_dir()
del folder
assert not path.exists()
""")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "whole"}


UNPICKLE = """
import pathlib, pickle, sys
from stepwell import locks
unguarded = []

class Watch:
    def find_spec(self, name, *rest):
        if not (locks.IMPORTING._is_owned() or locks.LOCK._is_owned()):
            unguarded.append(name)

sys.meta_path.insert(0, Watch())
model = pickle.loads(pathlib.Path({!r}).read_bytes())
assert not unguarded, unguarded
assert model([-1.0, 2.0]).tolist() == {}
"""


@pytest.mark.parametrize("kind", ["builder", "onnx", "library"])
def test_unpickling_imports_nothing_that_a_fork_could_cut_in_two(kind, tmp_path):
    graph = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    model = sw.compile(proto if kind == "onnx" else sw.nn.relu(sw.var("x", (2,))))
    if kind == "library":
        skip_unless_runnable("c")
        model.export(tmp_path / LIBRARY)
        model = sw.load(tmp_path / LIBRARY)
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    run_python(UNPICKLE.format(str(tmp_path / "model"), [0, 2]))


def test_a_pass_from_the_main_script_travels_by_cloudpickle(tmp_path):
    pytest.importorskip("cloudpickle")
    run_python(f"""
import cloudpickle, pathlib, stepwell as sw

class Negate(sw.extend.Pass):
    def rewrite(self, op, *operands):
        return -operands[0] if op.name == "graph.relu" else None

model = sw.compile(sw.nn.relu(sw.var("x", (2,))), passes=[Negate()])
pathlib.Path({str(tmp_path / "model")!r}).write_bytes(cloudpickle.dumps(model))
""")
    run_python("import cloudpickle" + UNPICKLE.format(str(tmp_path / "model"), [1, -2]))
