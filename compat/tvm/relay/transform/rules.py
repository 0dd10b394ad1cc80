"""What the built-in passes are written with."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from .....dialects import graph
from .....dialects.graph.value import DEFINITIONS
from ...ir.expr import Call, Constant, Function, typed
from ...ir.node import Expr, post_order, rewritten
from ...ir.op import OPS, Op
from ...ir.transform import FunctionPass, Pass, PassInfo

CONVOLUTIONS = "nn.conv1d", "nn.conv2d", "nn.conv3d"
Rule = Callable[[Any], Any]


def over_functions(
    name: str,
    opt_level: int,
    change: Callable[[Function], Any],
    required: Sequence[str] = ("InferType",),
) -> Pass:
    """A pass that changes each function, except those marked for another compiler."""

    def transform(function: Function, mod: object, context: object) -> Any:
        return function if "Compiler" in function.attrs else change(typed(function))

    return FunctionPass(PassInfo(opt_level, name, list(required)), transform)


def with_rule(root: Expr, rule: Rule) -> Any:
    """`rewritten`, for the nodes whose types are known. What replaces one keeps its span."""

    def at_its_line(expr: Expr) -> Any:
        if expr.lowered is None or not expr.parts:
            return None
        with graph.source(expr.span) if expr.span else nullcontext():
            return rule(expr)

    return rewritten(root, at_its_line)


def op_name(expr: Expr) -> str:
    """Empty for anything but a typed call of an op."""
    if isinstance(expr, Call) and isinstance(expr.op, Op) and expr.lowered is not None:
        return expr.op.name
    return ""


def call(name: str, /, *args: Any, **attrs: Any) -> Any:
    return Call(Op.get(name), args, attrs)


def changed(old: Call, args: Sequence[Any], **attrs: Any) -> Any:
    """A call of the same op, with other operands, and these attributes in place of its own."""
    return Call(old.op, args, {**(old.attrs or {}), **attrs}, span=old.span)


def array_of(expr: Expr) -> Any:
    """None unless it is a constant."""
    return np.asarray(expr.constant.array) if isinstance(expr, Constant) else None


def is_static(expr: Any) -> bool:
    return all(isinstance(extent, int) for extent in expr.shape)


def along(vector: Any, axis: int, rank: int) -> Any:
    """The vector, to be broadcast along this axis of a tensor."""
    after = rank - 1 - axis % rank
    return call("expand_dims", vector, axis=1, num_newaxis=after) if after else vector


def downstream(root: Expr, names: Sequence[str]) -> set[Expr]:
    """The calls of these ops, and all that depends on one."""
    found: set[Expr] = set()
    for expr in post_order(root):
        if op_name(expr) in names or not found.isdisjoint(expr.parts):
            found.add(expr)
    return found


def may_draw(op: Op) -> bool:
    """Whether two calls with the same operands may differ, as a branch or a loop's may."""
    is_formula = op.name in OPS or op.name.removeprefix("stepwell.") in DEFINITIONS
    return op.name.startswith("random") or not is_formula
