"""Pickling an expression, as the steps that make it again. They are flat, so any depth fits."""

import copyreg
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ....dialects import graph
from ....dialects.graph.value import DEFINITIONS
from ....errors import Error
from ....frontends.builder.calls import OpenVar
from .control import If, Let
from .expr import Call, Constant, Function, GlobalVar, Tuple, TupleGetItem, Var, as_variable, made
from .node import Expr, post_order
from .op import OPS, Op
from .readings import own_op

# What makes a node from its parts, and the places of those among the earlier steps.
Step = tuple[Callable[..., Expr], Sequence[int]]


def _reduced(root: Expr) -> tuple[Any, ...]:
    places = {expr: place for place, expr in enumerate(post_order(root))}
    steps = [(_maker(expr), [places[part] for part in expr.parts]) for expr in places]
    return _restored, (steps,)


def _restored(steps: Sequence[Step]) -> Expr:
    nodes: list[Expr] = []
    for make, places in steps:
        nodes.append(make(*(nodes[place] for place in places)))
    return nodes[-1]


def _maker(expr: Any) -> Callable[..., Any]:
    match expr:
        case Var() if isinstance(expr, graph.Value):
            return partial(_input, expr.name, expr.shape, expr.dtype, expr.demands)
        case OpenVar():
            return partial(_shapeless, expr.name, expr.dtype)
        case Var():
            return partial(Var, expr.name_hint, expr.type_annotation)
        case Constant():
            return partial(_constant, expr.constant.array, expr.literal)
        case GlobalVar():
            return partial(_itself, expr)  # Its module holds it too, and pickle keeps them one.
        case Op():
            return _op_maker(expr)
        case Call():
            return partial(_call, expr.attrs, expr.span)
        case Function():
            return partial(_function, expr.attrs)
        case TupleGetItem():
            return partial(TupleGetItem, index=expr.index)
    return {"tuple": _tuple, "let": Let, "if": If}[expr.kind]  # type: ignore[return-value]


def _op_maker(op: Op) -> Callable[[], Op]:
    if op.name in OPS:
        return partial(Op.get, op.name)
    name = op.name.removeprefix("stepwell.")
    if name in DEFINITIONS and _graph_op(name, op.num_inputs) is op:
        return partial(_graph_op, name, op.num_inputs)
    raise Error(f"{op.name} cannot be pickled. Keep the model's file, and import it again.")


def _graph_op(name: str, count: int) -> Op:
    return own_op(DEFINITIONS[name], count)


def _input(name: str, shape: Any, dtype: str, demands: Sequence[Any]) -> Any:
    value = graph.var(name, shape, dtype)
    value.demands.extend(demands)
    return as_variable(value)


def _shapeless(name: str, dtype: str | None) -> Any:
    return as_variable(OpenVar(name, dtype))


def _constant(array: Any, literal: Any) -> Any:
    return made(Constant, graph.const(array, array.dtype), literal=literal)


def _itself(expr: Expr) -> Expr:
    return expr


def _call(attrs: Any, span: str, op: Expr, *args: Expr) -> Any:
    return Call(op, args, attrs, span=span)


def _function(attrs: Any, *parts: Expr) -> Function:
    return Function(parts[:-1], parts[-1], attrs=attrs)


def _tuple(*fields: Expr) -> Tuple:
    return Tuple(fields)


for _kind in Call, Constant, Function, If, Let, Op, Tuple, TupleGetItem, Var:
    copyreg.pickle(_kind, _reduced)
