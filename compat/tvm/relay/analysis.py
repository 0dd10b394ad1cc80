"""`tvm.relay.analysis`."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from ....errors import require
from ..ir.expr import Call, Constant, Tuple, Var, as_expr, typed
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


def get_total_mac_number(expr: Any) -> int:
    """The multiply-adds of its 2-D convolutions, dense layers and batched products."""
    calls = [each for each in post_order(typed(as_expr(expr))) if isinstance(each, Call)]
    return sum(_multiply_adds(call) for call in calls if isinstance(call.op, Op))


def _multiply_adds(call: Any) -> int:
    name = call.op.name
    if name in ("nn.conv2d", "nn.conv2d_transpose"):
        data, kernel = (each.checked_type.concrete_shape for each in call.args)
        channels = data[call.attrs.data_layout.index("C")] // call.attrs.groups
        window = math.prod(kernel[call.attrs.kernel_layout.index(axis)] for axis in "HW")
        depth = channels * window
    elif name in ("nn.dense", "nn.batch_matmul"):
        summed = -2 if call.attrs.get("transpose_a") else -1
        depth = call.args[0].checked_type.concrete_shape[summed]
    else:
        return 0
    return int(depth * math.prod(call.checked_type.concrete_shape))


def extract_intermdeiate_expr(mod: IRModule, expr_id: int) -> IRModule:
    """What `main`'s text calls `%<expr_id>`, as a module. The name's spelling is TVM's."""
    numbered = [each for each in post_order(mod["main"].body) if each.parts]
    is_flat = all(each.kind in ("call", "tuple", "tuple_getitem") for each in numbered)
    require(is_flat, "main has inner scopes. Find the expression with `post_order_visit`.")
    require(0 <= expr_id < len(numbered), f"main has %0 to %{len(numbered) - 1}, not %{expr_id}")
    return IRModule.from_expr(numbered[expr_id])
