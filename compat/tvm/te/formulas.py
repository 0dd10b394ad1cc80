"""TVM's expressions as Stepwell's: indices where they are affine, and otherwise values."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ....dialects import te
from ....dialects.index import Index
from ....dialects.te import expression as e
from ....errors import Error
from ....runtime.extents import Size, is_open, maximum, may, minimum, proves
from ....walks import depth_first
from ..tir.expr import Apply, Imm, Load, PrimExpr, Reduce, Var, convert, element_and_lanes

_TRUE = e.const(True, "bool")
_OPERATORS: dict[str, Any] = {"floordiv": operator.floordiv, "floormod": operator.mod}
_OPERATORS |= {"pow": operator.pow, "gt": operator.gt, "ge": operator.ge}
_DIVISIONS = "div", "rem", "floordiv", "floormod"
# What is at least 0 just where a comparison of `a` and `b` holds.
_MARGINS: dict[str, Callable[[Index, Index], Index]] = {
    "lt": lambda a, b: b - a - 1,
    "le": lambda a, b: b - a,
    "gt": lambda a, b: a - b - 1,
    "ge": lambda a, b: a - b,
}


@dataclass(frozen=True)
class Reading:
    """The meaning of expressions at one place in a formula.

    `element` gives the element of a tensor or a buffer. The place is reached only where `active`
    holds, and there each of `facts` is at least 0. `lane` runs along an intrinsic's vectors.
    """

    variables: Mapping[Var, Index | e.Expr]
    element: Callable[["Reading", Any, Sequence[Index]], e.Expr]
    active: e.Expr = _TRUE
    facts: tuple[Index, ...] = ()
    lane: Index | int = 0
    _values: dict[PrimExpr, e.Expr] = field(default_factory=dict, init=False)
    _indices: dict[PrimExpr, Index | None] = field(default_factory=dict, init=False)
    _elements: dict[tuple[Any, ...], e.Expr] = field(default_factory=dict, init=False)

    def given(self, variables: Mapping[Any, Index | e.Expr]) -> "Reading":
        inner = replace(self, variables={**self.variables, **variables})
        vars(inner)["_elements"] = self._elements  # So an inlined element is worked out once.
        return inner

    def size(self, given: Any) -> Size:
        index = self.index(convert(given))
        if index is None or (size := index.size) is None:
            raise Error(f"the extent {given} must be a number, or plain arithmetic on sizes")
        return size

    def index(self, node: PrimExpr) -> Index | None:
        if node not in self._indices:
            self._indices[node] = self._index(node) if node.dtype in ("int32", "int64") else None
        return self._indices[node]

    def _index(self, node: PrimExpr) -> Index | None:
        if isinstance(node, Imm):
            return Index.of(node.value)
        if isinstance(node, Var):
            return found if isinstance(found := self._variable(node), Index) else None
        if not isinstance(node, Apply):
            return None
        known = [index for each in node.operands if (index := self.index(each)) is not None]
        return _affine(node.name, *known) if len(known) == len(node.operands) else None

    def _variable(self, node: Var) -> Index | e.Expr:
        if node not in self.variables:
            raise Error(f"the variable {node} has no value. Add it to the function's arguments.")
        return self.variables[node]

    def value(self, node: PrimExpr) -> e.Expr:
        if node not in self._values:
            self._values[node] = self._value(node, element_and_lanes(node.dtype)[0])
        return self._values[node]

    def _value(self, node: PrimExpr, dtype: str) -> e.Expr:
        if isinstance(node, Imm):
            return e.const(node.value, dtype)
        if (index := self.index(node)) is not None:
            return e.index_value(index, dtype)
        if isinstance(node, Var):
            return e.lift(self._variable(node), dtype)
        if isinstance(node, Load):
            key = node.producer, *self.position(node)
            if key not in self._elements:
                self._elements[key] = self.element(self, node.producer, key[1:])
            return self._elements[key]
        assert isinstance(node, Apply)
        if node.name == "select":
            condition, then, otherwise = node.operands
            for shared in self._needed_by_both(then, otherwise):
                self.value(shared)
            sides = self.where(condition).value(then), self.where(condition, False).value(otherwise)
            return te.select(self.value(condition), *sides)
        if (margin := self._margin(node)) is not None:
            return e.holds(margin)
        *operands, last = map(self.value, node.operands)
        if node.name in _DIVISIONS and "int" in dtype and not isinstance(last, e.Const):
            last = te.select(self.active, last, 1)  # Both sides of a choice are worked out.
        if node.name in _OPERATORS:
            return e.lift(_OPERATORS[node.name](*operands, last))
        return te.apply(node.name, *operands, last, dtype=dtype)

    def _needed_by_both(self, then: PrimExpr, otherwise: PrimExpr) -> list[PrimExpr]:
        """Read once for each side, these would double the work at every choice in a chain."""

        def needs(node: PrimExpr) -> Sequence[PrimExpr]:
            is_choice = isinstance(node, Apply) and node.name == "select"
            return () if node in self._values else node.operands[: 1 if is_choice else None]

        first = set(depth_first([then], needs))
        return [node for node in depth_first([otherwise], needs) if node in first]

    def _margin(self, node: PrimExpr) -> Index | None:
        if not isinstance(node, Apply) or node.name not in _MARGINS:
            return None
        a, b = map(self.index, node.operands)
        return None if a is None or b is None else _MARGINS[node.name](a, b)

    def where(self, condition: PrimExpr, truth: bool = True) -> "Reading":
        holds = self.value(condition) if truth else ~self.value(condition)
        facts = (*self.facts, *self._implied(condition, truth))
        inner = replace(self, active=self.active & holds, facts=facts)
        inner._values.update(self._values)
        inner._elements.update(self._elements)
        return inner

    def _implied(self, condition: PrimExpr, truth: bool) -> list[Index]:
        if (margin := self._margin(condition)) is not None:
            return [margin if truth else -margin - 1]
        name = condition.name if isinstance(condition, Apply) else ""
        if name not in ("not", "and" if truth else "or"):
            return []
        inner = truth != (name == "not")
        return [fact for each in condition.operands for fact in self._implied(each, inner)]

    def position(self, node: Load) -> list[Index]:
        """Its indices. One that cannot be shown to be in range is checked at each run."""
        found = []
        for axis, given in enumerate(node.operands):
            index, size = self.index(given), self.size(node.producer.shape[axis])
            if index is not None and axis == len(node.operands) - 1 and "x" in node.dtype:
                index += self.lane
            if index is None or not (self._is_known(index) and self._is_known(size - 1 - index)):
                index = self._doubtful(node, axis, index, size)
            found.append(index)
        return found

    def _is_known(self, margin: Index) -> bool:
        """Whether it is at least 0 here."""
        return any(proves((margin - fact).low >= 0) for fact in (Index.of(0), *self.facts))

    def _doubtful(self, node: Load, axis: int, index: Index | None, size: Size) -> Index:
        if index is not None and index.is_affine and self.active is _TRUE:
            if is_open(index.low, index.high, size) and may(index.high < size):
                return index  # The procedure demands it of the sizes.
            said = f"index {axis} of {node} runs from {index.low} to {index.high}"
            raise Error(f"{said}, but that axis has {size} elements. Guard it with `if_then_else`.")
        number = self.value(node.operands[axis]) if index is None else e.index_value(index)
        return e.as_index(te.select(self.active, number, 0), size)

    def load(self, tensor: te.Tensor, indices: Sequence[Index]) -> e.Expr:
        """Where the place is not reached, they may be out of range."""
        return e.load(tensor, indices, None if self.active is _TRUE else e.const(0, tensor.dtype))

    def step(self, reduction: Reduce, running: Sequence[e.Expr]) -> list[e.Expr]:
        """What the running values become, with one more term."""
        (*terms, condition), combiner = reduction.operands, reduction.combiner
        given = [*running, *map(self.where(condition).value, terms)]
        joining = self.given(dict(zip((*combiner.lhs, *combiner.rhs), given, strict=True)))
        pairs = zip(combiner.result, running, strict=True)
        return [te.select(self.value(condition), joining.value(new), old) for new, old in pairs]

    def start(self, reduction: Reduce) -> list[e.Expr]:
        return [*map(self.value, reduction.init or reduction.combiner.identity_element)]


def _affine(name: str, a: Index, b: Index | None = None, *others: Index) -> Index | None:
    if b is None:
        return a if name == "cast" else None
    if name in ("add", "sub"):
        return a + b if name == "add" else a - b
    if name == "mul":
        sizes = [each.size for each in (a, b) if each.size is not None]
        return a * b if any(not is_open(size) or proves(size >= 0) for size in sizes) else None
    if b.size is None:
        return None
    if name in ("min", "max") and a.size is not None:
        return Index.of((minimum if name == "min" else maximum)(a.size, b.size))
    is_floor = name.startswith("floor") or proves(a.low >= 0)
    if name not in _DIVISIONS or not is_floor or not may(b.size > 0) or not proves(b.size >= 0):
        return None
    dividend = a if a.size is None else a.size
    return Index.of(dividend // b.size if name.endswith("div") else dividend % b.size)
