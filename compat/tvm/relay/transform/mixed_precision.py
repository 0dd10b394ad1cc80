"""Running a network's layers in float16, which changes its results by that type's rounding."""

from typing import Any

from .....errors import require
from ...ir.expr import Function, Tuple, TupleGetItem
from ...ir.node import Expr, post_order
from ...ir.transform import Pass, PassContext
from .rules import CONVOLUTIONS, call, changed, op_name, over_functions

_HALF, _FULL = "float16", "float32"
_ALWAYS = {*CONVOLUTIONS, *(f"{n}_transpose" for n in CONVOLUTIONS), "nn.dense", "nn.batch_matmul"}
_ARRANGING = {"expand_dims", "reshape", "squeeze", "transpose"}
# These follow an operand that is float16 already. Any other op keeps its types.
_FOLLOWING = {
    "add", "argmax", "argmin", "clip", "concatenate", "copy", "divide", "expand_dims", "greater",
    "greater_equal", "image.resize2d", "less", "less_equal", "max", "maximum", "min", "minimum",
    "multiply", "nn.batch_flatten", "nn.batch_norm", "nn.bias_add", "nn.depth_to_space",
    "nn.dropout", "nn.global_max_pool2d", "nn.leaky_relu", "nn.pad", "nn.prelu", "nn.relu",
    "reshape", "sigmoid", "split", "sqrt", "squeeze", "strided_slice", "subtract", "take", "tanh",
    "tile", "transpose", "where",
    *(f"nn.{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_max") for rank in (1, 2, 3)),
}  # fmt: skip


def ToMixedPrecision(mixed_precision_type: str = _HALF, missing_op_mode: int = 1) -> Pass:
    said = f"ToMixedPrecision converts to {_HALF}, not {mixed_precision_type}"
    require(mixed_precision_type == _HALF, said)
    return over_functions("ToMixedPrecision", 0, _converted, ())


def _converted(function: Function) -> Function:
    new: dict[Expr, Any] = {}
    casts: dict[tuple[Expr, str], Any] = {}

    def operand(old: Any, is_half: bool) -> Any:
        """What it became, in float16 or in the type that it had."""
        if isinstance(old, Tuple):
            return Tuple([operand(field, is_half) for field in old])
        now = new[old]
        if isinstance(old.lowered, tuple) and now is not old:
            if not is_half and now.checked_type == old.checked_type:
                return now
            olds = [TupleGetItem(old, index) for index in range(len(old.lowered))]
            new.update({each: TupleGetItem(now, each.index) for each in olds})
            return operand(Tuple(olds), is_half)
        if (
            getattr(old.lowered, "dtype", None) != _FULL
            or getattr(old, "literal", None) is not None
        ):
            return now
        dtype = _HALF if is_half else _FULL
        if now.dtype != dtype and (old, dtype) not in casts:
            casts[old, dtype] = call("cast", now, dtype=dtype)
        return casts.get((old, dtype), now)

    def has_halved(old: Any) -> bool:
        if isinstance(old, Tuple):
            return any(map(has_halved, old))
        return bool(new[old].checked_type != old.checked_type)

    def needs_full(old: Any) -> bool:
        """Whether it was computed in float32, and so may be too large for float16."""
        if isinstance(old, Tuple):
            return any(map(needs_full, old))
        while op_name(old) in _ARRANGING and not has_halved(old):
            old = old.args[0]
        is_full = getattr(new[old].lowered, "dtype", None) == _FULL
        return is_full and bool(old.parts)

    expr: Any
    for expr in post_order(function.body, opens=lambda each: not isinstance(each, Function)):
        name = op_name(expr)
        if isinstance(expr, Function) or not expr.parts:
            new[expr] = expr
        elif isinstance(expr, Tuple | TupleGetItem):
            new[expr] = expr.with_parts([new[part] for part in expr.parts])
        elif name in _ALWAYS and all(each.dtype == _FULL for each in (expr, *expr.args)):
            new[expr] = changed(expr, [operand(each, True) for each in expr.args], out_dtype=_HALF)
        else:
            follows = name in _FOLLOWING and any(map(has_halved, expr.args))
            is_half = follows and not any(map(needs_full, expr.args))
            new[expr] = expr.with_parts([operand(part, is_half) for part in expr.parts])
    keeps = PassContext.current().config.get("relay.ToMixedPrecision.keep_orig_output_dtype")
    body = operand(function.body, False) if keeps else new[function.body]
    return function.remade([*function.params, body])
