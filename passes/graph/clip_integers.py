"""clip-integers: codes are clipped after they are rounded, where floats are slow to compare."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.element import FLOATS, INTEGERS, itemsize, limits
from ...dialects.graph import GraphOp, Value, reductions
from ...dialects.graph import elementwise as ew
from ...dialects.graph.quantisation import LARGEST_WHOLE, centre, code_range, requantise, whole
from ...runtime.extents import is_open
from ...targets import Target
from .codes import LAYERS, array_of, number_of, output_axes
from .graph_pass import GraphPass

# How many ops back to look. Those between a layer and its quantiser are fewer.
_REACH = 8


def _magnitude(value: Value, reach: int = _REACH) -> float:
    """No element is larger, but for rounding. It is not finite if one may be NaN."""
    if (array := array_of(value)) is not None:
        return float(np.abs(array.astype(np.float64)).max(initial=0))
    op = graph.producer(value)
    found = _of_op(op, value, reach - 1) if op is not None and reach else math.inf
    if value.dtype in FLOATS:
        return found if found < float(np.finfo(value.dtype).max) / 2 else math.inf
    least, greatest = limits(value.dtype)
    may_wrap = least == 0 or not found <= greatest
    return greatest + 1 if may_wrap else found


def _of_op(op: GraphOp, result: Value, reach: int) -> float:
    kind, operands = op.DEFINITION, graph.operands(op)
    sizes = (_magnitude(operand, reach) for operand in operands)
    if kind in (ew.add, ew.subtract, ew.where, ew.cast, centre):
        return sum(sizes)
    if kind is ew.multiply:
        return math.prod(sizes)
    if kind is reductions.sum_ and not is_open(*operands[0].shape) and result.size:
        return next(sizes) * int(operands[0].size // result.size)
    if kind in LAYERS and not is_open(*operands[1].shape) and operands[1].size:
        weight, (data, weights) = operands[1], sizes
        terms = int(weight.size // weight.shape[output_axes(op)[0]])
        return (data + abs(float(op.attrs.get("pad_value", 0)))) * weights * terms
    return math.inf


class ClipAfterRounding(graph.Pattern):
    """requantise(x) -> clip(whole(x) + zero point), where x is surely small and not NaN."""

    matches = (requantise,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        steps, zero = inputs
        is_short = zero.dtype in INTEGERS and itemsize(zero.dtype) <= 2
        if steps.dtype != "float32" or not is_short or (origin := number_of(zero)) is None:
            return None
        if not _magnitude(steps) < LARGEST_WHOLE / 2:
            return None
        low, high = code_range(zero.dtype, op.attrs["low"], op.attrs["high"])
        return ew.minimum(ew.maximum(whole(steps) + origin, low), high).astype(zero.dtype)


@dataclass(frozen=True)
class ClipIntegers(GraphPass):
    """A Cortex-M4 takes eight instructions to clip a float, and one to clip an integer."""

    name = "clip-integers"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [ClipAfterRounding()] if target.is_microcontroller else []
