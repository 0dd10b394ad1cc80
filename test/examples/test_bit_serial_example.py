"""The bit-serial example and the manual's page on it run as written."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "bit_serial.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "bit-serial" in printed and re.search(r"has [1-9]\d* vcnt", printed)


def test_the_page(capsys):
    page = (ROOT / "docs" / "bit-serial.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "bit-serial" in capsys.readouterr().out
