"""Relay's `Let` and `If`."""

from collections.abc import Sequence
from typing import Any

from ....dialects.graph.origin import at_caller
from ....errors import require
from ....frontends.builder import control
from .expr import Made, Var, are_typed, as_expr, bind, made
from .node import Expr, Listing


class Let(Made):
    kind = "let"
    var: Var
    value: Any
    body: Any

    def __new__(cls, variable: Var, value: Any, body: Any, span: Any = None) -> Any:
        require(isinstance(variable, Var), "a Let binds a variable made by `relay.var`")
        value, body = as_expr(value), as_expr(body)
        lowered = bind(body, {variable: value}).lowered if are_typed([value]) else None
        return made(Let, lowered, var=variable, value=value, body=body)

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.var, self.value, self.body

    @property
    def binds(self) -> Sequence[Expr]:
        return (self.var,)

    def remade(self, parts: Sequence[Any]) -> Any:
        return Let(*parts)

    def spelled(self, listing: Listing) -> str:
        head = f"let {listing.declared(self.var)} = {listing.block(self.value)}"
        return f"{head} in {listing.block(self.body)}"


class If(Made):
    """Both branches are computed, and the condition chooses between their results."""

    kind = "if"
    cond: Any
    true_branch: Any
    false_branch: Any

    def __new__(cls, cond: Any, true_branch: Any, false_branch: Any, span: Any = None) -> Any:
        test, then, otherwise = parts = [*map(as_expr, (cond, true_branch, false_branch))]
        lowered = None
        if are_typed(parts):
            with at_caller("If", 1):
                lowered = control.cond(test, lambda: then.lowered, lambda: otherwise.lowered)
        return made(If, lowered, cond=test, true_branch=then, false_branch=otherwise)

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.cond, self.true_branch, self.false_branch

    def remade(self, parts: Sequence[Expr]) -> Any:
        return If(*parts)

    def spelled(self, listing: Listing) -> str:
        test, then, otherwise = map(listing.block, self.parts)
        return f"if {test} then {then} else {otherwise}"
