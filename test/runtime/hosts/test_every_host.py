"""What each system must give, and what users of any of them expect of files and commands."""

import gc
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from this_system import LIBRARY_SUFFIX

import stepwell as sw
from checking import random
from stepwell import targets
from stepwell.driver.devices.channel import Channel, Lost
from stepwell.runtime import paging
from stepwell.runtime.hosts import HOST

pytestmark = pytest.mark.host_only
X, W = random((2, 12)), random((32, 12), seed=1)
# No code page has all of these.
NAME = "größe 数 λ"


def layer(weight=W, name="x", **options):
    return sw.compile(sw.nn.dense(sw.var(name, X.shape), sw.const(weight)), **options)


def stepwell(*words, **options):
    command = [sys.executable, "-m", "stepwell.tools.cli", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_the_system_describes_its_cpu():
    assert targets.host().system.name == HOST.name
    assert 1 <= HOST.cores() <= os.cpu_count()
    assert HOST.cpu_name().strip()
    assert all(4 <= kib <= 2**21 for kib in HOST.cache_kib().values())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_generated_code_finds_the_maths_library(dtype):
    """LLVM joins a sine to its cosine, and respells powers, by what it takes a system to have."""
    given, x = np.linspace(0.1, 0.9, 5, dtype=dtype), sw.var("x", (5,), dtype)

    def formulas(m, x, number):
        trigonometric = m.sin(x) * m.cos(x), m.tan(x), m.asin(x), m.acos(x), m.atan(x)
        hyperbolic = m.sinh(x), m.cosh(x), m.tanh(x), m.asinh(x), m.acosh(x + 1), m.atanh(x)
        powers = m.power(number(10), x), m.power(number(2), x), m.power(x, x), m.expm1(x)
        logarithms = m.log(x), m.log1p(x), m.log2(x), m.log10(x), m.exp(x)
        roundings = (
            m.floor(x * 7),
            m.ceil(x * 7),
            m.trunc(x * 7),
            m.rint(x * 7),
            m.mod(x * 7, x + 1),
        )
        return [*trigonometric, *hyperbolic, *powers, *logarithms, *roundings]

    # The least x86 level has no instruction for rounding.
    target = "x86-64" if HOST.architecture() == "x86_64" else "host"
    model = sw.compile(formulas(sw, x, lambda n: sw.const(n, dtype)), target=target)
    assert_allclose(model(given), formulas(np, given, np.dtype(dtype).type), rtol=1e-5)


def test_a_mapped_file_outlives_its_descriptor_and_an_eviction():
    data = random((3 << 20,), "uint8").tobytes()
    view = paging.spilled(io.BytesIO(data))
    assert b"".join(paging.pieces(view)) == data
    paging.release()
    assert view == data


@pytest.mark.parametrize("held_bytes", [paging.HELD_BYTES, 0], ids=["small", "large"])
def test_a_loaded_library_is_a_copy_that_leaves_no_file(held_bytes, tmp_path, monkeypatch):
    path, models = tmp_path / NAME / f"{NAME}{LIBRARY_SUFFIX}", []
    path.parent.mkdir()
    (temporary := tmp_path / "tëmporary files").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(paging, "HELD_BYTES", held_bytes)
    for weight in W, -W:
        layer(weight).export(path)
        models.append(sw.load(path, threads=2))
    path.unlink()
    assert_allclose([model(X) for model in models], [X @ W.T, X @ -W.T], atol=1e-5)
    models.clear()
    gc.collect()
    assert not [*temporary.iterdir()]


def test_a_program_that_ends_with_a_library_loaded_leaves_no_file(tmp_path):
    layer().export(path := tmp_path / f"net{LIBRARY_SUFFIX}")
    (temporary := tmp_path / "temporary").mkdir()
    program = "import sys, stepwell; model = stepwell.load(sys.argv[1]); model([[1.0] * 12] * 2)"
    environment = os.environ | {"TMPDIR": str(temporary)}
    done = subprocess.run(
        [sys.executable, "-c", program, path], env=environment, capture_output=True
    )
    assert (done.returncode, done.stderr, [*temporary.iterdir()]) == (0, b"", [])


def test_a_program_may_end_while_a_thread_is_in_a_library(tmp_path):
    endless = sw.while_loop(lambda n: n > 0, lambda n: n * n, sw.var("n", ()))
    sw.compile(endless).export(path := tmp_path / f"net{LIBRARY_SUFFIX}")
    program = (
        "import sys, threading, time, stepwell; model = stepwell.load(sys.argv[1]); model(0.0);"
        "threading.Thread(target=lambda: model(1.0), daemon=True).start(); time.sleep(0.2)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", program, path]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, b"")


COUNT = """
import sys
from pathlib import Path
from stepwell.runtime.files import staged
from stepwell.runtime.hosts import HOST

path = Path(sys.argv[1])
for _ in range(25):
    with HOST.locked(path), staged(path) as (draft,):
        draft.write_text(str(int(path.read_text()) + 1))
"""


def test_writers_that_hold_the_lock_lose_nothing(tmp_path):
    (path := tmp_path / "count").write_text("0")
    spellings = path, "count", Path("..", tmp_path.name, "count")
    writers = [subprocess.Popen([sys.executable, "-c", COUNT, p], cwd=tmp_path) for p in spellings]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"count": "75"}


def test_a_lock_ends_with_its_process(tmp_path):
    program = COUNT.replace("draft.write_text", "import os; os._exit(7); ")
    (path := tmp_path / "count").write_text("0")
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == 7
    with HOST.locked(path):
        assert path.read_text() == "0"


def test_a_channel_carries_more_than_a_pipe_holds_and_tells_why_it_ended():
    program = (
        "import sys; data = sys.stdin.buffer.read(3 << 20); sys.stdout.buffer.write(data[::-1]);"
        "sys.stdout.flush(); sys.stdin.buffer.read(1); sys.exit('no more')"
    )
    channel, data = Channel([sys.executable, "-c", program], "lost"), random((3 << 20,), "uint8")
    channel.send(data.data)
    assert channel.receive(data.size) == data[::-1].tobytes()
    channel.send(b"\n")
    with pytest.raises(Lost, match="lost: no more"):
        channel.receive(1)


def test_paths_and_names_in_any_script_reach_a_command_and_come_back_as_utf8(tmp_path):
    (folder := tmp_path / f"{NAME} a=b").mkdir()
    layer(name=NAME).save(model := folder / f"{NAME}.mlir")
    np.save(given := folder / f"{NAME}.npy", X)
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    environment.pop("PYTHONIOENCODING", None)
    words = "run", model, "-i", f"{NAME}={given}", "-o", folder / "out.npz"
    assert stepwell(*words, env=environment).communicate()[1] == b""
    assert_allclose(np.load(folder / "out.npz")["output0"], X @ W.T, atol=1e-5)
    assert NAME in stepwell("info", model, env=environment).communicate()[0].decode()
    assert NAME in stepwell("info", f"{NAME}.onnx", env=environment).communicate()[1].decode()


def test_text_is_written_with_line_feeds_and_read_with_either_ending(tmp_path):
    layer().save(path := tmp_path / "net.mlir")
    layer(target="c").export(tmp_path / "net.c")
    assert not any(b"\r" in (tmp_path / f"net.{end}").read_bytes() for end in ("mlir", "c", "h"))
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert_allclose(sw.compile(path)(X), X @ W.T, atol=1e-5)


def test_a_pattern_that_no_shell_expanded_gives_its_files_in_order(tmp_path):
    (folder := tmp_path / "[a]").mkdir()
    for number in 10, 2, 1:
        np.save(folder / f"x{number}.npy", X * number)
    np.save(folder / "y.npy", X)
    samples = sw.read_samples(f"x={folder / 'x*.npy'}", layer())
    assert_array_equal([sample["x"] for sample in samples], [X, X * 2, X * 10])
    with pytest.raises(sw.Error, match=r"z\*\.npy"):
        sw.read_samples(str(folder / "z*.npy"), layer())


def test_a_command_whose_reader_has_left_ends_quietly():
    with stepwell("targets") as command:
        command.stdout.close()
        assert (command.stderr.read(), command.wait()) == (b"", 141)
