"""The sparse layers. A script gives a matrix whole, and the call has its three arrays as `args`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ....dialects.graph import Value
from ....dialects.graph.origin import at_caller
from ....errors import Error
from ....frontends.builder import nn
from ....frontends.builder.calls import Operand, op
from ....frontends.builder.nn.sparse import matrix_parts
from .node import Expr

NAMES = "sparse_add", "sparse_conv2d", "sparse_dense"
_OPERANDS = "first", "second", "third", "fourth"


def of_parts(name: str) -> Callable[..., Value]:
    """The builder's layer, of four operands. With `sparse_lhs` the dense one is last."""
    layer = getattr(nn, name)

    def function(**named: Any) -> Any:
        operands = [named.pop(each, None) for each in _OPERANDS]
        dense = operands.pop(-1 if named.get("sparse_lhs") else 0)
        return layer(dense, operands, **named)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    operands = [inspect.Parameter(each, kind, annotation=Operand) for each in _OPERANDS]
    _, _, *attributes = inspect.signature(layer).parameters.values()
    vars(function)["__signature__"] = inspect.Signature([*operands, *attributes])
    return op(function, name)


def of_matrix(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    """What a script calls. It takes the builder's arguments, or those of another call."""
    layer = getattr(nn, name)

    @functools.wraps(layer)
    def function(*given: Any, **named: Any) -> Any:
        with at_caller(name, 1):
            if len(given) == len(_OPERANDS) and all(isinstance(each, Expr) for each in given):
                return call(*given, **named)
            try:
                attributes = inspect.signature(layer).bind(*given, **named).arguments
            except TypeError as error:
                raise Error(f"the arguments do not fit: {error}") from None
            dense, matrix = (attributes.pop(key) for key in list(attributes)[:2])
            parts = matrix_parts(matrix)
            if isinstance(dense, Value) and hasattr(matrix, "shape"):
                layer(dense, matrix, **attributes)  # The parts do not tell the matrix's width.
            operands = [*parts, dense] if attributes.get("sparse_lhs") else [dense, *parts]
            return call(*operands, **attributes)

    return function
