"""use-bit-serial: layers whose operands have few bits run on bit planes, where that should gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ....dialects import graph
from ....dialects.element import FLOATS, INTEGERS, dtype_of, shape_of
from ....dialects.graph import GraphOp, Value
from ....dialects.graph.bit_serial import bitserial_conv2d, bitserial_dense
from ....dialects.graph.contractions import conv, dense, matmul
from ....dialects.graph.movement import reshape
from ....dialects.graph.value import symbols_in
from ....runtime.extents import Size, is_open, product
from ....schedules.analysis.integers import Form, forms
from ....targets import Target
from ..fold_constants import FoldConstantOp
from ..graph_pass import GraphPass
from . import estimates
from .codes import codes_of
from .grids import Grid, Quantised, on_grid
from .layer import Layer
from .ranges import Ranges, constant_array

# With more pairs of an activation's and a weight's bits, 8-bit products win on every target.
_MOST_PAIRS = 32
# Sums are scaled in float32, which is not precise enough for a wider float.
_RESULTS = (*INTEGERS, "float16", "float32")


def _window(op: GraphOp) -> dict[str, Any]:
    return {name: op.attrs[name] for name in ("strides", "dilations", "pads") if name in op.attrs}


def _shaped(value: Value, shape: Sequence[Size]) -> Value:
    return value if value.shape == tuple(shape) else reshape(value, shape=shape)


def _as_rows(value: Value) -> Value:
    return _shaped(value, [product(value.shape[:-1]), value.shape[-1]])


@dataclass
class BitSerialOpToPlanes(graph.Pattern):
    """bitserial_conv2d(x, w) -> bit_plane_conv(pack_codes(x), pack_codes(w)), and so for dense."""

    target: Target
    matches = (bitserial_conv2d, bitserial_dense)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), attrs, result = inputs, op.attrs, op.results[0].type
        if not (data.size and weight.size) or is_open(*weight.shape):
            return None
        is_dense = op.DEFINITION is bitserial_dense
        top = 2 ** attrs["data_bits" if is_dense else "activation_bits"] - 1
        top_weight = 2 ** attrs["weight_bits"] - 1
        layer = Layer(
            (_as_rows(data) if is_dense else data).astype("uint8") & top,
            Grid(0, 1, top),
            weight.astype("uint8") & top_weight,
            Grid(-top_weight, 2, top_weight) if attrs["unipolar"] else Grid(0, 1, top_weight),
            _window(op),
        )
        sums = layer.on_bit_planes(estimates.best_packing(layer, self.target)[1])
        return _shaped(sums, shape_of(result)).astype(dtype_of(result))


@dataclass
class LowBitLayerToPlanes(graph.Pattern):
    """conv(x, w) -> bit_plane_conv(the codes of x, the codes of w) * scales, and so for matmul.

    It goes by the values that `x` can take and that the constant `w` has, whatever made them.
    A float layer that has too many bits for that becomes an 8-bit one, if that gains.
    """

    target: Target
    fastest_form: Form
    ranges: Ranges
    matches = (conv, dense, matmul)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), kind, result = inputs, op.DEFINITION, op.results[0].type
        if op.attrs.get("groups", 1) != 1 or op.attrs.get("pad_value", 0) != 0:
            return None
        if symbols_in(op.attrs):
            return None
        if (
            not (data.size and weight.size)
            or dtype_of(result) not in _RESULTS
            or data.constant is not None
        ):
            return None
        levels = self.ranges.levels(data)
        if levels is None or (kind is matmul and weight.rank != 2):
            return None
        activations, array = on_grid(levels[None]), constant_array(weight)
        if activations is None or array is None:
            return None
        array, is_float = array.T if kind is matmul else array, data.dtype in FLOATS

        def layer_of(codes: Value, weights: Quantised) -> Layer:
            rows, packed = codes if kind is conv else _as_rows(codes), graph.wrap(weights.codes)
            return Layer(rows, activations.grid, packed, weights.grid, _window(op))

        # The weights of one output are a quick way to rule out a layer that is 8-bit already.
        first = on_grid(array[:1])
        if first is None or (
            not is_float and first.grid.bits * activations.grid.bits > _MOST_PAIRS
        ):
            return None
        if (weights := on_grid(array)) is None:
            return None
        layer = layer_of(codes_of(data, levels, activations), weights)
        if (sums := self._fastest(layer, is_float)) is None:
            return None
        if is_float:
            sums, scales = sums.astype("float32"), weights.scales * activations.scales
            if np.any(scales != 1):
                sums *= graph.const(scales.reshape(-1, *[1] * (sums.rank - 2)))
        return _shaped(sums, shape_of(result)).astype(dtype_of(result))

    def _fastest(self, layer: Layer, is_float: bool) -> Value | None:
        """The layer's sums, or None if it is best as it is."""
        target, planar = self.target, layer.unflattened()
        cycles, packing = estimates.best_packing(planar, target)
        in_bytes = estimates.multiplying(layer, self.fastest_form, target)
        in_floats = estimates.multiplying(layer, None, target)
        if target.is_microcontroller:  # Half the bytes are worth twice the time.
            cycles *= layer.weights.bits / 8
        if cycles < (min(in_bytes, in_floats) if is_float else in_bytes):
            return planar.on_bit_planes(packing)
        return layer.in_bytes() if is_float and in_bytes < in_floats else None


@dataclass(frozen=True)
class UseBitSerial(GraphPass):
    name = "use-bit-serial"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [
            BitSerialOpToPlanes(target),
            LowBitLayerToPlanes(target, forms(target)[0], Ranges()),
            FoldConstantOp(),
        ]
