"""The JIT on an ARM host: an AArch64 Python under qemu, which `.ci/arm-python.sh` prepares."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from machines import emulator
from numpy.lib.stride_tricks import sliding_window_view

import stepwell
from stepwell.runtime.elf import Elf

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ARM_PYTHON = CACHE / "stepwell-tests" / "arm-python"
SCRIPT = """
import os
import numpy as np
import stepwell as sw
from stepwell import targets

given = np.load("given.npz")
x = sw.var("x", given["x"].shape, "float32")
y = sw.nn.relu(sw.nn.conv2d(x, sw.const(given["first"]), padding=1))
y = sw.nn.max_pool2d(y, pool_size=(2, 2), strides=(2, 2))
model = sw.compile(sw.nn.conv2d(y, sw.const(given["second"]), padding=1), threads=2)
before = len(os.listdir("/proc/self/task"))
np.save("result.npy", model(given["x"]))
print(targets.host().architecture, *sorted(targets.host().features))
print(len(os.listdir("/proc/self/task")) - before, "worker")
sw.compile(sw.nn.relu(x), target="x86-64-v3").export("x86.o")
"""


def conv(x, weights):
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwrs,kcrs->nkhw", windows, weights)


def test_a_small_cnn_on_two_threads_and_an_export_for_x86(tmp_path):
    if not (ARM_PYTHON / "ready").exists():
        pytest.skip("there is no AArch64 Python: run .ci/arm-python.sh")
    shapes = {"x": (1, 8, 24, 24), "first": (32, 8, 3, 3), "second": (16, 32, 3, 3)}
    random = np.random.default_rng(0)
    given = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    np.savez(tmp_path / "given.npz", **given)
    (tmp_path / "stepwell").symlink_to(Path(stepwell.__file__).parent)
    command = [*emulator("aarch64", "cortex-a76"), ARM_PYTHON / "env/bin/python3.11", "-c", SCRIPT]
    environment = {
        "PYTHONPATH": str(ARM_PYTHON / "packages"),
        "STEPWELL_CACHE_DIR": str(tmp_path / "cache"),
    }
    said = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert said.splitlines() == ["aarch64 dotprod fullfp16 neon", "1 worker"]
    assert Elf((tmp_path / "x86.o").read_bytes()).architecture == "x86_64"
    pooled = (
        np.maximum(conv(given["x"], given["first"]), 0).reshape(1, 32, 12, 2, 12, 2).max((3, 5))
    )
    expected = conv(pooled, given["second"])
    np.testing.assert_allclose(np.load(tmp_path / "result.npy"), expected, rtol=1e-4, atol=1e-2)
