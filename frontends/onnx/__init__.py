"""The ONNX importer: `read` a model, or teach it another op with `converter`."""

from . import converters  # noqa: F401  Importing them registers them.
from .conversion import Node
from .model import read
from .registry import CONVERTERS, converter

__all__ = ["Node", "converter", "read"]

_BUILT_IN = {op: dict(versions) for op, versions in CONVERTERS.items()}


def is_extended() -> bool:
    """Whether a user's converters are registered."""
    return CONVERTERS != _BUILT_IN
