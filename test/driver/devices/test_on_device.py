"""`on=` and `--on`, against an sshd on the loopback: as it is, and with qemu as its CPU."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import loopback
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from this_system import needs_linux

import stepwell as sw
from checking import random, skip_unless_runnable
from onnx_models import layer, layer_result
from stepwell import targets
from stepwell.driver.devices import channel, device, remote, ssh
from stepwell.driver.emulating import load_or_emulate
from stepwell.driver.options import Options
from stepwell.tools.cli import main
from stepwell.tuning import search

pytestmark = [pytest.mark.host_only, needs_linux("what plays a device here")]
X = random((2, 12))
ENDLESS = """
import signal, stepwell as sw
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
model = sw.compile(sw.while_loop(lambda n: n > 0, lambda n: n * n, sw.var("n", ())), on="pi")
model(0.0)
print(flush=True)
model(1.0)
"""


@pytest.fixture
def start(monkeypatch):
    """Starts the host `pi`. Afterwards nothing of ours may be left on it."""
    monkeypatch.setattr("stepwell.runtime.latency.BLOCK_SECONDS", 0)
    monkeypatch.setattr("stepwell.driver.roofline._SECONDS", 0)
    monkeypatch.setattr("stepwell.runtime.profile._SECONDS", 0)
    monkeypatch.setattr(device, "_devices", {})
    started = []
    with ExitStack() as stack:

        def start(board=None):
            started.append(pi := stack.enter_context(loopback.device(board)))
            monkeypatch.setenv("PATH", pi.environment["PATH"])
            return pi

        yield start
        for each in device._devices.values():
            each.close()
        for pi in started:
            wait_until(lambda pi=pi: not pi.processes())
            assert not [*pi.temporary.iterdir()]


def wait_until(holds):
    for _ in range(3000):
        if holds():
            return
        time.sleep(0.01)
    pytest.fail("it never came to pass")


def endless():
    return sw.compile(sw.while_loop(lambda n: n > 0, lambda n: n * n, sw.var("n", ())), on="pi")


@pytest.mark.parametrize("board", [None, "rasp4b", "rasp5"])
def test_models_of_every_kind_run_after_one_login(start, board):
    pi = start(board)
    target = Options(on="pi").target
    assert target.name == board if board else target.features == targets.host().features
    model = sw.compile(layer(rows="n"), on="pi")
    for x in X, random((9, 12)), X[:0]:
        assert_allclose(model(x), layer_result(x), atol=1e-5)
    with pytest.raises(sw.Error, match='"x" must be'):
        model(X.T)
    x = sw.var("x", (5,))
    doubled = sw.while_loop(lambda v: sw.max(v) < 20, lambda v: v * 2, x)
    flowing = sw.compile([sw.compress(x > 0, doubled), sw.sin(x)], on="pi")
    kept, sines = flowing(given := np.float32([1, -2, 3, 0, 2]))
    assert_array_equal(kept, [8, 24, 16])
    assert_allclose(sines, np.sin(given), atol=1e-6)
    latency = model.latency({"x": X})
    assert latency.seconds > 0 and latency.threads == len(os.sched_getaffinity(0))
    assert not board or loopback.BOARDS[board].model in latency.cpu
    assert pi.logins() == 1 and not [*pi.temporary.iterdir()]


def test_the_commands(start, tmp_path, monkeypatch, capsys):
    pi, name = start(), "it's a $(net) `x`.onnx"
    monkeypatch.chdir(tmp_path)
    onnx.save(layer(), name)
    np.save("x.npy", X)
    assert main(["run", name, "-i", "x.npy", "-o", "y.npy", "--on", "pi"]) == 0
    assert_allclose(np.load("y.npy"), layer_result(X), atol=1e-5)
    assert pi.logins() == 1
    assert main(["verify", name, "--on", "pi"]) == 0
    assert main(["bench", name, "--on", "pi", "--profile", "--trace", "trace.json"]) == 0
    assert "make_h" in capsys.readouterr().out
    assert all(
        event["dur"] > 0 for event in json.loads(Path("trace.json").read_text())["traceEvents"]
    )
    assert main(["compile", name, "-o", "net.so"]) == 0
    assert main(["bench", "net.so", "--on", "pi"]) == 0
    assert pi.logins() == 1


def test_libraries_that_a_device_can_run_and_those_that_it_cannot(start, tmp_path):
    start("rasp3")
    for target in "aarch64", "rasp5", "rasp4b":
        skip_unless_runnable(target)
        sw.compile(layer(), target=target).export(tmp_path / f"{target}.so")
    model = pickle.loads(pickle.dumps(load_or_emulate(tmp_path / "aarch64.so", on="pi")))
    assert_allclose(model(X), layer_result(X), atol=1e-5)
    with pytest.raises(sw.Error, match=r"rasp5\.so: pi cannot .* lacks dotprod.* for rasp3"):
        load_or_emulate(tmp_path / "rasp5.so", on="pi")
    with pytest.raises(sw.Error, match="that is arm, and its system is aarch64"):
        load_or_emulate(tmp_path / "rasp4b.so", on="pi")
    with pytest.raises(sw.Error, match="lacks dotprod"):
        sw.compile(layer(), target="rasp5", on="pi")
    assert_allclose(sw.compile(layer(), target="c", on="pi")(X), layer_result(X), atol=1e-5)


def test_a_tuning_log_serves_the_device_and_its_target(start, tmp_path, monkeypatch):
    start("rasp5")
    for name, value in ("_TRIAL_SECONDS", 0), ("_CONFIRM_SECONDS", 0), ("_MOST_OPTIONS", 1):
        monkeypatch.setattr(search, name, value)
    monkeypatch.setattr("stepwell.driver.devices.remote._WARM_SECONDS", 0)
    monkeypatch.setattr(device.find("pi"), "cores", 37)
    net, log = sw.nn.dense(sw.var("x", (24, 16)), random((48, 16))), tmp_path / "log"
    assert sw.tune(net, log, on="pi").trials
    entries = json.loads(log.read_text())["entries"]
    assert {(each["cpu"], each["threads"]) for each in entries} == {("aarch64 cortex-a76", 37)}
    with warnings.catch_warnings(action="error"):
        assert Options(tuning=log, on="pi").tuned == Options("rasp5", tuning=log).tuned != {}


def test_the_cache_does_not_answer_for_a_device(start, tmp_path, monkeypatch):
    pi = start()
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STEPWELL_CACHE_BYTES", "100000000")
    monkeypatch.setattr("stepwell.driver.cache.store.WORTH_STORING_SECONDS", 0)
    onnx.save(layer(), path := tmp_path / "net.onnx")
    sw.compile(path, target=targets.host(), threads=1)(X)
    device.find("pi").close()
    sw.compile(path, target=targets.host(), threads=1, on="pi")(X)
    assert pi.logins() == 2


def test_a_folder_that_runs_nothing_is_passed_over(start):
    pi = start()
    real = (pi.tools / "chmod").resolve()
    pi.tool("chmod", f'case $2 in "$TMPDIR"/*) ;; *) exec {real} "$@" ;; esac')
    assert device.find("pi").cores
    device.find("pi").close()
    pi.tool("chmod", "")
    with pytest.raises(sw.Error, match="on pi: no folder there lets a program be written and run"):
        sw.compile(layer(), on="pi")(X)


@pytest.mark.parametrize("system", ["Darwin arm64", "Linux armv6l"])
def test_a_system_that_cannot_be_served_says_so(start, system):
    start().tool("uname", f"echo {system}")
    with pytest.raises(sw.Error, match=f"pi is {system.replace(' ', ' on ')}.* must be Linux on"):
        Options(on="pi")


def test_ssh_keeps_its_say(start, tmp_path, monkeypatch):
    pi = start()
    monkeypatch.chdir(tmp_path)
    for host in "-oProxyCommand=touch x", "", "a\0b", 3:
        with pytest.raises(sw.Error, match="is not a host"):
            Options(on=host)
    with pytest.raises(sw.Error, match="cannot log in to"):
        Options(on="pi; touch $(touch x) 'y'")
    (pi.folder / "known_hosts").write_text(f"pi {(pi.folder / 'client_key.pub').read_text()}")
    with pytest.raises(sw.Error, match="verification failed.\nCheck .* `ssh -v pi true`"):
        Options(on="pi")
    assert not pi.logins() and not [*tmp_path.iterdir()]


def test_a_configuration_for_a_person_serves_and_its_warnings_are_shown(start, capsys):
    pi = start()
    config, shared = pi.folder / "ssh_config", pi.folder / "shared"
    own = "RequestTTY force\nRemoteCommand top\nStrictHostKeyChecking accept-new\n"
    config.write_text(f"{own}ControlMaster auto\nControlPath {shared}\n{config.read_text()}")
    (pi.folder / "known_hosts").write_text("")
    assert device.find("pi").cores
    assert "Permanently added 'pi'" in capsys.readouterr().err
    assert not shared.exists()  # Sessions that shared our connection would end with it.


def test_a_login_that_never_gets_to_a_shell_is_an_error(start, monkeypatch):
    (start().folder / "login").write_text("#!/bin/sh\nwhile read -r line; do :; done\n")
    monkeypatch.setattr(ssh, "LOGIN_SECONDS", 0.5)
    with pytest.raises(sw.Error, match="log in to pi: there has been no answer"):
        Options(on="pi")


def test_a_call_ends_when_it_is_interrupted_or_the_connection_is_lost_or_stalls(start, monkeypatch):
    pi, model = start(), endless()

    def sshd():
        wait_until(lambda: len(pi.processes()) == 1)
        return int(
            Path(f"/proc/{pi.processes()[0]}/stat").read_text().rpartition(")")[2].split()[1]
        )

    def fails(message, action):
        """The action comes once the request has been sent."""
        assert model(0.0) == 0
        servers, watcher = [sshd()], remote.watcher

        def acting(calls):
            watch = watcher(calls)
            return lambda: action(servers.pop()) if servers else watch()

        with monkeypatch.context() as patch, pytest.raises(sw.Error, match=message):
            patch.setattr(remote, "watcher", acting)
            model(1.0)

    fails("lost the connection to pi", lambda server: os.kill(server, signal.SIGKILL))
    fails("interrupted", lambda server: model.interrupt())
    assert model(0.0) == 0
    os.kill(sshd(), signal.SIGKILL)  # A loss between two calls costs only a login.
    wait_until(device.find("pi")._channel.has_ended)
    assert model(0.0) == 0
    monkeypatch.setattr(channel, "SILENT_SECONDS", 0.3)
    monkeypatch.setattr(channel, "_EXIT_SECONDS", 0.1)
    os.kill(server := sshd(), signal.SIGSTOP)
    try:
        with pytest.raises(sw.Error, match="lost the connection to pi: there has been no answer"):
            model(1.0)
    finally:
        os.kill(server, signal.SIGCONT)


@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_nothing_is_left_when_this_side_is_stopped_in_a_call(start, how):
    pi, pipe = start(), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", ENDLESS], stdout=pipe, stderr=pipe) as child:
        assert child.stdout.readline(), child.stderr.read()
        time.sleep(0.1)
        assert pi.processes()
        child.send_signal(signal.Signals[how])


def test_the_child_of_a_fork_gets_a_connection_of_its_own(start):
    pi, model = start(), sw.compile(-sw.var("x", ()), on="pi")
    assert model(1.0) == -1
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if not (child := os.fork()):
            try:
                os._exit(int(model(2.0) != -2))
            finally:
                os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert model(3.0) == -3 and pi.logins() == 2


def test_the_benchmark_suite_prints_its_table(start, tmp_path):
    start("rasp4b64")
    onnx.save(layer(), path := tmp_path / "net.onnx")
    script = Path(__file__).parents[3] / "benchmarks/on_device.py"
    command = [sys.executable, script, "--on", "pi", path, "--threads", "1"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Raspberry Pi 4 Model B (cortex-a72), target `rasp4b64`" in table
    assert "| Model | 1 thread |\n|---|--:|\n| net | " in table
