"""fit-integers: give each integer layer the operands that the target multiplies fastest.

Every rewrite here is exact, in arithmetic that wraps at 32 bits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriteWalker

from ... import targets
from ...dialects import graph
from ...dialects.element import INTEGERS, dtype_of, itemsize, limits, shape_of
from ...dialects.graph import GraphOp, Value, movement, reductions
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import conv, dense
from ...dialects.graph.quantisation import (
    HALF_RANGE,
    LARGEST_WHOLE,
    arrange,
    centre,
    code_range,
    quantise,
    requantise,
    whole,
)
from ...dialects.graph.window import windows
from ...runtime.rounding import round_up
from ...runtime.sizes import hint
from ...schedules.analysis.integers import Form, forms
from ...targets import Target
from .codes import LAYERS, Codes, array_of, holds, number_of, output_axes
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass
from .simplify import Simplify

# A group with fewer channels than this, in or out, is vectorised across the groups.
_NARROWEST_GROUP = 4
# With fewer channels than this, it pays to pad them to the depth of an instruction.
_FEW_CHANNELS = 16
# Weights that serve no more rows than this stay in bytes, and are widened as they are loaded.
_FEW_ROWS = 200


@dataclass(frozen=True, eq=False)
class _Operand:
    """What a kernel loads: the steps plus `zero`, where None is 0."""

    value: Value
    zero: Value | None = None


def _recoded(codes: Codes, dtype: str, may_shift: bool) -> _Operand | None:
    """The codes in this type: as they are, centred, or shifted by just enough to fit."""
    value, zero = codes.value, codes.zero
    if codes.zeros == (0, 0) and holds(dtype, codes.low, codes.high) and value.dtype == dtype:
        return _Operand(value)
    if holds(dtype, *codes.steps) and not (may_shift and value.dtype == dtype):
        return _Operand(centre(value, zero, dtype=dtype))
    low, high = min(codes.low, codes.zeros[0]), max(codes.high, codes.zeros[1])
    shift = 0 if holds(dtype, low, high) else low - int(limits(dtype)[0])
    if not may_shift or not holds(dtype, low - shift, high - shift):
        return None
    if value.dtype != dtype or shift:
        value = centre(value, graph.wrap(np.array(shift).astype(value.dtype)), dtype=dtype)
    known = number_of(zero)
    return _Operand(
        value,
        zero.astype("int32") - shift if known is None else graph.const(known - shift, "int32"),
    )


def _total(op: GraphOp, weight: Value) -> Value:
    """The sum of each output's weights, shaped to broadcast against the layer's result."""
    wide = weight.astype("int32")
    if op.DEFINITION is conv:
        total = reductions.sum_(wide, axes=range(1, weight.rank))
        return movement.reshape(total, shape=[total.size, *[1] * (weight.rank - 2)])
    if op.DEFINITION is dense:
        return reductions.sum_(wide, axes=[1])
    return reductions.sum_(wide, axes=[-2], keepdims=True)


def _is_level(zero: Value, axis: int) -> bool:
    """Whether a zero point stays the same along the summed axis, counted from the end."""
    return zero.rank < -axis or zero.shape[axis] == 1


@dataclass
class FitOperands(graph.Pattern):
    """conv(x - z, w) -> conv(x, w) - z * sum(w), or whichever form the target's intrinsics take.

    Depthwise sums are short, so float32 holds them exactly, and its multiply-add is the fastest.
    Their data stays in bytes, and is converted as it is loaded. On a microcontroller they are
    no faster so, and their weights stay in bytes.
    """

    target: Target
    matches = LAYERS

    def __post_init__(self) -> None:
        self.forms = forms(self.target)
        self.half_range_forms = forms(self.target, is_half_range=True)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        dtype = dtype_of(op.results[0].type)
        if not all(t in INTEGERS for t in (dtype, *(value.dtype for value in inputs))):
            return None
        if (
            itemsize(dtype) > 4
            or op.attrs.get("pad_value", 0)
            or not all(value.size for value in inputs)
        ):
            return None
        data, weight = map(Codes.behind, inputs)
        sums = None if self.target.is_microcontroller else self.in_floats(op, data, weight)
        for form in self.ranked(op, data, weight) if sums is None else ():
            if (sums := self.in_form(op, data, weight, form)) is not None:
                break
        return None if sums is None else sums.astype(dtype)

    def in_floats(self, op: GraphOp, data: Codes, weight: Codes) -> Value | None:
        groups, (outputs, depth, *_) = op.attrs.get("groups", 1), weight.value.shape
        if groups == 1 or min(int(depth), int(outputs) // groups) >= _NARROWEST_GROUP:
            return None
        is_known = number_of(data.zero) is not None
        a = _recoded(data, data.value.dtype if is_known else "int16", is_known)
        largest = max(data.magnitude, -data.low, data.high, *map(abs, data.zeros))
        reach = largest * weight.magnitude * int(weight.value.size // outputs)
        if a is None or reach >= LARGEST_WHOLE or not holds("int16", weight.low, weight.high):
            return None
        fill = 0 if a.zero is None else number_of(a.zero)
        steps = centre(weight.value, weight.zero, dtype="float32")
        sums = graph.rebuild(op, a.value, steps, pad_value=fill, out_dtype="float32")
        return whole(sums - _total(op, steps).astype("float32") * fill if fill else sums)

    def ranked(self, op: GraphOp, data: Codes, weight: Codes) -> list[Form]:
        if self.target.is_microcontroller:
            return self.forms
        shape = [*map(hint, shape_of(op.results[0].type))]
        rows = math.prod(shape) // shape[output_axes(op)[1]]
        wanted = "int8" if rows <= _FEW_ROWS else "int16"
        is_small = weight.value.constant is not None and weight.magnitude <= HALF_RANGE
        return sorted(
            self.half_range_forms if is_small else self.forms,
            key=lambda f: (f.instructions, f.weight != wanted, f.data != data.value.dtype),
        )

    def padded_depth(self, weight: Value, form: Form) -> int:
        """What a convolution's few channels are padded to: the least that an instruction takes.

        A microcontroller's plain products are too near its best for that to pay twice the work.
        """
        alike = (f.depth for f in self.forms if (f.data, f.weight) == (form.data, form.weight))
        least = min((depth for depth in alike if depth > 1), default=1)
        is_doubled = 2 * max(int(weight.shape[1]), int(weight.shape[-1])) <= least
        return 1 if self.target.is_microcontroller and is_doubled else least

    def in_form(self, op: GraphOp, data: Codes, weight: Codes, form: Form) -> Value | None:
        """With zero points p and q left in: sum((a - p) * (b - q)), multiplied out."""
        b = _recoded(weight, form.weight, may_shift=False)
        if op.DEFINITION is conv:
            # Padding is the zero point, which a kernel must know when it is compiled.
            a = _recoded(data, form.data, may_shift=number_of(data.zero) is not None)
        else:
            a = _recoded(data, form.data, may_shift=_is_level(data.zero, -1))
            if b is None and form.data != "int16":
                b = _shifted_weight(op, weight, form.weight)
        if a is None or b is None:
            return None
        if op.DEFINITION is conv:
            sums = _conv(op, a, b.value, self.padded_depth(b.value, form))
        else:
            sums = graph.rebuild(op, a.value, b.value, out_dtype="int32")
        if a.zero is not None and number_of(a.zero) != 0:
            sums -= a.zero * _total(op, b.value)
        if b.zero is not None:
            steps = a.value.astype("int32") - (0 if a.zero is None else a.zero)
            sums -= b.zero * reductions.sum_(steps, axes=[-1], keepdims=True)
        return sums


def _shifted_weight(op: GraphOp, weight: Codes, dtype: str) -> _Operand | None:
    """A matrix whose steps need nine bits, as eight and a zero point for each output."""
    axis = -1 if op.DEFINITION is dense else -2
    if (array := array_of(weight.value)) is not None and weight.zeros == (0, 0):
        shift = array.min(axis=axis, keepdims=True).astype(np.int64) - int(limits(dtype)[0])
        if not holds(dtype, 0, int((array - shift).max())):
            return None
        found = _Operand(
            graph.wrap((array - shift).astype(dtype)), graph.wrap((-shift).astype(np.int32))
        )
    elif (recoded := _recoded(weight, dtype, _is_level(weight.zero, axis))) is None:
        return None
    else:
        found = recoded
    if op.DEFINITION is dense and found.zero is not None and found.zero.rank:
        return _Operand(found.value, movement.reshape(found.zero, shape=[found.zero.size]))
    return found


def _conv(op: GraphOp, data: _Operand, weight: Value, depth: int) -> Value:
    """An instruction sums neighbours in memory, so a first layer's few channels need care.

    Either they go innermost, or the kernel's last axis does. That axis is padded to whole steps.
    """
    value, fill, attrs = data.value, 0 if data.zero is None else number_of(data.zero), op.attrs
    (_, channels, *kernel), rank = map(int, weight.shape), weight.rank
    if attrs["groups"] > 1 or channels >= _FEW_CHANNELS or depth == 1:
        return graph.rebuild(op, value, weight, pad_value=fill, out_dtype="int32")
    geometry = windows(value.shape[2:], kernel, attrs["strides"], attrs["dilations"], attrs["pads"])
    pads = [w.before for w in geometry] + [w.after for w in geometry]
    more_taps = round_up(kernel[-1], depth) - kernel[-1]
    more_channels = round_up(channels, depth) - channels
    is_cheaper_by_taps = more_taps / kernel[-1] <= more_channels / channels
    if more_channels and geometry[-1].dilation == 1 and is_cheaper_by_taps:
        value, weight = arrange(value, order=range(rank)), _extended(weight, rank - 1, more_taps)
        pads[-1] += more_taps
    else:
        value = arrange(value, order=[0, *range(2, rank), 1])
        value, weight = (
            _extended(value, 1, more_channels, fill),
            _extended(weight, 1, more_channels),
        )
    return graph.rebuild(op, value, weight, pads=pads, pad_value=fill, out_dtype="int32")


def _extended(value: Value, axis: int, count: int, fill: int = 0) -> Value:
    after = [count if number == axis else 0 for number in range(value.rank)]
    return movement.pad(value, pads=[0] * value.rank + after, value=fill) if count else value


class QuantiseToOperand(graph.Pattern):
    """centre(quantise(x)) -> a quantiser that writes what its only reader wants."""

    matches = (centre,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        codes, shift = inputs[0], number_of(inputs[1])
        inner = graph.producer(codes, quantise, requantise, sole=True)
        if inner is None or shift is None or not op.attrs["dtype"] or itemsize(codes.dtype) > 2:
            return None
        (*operands, zero), dtype = graph.operands(inner), op.attrs["dtype"]
        is_wide = dtype in INTEGERS and itemsize(dtype) > 2  # It would be rounded in float64.
        if is_wide or (origin := number_of(zero)) is None:
            return None
        ends = code_range(codes.dtype, inner.attrs["low"], inner.attrs["high"])
        low, high, origin = (number - shift for number in (*ends, origin))
        if not holds(dtype, min(low, origin), max(high, origin)):
            return None
        return graph.rebuild(inner, *operands, graph.const(origin, dtype), low=low, high=high)


class KeepWholeFloats(graph.Pattern):
    """cast(whole(x), float32) -> x."""

    matches = (ew.cast,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        inner = graph.producer(inputs[0], whole)
        return graph.operands(inner)[0] if inner and op.attrs["dtype"] == "float32" else None


@dataclass(frozen=True)
class FitIntegers(GraphPass):
    name = "fit-integers"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [FoldConstantOp(), QuantiseToOperand(), KeepWholeFloats()]

    def rewrite(self, module: ModuleOp) -> None:
        pattern = FitOperands(targets.of_module(module))
        has_changed = PatternRewriteWalker(pattern, apply_recursively=False).rewrite_module(module)
        if has_changed or any(isinstance(op, centre.op) for op in module.walk()):
            Simplify().rewrite(module)
            super().rewrite(module)
