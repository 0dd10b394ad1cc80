"""The manual's page and the examples run, and check their own results against NumPy."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from checking import skip_unless_runnable
from stepwell import extend
from stepwell.tools import opt

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")


def test_the_page_runs_and_names_every_door():
    skip_unless_runnable("c")
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {"__name__": "page"})
    assert not [name for name in extend.__all__ if f"extend.{name}" not in PAGE]


@pytest.mark.host_only
def test_the_page_for_tvms_users_runs():
    skip_unless_runnable("c")
    page = (ROOT / "docs" / "from-tvm.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {"__name__": "page"})


def test_the_pages_schedule_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("dense.mlir").write_text("""
        func.func @main(%x: tensor<4x16xf32>) -> tensor<4x4xf32> {
          %y = graph.dense(%x, %x) : tensor<4x4xf32>
          func.return %y : tensor<4x4xf32>
        }""")
    assert opt.main(shlex.split(re.search("stepwell-opt (dense.mlir .*)", PAGE)[1])) == 0
    assert "vector (" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("csr_convolution.py", "graph.csr_conv("),
        ("c_micro_kernel.py", "micro-kernel: True"),
        ("own_lowering.py", "9x9: lowered in two stages"),
    ],
)
def test_example(name, printed, capsys):
    skip_unless_runnable("c")
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    said = capsys.readouterr().out
    assert printed in said
    assert "matches NumPy" in said
