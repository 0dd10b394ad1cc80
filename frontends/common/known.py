"""Shape arithmetic: which values can be known while importing, and what they are."""

from dataclasses import dataclass

import numpy as np

from ... import evaluator
from ...dialects.element import FLOATS
from ...dialects.graph import Value, movement
from ...dialects.graph.elementwise import ELEMENTWISE
from ...dialects.graph.value import post_order
from ...errors import Error, require
from ...runtime.feeds import Array
from ..source import NeedsValues

# An input may decide a shape, and be compiled in, if it is a list no longer than this.
_SHAPE_LIKE = 256
_LARGEST = 1 << 28  # Elements, in any one step of shape arithmetic.
_MOVES = (movement.reshape, movement.concat, movement.slice_, movement.gather)


class DependsOnData(Error):
    """A shape or a branch depends on the data that the model runs on."""


@dataclass(frozen=True)
class _Origin:
    """The inputs that a value comes from, and whether it is data, not just shape arithmetic."""

    inputs: frozenset[str] = frozenset()
    is_data: bool = False


class Known:
    """Evaluates values on demand, each at most once."""

    def __init__(self) -> None:
        self._origins: dict[Value, _Origin] = {}
        self._arrays: dict[Value, Array] = {}

    def is_constant(self, value: Value) -> bool:
        return self._origin(value) == _Origin()

    def array(self, value: Value) -> Array:
        if not value.size:
            return np.empty(value.shape, value.dtype)
        origin = self._origin(value)
        if origin.is_data:
            raise DependsOnData("a shape or a branch depends on the data")
        if origin.inputs:
            raise NeedsValues(sorted(origin.inputs))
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

    def _origin(self, value: Value) -> _Origin:
        for each in post_order([value], self._origins):
            self._origins[each] = self._derive(each)
        return self._origins[value]

    def _derive(self, value: Value) -> _Origin:
        if value.constant is not None:
            return _Origin()
        if value.node is None:
            if value.name is None or value.rank > 1 or value.size > _SHAPE_LIKE:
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
        return _Origin(is_data=True) if inputs and value.size > _SHAPE_LIKE else _Origin(inputs)
