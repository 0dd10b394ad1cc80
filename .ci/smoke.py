"""Use an installed Stepwell as a newcomer would: compile, run, export, load, and the commands."""

import subprocess
import sys
from importlib.metadata import files, version
from pathlib import Path

import numpy as np

import stepwell as sw
from stepwell.targets import host


def command(name, *words):
    program = Path(sys.executable).with_name(name)
    return subprocess.run([program, *words], check=True, text=True, stdout=subprocess.PIPE).stdout


assert Path(sw.__file__).is_relative_to(sys.prefix), sw.__file__
shipped = {file.name for file in files("stepwell")}
assert {"py.typed", "LICENSE"} <= shipped
assert "conftest.py" not in shipped
assert command("stepwell", "--version").split() == ["stepwell", version("stepwell")]

weights = np.arange(160, dtype=np.float32).reshape(10, 16) - 80
data = np.ones((2, 16), np.float32)
expected = np.maximum(data @ weights.T, 0)
model = sw.compile(sw.nn.relu(sw.nn.dense(sw.var("x", data.shape), sw.const(weights))))
np.testing.assert_array_equal(model(data), expected)

model.save("net.mlir")
assert "graph.constant" in command("xdsl-opt", "net.mlir")
assert "graph.constant" in command("stepwell-opt", "net.mlir")
library = f"net{host().system.library_suffix}"
command("stepwell", "compile", "net.mlir", "-o", library)
np.testing.assert_array_equal(sw.load(library)(data), expected)
np.save("x.npy", data)
for source in "net.mlir", library:
    command("stepwell", "run", source, "-i", "x.npy", "-o", "y.npz")
    with np.load("y.npz") as results:
        np.testing.assert_array_equal(results["output0"], expected)
print(f"Stepwell {sw.__version__} works as installed.")
