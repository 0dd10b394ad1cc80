"""Writing IR to a file, with its large constants in another beside it."""

from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ..frontends import weights
from ..runtime.files import is_stream, reporting, require_replaceable, staged


def write(path: Path, text: str, modules: Sequence[ModuleOp]) -> None:
    """Write the text of these modules and their weights: every file, or none."""
    constants = [constant for module in modules for constant in weights.constants(module)]
    require_replaceable(path)
    with reporting(path):
        loaded = [] if is_stream(path) else [c for c in constants if c.is_loaded]
        places = weights.destinations(path) if loaded else []
    with staged(*places, path) as drafts:
        for draft in drafts[:-1]:
            weights.write(draft, loaded)
        drafts[-1].write_text(text, encoding="utf-8")
