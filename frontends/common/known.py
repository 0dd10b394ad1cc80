"""Shape arithmetic: which values can be known while importing, and what they are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import evaluator
from ...dialects.element import FLOATS
from ...dialects.graph import Value, const, movement
from ...dialects.graph.elementwise import ELEMENTWISE
from ...dialects.graph.value import from_sizes, post_order, symbols_in
from ...errors import Error, require
from ...runtime.demands import demand, supposing
from ...runtime.extents import Undecided, is_open, proves, same
from ...runtime.feeds import Array
from ..source import NeedsValues
from .symbolic import Element, Elements, Ratio

# An input may decide a shape, and be compiled in, if it is a list no longer than this.
_SHAPE_LIKE = 256
_LARGEST = 1 << 28  # Elements, in any one step of shape arithmetic.
# A tensor of open sizes is written as those, in place of its ops, if it has no more than this.
_MOST_SIZES = 32
_MOVES = (movement.reshape, movement.concat, movement.slice_, movement.gather)


class DependsOnData(Error):
    """A shape or a branch depends on the data that the model runs on."""


@dataclass(frozen=True)
class _Origin:
    """The inputs that a value comes from, and whether it is data, not just shape arithmetic."""

    inputs: frozenset[str] = frozenset()
    is_data: bool = False
    is_open: bool = False  # Whether open sizes bear on it.


class Known:
    """Evaluates values on demand, each at most once."""

    def __init__(self) -> None:
        self._origins: dict[Value, _Origin] = {}
        self._arrays: dict[Value, Array] = {}

    def is_constant(self, value: Value) -> bool:
        return self._origin(value) == _Origin()

    def array(self, value: Value) -> Array:
        """Raises `Undecided` for the open sizes that bear on it."""
        if same(value.size, 0):
            return np.empty([*map(int, value.shape)], value.dtype)
        if self._checked_origin(value).is_open:
            numbers = [_number(element) for element in self._elements(value)]
            return np.array(numbers, value.dtype).reshape([*map(int, value.shape)])
        for each in post_order([value], self._arrays):
            if node := each.node:
                require(each.size <= _LARGEST, f"a shape depends on {each.size:,} computed numbers")
                operands = [self._arrays[operand] for operand in node.operands]
                results = evaluator.apply(node.definition, operands, node.attributes)
                self._arrays[each] = results[each.position]
            else:
                assert each.constant is not None
                self._arrays[each] = each.constant.array
        return self._arrays[value]

    def numbers(self, value: Value) -> list[Any]:
        """All its elements, in order. A whole number that an open size decides is an `Extent`."""
        if same(value.size, 0) or not self._checked_origin(value).is_open:
            return list(self.array(value).ravel().tolist())
        return [_whole(element) for element in self._elements(value)]

    def is_small_and_open(self, value: Value) -> bool:
        is_small = not is_open(*value.shape) and 0 < value.size <= _MOST_SIZES
        return is_small and self._origin(value) == _Origin(is_open=True)

    def simplified(self, value: Value) -> Value:
        """A small tensor that open sizes decide as a constant or as its sizes, where it can be."""
        if not self.is_small_and_open(value):
            return value
        try:
            with supposing() as demands:
                elements = self._elements(value)
        except (Error, RecursionError):
            return value
        if any(isinstance(element, Ratio) for element in elements):
            return value
        for each in demands:
            demand(each.condition, each.message, each.source)
        shape = [*map(int, value.shape)]
        if is_open(*elements):
            return from_sizes(elements, value.dtype, shape)
        return const(np.array(elements, value.dtype).reshape(shape))

    def _elements(self, value: Value) -> list[Element]:
        shape = [*map(int, value.shape)]
        if value.size > _SHAPE_LIKE:
            nodes = [each.node for each in post_order([value]) if each.node]
            symbols = frozenset().union(*(symbols_in(node.attributes) for node in nodes))
            raise Undecided("it needs a table that is made from an open size", symbols)
        elements = Elements(lambda each: None if self._origin(each).is_open else self.array(each))
        return [elements.at(value, place) for place in np.ndindex(*shape)]

    def _checked_origin(self, value: Value) -> _Origin:
        origin = self._origin(value)
        if origin.is_data:
            raise DependsOnData("a shape or a branch depends on the data")
        if origin.inputs:
            raise NeedsValues(sorted(origin.inputs))
        return origin

    def _origin(self, value: Value) -> _Origin:
        for each in post_order([value], self._origins):
            self._origins[each] = self._derive(each)
        return self._origins[value]

    def _derive(self, value: Value) -> _Origin:
        if value.constant is not None:
            return _Origin()
        if value.node is None:
            if value.name is None or value.rank > 1 or proves(value.size > _SHAPE_LIKE):
                return _Origin(is_data=True)
            return _Origin(frozenset([value.name]))
        definition = value.node.definition
        # Floats may scale a shape. One that is compared or summed is a measurement.
        scales = definition in _MOVES or (definition in ELEMENTWISE and value.dtype != "bool")
        inputs: frozenset[str] = frozenset()
        for operand in value.node.operands:
            origin = self._origins[operand]
            if origin.is_data or (origin.inputs and operand.dtype in FLOATS and not scales):
                return _Origin(is_data=True)
            inputs |= origin.inputs
        if inputs and proves(value.size > _SHAPE_LIKE):
            return _Origin(is_data=True)
        is_inherited = any(self._origins[operand].is_open for operand in value.node.operands)
        return _Origin(inputs, is_open=is_inherited or bool(symbols_in(value.node.attributes)))


def _whole(element: Element) -> Any:
    is_whole = isinstance(element, Ratio) and same(element.denominator, 1)
    return element.numerator if is_whole else element if is_open(element) else _number(element)


def _number(element: Element) -> Any:
    if isinstance(element, Ratio):
        return int(element.numerator) / int(element.denominator)
    return int(element) if is_open(element) else element
