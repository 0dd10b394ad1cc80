"""`tvm.relay.frontend.common`, from which passes take these to ask about an expression."""

from typing import Any

from ..ir.expr import as_expr, typed
from ..ir.type import TensorType
from ..names import lacking

__getattr__ = lacking(__name__)


def infer_type(node: Any, mod: object = None) -> Any:
    """The expression, with its `checked_type`."""
    return typed(as_expr(node))


def infer_shape(inputs: Any, mod: object = None) -> Any:
    """A tensor's shape, or a tuple's type."""
    found = infer_type(inputs).checked_type
    return tuple(found.shape) if isinstance(found, TensorType) else found
