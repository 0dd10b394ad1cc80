"""Shape arithmetic: which values can be known while importing, and what they are."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ... import evaluator
from ...dialects.element import FLOATS
from ...dialects.graph import Value, const, control, movement
from ...dialects.graph.elementwise import ELEMENTWISE
from ...dialects.graph.measuring import written
from ...dialects.graph.value import FlowNode, from_sizes, post_order, symbols_in, with_sizes
from ...errors import Error, require
from ...limits import MAX_BYTES_ON_32_BITS
from ...runtime.demands import demand, supposing
from ...runtime.extents import (
    Extent,
    Size,
    Undecided,
    data_symbols,
    is_open,
    largest_number,
    proves,
    same,
    symbol,
)
from ...runtime.feeds import Array
from ..source import NeedsValues
from .arranging import concat, reshape
from .symbolic import Datum, Element, Elements, NeedsData, Place, Ratio

# An input may decide a shape, and be compiled in, if it is a list no longer than this.
_SHAPE_LIKE = 256
_LARGEST = 1 << 28  # Elements, in any one step of shape arithmetic.
# A tensor of open sizes is written as those, in place of its ops, if it has no more than this.
_MOST_SIZES = 32
_MOVES = (movement.reshape, movement.concat, movement.slice_, movement.gather)
# How many ops back an element of data is followed, to find a number or an earlier extent.
_DEEPEST = 24
_Made = TypeVar("_Made")


class DependsOnData(Error):
    """What must be a constant depends on the data that the model runs on."""


@dataclass(frozen=True)
class _Origin:
    """The inputs that a value comes from, and whether it is data, not just shape arithmetic."""

    inputs: frozenset[str] = frozenset()
    is_data: bool = False
    symbols: frozenset[str] = frozenset()  # Those of the open sizes that bear on it.

    @property
    def is_open(self) -> bool:
        return bool(self.symbols)

    @property
    def is_known(self) -> bool:
        return not (self.is_data or self.inputs)


class Known:
    """Evaluates values on demand, each at most once."""

    def __init__(self) -> None:
        self._origins: dict[Value, _Origin] = {}
        self._arrays: dict[Value, Array] = {}
        self._made: ChainMap[Hashable, Any] = ChainMap()

    @contextmanager
    def region(self) -> Iterator[None]:
        """What is measured inside is not known outside."""
        self._made = self._made.new_child()
        try:
            yield
        finally:
            self._made = self._made.parents

    def once(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        """Exporters repeat ops, and extents are known to be equal only if measured once."""
        if key not in self._made:
            self._made[key] = make()
        found: _Made = self._made[key]
        return found

    def is_data(self, value: Value) -> bool:
        """Whether it would stay unknown with the inputs' sizes and the short inputs compiled in."""
        origin = self._origin(value)
        return origin.is_data or not all(map(written().can_be_pinned, origin.symbols))

    def entries(self, value: Value, *, demanding: bool = True) -> list[Any]:
        """As `numbers`, with a `Datum` for each that is not known.

        Unless it is `demanding`, that is also what one is that is known only at some sizes.
        """
        if same(value.size, 0) or self.is_constant(value):
            return self.numbers(value)
        places = np.ndindex(*map(int, value.shape))
        return [self._entry(value, place, demanding) for place in places]

    def _entry(self, value: Value, place: Place, demanding: bool) -> Any:
        own = Datum(value, place)
        try:
            with supposing() as demands:
                known = len([*demands])
                element = _Partial(self).at(value, place)
                entry = element if isinstance(element, Datum) else _whole(element)
        except (Undecided, RecursionError):
            return self._made.get(own.key, own)
        if isinstance(entry, Extent) and _may_overflow(entry, is_size=demanding):
            return self._made.get(own.key, own)
        for each in [*demands][known:]:
            if not demanding:
                return own
            demand(each.condition, each.message, each.source)
        return entry

    def measured(self, entries: Sequence[Any]) -> list[Any]:
        """With a new extent for each `Datum` or scalar value, which must then not be negative."""
        entries = [Datum(entry, ()) if isinstance(entry, Value) else entry for entry in entries]
        data = {e.key: e for e in entries if isinstance(e, Datum) and e.key not in self._made}
        if data:
            scalars = [reshape(each.scalar.astype("int64"), [1]) for each in data.values()]
            extents = control.measure(concat(scalars, 0), [*map(self._typical, scalars)])
            self._made.update(zip(data, extents, strict=True))
            for scalar, extent in zip(scalars, extents, strict=True):
                origin = self._origin(scalar)
                if not origin.is_data:
                    written().note_causes(extent, origin.inputs, origin.symbols)
        return [self._made[e.key] if isinstance(e, Datum) else e for e in entries]

    def _typical(self, value: Value) -> int:
        """Its one element at the typical sizes, if the sizes alone decide that."""
        origin, arrays = self._origin(value), dict[Value, Array]()
        if origin.is_data or origin.inputs:
            return control.USUAL_EXTENT
        sizes = {name: written().hint(symbol(name)) for name in origin.symbols}
        try:
            for each in post_order([value], _Writers()):
                if each.node is None or each.is_constant:
                    arrays[each] = self.array(each)
                    continue
                require(written().hint(each.size) <= _SHAPE_LIKE, "it is not worth a guess")
                operands = [arrays[x] for x in each.node.operands]
                attributes = with_sizes(each.node.attributes, sizes)
                results = evaluator.apply(each.node.definition, operands, attributes)
                arrays[each] = results[each.position]
        except Error:
            return control.USUAL_EXTENT
        return min(int(arrays[value].item()), _LARGEST)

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
        return is_small and self._origin(value).is_known and self._origin(value).is_open

    def simplified(self, value: Value) -> Value:
        """A small tensor that open sizes decide as a constant or as its sizes, where it can be."""
        if not self.is_small_and_open(value):
            return value
        try:
            with supposing() as demands:
                elements = self._elements(value)
        except (Error, RecursionError):
            return value
        # A loop's counter may grow past what the arithmetic of indices holds.
        if any(isinstance(element, Ratio) for element in elements) or data_symbols(elements):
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
            raise DependsOnData("an operand that must be a constant depends on the data")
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
        if isinstance(value.node, FlowNode):
            return _Origin(is_data=True)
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
        inherited = (self._origins[operand].symbols for operand in value.node.operands)
        return _Origin(inputs, symbols=symbols_in(value.node.attributes).union(*inherited))


class _Writers:
    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and value.is_writer


class _Partial(Elements):
    """Of a tensor that is partly data: a `Datum` is followed back for as long as it only moves."""

    def __init__(self, known: Known) -> None:
        super().__init__(lambda each: known.array(each) if known.is_constant(each) else None)
        self._known, self._depth = known, 0
        self._entries: dict[Hashable, Element] = {}

    def at(self, value: Value, place: Place) -> Element:
        known, own = self._known, Datum(value, place)
        if known._origin(value).is_known:
            return known._made[own.key] if own.key in known._made else super().at(value, place)
        if own.key not in self._entries:
            self._entries[own.key] = known._made.get(own.key, own)
            definition = value.node.definition if value.node else None
            is_plain = definition in _MOVES or definition in ELEMENTWISE
            if own.key not in known._made and is_plain and self._depth < _DEEPEST:
                self._depth += 1
                with suppress(NeedsData):
                    self._entries[own.key] = super().at(value, place)
                self._depth -= 1
        return self._entries[own.key]


def _whole(element: Element) -> Any:
    is_whole = isinstance(element, Ratio) and same(element.denominator, 1)
    return element.numerator if is_whole else element if is_open(element) else _number(element)


def _number(element: Element) -> Any:
    if isinstance(element, Ratio):
        return int(element.numerator) / int(element.denominator)
    return int(element) if is_open(element) else element


def _may_overflow(formula: Extent, *, is_size: bool) -> bool:
    """Whether a kernel must compute it in int64, as a call's own arithmetic is only for sizes.

    A condition may do anything to a loop's counter, such as hash it.
    """
    if largest_number(formula) > MAX_BYTES_ON_32_BITS:
        return True
    return not is_size and bool(data_symbols([formula])) and _multiplies(formula)


def _multiplies(size: Size) -> bool:
    return isinstance(size, Extent) and (
        any(len(monomial) > 1 or abs(count) > 1 for monomial, count in size.terms)
        or any(_multiplies(operand) for factor in size.factors for operand in factor.operands)
    )
