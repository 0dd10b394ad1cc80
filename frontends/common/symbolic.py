"""Single elements of a tensor that open sizes decide, by the ops' own formulas.

An element is a plain number, an `Extent` (for a bool, one that is 0 or 1), or a `Ratio`. What none
of those can hold exactly raises `Undecided`.
"""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ...dialects.element import FLOATS, SIGNED, itemsize, limits
from ...dialects.graph import Value
from ...dialects.graph.subscript import greater, lesser
from ...dialects.graph.value import Node
from ...dialects.index import Atom, Division, Index, Open, Scaled
from ...dialects.te import expression as e
from ...dialects.te.stage import Tensor
from ...errors import require
from ...evaluator.primitives import primitive
from ...runtime.demands import demand, follows
from ...runtime.extents import Extent, Size, Undecided, as_size, is_positive, symbols_of

# The bits of a float's significand, and the most that a size is multiplied by on its way there.
_PRECISIONS = {"float32": (24, 2**10), "float64": (53, 2**30)}
_MOST_STEPS = 1024


@dataclass(frozen=True)
class Ratio:
    """A float that is this fraction, or unless it `is_exact`, the nearest one to it."""

    numerator: Size
    denominator: Size = 1
    is_exact: bool = True


@dataclass(frozen=True, eq=False)
class Datum:
    """An element that only the running model can compute."""

    value: Value
    place: tuple[Size, ...]

    @property
    def key(self) -> tuple[Value, str]:
        return self.value, repr(self.place)

    @property
    def scalar(self) -> Value:
        return self.value[self.place] if self.place else self.value


class NeedsData(Exception):
    """An element is computed from a `Datum`."""


Element = Any
Place = tuple[Size, ...]


def _give_up(what: str, *elements: Element) -> NoReturn:
    parts = [
        part
        for each in elements
        for part in ((each.numerator, each.denominator) if isinstance(each, Ratio) else (each,))
    ]
    raise Undecided(f"it needs {what} of an open size as a number", symbols_of(parts))


def _reaches(a: Size, b: Size) -> Size:
    """`a >= b`, as 1 or 0."""
    return 1 if follows(a >= b) else 0 if follows(a < b) else is_positive(a - b + 1)


def _equals(a: Size, b: Size) -> Size:
    return 0 if follows(a != b) else _reaches(a, b) + _reaches(b, a) - 1


def _truncated(dividend: Size, divisor: Size) -> Size:
    if not follows(divisor >= 0):
        if not follows(divisor <= 0):
            _give_up("a quotient", divisor)
        dividend, divisor = -dividend, -divisor
    demand(divisor >= 1, "it divides by zero")

    def upward(size: Size) -> Size:
        return 0 if follows(size < divisor) else greater(size, 0) // divisor

    return upward(dividend) - (0 if follows(dividend >= 0) else upward(-dividend))


COMPARISONS: dict[str, Callable[..., Size]] = {
    "eq": _equals,
    "ne": lambda a, b: 1 - _equals(a, b),
    "lt": lambda a, b: _reaches(b, a + 1),
    "le": lambda a, b: _reaches(b, a),
}
# These commute with a common denominator.
_LINEAR: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "abs": lambda a: greater(a, -a),
    "min": lesser,
    "max": greater,
}
_ON_INTEGERS: dict[str, Callable[..., Size]] = {
    **COMPARISONS,
    **_LINEAR,
    "mul": operator.mul,
    "div": _truncated,
    "rem": lambda a, b: a - _truncated(a, b) * b,
}
_ON_BOOLS: dict[str, Callable[..., Size]] = {
    **COMPARISONS,
    "and": lesser,
    "min": lesser,
    "or": greater,
    "max": greater,
    "xor": COMPARISONS["ne"],
    "not": lambda a: 1 - a,
}


def _bounded(size: Size, low: int, high: int, dtype: str) -> Size:
    for condition in size >= low, size <= high:
        demand(condition, f"a size is computed in {dtype}, which cannot hold it")
    return size


def _integer(size: Size, dtype: str) -> Size:
    if dtype in ("int64", "bool"):
        return size
    if itemsize(dtype) < 4:
        _give_up(f"the {dtype}", size)
    low, high = limits(dtype)
    return _bounded(size, int(low), min(int(high), 2**62), dtype)


def _float(numerator: Size, denominator: Size, dtype: str) -> Ratio:
    """Below the bound, a quotient that is rounded still lies between the same whole numbers."""
    bits, largest_factor = _PRECISIONS.get(dtype, (0, 0))
    factors = [count for _, count in numerator.terms] if isinstance(numerator, Extent) else [0]
    if not bits or max(map(abs, factors)) > largest_factor:
        _give_up(f"a rounded {dtype}", numerator, denominator)
    if isinstance(numerator, int) and abs(numerator) >= 2**bits:
        _give_up(f"a rounded {dtype}", denominator)
    is_exact = isinstance(denominator, int) and denominator.bit_count() == 1
    return Ratio(_bounded(numerator, 1 - 2**bits, 2**bits - 1, dtype), denominator, is_exact)


def _cast(x: Element, source: str, dtype: str) -> Element:
    if not isinstance(x, Ratio):
        if dtype in FLOATS:
            return _float(x, 1, dtype)
        return 1 - _equals(x, 0) if dtype == "bool" else _integer(x, dtype)
    if dtype == "bool":
        return 1 - _equals(x.numerator, 0)
    if dtype not in FLOATS:
        return _integer(_truncated(x.numerator, x.denominator), dtype)
    return x if itemsize(dtype) > itemsize(source) else _float(x.numerator, x.denominator, dtype)


def _on_floats(name: str, operands: Sequence[Element], dtype: str) -> Element:
    if not all(isinstance(x, Ratio) or math.isfinite(x) for x in operands):
        _give_up(f'the "{name}"', *operands)
    ratios = [x if isinstance(x, Ratio) else Ratio(*x.as_integer_ratio()) for x in operands]
    a, b = ratios[0], ratios[-1]
    if name in ("floor", "ceil"):
        carry = a.denominator - 1 if name == "ceil" else 0
        return Ratio((a.numerator + carry) // a.denominator)
    if a.is_exact and b.is_exact:
        if name == "mul":
            return _float(a.numerator * b.numerator, a.denominator * b.denominator, dtype)
        if name == "div" and follows(b.numerator >= 0):
            demand(b.numerator >= 1, "it divides by zero")
            return _float(a.numerator * b.denominator, a.denominator * b.numerator, dtype)
        common = max(int(x.denominator) for x in ratios)
        scaled = [x.numerator * (common // x.denominator) for x in ratios]
        if name in COMPARISONS:
            return COMPARISONS[name](*scaled)
        if name in _LINEAR:
            return _float(_LINEAR[name](*scaled), common, dtype)
    _give_up(f'the "{name}"', *operands)


def _apply(node: e.Apply, operands: Sequence[Element]) -> Element:
    name, source = node.name, node.operands[-1].dtype
    if any(isinstance(x, Datum) for x in operands):
        if name == "cast" and source in SIGNED and node.dtype == "int64":
            return operands[0]
        raise NeedsData
    if not any(isinstance(x, Extent | Ratio) for x in operands):
        is_faulty = name in ("div", "rem") and source not in FLOATS and not operands[1]
        require(not is_faulty, "it divides by zero")
        arrays = [np.array(x, o.dtype) for x, o in zip(operands, node.operands, strict=True)]
        with np.errstate(all="ignore"):
            result = primitive(name, arrays, node.dtype).item()
        return int(result) if node.dtype == "bool" else result
    if name == "cast":
        return _cast(operands[0], source, node.dtype)
    if name == "select" and source not in FLOATS:
        condition, then, otherwise = operands
        return otherwise + condition * (then - otherwise)
    if source in FLOATS and name != "select":
        return _on_floats(name, operands, source)
    table = _ON_BOOLS if source == "bool" else _ON_INTEGERS
    if name not in table:
        _give_up(f'the "{name}"', *operands)
    return _integer(table[name](*operands), node.dtype)


class Elements:
    """`array_of` gives the elements of a value that no open size bears on, and else None."""

    def __init__(self, array_of: Callable[[Value], np.ndarray[Any, Any] | None]) -> None:
        self._array_of = array_of
        self._results: dict[Node, tuple[Tensor, ...]] = {}
        self._operands: dict[Tensor, Value] = {}
        self._found: dict[tuple[Tensor, str], Element] = {}

    def at(self, value: Value, place: Place) -> Element:
        if (array := self._array_of(value)) is not None:
            return _item(array, place)
        node = value.node
        assert node is not None
        if node not in self._results:
            operands = {Tensor(operand.shape, operand.dtype): operand for operand in node.operands}
            self._operands |= operands
            self._results[node] = node.definition.expand([*operands], node.attributes)
        return self._load(self._results[node][value.position], place)

    def _load(self, tensor: Tensor, place: Place) -> Element:
        if tensor in self._operands:
            return self.at(self._operands[tensor], place)
        if tensor.constant is not None:
            return _item(tensor.constant.array, place)
        key = tensor, repr(place)
        if key not in self._found:
            self._found[key] = self._computed(tensor, place)
        return self._found[key]

    def _computed(self, tensor: Tensor, place: Place) -> Element:
        stage = tensor.stage
        assert stage is not None
        body = stage.bodies[stage.results.index(tensor)]
        if stage.scatter is None:
            return self._value(body, dict(zip(stage.axes, place, strict=True)))
        if stage.scatter.combine != "set":
            raise Undecided("it needs the result of a scatter as a number", ())
        for point in reversed(_points(stage.shape)):
            bound = dict(zip(stage.axes, point, strict=True))
            if tuple(self._index(index, bound) for index in stage.scatter.position) == place:
                return self._value(body, bound)
        return self._load(stage.scatter.base, place)

    def _value(self, node: e.Expr, bound: Mapping[Any, Element]) -> Element:
        match node:
            case e.Const():
                return int(node.value) if node.dtype == "bool" else node.value
            case e.IndexValue():
                return self._index(node.index, bound)
            case e.Holds():
                return _reaches(self._index(node.index, bound), 0)
            case e.Load():
                place = tuple(self._index(index, bound) for index in node.indices)
                pairs = zip(place, node.tensor.shape, strict=True)
                if node.fill is not None and not all(0 <= i < extent for i, extent in pairs):
                    return self._value(node.fill, bound)
                return self._load(node.tensor, place)
            case e.Apply(operands=(head, *others)):
                first = self._value(head, bound)
                if node.name == "select" and isinstance(first, int):
                    return self._value(others[0 if first else 1], bound)
                return _apply(node, [first, *(self._value(other, bound) for other in others)])
            case e.Reduced():
                return self._folded(node.reduction, bound)[node.position]
        return bound[node]

    def _folded(self, fold: e.Reduction, bound: Mapping[Any, Element]) -> list[Element]:
        state = [self._value(init, bound) for init in fold.inits]
        span = [int(self._index(end, bound)) for end in fold.bounds]
        for point in _points([axis.extent for axis in fold.axes]):
            if not span or span[0] <= point[0] < span[1]:
                own = zip((*fold.axes, *fold.accumulators), (*point, *state), strict=True)
                inner = {**bound, **dict(own)}
                state = [self._value(update, inner) for update in fold.updates]
        return state

    def _index(self, index: Index, bound: Mapping[Any, Element]) -> Size:
        total: Size = index.constant
        for atom, factor in index.terms:
            total += self._atom(atom, bound) * factor
        return total

    def _atom(self, atom: Atom, bound: Mapping[Any, Element]) -> Size:
        match atom:
            case Open():
                return atom.size
            case Scaled():
                return self._atom(atom.atom, bound) * atom.stride
            case Division():
                dividend = self._index(atom.dividend, bound)
                return dividend % atom.divisor if atom.is_remainder else dividend // atom.divisor
            case e.Computed():
                if isinstance(found := self._value(atom.value, bound), Datum):
                    raise NeedsData
                for condition in found >= 0, found < atom.extent:
                    demand(condition, f"an index is outside an axis of {atom.extent} elements")
            case _:
                found = bound[atom]
        return as_size(found)


def _item(array: np.ndarray[Any, Any], place: Place) -> Element:
    item = array[tuple(map(int, place))].item()
    return int(item) if isinstance(item, bool) else item


def _points(extents: Sequence[Size]) -> list[tuple[int, ...]]:
    counts = [int(extent) for extent in extents]
    if math.prod(counts) > _MOST_STEPS:
        raise Undecided("it needs a long computation on open sizes as a number", ())
    return list(itertools.product(*map(range, counts)))
