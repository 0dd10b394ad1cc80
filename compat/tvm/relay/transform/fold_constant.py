"""Computing now what depends on no input."""

from typing import Any

from ..... import evaluate
from .....dialects.graph import Value
from ...ir.control import If, Let
from ...ir.dynamic import COMPUTED
from ...ir.expr import Constant, Tuple, TupleGetItem, as_expr, bind, const, typed
from ...ir.node import Expr, post_order, rewritten
from ...ir.transform import Pass
from .rules import array_of, call, may_draw, op_name, over_functions, with_rule

# These read only their operand's shape.
_MEASURES = "shape_of", "ndarray_size"


def FoldConstant(fold_qnn: bool = False) -> Pass:
    return over_functions("FoldConstant", 2, lambda f: FoldConstantExpr(f, None, fold_qnn), ())


def DynamicToStatic() -> Pass:
    """dyn.reshape(x, shape) -> reshape(x) where the shape folds, and so for each `dyn.` op."""

    def settle(function: Expr) -> Any:
        while True:
            folded = FoldConstantExpr(function)
            function = with_rule(folded, _static)
            if function is folded:
                return function

    return over_functions("DynamicToStatic", 2, settle, ())


def _static(expr: Any) -> Any:
    if not op_name(expr).startswith("dyn."):
        return None
    name = expr.op.name.removeprefix("dyn.")
    operands, attrs = [], dict(expr.attrs or {})
    for parameter, operand in zip(expr.op.operands, expr.args, strict=False):
        if parameter.name not in COMPUTED[name]:
            operands.append(operand)
        elif isinstance(operand, Constant):
            attrs[parameter.name] = array_of(operand).tolist()
        elif not (isinstance(operand, Tuple) and not operand.fields):  # It was not left out.
            return None
    return call(name, *operands, **attrs)


def FoldConstantExpr(expr: Any, mod: object = None, fold_qnn: bool = False) -> Any:
    root = typed(as_expr(expr))
    while True:
        folded = rewritten(root, known=_results(root, fold_qnn))
        root = rewritten(folded, _decided)
        if root is folded:
            return root


def _decided(expr: Expr) -> Any:
    if isinstance(expr, TupleGetItem) and isinstance(expr.tuple_value, Tuple):
        return expr.tuple_value[expr.index]
    if isinstance(expr, If) and isinstance(expr.cond, Constant):
        return expr.true_branch if array_of(expr.cond) else expr.false_branch
    if isinstance(expr, Let) and isinstance(expr.value, Constant):
        return bind(expr.body, {expr.var: expr.value})
    return None


def _tensors(expr: Expr) -> tuple[Value, ...]:
    return expr.lowered if isinstance(expr.lowered, tuple) else (expr.lowered,)


def _folds(expr: Any, known: set[Expr], fold_qnn: bool) -> bool:
    if isinstance(expr, Constant | Tuple | TupleGetItem):
        return known.issuperset(expr.parts)
    name = op_name(expr)
    if not name or may_draw(expr.op) or (name.startswith("qnn.") and not fold_qnn):
        return False
    if name in ("zeros", "ones"):  # As a constant it would only be larger.
        return False
    has_operands = name in _MEASURES or known.issuperset(expr.args)
    return has_operands and all(each.is_constant for each in _tensors(expr))


def _results(root: Expr, fold_qnn: bool) -> dict[Expr, Expr]:
    """The values of the last calls that fold, from one evaluation."""
    nodes, known = post_order(root), set[Expr]()
    for expr in nodes:
        if _folds(expr, known, fold_qnn):
            known.add(expr)
    needed = post_order(root, opens=lambda each: each not in known or isinstance(each, Tuple))
    last = [each for each in needed if each in known and not isinstance(each, Constant | Tuple)]
    last = [each for each in last if all(isinstance(t, Value) for t in _tensors(each))]
    tensors = [tensor for each in last for tensor in _tensors(each)]
    if not tensors:
        return {}
    arrays = iter(evaluate(tensors, {}).values())
    results: dict[Expr, Expr] = {}
    for each in last:
        fields = [const(next(arrays), tensor.dtype) for tensor in _tensors(each)]
        results[each] = Tuple(fields) if isinstance(each.lowered, tuple) else fields[0]
    return results
