"""Computing each thing once."""

from collections.abc import Callable, Hashable
from typing import Any

from .....runtime.extents import Extent
from ...ir.expr import Constant, Function, Tuple, TupleGetItem
from ...ir.node import Expr
from ...ir.transform import Pass
from .rules import may_draw, op_name, over_functions, with_rule


def EliminateCommonSubexpr(fskip: Callable[[Any], Any] | None = None) -> Pass:
    """`fskip` says which calls to leave. Of constants, only scalars are compared by value."""

    def eliminate(function: Function) -> Any:
        first: dict[Hashable, Expr] = {}

        def earlier(expr: Any) -> Expr | None:
            if op_name(expr):
                is_comparable = all(map(_is_plain, (expr.attrs or {}).values()))
                if may_draw(expr.op) or not is_comparable or (fskip and fskip(expr)):
                    return None
            elif not isinstance(expr, TupleGetItem):
                return None
            return first.setdefault((expr.label, *map(_identity, expr.parts)), expr)

        return with_rule(function, earlier)

    return over_functions("EliminateCommonSubexpr", 3, eliminate)


def _is_plain(attribute: Any) -> bool:
    """Whether its text tells it from any other."""
    if isinstance(attribute, tuple):
        return all(map(_is_plain, attribute))
    return isinstance(attribute, int | float | str | Extent | None)


def _identity(operand: Any) -> Hashable:
    if isinstance(operand, Tuple):
        return tuple(map(_identity, operand))
    if isinstance(operand, Constant) and not operand.constant.shape:
        return operand.label, repr(operand.literal)
    return id(operand)
