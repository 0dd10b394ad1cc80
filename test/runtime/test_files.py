"""What writing does to the files that are there already, and reading to files that are too long."""

import os
import shutil
import signal
import stat
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from this_system import needs_posix

import stepwell as sw
from checking import random
from stepwell import limits
from stepwell.runtime.files import staged
from stepwell.tools import opt

X, W = random((2, 12)), random((32, 12), seed=1)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def layer(weight=W, target="host"):
    return sw.compile(sw.nn.dense(sw.var("x", X.shape), sw.const(weight)), target=target)


def assert_opens(path, weight=W):
    np.testing.assert_allclose(sw.compile(path)(X), X @ weight.T, atol=1e-5)


def write(*names, text="new"):
    with staged(*map(Path, names)) as drafts:
        for draft in drafts:
            draft.write_text(text)


def listing():
    return {str(path): path.is_file() and path.read_text() for path in Path().rglob("*")}


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o775])
@needs_posix("modes and owners")
def test_a_replaced_file_keeps_its_mode_and_owner(mode):
    (path := Path("out")).touch()
    owner = (12345, 54321) if os.geteuid() == 0 else (path.stat().st_uid, path.stat().st_gid)
    os.chown(path, *owner)
    path.chmod(mode)
    os.utime(path, (1, 1))
    write("out")
    status = path.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert status.st_mtime > 1
    assert listing() == {"out": "new"}


@needs_posix("symbolic links without a privilege")
def test_a_symlink_stays_one():
    Path("store").mkdir()
    Path("store/old").write_text("old")
    for name in "old", "missing":
        Path(name).symlink_to(f"store/{name}")
    write("old", "missing")
    assert Path("old").is_symlink() and Path("missing").is_symlink()
    assert Path("store/old").read_text() == Path("store/missing").read_text() == "new"
    Path("loop").symlink_to("loop")
    with pytest.raises(sw.Error, match="cannot write loop"):
        layer().save("loop")


@needs_posix("FIFOs")
def test_a_stream_that_fails_changes_no_file():
    write("header", text="old")
    os.mkfifo("pipe")
    threading.Thread(target=lambda: Path("pipe").open("rb").close(), daemon=True).start()
    with pytest.raises(sw.Error, match="cannot write pipe"):
        write("header", "pipe", text="more than a pipe holds" * 100_000)
    assert listing() == {"header": "old", "pipe": False}


def test_a_move_that_fails_undoes_the_others():
    write("first", text="old")
    with pytest.raises(sw.Error), staged(Path("first"), Path("second"), Path("third")) as drafts:
        for draft in drafts:
            draft.write_text("new")
        Path("third").mkdir()
    assert listing() == {"first": "old", "third": False}


@needs_posix("/dev/fd")
def test_a_descriptor_that_appends_keeps_what_it_has():
    write("log", text="old ")
    with Path("log").open("a") as file:
        write(f"/dev/fd/{file.fileno()}")
    assert listing() == {"log": "old new"}


@pytest.mark.parametrize(("name", "target"), [("net.o", "host"), ("net.c", "c")])
def test_only_our_own_header_is_replaced(name, target):
    for _ in range(2):
        layer(target=target).export(name)
    write("net.h", name, text="/* Mine. */")
    with pytest.raises(sw.Error, match="net.h, which Stepwell did not write"):
        layer(target=target).export(name)
    assert set(listing().values()) == {"/* Mine. */"}


def test_only_our_own_weights_are_replaced():
    layer(-W).save("net.mlir")
    os.truncate("net.weights.npz", 100)
    layer().save("net.mlir")
    assert_opens("net.mlir")
    np.savez("net.weights.npz", mine=X)
    with pytest.raises(sw.Error, match="net.weights.npz, which Stepwell did not write"):
        layer().save("net.mlir")
    assert np.array_equal(np.load("net.weights.npz")["mine"], X)


def test_no_two_files_share_their_weights():
    names = ["net.mlir", "net.te", "net.te.mlir", "net", "net.MLIR"]
    Path("net").touch()
    if Path("NET").exists():  # Then the first and the last are one file.
        names.pop()
    for factor, name in enumerate(names, 1):
        layer(W * factor).save(name, "te" if name == "net.te" else "graph")
    for factor, name in enumerate(names, 1):
        assert_opens(name, W * factor)


def test_weights_named_by_the_stem_are_still_found():
    samples = Path(__file__).parents[1] / "samples"
    shutil.copy(samples / "graph-1.mlir", "net.txt")
    shutil.copy(samples / "graph-1.weights.npz", "net.weights.npz")
    assert sw.compile("net.txt", target="c").inputs[0].name == "image"


@needs_posix("symbolic links without a privilege")
def test_saving_through_a_link_leaves_its_target_whole():
    layer(-W).save("v1.mlir")
    Path("latest.mlir").symlink_to("v1.mlir")
    layer().save("latest.mlir")
    assert_opens("latest.mlir")
    assert_opens("v1.mlir")


@pytest.mark.parametrize("has_own", [True, False])
@needs_posix("symbolic links without a privilege")
def test_weights_beside_any_link_are_replaced_with_the_real_ones(has_own):
    Path("v1").mkdir()
    layer(-W).save("v1/net.mlir")
    Path("stable.mlir").symlink_to("v1/net.mlir")
    Path("latest.mlir").symlink_to("stable.mlir")
    for name in "stable", "latest":
        shutil.copy("v1/net.weights.npz", f"{name}.weights.npz")
    if not has_own:
        Path("v1/net.weights.npz").unlink()
    layer().save("latest.mlir")
    for name in "latest.mlir", "stable.mlir", "v1/net.mlir":
        assert_opens(name)


@pytest.mark.parametrize(("name", "target"), [("net.o", "host"), ("net.c", "c")])
@needs_posix("symbolic links without a privilege")
def test_only_our_own_header_beside_a_links_file_is_replaced(name, target):
    Path("v1").mkdir()
    layer(target=target).export(f"v1/{name}")
    Path(name).symlink_to(f"v1/{name}")
    wider = sw.compile(sw.nn.relu(sw.var("wider", (4096,))), target=target)
    wider.export(name)
    assert '"wider"' in Path("v1/net.h").read_text() == Path("net.h").read_text()
    write("v1/net.h", text="/* Mine. */")
    wider.export(name)
    assert Path("v1/net.h").read_text() == "/* Mine. */"


SIGNALLED = """
import signal, sys, stepwell as sw
from stepwell.backends import toolchain

def link(object_file, library, *others):
    signal.raise_signal(int(sys.argv[1]))
    library.touch()

toolchain.link_library = link
signal.signal(int(sys.argv[1]), getattr(signal, sys.argv[2]))
sw.compile(sw.nn.relu(sw.var("x", (8,)))).export("net.so")
"""


@pytest.mark.parametrize(
    ("name", "handler", "left"),
    [
        ("SIGTERM", "SIG_DFL", []),
        ("SIGHUP", "SIG_DFL", []),
        ("SIGHUP", "SIG_IGN", ["net.h", "net.so"]),
    ],
)
@needs_posix("SIGHUP, and no SIGTERM between processes")
def test_a_signal_during_an_export_leaves_nothing(name, handler, left):
    number = signal.Signals[name]
    done = subprocess.run([sys.executable, "-c", SIGNALLED, str(int(number)), handler])
    assert (done.returncode, sorted(listing())) == (0 if left else -number, left)


ON_A_THREAD = """
import signal, threading, stepwell as sw
from stepwell.backends import toolchain
from stepwell.backends.c import data

toolchain.link_library = data.definition = lambda *given: signal.raise_signal(signal.SIGTERM)
model = sw.compile(sw.nn.relu(sw.var("x", (8,))), target={1!r})
threading.Thread(target=model.export, args=[{0!r}]).start()
"""


@pytest.mark.parametrize("output", [("net.so", "host"), ("net.c", "c")])
@needs_posix("SIGHUP, and no SIGTERM between processes")
def test_sigterm_while_another_thread_builds_leaves_nothing_here(output, tmp_path_factory):
    environment = os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("system"))}
    done = subprocess.run([sys.executable, "-c", ON_A_THREAD.format(*output)], env=environment)
    assert (done.returncode, listing()) == (-signal.SIGTERM, {})


def test_any_thread_may_write_and_no_handler_stays():
    before = signal.getsignal(signal.SIGTERM)
    write("first")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write, "second").result()
    assert listing() == {"first": "new", "second": "new"}
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.parametrize(
    ("head", "length", "says"),
    [(b"builtin.module {", limits.MAX_TEXT_BYTES + 1, "256 MiB"), (b"\x08\x08", 2**31, "2 GiB")],
)
def test_a_file_past_its_limit_is_not_read(head, length, says, monkeypatch):
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    Path("huge").write_bytes(head)
    os.truncate("huge", length)
    tracemalloc.start()
    try:
        with pytest.raises(sw.Error, match=f"huge is longer than .*{says}"):
            sw.compile("huge")
        assert opt.main(["huge"]) == 1
        assert tracemalloc.get_traced_memory()[1] < 128 << 20
    finally:
        tracemalloc.stop()


@needs_posix("FIFOs")
def test_a_model_is_not_read_from_what_may_never_end():
    os.mkfifo("pipe")
    for path in "pipe", os.devnull:
        with pytest.raises(sw.Error, match="pipe or a device"):
            sw.compile(path)
