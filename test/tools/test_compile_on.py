"""`stepwell compile --on`, against an sshd on the loopback with qemu as its CPU."""

import subprocess
import sys

import loopback
import onnx
import pytest

import stepwell as sw
from onnx_models import layer


@pytest.mark.host_only
def test_the_export_is_for_the_devices_cpu(tmp_path):
    onnx.save(layer(), tmp_path / "net.onnx")
    line = [sys.executable, "-m", "stepwell.tools.cli", "compile", "net.onnx", "-o", "net.so"]
    with loopback.device("rasp5") as pi:
        subprocess.run([*line, "--on", "pi"], cwd=tmp_path, env=pi.environment, check=True)
    found = sw.info(tmp_path / "net.so")
    assert found.format.startswith("aarch64") and "dotprod" in found.features
