"""Which values a tensor can hold, found from the ops that make it.

Bounds come from clips, and wholeness from rounding. Once those leave few values, each further op is
simply evaluated on all of them, so no quantiser needs a pattern of its own. NaN is left out of the
levels, but what a comparison or a cast makes of it is not.
"""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from .... import evaluator
from ....dialects import graph
from ....dialects.element import FLOATS, INTEGERS, dtype_of, limits
from ....dialects.graph import GraphOp, Value, movement, numeric, pooling, quantisation
from ....dialects.graph import elementwise as ew
from ....dialects.graph.bit_planes import threshold
from ....dialects.graph.searching import count_reached
from ....dialects.graph.value import symbols_in
from ....dialects.graph.window import windows
from ....errors import Error
from ....runtime.extents import is_open, maximum, proves
from ..codes import array_of

Array = NDArray[Any]

_MOST_LEVELS = 256
_MOST_COMBINATIONS = 1 << 16
# How many ops back to look. A quantiser and the views after it are far fewer.
_REACH = 24
# Whole numbers up to this are exact in every float type.
_EXACT = 2**11
# More than the rounding of any window's sum can make a mean grow by.
_MEAN_ERROR = 1.001
_STEPS = {ew.round_: np.rint, ew.floor: np.floor, ew.ceil: np.ceil, numeric.sign: np.sign}
_ARITHMETIC = {ew.add: operator.add, ew.subtract: operator.sub, ew.multiply: operator.mul}
VIEWS = (
    movement.reshape,
    movement.transpose,
    movement.slice_,
    movement.broadcast_to,
    movement.conform,
)


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, perhaps all whole. `levels` lists them, where they are few."""

    low: float
    high: float
    is_whole: bool = False
    levels: Array | None = None

    @staticmethod
    def of(values: Array) -> "Range":
        levels = np.unique(values)
        if not levels.size or not np.isfinite(levels).all():
            return Range(-math.inf, math.inf)
        is_whole = levels.dtype.kind != "f" or bool(np.all(levels == np.rint(levels)))
        few = levels if len(levels) <= _MOST_LEVELS else None
        return Range(levels[0].item(), levels[-1].item(), is_whole, few)


def constant_array(value: Value, reach: int = _REACH) -> Array | None:
    """A constant's elements, also where it is an expression that was left unfolded."""
    if value.constant is not None:
        return array_of(value)
    op = graph.producer(value, *VIEWS, *ew.ELEMENTWISE)
    if op is None or not reach or is_open(*value.shape) or symbols_in(op.attrs):
        return None
    arrays = []
    for operand in graph.operands(op):
        if (array := constant_array(operand, reach - 1)) is None:
            return None
        arrays.append(array)
    return evaluator.apply(op.DEFINITION, arrays, op.attrs)[0]


def selects(op: GraphOp) -> bool:
    """Whether each element of the result is one of its operand's, whatever order they are in."""
    if op.DEFINITION is not pooling.max_pool:
        return op.DEFINITION in VIEWS
    geometry = windows(graph.operands(op)[0].shape[2:], **op.attrs)
    return all(w.dilation == 1 and proves(maximum(w.before, w.after) < w.kernel) for w in geometry)


class Ranges:
    def __init__(self) -> None:
        self._known: dict[SSAValue | None, Range] = {}

    def levels(self, value: Value) -> Array | None:
        """All the values that the tensor's elements can have, in order, if they are few."""
        return self._range(value, _REACH).levels

    def _range(self, value: Value, reach: int) -> Range:
        if value.ssa in self._known:
            return self._known[value.ssa]
        op, found = graph.producer(value), None
        if value.constant is not None:
            is_small = value.constant.is_loaded and value.size <= _MOST_COMBINATIONS
            found = Range.of(value.constant.array) if is_small else None
        elif op is not None and reach:
            found = self._of_op(op, value.dtype, reach - 1)
        if found is None:
            found = Range(*limits(value.dtype), is_whole=value.dtype not in FLOATS)
        if found.levels is None and found.is_whole and found.high - found.low < _MOST_LEVELS:
            found = Range.of(np.array(range(int(found.low), int(found.high) + 1), value.dtype))
        self._known[value.ssa] = found
        return found

    def _of_op(self, op: GraphOp, dtype: str, reach: int) -> Range | None:
        kind, joins = op.DEFINITION, (movement.concat, movement.pad)
        if kind is threshold:
            return Range(0, len(op.operands) - 2, True)
        if kind is count_reached:
            return Range(0, int(graph.operands(op)[1].shape[-1]), True)
        if kind is pooling.avg_pool and dtype == "float32":
            inner = self._range(graph.operands(op)[0], reach)
            return Range(min(inner.low, 0) * _MEAN_ERROR, max(inner.high, 0) * _MEAN_ERROR)
        if not (kind in ew.ELEMENTWISE or kind in joins or selects(op)):
            return None
        given = [self._range(operand, reach) for operand in graph.operands(op)]
        if kind is movement.pad:
            given.append(Range.of(np.array(op.attrs["value"]).astype(dtype)))
        if kind not in ew.ELEMENTWISE:
            return _union(given)
        levels = [each.levels for each in given if each.levels is not None]
        if len(levels) < len(given) or math.prod(map(len, levels)) > _MOST_COMBINATIONS:
            return _bounds(op, given, dtype)
        if dtype not in FLOATS:
            levels = [
                _with_nan(x, each) for x, each in zip(graph.operands(op), levels, strict=True)
            ]
        try:
            (results,) = evaluator.apply(kind, np.meshgrid(*levels, sparse=True), op.attrs)
        except Error:  # Some of the combinations would stop the run.
            return None
        return Range.of(results)


def _with_nan(value: Value, levels: Array) -> Array:
    """A float's levels and NaN, unless it is a constant or comes straight from whole numbers."""
    op = graph.producer(value, ew.cast, quantisation.dequantise)
    is_whole = op is not None and graph.operands(op)[0].dtype not in FLOATS
    if value.dtype not in FLOATS or value.constant is not None or is_whole:
        return levels
    return np.append(levels, np.array(np.nan, levels.dtype))


def _union(parts: list[Range]) -> Range:
    levels = [part.levels for part in parts if part.levels is not None]
    if len(levels) == len(parts):
        return Range.of(np.concatenate(levels))
    low, high = min(part.low for part in parts), max(part.high for part in parts)
    return Range(low, high, all(part.is_whole for part in parts))


def _extremum(choose: Any, a: Range, b: Range) -> Range:
    return Range(choose(a.low, b.low), choose(a.high, b.high), a.is_whole and b.is_whole)


def _bounds(op: GraphOp, given: list[Range], dtype: str) -> Range | None:
    """What an elementwise op makes of operands that are not all few."""
    kind, first = op.DEFINITION, given[0]
    if kind in (ew.maximum, ew.minimum):
        return _extremum(max if kind is ew.maximum else min, *given)
    if kind is ew.relu:
        return _extremum(max, first, Range(0, 0, True))
    if kind is ew.clip:
        return _extremum(min, _extremum(max, first, given[1]), given[2])
    if kind is ew.less and first.low >= given[1].high:
        return Range(0, 0, True)
    if kind is ew.where:
        return _union(given[1:] if first.high else given[2:])
    if kind in (quantisation.quantise, quantisation.requantise):
        return Range(*quantisation.code_range(dtype, op.attrs["low"], op.attrs["high"]), True)
    if kind is ew.bitwise_and and (masks := [each.high for each in given if each.low >= 0]):
        return Range(0, min(masks), True)
    if kind is ew.cast and dtype in INTEGERS:
        lowest, greatest = limits(dtype)
        if lowest <= first.low and first.high <= greatest:
            # NaN becomes 0.
            return Range(min(math.trunc(first.low), 0), max(math.trunc(first.high), 0), True)
    return _float_bounds(op, given) if dtype in FLOATS else None


def _float_bounds(op: GraphOp, given: list[Range]) -> Range | None:
    """The same, for arithmetic that would wrap on integers."""
    kind, first = op.DEFINITION, given[0]
    if kind is ew.abs_:
        return Range(0, max(-first.low, first.high), first.is_whole)
    if kind is ew.negative:
        return Range(-first.high, -first.low, first.is_whole)
    if kind in _STEPS:
        low, high = _STEPS[kind]([first.low, first.high]).tolist()
        return Range(low, high, True)
    if kind in _ARITHMETIC and all(each.is_whole for each in given):
        left, right = ([each.low, each.high] for each in given)
        ends = [_ARITHMETIC[kind](a, b) for a in left for b in right]
        if all(abs(end) <= _EXACT for end in ends):
            return Range(min(ends), max(ends), True)
    if kind is ew.multiply and dtype_of(op.results[0].type) == "float32":
        # Rounding keeps the order, so the products of the bounds are bounds.
        with np.errstate(all="ignore"):
            products = np.outer(*(np.array([each.low, each.high], np.float32) for each in given))
        if np.isfinite(products).all():
            return Range(products.min().item(), products.max().item())
    return None
