"""`tvm.relay.expr_functor`: classes that walk an expression, with a method for each kind."""

import sys
from typing import Any

from ....errors import Error
from ..ir.expr import as_expr
from ..ir.node import post_order
from ..names import lacking

__getattr__ = lacking(__name__)

# A user's method, its parent's, a comprehension and `visit`, with room for helpers.
_FRAMES_FOR_A_NODE = 8


class ExprFunctor:
    """`visit` calls the method for the expression's kind once, and remembers what it returned."""

    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Any) -> Any:
        expr, memo = as_expr(expr), vars(self).setdefault("memo_map", {})
        if expr not in memo:
            method = getattr(self, f"visit_{expr.kind}")
            is_inner = vars(self).get("_is_walking")
            memo[expr] = method(expr) if is_inner else self._with_room(method, expr)
        return memo[expr]

    def _with_room(self, method: Any, root: Any) -> Any:
        """The methods recurse as deep as the network is, which Python's usual limit forbids."""
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES_FOR_A_NODE * len(post_order(root, self.memo_map)))
        self._is_walking = True
        try:
            return method(root)
        finally:
            self._is_walking = False
            sys.setrecursionlimit(limit)

    def _visit_any(self, expr: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no visit_{expr.kind}")

    def _default(self, expr: Any) -> Any:
        return self._visit_any(expr)

    visit_call = visit_constant = visit_function = visit_global_var = visit_if = _default
    visit_let = visit_op = visit_tuple = visit_tuple_getitem = visit_var = _default


class ExprVisitor(ExprFunctor):
    """By default, each method visits the expression's parts."""

    def _visit_any(self, expr: Any) -> None:
        for part in expr.parts:
            self.visit(part)


class ExprMutator(ExprFunctor):
    """By default, each method makes the expression again from what its parts became."""

    def _visit_any(self, expr: Any) -> Any:
        parts = [self.visit(part) for part in expr.parts]
        for old, new in zip(expr.parts, parts, strict=True):
            if new is None:
                raise Error(f"{type(self).__name__}.visit_{old.kind} must return an expression")
        return expr.with_parts([*map(as_expr, parts)])
