"""The benchmarks run, on small models. Their times are not looked at."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from checking import random
from onnx_models import parse

FOLDER = Path(__file__).parent.parent / "benchmarks"
CONV = "g (float[1, 16, 8, 8] x) => (float[1, 16, 6, 6] y) { y = Conv(x, w) }"
pytestmark = pytest.mark.host_only


@pytest.mark.parametrize(
    ("command", "row"),
    [
        ("compare.py conv.onnx --threads 1 --rounds 1 --block 0", "| conv | 1 |"),
        ("pruned_int8.py conv.onnx --threads 1", "| 1 |"),
        ("te_matmul.py --size 64 --least 0 --rounds 1", "| And summed in registers |"),
        ("ops.py ^Trilu --rounds 1 --block 0 --least 0", "| Trilu, mask"),
    ],
)
def test_a_benchmark_prints_its_row(command, row, tmp_path):
    source = parse(CONV, w=random((16, 16, 3, 3)))
    onnx.save(source, tmp_path / "conv.onnx")
    script, *arguments = command.split()
    line = [sys.executable, FOLDER / script, *arguments]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert row in done.stdout
