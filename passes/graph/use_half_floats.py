"""use-half-floats: layers multiply in 16 bits, where the model allows it and the CPU is faster."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ... import targets
from ...dialects import graph, signature
from ...dialects.element import dtype_of
from ...dialects.graph import GraphOp, Value, reductions
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import conv, matmul
from ...dialects.graph.half_layers import RUN, half_conv, half_dense
from ...dialects.graph.movement import transpose
from ...dialects.graph.numeric import bitcast, to_bfloat16
from ...dialects.short_floats import converted, narrowed_constant
from ...errors import require
from ...targets import Target
from ...targets.intrinsics import halves
from .codes import LAYERS
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass

# With fewer outputs than this, rounding the data costs what the products save.
_FEWEST_OUTPUTS = 32
# Layers whose largest weight is outside this range stay as they are.
_HALF_WEIGHTS = 2.0**-10, 2.0**5
_LARGEST_HALF = 65504
_EXPONENT_BITS = 0x7F800000
# Of a result's largest value: what `verify` and `check` allow for the rounding.
_ERRORS = {"float16": 1e-2, "bfloat16": 4e-2}


def _mixed_axes(op: GraphOp, data: Value, weight: Value) -> Sequence[int]:
    """The axes of the data that must share a scale."""
    if op.DEFINITION is not conv:
        return [-1]
    pads = op.attrs["pads"]
    is_pointwise = {*weight.shape[2:], *op.attrs["strides"]} == {1}
    return [1] if is_pointwise and (isinstance(pads, str) or not any(pads)) else range(1, data.rank)


def _scaled_to_halves(data: Value, axes: Sequence[int], largest: float) -> tuple[Value, Value]:
    """The data in float16, and the power of two that takes it back, for each row, pixel or image.

    No `RUN` products with weights up to `largest` can overflow, and small data keeps its digits.
    """
    size = ew.abs_(data)
    peak = reductions.max_(ew.where(size < math.inf, size, 0), axes=axes, keepdims=True)
    power = bitcast(bitcast(peak, dtype="int32") & _EXPONENT_BITS, dtype="float32")
    room = math.floor(math.log2(_LARGEST_HALF / max(RUN * largest, 1))) - 1
    unit = ew.clip(power, 2.0**-100, 2.0**127) * 2.0**-room
    return (data * (1 / unit)).astype("float16"), unit


@dataclass
class LayerToHalves(graph.Pattern):
    """dense(x, w) -> half_dense(x in 16 bits, w in 16 bits), and so for conv and matmul."""

    precision: str
    matches = LAYERS

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), attrs, is_conv = inputs, op.attrs, op.DEFINITION is conv
        known = weight.constant
        floats = data.dtype == weight.dtype == dtype_of(op.results[0].type) == "float32"
        if not floats or known is None or not known.is_loaded or not (is_conv or weight.rank == 2):
            return None
        outputs, depth = weight.shape[::-1] if op.DEFINITION is matmul else weight.shape[:2]
        is_plain = attrs.get("groups", 1) == 1 and not attrs.get("pad_value")
        if not is_plain or outputs < _FEWEST_OUTPUTS or depth % RUN or not data.size:
            return None
        unit = None
        if self.precision == "float16":
            largest = float(np.max([np.abs(slab).max() for slab in known.slabs()]))
            if not _HALF_WEIGHTS[0] <= largest <= _HALF_WEIGHTS[1]:
                return None
            data, unit = _scaled_to_halves(data, _mixed_axes(op, data, weight), largest)
            weight = Value.holding(converted(known, "float16"))
        else:
            exact = narrowed_constant(known, allows_float16=False)
            data, weight = to_bfloat16(data), Value.holding(exact) if exact else to_bfloat16(weight)
        if is_conv:
            window = {name: attrs[name] for name in ("strides", "dilations", "pads")}
            sums = half_conv(data, weight, **window)
        else:
            sums = half_dense(
                data, transpose(weight, axes=[1, 0]) if op.DEFINITION is matmul else weight
            )
        return sums if unit is None else sums * unit


@dataclass(frozen=True)
class UseHalfFloats(GraphPass):
    """`precision` stands in for the one that the model declares."""

    name = "use-half-floats"
    precision: str | None = None

    def used(self, module: ModuleOp, target: Target) -> str | None:
        """The 16-bit type that layers will multiply in, if any."""
        precision = self.precision or signature.precision(module)
        return precision if halves.multiplies(target, precision) else None

    def error(self, module: ModuleOp, target: Target | None = None) -> float:
        """How far it may move a result, as a share of the result's largest value."""
        return _ERRORS.get(self.used(module, target or targets.of_module(module)) or "", 0)

    def run(self, module: ModuleOp) -> None:
        """The module keeps the choice, so that a saved graph opens with it."""
        if self.precision:
            declared, layers = signature.precision(module), (half_conv, half_dense)
            is_made = any(
                isinstance(op, GraphOp) and op.DEFINITION in layers for op in module.walk()
            )
            advice = f"For {self.precision}, compile the model that it was saved from."
            require(
                declared == self.precision or not is_made, f"its layers are {declared}. {advice}"
            )
            signature.set_precision(module, self.precision)
        super().run(module)

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        precision = self.used(module, target)
        return [LayerToHalves(precision), FoldConstantOp()] if precision else []
