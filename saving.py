"""Writing IR to a file, with its large constants in another beside it."""

from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from .files import is_stream, reporting, require_replaceable, staged
from .frontends import weights


def write(path: Path, text: str, modules: Sequence[ModuleOp]) -> None:
    """Write the text of these modules and their weights: both files, or neither."""
    constants = [constant for module in modules for constant in weights.constants(module)]
    require_replaceable(path)
    with reporting(path):
        loaded = [] if is_stream(path) else [c for c in constants if c.is_loaded]
        paths = [weights.destination(path), path] if loaded else [path]
    with staged(*paths) as drafts:
        if loaded:
            weights.write(drafts[0], loaded)
        drafts[-1].write_text(text, encoding="utf-8")
