"""use-integers: layers between quantisers work on the codes, and scale their sums afterwards.

Nothing here depends on the target, so a quantised model gives the same codes on all of them.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.element import dtype_of, itemsize, shape_of
from ...dialects.graph import GraphOp, Value, movement
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import matmul
from ...dialects.graph.pooling import max_pool
from ...dialects.graph.quantisation import centre, code_range, dequantise, quantise, requantise
from ...dialects.signature import noting_demands
from ...runtime.demands import demand
from ...runtime.extents import is_open, product, proves
from ...runtime.sizes import hint
from ...targets import Target
from .codes import LAYERS, Codes, array_of, number_of, output_axes, whole_rows, with_constant
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass
from .simplify import Simplify

_VIEWS = (movement.reshape, movement.transpose, movement.slice_, movement.gather, movement.conform)
# Products of two 8-bit steps that int32 can add up.
_LONGEST_OPEN_SUM = 2**31 // 255**2


@dataclass(frozen=True, eq=False)
class _Real:
    """The operands of a `dequantise` to float32 that has one scale and one zero point."""

    codes: Value
    scale: Value
    zero: Value

    @staticmethod
    def of(value: Value) -> "_Real | None":
        if (op := graph.producer(value, dequantise)) is None or value.dtype != "float32":
            return None
        codes, scale, zero = graph.operands(op)
        is_uniform = scale.rank == zero.rank == 0 and itemsize(codes.dtype) <= 2
        return _Real(codes, scale, zero) if is_uniform else None

    @property
    def keeps_order(self) -> bool:
        """Whether the scale is known, and greater codes are greater, finite numbers."""
        return 1e-30 < (number_of(self.scale) or 0) < 1e30 and number_of(self.zero) is not None

    def with_codes(self, codes: Value) -> Value:
        return dequantise(codes, self.scale, self.zero)


class MoveCodes(graph.Pattern):
    """op(dequantise(x)) -> dequantise(op(x)), for ops that only move or pick elements."""

    matches = (*_VIEWS, movement.pad, max_pool, ew.relu)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        kind, attrs = op.DEFINITION, op.attrs
        if (real := _Real.of(inputs[0])) is None:
            return None
        if kind in _VIEWS:
            return real.with_codes(graph.rebuild(op, real.codes, *inputs[1:]))
        if not real.keeps_order:
            return None
        if kind is ew.relu:
            return real.with_codes(ew.maximum(real.codes, real.zero))
        if kind is movement.pad:
            padded = graph.rebuild(op, real.codes, value=number_of(real.zero))
            return real.with_codes(padded) if attrs["value"] == 0 else None
        # A window that holds only padding gives minus infinity, which has no code.
        pads = () if isinstance(attrs["pads"], str) else attrs["pads"]
        is_narrow = all(proves(pad < min(attrs["kernel"])) for pad in pads)
        is_filled = is_narrow and {*attrs["dilations"]} <= {1}
        return real.with_codes(graph.rebuild(op, real.codes)) if is_filled else None


class DropRoundTrip(graph.Pattern):
    """quantise(dequantise(x)) -> x, where the two have the same scale and zero point."""

    matches = (quantise,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, scale, zero = inputs
        real = _Real.of(data)
        if real is None or not real.keeps_order or zero.dtype != real.zero.dtype:
            return None
        same = [*map(number_of, (scale, zero))] == [*map(number_of, (real.scale, real.zero))]
        low, high = code_range(zero.dtype, op.attrs["low"], op.attrs["high"])
        codes = Codes.of(real.codes)
        return real.codes if same and low <= codes.low and codes.high <= high else None


class QuantiseBeforeConcat(graph.Pattern):
    """quantise(concat(x, y)) -> concat(quantise(x), quantise(y))."""

    matches = (quantise,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, scale, zero = inputs
        if (join := graph.producer(data, movement.concat, sole=True)) is None:
            return None
        if scale.rank or zero.rank:
            return None
        parts = [graph.rebuild(op, part, scale, zero) for part in graph.operands(join)]
        return graph.rebuild(join, *parts)


class ClipInQuantiser(graph.Pattern):
    """maximum(quantise(x), c) -> quantise(x) with a narrower range, and the same for minimum."""

    matches = (ew.maximum, ew.minimum)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        codes, bound = inputs
        inner = graph.producer(codes, quantise, requantise, sole=True)
        if inner is None or (limit := number_of(bound)) is None:
            return None
        ends = code_range(codes.dtype, inner.attrs["low"], inner.attrs["high"])
        low, high = ((max if op.DEFINITION is ew.maximum else min)(end, limit) for end in ends)
        return graph.rebuild(inner, low=low, high=high)


class LayerOnCodes(graph.Pattern):
    """conv(dequantise(x), w) -> conv(centre(x), steps of w) * scales, and so for dense and matmul.

    Constant weights are known by their values: each output's must be whole multiples of a scale.
    A sum that could overflow takes 16-bit data a byte at a time, and otherwise stays in floats.
    """

    matches = LAYERS

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), (result,) = inputs, op.results
        if (real := _Real.of(data)) is None or dtype_of(result.type) != "float32":
            return None
        if op.attrs.get("pad_value", 0) or not data.size or not weight.size:
            return None
        if (found := _weight_steps(op, weight)) is None:
            return None
        steps, scale, reach = found

        def sums(codes: Value, zero: Value) -> Value:
            return graph.rebuild(op, centre(codes, zero), steps, out_dtype="int32").astype(
                "float32"
            )

        if Codes.of(real.codes, real.zero).magnitude * reach < 2**31:
            return sums(real.codes, real.zero) * (real.scale * scale)
        if itemsize(real.codes.dtype) == 1 or 255 * reach >= 2**31:
            return None
        byte = real.codes.dtype.replace("16", "8")
        high = sums((real.codes >> 8).astype(byte), (real.zero >> 8).astype(byte))
        low = sums(real.codes.astype("uint8"), real.zero.astype("uint8"))
        return (high * 256 + low) * (real.scale * scale)


def _weight_steps(op: GraphOp, weight: Value) -> tuple[Value, Value, int] | None:
    """The weight in steps; their scale, shaped for the result; and the most that they add up to."""
    own, axis = output_axes(op)
    outputs, rank = weight.shape[own], len(shape_of(op.results[0].type))
    shape = [outputs if a == axis % rank else 1 for a in range(rank)]
    if (array := array_of(weight)) is not None:
        moved = np.moveaxis(array, own, 0)
        if (found := whole_rows(moved.reshape(len(moved), -1))) is None:
            return None
        rows, scales = found
        steps = np.moveaxis(rows.reshape(moved.shape), 0, own)
        reach = int(np.abs(rows).sum(axis=1, dtype=np.int64).max())
        return graph.wrap(steps), graph.wrap(scales.reshape([*map(int, shape)])), reach
    if (inner := graph.producer(weight, dequantise)) is None:
        return None
    codes, scale, zero = graph.operands(inner)
    aligned = (1,) * (weight.rank - scale.rank) + scale.shape
    by_output = scale.size == outputs == aligned[own]
    are_bytes = itemsize(codes.dtype) == 1 and codes.shape == weight.shape
    if not are_bytes or not (scale.size == 1 or by_output):
        return None
    scale = movement.reshape(scale, shape=shape if by_output else [])
    if not is_open(*weight.shape):
        return centre(codes, zero), scale, 255 * int(weight.size // outputs)
    depth = product(weight.shape[-2:-1] if op.DEFINITION is matmul else weight.shape[1:])
    if is_open(depth):  # As attention's second product has.
        if hint(depth) > _LONGEST_OPEN_SUM:
            return None
        demand(depth <= _LONGEST_OPEN_SUM, "its sums would overflow int32", op.source.data)
    return (
        centre(codes, zero),
        scale,
        255 * (depth if isinstance(depth, int) else _LONGEST_OPEN_SUM),
    )


class DropDivision(graph.Pattern):
    """quantise(relu(x), s) -> requantise(x in steps of s) with a higher floor, and so for clips.

    `x` is the scaled sums of an integer layer, or the sum of two dequantised tensors.
    """

    matches = (quantise,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        value, scale, zero = inputs
        step, origin = number_of(scale), number_of(zero)
        if step is None or origin is None or not 0 < step < np.inf or value.dtype != "float32":
            return None
        low, high = code_range(zero.dtype, op.attrs["low"], op.attrs["high"])
        with np.errstate(over="ignore", invalid="ignore"):
            while (clip := graph.producer(value, ew.relu, ew.maximum, ew.minimum)) is not None:
                value, *bounds = graph.operands(clip)
                if (bound := number_of(bounds[0]) if bounds else 0) is None or np.isnan(bound):
                    return None
                code = np.rint(np.float32(bound) / np.float32(step)).item() + origin
                code = int(min(max(code, low), high))
                low, high = (low, code) if clip.DEFINITION is ew.minimum else (code, high)
            steps = _layer_in_steps(value, np.float32(step))
            if steps is None:
                steps = _sum_in_steps(value, np.float32(step), low - origin, high - origin)
        return None if steps is None else requantise(steps, zero, low=low, high=high)


def _layer_in_steps(value: Value, step: np.float32) -> Value | None:
    """(sums * a + b) / s as sums * (a / s) + b / s."""
    value, bias = with_constant(value, ew.add)
    value, factor = with_constant(value, ew.multiply)
    cast = graph.producer(value, ew.cast)
    if factor is None or cast is None or not graph.producer(cast.operands[0], *LAYERS):
        return None
    terms = [np.asarray(term / step) for term in (factor, bias) if term is not None]
    if not all(np.isfinite(term).all() for term in terms):
        return None
    return value * terms[0] if bias is None else value * terms[0] + terms[1]


def _sum_in_steps(value: Value, step: np.float32, low: int, high: int) -> Value | None:
    """(x * a + y * b) / s as x * p + y * q, if all pairs of 8-bit codes then round as before."""
    if (add := graph.producer(value, ew.add, sole=True)) is None:
        return None
    sides = [real for real in map(_Real.of, graph.operands(add)) if real is not None]
    if len(sides) < 2 or not all(s.keeps_order and itemsize(s.codes.dtype) == 1 for s in sides):
        return None
    ends = [Codes.of(side.codes, side.zero).steps for side in sides]
    xs, ys = np.ix_(*(np.arange(first, last + 1, dtype=np.float32) for first, last in ends))
    a, b = (np.float32(number_of(side.scale)) for side in sides)
    wanted = np.rint((xs * a + ys * b) / step).clip(low, high)
    x, y = (centre(side.codes, side.zero, dtype="float32") for side in sides)
    near = [[q, np.nextafter(q, 2 * q), np.nextafter(q, 0 * q)] for q in (a / step, b / step)]
    for p, q in itertools.product(*near):
        if np.array_equal(np.rint(xs * p + ys * q).clip(low, high), wanted):
            return x * p + y * q
    return (x * a + y * b) / step


@dataclass(frozen=True)
class UseIntegers(GraphPass):
    name = "use-integers"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [
            *(FoldConstantOp(), MoveCodes(), ClipInQuantiser(), LayerOnCodes()),
            *(DropRoundTrip(), QuantiseBeforeConcat(), DropDivision()),
        ]

    def rewrite(self, module: ModuleOp) -> None:
        if any(isinstance(each, (quantise.op, dequantise.op)) for each in module.walk()):
            with noting_demands(module):
                super().rewrite(module)
            Simplify().rewrite(module)
