"""From a file, its bytes or a GraphDef object to a checked list of nodes."""

import os
from pathlib import Path
from typing import Any

from ...errors import Error, require
from ..detect import GRAPH_DEF_TEXT, SAVED_MODEL
from ..source import Source
from .frozen import FREEZING, FrozenGraph
from .nodes import parse


def read(model: Any) -> Source:
    """A frozen graph, from its path, its bytes or a GraphDef."""
    is_path = isinstance(model, str | os.PathLike)
    label = os.fspath(model) if is_path else "the GraphDef"
    try:
        data = _file_bytes(Path(model)) if is_path else _object_bytes(model)
        require(not SAVED_MODEL.match(data), f"this is a SavedModel. {FREEZING}")
        is_text = GRAPH_DEF_TEXT.match(data)
        require(not is_text, "this GraphDef is text. Write it with `as_text=False`.")
        return FrozenGraph.of(label, *parse(data))
    except Error as error:
        raise Error(f"{label}: {error}") from None


def _file_bytes(path: Path) -> bytes:
    try:
        saved = path.is_dir() and any(path.glob("saved_model.pb*"))
        require(not saved, f"this is a SavedModel. {FREEZING}")
        return path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read it: {error.strerror}") from None


def _object_bytes(model: Any) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    kind = type(model).__name__
    require(kind == "GraphDef", f"a GraphDef, its bytes or its path is needed, not a {kind}")
    return bytes(model.SerializeToString())
