"""From a `.pt2` file, its bytes or an `ExportedProgram` to a `Source`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...errors import require
from .. import detect
from ..source import Source, named


def read(model: Any) -> Source:
    label = "the exported program"
    if isinstance(model, str | os.PathLike):
        with detect.opened(Path(model)) as stream:
            label, model = os.fspath(model), stream.read()
    is_file = isinstance(model, bytes | bytearray | memoryview)
    require(
        is_file or hasattr(model, "graph_signature"),
        f"a {type(model).__name__} must be exported first. Write: "
        "stepwell.compile(torch.export.export(module.eval(), (example_input,)))",
    )
    with named(label):
        lacks = (
            "a `.pt2` file or another zip archive needs PyTorch: `pip install 'stepwell[torch]'`"
        )
        require(find_spec("torch"), lacks)
        from . import archive, tracing

        program = archive.read(bytes(model), label) if is_file else tracing.program(model, label)
        require(program.results, "it gives no tensors")
    return program
