"""From a file, its bytes or a GraphDef object to a checked list of nodes."""

import os
import re
from pathlib import Path
from typing import Any

from ...errors import Error, require
from ..source import Source

FREEZING = (
    "Freeze it in TensorFlow first: "
    "`frozen = convert_variables_to_constants_v2(tf.saved_model.load(folder)"
    '.signatures["serving_default"])`, from tensorflow.python.framework.convert_to_constants, then '
    '`tf.io.write_graph(frozen.graph, ".", "frozen.pb", as_text=False)`. In TensorFlow 1, use '
    "`tf.graph_util.convert_variables_to_constants`."
)

_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# A GraphDef opens with a node, and a node with its name. An ONNX file opens with a version number.
_GRAPH_DEF = re.compile(rb"\x0a" + _LENGTH + rb"\x0a")
_SAVED_MODEL = re.compile(rb"\x08\x01\x12" + _LENGTH + rb"[\x0a\x12]")
_TEXT = re.compile(rb"\s*node\s*\{")


def looks_like_graphdef(data: bytes) -> bool:
    """Whether the first bytes are TensorFlow's. `read` explains the kinds that it cannot take."""
    return any(pattern.match(data) for pattern in (_GRAPH_DEF, _SAVED_MODEL, _TEXT))


def read(model: Any) -> Source:
    """A frozen graph, from its path, its bytes or a GraphDef."""
    from .frozen import FrozenGraph  # Only now, so that telling formats apart imports no protobuf.
    from .nodes import parse

    is_path = isinstance(model, str | os.PathLike)
    label = os.fspath(model) if is_path else "the GraphDef"
    try:
        data = _file_bytes(Path(model)) if is_path else _object_bytes(model)
        require(not _SAVED_MODEL.match(data), f"this is a SavedModel. {FREEZING}")
        require(not _TEXT.match(data), "this GraphDef is text. Write it with `as_text=False`.")
        return FrozenGraph.of(label, parse(data))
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
