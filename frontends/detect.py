"""Which format a model is in, by its first bytes.

A format is named as its importer in this folder is. But for `mlir`, that has `read(model)`, which
gives a `Source`.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

from ..errors import Error, require
from ..runtime.files import note_input

Format = Literal["onnx", "tensorflow", "tflite", "pytorch", "mlir"]
_HEAD_BYTES = 4096
_MOST_PROTOBUF_BYTES = 2**31 - 1

_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
# A GraphDef opens with a node, and a node with its name. An ONNX file opens with a version number.
_GRAPH_DEF = re.compile(rb"\x0a" + _LENGTH + rb"\x0a")
SAVED_MODEL = re.compile(rb"\x08\x01\x12" + _LENGTH + rb"[\x0a\x12]")
GRAPH_DEF_TEXT = re.compile(rb"\s*node\s*\{")
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NOT_MODELS = {
    b"\x7fELF": "it is a compiled library. Open it with `stepwell.load`.",
    b"\x89HDF": "it is an HDF5 file, such as Keras saves. Convert it to TFLite or ONNX.",
    b"\x93NUMPY": "it is a NumPy array",
    b"\x1f\x8b": "it is compressed with gzip. Unpack it first.",
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the real file: `git lfs pull`.",
    codecs.BOM_UTF16_LE: "it is UTF-16 text. Save it as UTF-8.",
    codecs.BOM_UTF16_BE: "it is UTF-16 text. Save it as UTF-8.",
}
_OTHER_TEXT = {
    rb"<": "it is a web page, so its download probably failed",
    rb"(node|ir_version|graph)\s*[{:]": "it is a protobuf in text form. Save it in binary form.",
}


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """A model's file. It is read more than once, and so must be a plain one."""
    note_input(path)
    try:
        is_plain = path.is_file() or path.is_dir() or not path.exists()
        require(is_plain, f"cannot read {path}: it is a pipe or a device. Save it to a file first.")
        with path.open("rb") as file:
            yield file
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def format_of_model(model: Any) -> Format:
    """Of a path, of a file's bytes, or of a framework's own object."""
    if isinstance(model, bytes):
        return _format_of(model[:_HEAD_BYTES], "the model")
    if not isinstance(model, str | os.PathLike):
        if hasattr(model, "graph_signature") or hasattr(model, "state_dict"):
            return "pytorch"
        return "tensorflow" if type(model).__name__ == "GraphDef" else "onnx"
    require("\n" not in str(model), "a string is taken as a path. Pass a model's text as bytes.")
    if os.path.isfile(Path(model, "saved_model.pb")):  # noqa: PTH113  This one never raises.
        return "tensorflow"
    return format_of_file(Path(model))


def format_of_file(path: Path) -> Format:
    """A file that is too long to be a protobuf is refused, unread."""
    with opened(path) as file:
        format_ = _format_of(file.read(_HEAD_BYTES), str(path))
        require(
            format_ not in ("onnx", "tensorflow") or path.stat().st_size <= _MOST_PROTOBUF_BYTES,
            f"{path} is longer than the 2 GiB that an ONNX or GraphDef file can hold. "
            "Save a larger model as ONNX with external data.",
        )
    return format_


def _format_of(head: bytes, label: str) -> Format:
    """Raises `Error`, saying what the file is, where it is plainly none of them."""
    if head[4:8] == b"TFL3":
        return "tflite"
    if head.startswith(b"PK\x03\x04"):  # That importer explains any other zip archive.
        return "pytorch"
    for magic, what in _NOT_MODELS.items():
        if head.startswith(magic):
            raise Error(f"{label} is not a model to compile: {what}")
    if not _BINARY.search(head):
        text = head.removeprefix(codecs.BOM_UTF8).lstrip()
        for pattern, what in _OTHER_TEXT.items():
            if re.match(pattern, text):
                raise Error(f"{label} is not a model to compile: {what}")
        if not head:
            raise Error(f"{label} is empty")
        return "mlir"
    if head.lstrip().startswith((b"builtin.module", b"func.func", b"//", codecs.BOM_UTF8)):
        return "mlir"
    # TensorFlow's importer explains the two kinds that it cannot take.
    is_tensorflow = any(start.match(head) for start in (_GRAPH_DEF, SAVED_MODEL, GRAPH_DEF_TEXT))
    return "tensorflow" if is_tensorflow else "onnx"
