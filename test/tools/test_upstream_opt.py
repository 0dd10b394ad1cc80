"""`xdsl-opt` finds our dialects and passes through the entry point that the package declares."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

GRAPH = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = graph.relu(%x) : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
"""


def test_xdsl_opt_reads_lowers_and_reads_again(tmp_path):
    """The metadata is written here, so that this holds for a checkout that is not installed."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    entry = project["entry-points"]["xdsl.universe"]["stepwell"]
    (folder := tmp_path / "stepwell-0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: stepwell\nVersion: 0\n")
    (folder / "entry_points.txt").write_text(f"[xdsl.universe]\nstepwell = {entry}\n")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    text = GRAPH
    for passes in "graph-to-te", "te-to-loop":
        command = [sys.executable, "-m", "xdsl.tools.xdsl_opt", "-p", passes]
        environment = os.environ | {"PYTHONPATH": path}
        text = subprocess.check_output(
            command, input=text, text=True, env=environment, cwd=tmp_path
        )
    assert all(name in text for name in ("loop.for", "scalar.max", "plan.launch"))
