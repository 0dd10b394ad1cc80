"""The ONNX importer: `read` a model, or teach it another op with `converter`."""

from . import converters  # noqa: F401  Importing them registers them.
from .conversion import Node
from .model import read
from .registry import converter

__all__ = ["Node", "converter", "read"]
