"""Making a function of a part of an expression."""

from collections.abc import Iterable, Mapping
from typing import Any

from ....dialects import graph
from ....errors import Error
from .expr import Constant, Function, Tuple, Var, as_variable
from .node import Expr, rewritten


def outlined(
    body: Expr, inputs: Iterable[Expr], prefix: str, attrs: Mapping[str, Any]
) -> tuple[Function, list[Expr]]:
    """A function that computes `body` from `inputs`, and those of them that it takes.

    Constants stay inside it if an op needs their values.
    """
    taken = [each for each in inputs if not _is_spelling(each)]
    try:
        return _function(body, taken, prefix, attrs), taken
    except Error:
        taken = [each for each in taken if not _is_constant(each)]
        return _function(body, taken, prefix, attrs), taken


def _is_spelling(expr: Expr) -> bool:
    """A bare number takes its type from its op, and an empty tuple is an operand left out."""
    is_bare = isinstance(expr, Constant) and expr.literal is not None
    return is_bare or (isinstance(expr, Tuple) and not expr.fields)


def _is_constant(expr: Expr) -> bool:
    return all(map(_is_constant, expr)) if isinstance(expr, Tuple) else isinstance(expr, Constant)


def _function(body: Expr, inputs: list[Expr], prefix: str, attrs: Mapping[str, Any]) -> Function:
    params = {each: _like(each, f"{prefix}{number}") for number, each in enumerate(inputs)}
    return Function([*params.values()], rewritten(body, known=params), attrs=attrs)


def _like(expr: Expr, name: str) -> Any:
    """A tensor's open extents keep their symbols, so that those which were equal still are."""
    if isinstance(expr.lowered, graph.Value):
        return as_variable(graph.var(name, expr.lowered.shape, expr.lowered.dtype))
    return Var(name, None if expr.lowered is None else expr.checked_type)
