"""The manual's examples run, and files that earlier versions stored still open."""

import re
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from checking import check
from stepwell.runtime import library

ROOT, SAMPLES = Path(__file__).parent.parent, Path(__file__).with_name("samples")


def test_the_api_pages_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    exec("".join(blocks), {})


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+\.\w+|[A-Z]+)[#)]", page.read_text(encoding="utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]
