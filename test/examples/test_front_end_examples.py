"""Each of these examples checks its own result against NumPy."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("camera_preprocessing.py", "frame: uint8 120x160x3"),
        ("relay_array_constant.py", "totals: [16.5 47.5 78.5]"),
        ("tensorflow_pool3d.py", "to (1, 8, 2, 2, 512)"),
    ],
)
def test_example(name, printed, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert printed in capsys.readouterr().out
