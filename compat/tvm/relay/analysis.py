"""`tvm.relay.analysis`."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ..ir.expr import Call, Constant, Tuple, Var, as_expr
from ..ir.module import IRModule
from ..ir.node import free_in, post_order
from ..ir.op import Op
from ..names import lacking

__getattr__ = lacking(__name__, {"analysis": "relay.analysis"})


def free_vars(expr: Any) -> list[Any]:
    """In the order of their first use."""
    return free_in(as_expr(expr))


def bound_vars(expr: Any) -> list[Any]:
    return list({each: None for node in post_order(as_expr(expr)) for each in node.binds})


def all_vars(expr: Any) -> list[Var]:
    return [each for each in post_order(as_expr(expr)) if isinstance(each, Var)]


def post_order_visit(expr: Any, fvisit: Callable[[Any], object]) -> None:
    """Each node once, after its parts. A call's op is one of those."""
    for each in post_order(as_expr(expr)):
        fvisit(each)


def check_constant(expr: Any) -> bool:
    return all(isinstance(each, Constant | Tuple) for each in post_order(as_expr(expr)))


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    """How often `main` calls each op."""
    calls = [each for each in post_order(mod["main"]) if isinstance(each, Call)]
    return dict(Counter(call.op.name for call in calls if isinstance(call.op, Op)))
