"""The sizes that a program was traced for. At any others, its graph may be wrong."""

import ast
import math
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from ...dialects.graph import Value
from ...runtime.demands import demand
from ...runtime.extents import Size, is_positive
from ..common.walk import Walk
from .sizes import OPERATORS, applied
from .structure import Port

_EXPORT_AGAIN = "Export it again, for the sizes that it must take."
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


class _NotUnderstood(Exception):
    """An expression holds more than arithmetic on the sizes that are known."""


def _parsed(text: str) -> ast.expr:
    """Its tree, which is only ever read, and never run. Any other text is None."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse(text if len(text) <= _LONGEST else "None", mode="eval").body
    return ast.Constant(None)


def _symbol(tree: ast.AST) -> str | None:
    match tree:
        case ast.Name(id=name) | ast.Call(ast.Name(id="Symbol"), [ast.Constant(str(name))]):
            return name
    return None


class _Formulas:
    """Evaluates expressions over symbols, and over inputs as guards name them."""

    def __init__(self, walk: Walk, inputs: Mapping[str, Any]) -> None:
        self._walk, self._inputs = walk, inputs
        self.symbols: dict[str, Size] = {}

    def bind(self, tree: ast.expr, size: Size) -> None:
        """Solve for the one new symbol of a formula. PyTorch allows only `a * symbol + b`."""
        calls = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        names = {_symbol(node) for node in ast.walk(tree) if node not in calls}
        for name in sorted(filter(None, names - self.symbols.keys()))[:1]:

            def at(number: int, name: str = name) -> Any:
                self.symbols[name] = number
                return self.value(tree)

            self.symbols[name] = (size - at(0)) // (at(1) - at(0))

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
        if (name := _symbol(tree)) in self.symbols:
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
                if name in OPERATORS:
                    values = [*map(self.value, (first, *others))]
                    return reduce(partial(apply, name), values) if others else apply(name, *values)
            case ast.Subscript() if isinstance(number := self._input(tree), Size):
                return number
        raise _NotUnderstood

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


def symbol_name(formula: str) -> str | None:
    """That of the one symbol which a formula is, if it is no more."""
    return _symbol(_parsed(formula))


@dataclass(frozen=True)
class Guards:
    """Python expressions, which name inputs by the keys of `names` or by their places there."""

    texts: tuple[str, ...]
    names: Mapping[str, str]  # From the name that a guard spells to the graph's own.


@dataclass(frozen=True)
class Conditions:
    """`ranges` has the least and the greatest value of each symbol."""

    ranges: Mapping[str, tuple[int, int | None]]
    guards: tuple[Guards, ...]

    def demand(self, walk: Walk, ports: Sequence[Port], values: Mapping[str, Any]) -> None:
        axes = [
            (port, axis, text, values[port.node].shape[axis] if port.shape else values[port.node])
            for port in ports
            for axis, text in port.formulas
        ]
        try:
            formulas, spelled = _Formulas(walk, {}), dict[str, str]()
            for port, axis, text, size in sorted(axes, key=lambda each: not symbol_name(each[2])):
                formulas.bind(tree := _parsed(text), size)
                own = f'axis {axis} of input "{port.name}"'
                first = spelled.setdefault(symbol_name(text) or text, own)
                other = "the other sizes, as in the export" if first == own else first
                demand(formulas.value(tree) == size, f"{own} must agree with {other}")
            self._demand_ranges(formulas.symbols, spelled)
            self._demand_guards(walk, values)
        except (_NotUnderstood, RecursionError, TypeError, ArithmeticError):
            unknown = "the program's conditions on its sizes are not understood"
            for port, axis, _, size in axes:
                is_example = size == port.shape[axis] if port.shape else False
                demand(is_example, f"{unknown}, so it takes only those of its example")

    def _demand_ranges(self, symbols: Mapping[str, Size], spelled: Mapping[str, str]) -> None:
        for name, (least, most) in self.ranges.items():
            if (size := symbols.get(name)) is not None:
                what = spelled.get(name, name)
                traced = f"the program was exported for {what} from {least} to {most or 'any'}"
                # PyTorch gives 2 where 0 and 1 may do as well.
                demand(least <= 2 or size >= least, f"{traced}. {_EXPORT_AGAIN}")
                demand(most is None or size <= most, f"{traced}. {_EXPORT_AGAIN}")

    def _demand_guards(self, walk: Walk, values: Mapping[str, Any]) -> None:
        """Those on PyTorch's memory do not bear on ours."""
        for guards in self.guards:
            formulas = _Formulas(
                walk, {name: values.get(own) for name, own in guards.names.items()}
            )
            for text in guards.texts:
                if ".stride()" not in text and ".storage_offset()" not in text:
                    rule = f"the program holds only if {text}. {_EXPORT_AGAIN}"
                    formulas.demand(_parsed(text), rule)
