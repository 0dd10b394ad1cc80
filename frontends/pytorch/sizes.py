"""Python's arithmetic on symbolic sizes, in a graph's nodes and in a program's guards.

A bool is an extent that is 0 or 1.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from ...dialects.graph import Value, const
from ...dialects.graph import elementwise as ops
from ...dialects.graph.subscript import greater, lesser
from ...dialects.graph.value import from_sizes
from ...errors import Error, require
from ...runtime.demands import demand
from ...runtime.extents import Size, is_open, is_positive, product
from .. import builder as b
from ..common.symbolic import COMPARISONS
from ..common.walk import Walk
from .converter import CONVERTERS, Call, convert_each

_HIGHEST_POWER = 8


def _power(base: Size, exponent: Size) -> Size:
    require(0 <= int(exponent) <= _HIGHEST_POWER, f"a size is raised to the power {exponent}")
    return product([base] * int(exponent))


def _swapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(y, x)


# What each operator does to sizes, and to scalars if any operand is a float.
_OPERATORS: dict[str, tuple[Callable[..., Any] | None, Callable[..., Value] | None]] = {
    "add": (operator.add, ops.add),
    "sub": (operator.sub, ops.subtract),
    "mul": (operator.mul, ops.multiply),
    "floordiv": (operator.floordiv, ops.floor_divide),
    "mod": (operator.mod, ops.floor_mod),
    "pow": (_power, ops.power),
    "neg": (operator.neg, ops.negative),
    "pos": (lambda x: x, lambda x: x),
    "abs": (abs, ops.abs_),
    "max": (greater, ops.maximum),
    "min": (lesser, ops.minimum),
    "truediv": (None, ops.divide),
    "sqrt": (None, ops.sqrt),
    "float": (None, lambda x: x),
    "eq": (COMPARISONS["eq"], ops.equal),
    "ne": (COMPARISONS["ne"], ops.not_equal),
    "lt": (COMPARISONS["lt"], ops.less),
    "le": (COMPARISONS["le"], ops.less_equal),
    "gt": (_swapped(COMPARISONS["lt"]), ops.greater),
    "ge": (_swapped(COMPARISONS["le"]), ops.greater_equal),
    "and_": (lesser, None),
    "or_": (greater, None),
    "not": (lambda x: 1 - x, None),
    "ite": (lambda test, x, y: y + test * (x - y), None),
    "sum": (sum, None),
    "floor": (lambda x: x, lambda x: ops.floor(x).astype("int64")),
    "ceil": (lambda x: x, lambda x: ops.ceil(x).astype("int64")),
    "round": (lambda x: x, lambda x: ops.round_(x).astype("int64")),
    "trunc": (lambda x: x, lambda x: x.astype("int64")),
    "int": (lambda x: x, lambda x: x.astype("int64")),
}


def applied(walk: Walk, name: str, *operands: Any) -> Any:
    on_sizes, on_floats = _OPERATORS[name]
    if on_sizes and not any(isinstance(x, float | Value) for x in operands):
        return on_sizes(*(int(x) if isinstance(x, bool) else x for x in operands))
    if on_floats is None:
        raise Error(f'"{name}" does not take floats')
    result = on_floats(*map(_float, operands))
    if result.dtype == "float64":
        return walk.known.array(result).item() if result.is_constant else result
    return walk.truth(result) if result.dtype == "bool" else signed_size(walk, result)


def _float(x: Any) -> Value:
    if isinstance(x, Value):
        return x
    return from_sizes(x).astype("float64") if is_open(x) else const(float(x), "float64")


def signed_size(walk: Walk, x: Value) -> Size:
    """An integer scalar as an extent. One from the data is the difference of two."""
    (entry,) = walk.entries(x := x.astype("int64"))
    if isinstance(entry, Size):
        return entry
    return walk.sizes(ops.relu(x))[0] - walk.sizes(ops.relu(-x))[0]


def _item(call: Call, x: Value) -> Any:
    x = b.reshape(x, ())
    if x.dtype == "bool":
        return call.walk.truth(x)
    return x.astype("float64") if "float" in x.dtype else signed_size(call.walk, x)


def _assert(call: Call, holds: Size, message: str) -> tuple[()]:
    demand(holds >= 1, message)
    return ()


CONVERTERS.update(
    {
        f"python.{name}": partial(lambda own, call, *x: applied(call.walk, own, *x), name)
        for name in _OPERATORS
    }
)
convert_each(
    {
        "_assert_scalar": _assert,
        "_local_scalar_dense item": _item,
        "sym_numel": lambda call, x: x.size,
        "sym_size.int": lambda call, x, dim: x.shape[dim],
    }
)

_SYNTAX: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Not: "not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.And: "and_",
    ast.Or: "or_",
}
# SymPy's constructors, in which a file spells a size that follows from another.
_CONSTRUCTORS = {"Add": "add", "Mul": "mul", "Integer": "pos"}
_LONGEST = 10_000


class NotUnderstood(Exception):
    """An expression holds more than arithmetic on the sizes that are known."""


def parsed(text: str) -> ast.expr:
    """Its tree, which is only ever read, and never run."""
    try:
        require(len(text) <= _LONGEST, "")
        return ast.parse(text, mode="eval").body
    except (Error, SyntaxError, ValueError, RecursionError, MemoryError):
        raise NotUnderstood from None


def symbol_name(tree: ast.AST) -> str | None:
    match tree:
        case ast.Name(id=name) | ast.Call(ast.Name(id="Symbol"), [ast.Constant(str(name))]):
            return name
    return None


class Formulas:
    """Evaluates expressions over symbols, and over inputs as guards name them."""

    def __init__(self, walk: Walk, inputs: Mapping[str, Any]) -> None:
        self._walk, self._inputs = walk, inputs
        self.symbols: dict[str, Size] = {}

    def demand(self, tree: ast.expr, message: str) -> None:
        """A comparison of sizes is demanded as it is, since proofs can then use it."""
        match tree:
            case ast.BoolOp(ast.And(), parts):
                for part in parts:
                    self.demand(part, message)
                return
            case ast.Compare(left, [relation], [right]) if type(relation) in _SYNTAX:
                sides = self.value(left), self.value(right)
                if all(isinstance(side, Size) for side in sides):
                    return demand(getattr(operator, _SYNTAX[type(relation)])(*sides), message)
        demand(is_positive(self.value(tree)) >= 1, message)

    def value(self, tree: ast.expr) -> Any:
        apply = partial(applied, self._walk)
        if (name := symbol_name(tree)) in self.symbols:
            return self.symbols[name]
        match tree:
            case ast.Constant(int(number) | float(number)) if math.isfinite(number):
                return number
            case ast.UnaryOp(op, x) if type(op) in _SYNTAX:
                return apply(_SYNTAX[type(op)], self.value(x))
            case ast.BinOp(x, op, y) | ast.Compare(x, [op], [y]) if type(op) in _SYNTAX:
                return apply(_SYNTAX[type(op)], self.value(x), self.value(y))
            case ast.BoolOp(op, parts):
                return reduce(partial(apply, _SYNTAX[type(op)]), map(self.value, parts))
            case ast.IfExp(test, x, y):
                return apply("ite", *map(self.value, (test, x, y)))
            case ast.Subscript(ast.Call(ast.Attribute(x, "size"), []), ast.Constant(int(axis))):
                if isinstance(tensor := self._input(x), Value) and 0 <= axis < tensor.rank:
                    return tensor.shape[axis]
            case ast.Call(ast.Name(id=name) | ast.Attribute(attr=name), [first, *others]):
                name = _CONSTRUCTORS.get(name, name.removeprefix("_").removeprefix("sym_"))
                if name in _OPERATORS:
                    values = [*map(self.value, (first, *others))]
                    return reduce(partial(apply, name), values) if others else apply(name, *values)
            case ast.Subscript() if isinstance(number := self._input(tree), Size):
                return number
        raise NotUnderstood

    def _input(self, tree: ast.expr) -> Any:
        """`L['batch']['ids']` is the input that PyTorch names `batch_ids`."""
        keys: list[Any] = []
        while isinstance(tree, ast.Subscript | ast.Attribute):
            key = tree.attr if isinstance(tree, ast.Attribute) else getattr(tree.slice, "value", "")
            keys.insert(0, key)
            tree = tree.value
        match keys:
            case ["flat_args", int(place)] if 0 <= place < len(self._inputs):
                return [*self._inputs.values()][place]
        names = ("_".join(map(str, path)).lower() for path in (keys, keys[1:]))
        spelled = ("".join(c if c.isalnum() else "_" for c in name) for name in names)
        return next((self._inputs[name] for name in spelled if name in self._inputs), None)
