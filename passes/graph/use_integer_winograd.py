"""use-integer-winograd: exact 3x3 integer convolutions in fewer products, where that gains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.element import INTEGERS, dtype_of, shape_of
from ...dialects.graph import GraphOp, Value
from ...dialects.graph.contractions import conv
from ...dialects.graph.integer_winograd import (
    SCHEMES,
    integer_winograd_conv,
    integer_winograd_sums,
    integer_winograd_weight,
)
from ...dialects.graph.quantisation import centre
from ...runtime.rounding import ceil_div
from ...schedules.analysis import cost
from ...schedules.integers import forms, int8_cycles
from ...schedules.strategy import is_claimed
from ...targets import Target
from .codes import Codes, array_of
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass

# Cycles to transform one tile of one vector of channels, in and out, by the size of the tile.
_TRANSFORM_CYCLES = {2: (45, 35), 4: (190, 140)}


def _cycles(result: Sequence[int], channels: int, tile: int, target: Target) -> float:
    """Tile 1 is the direct convolution, on bytes. Winograd's operands take two."""
    batch, outputs, *pixels = result
    if tile == 1:
        weights = 9 * channels * outputs
        products = batch * math.prod(pixels) * weights * int8_cycles(target)
        return cost.overlapped(products, weights / cost.MEMORY_BANDWIDTH)
    form = next(form for form in forms(target) if form.data == form.weight == "int16")
    tiles, positions = (
        batch * math.prod(ceil_div(extent, tile) for extent in pixels),
        (tile + 2) ** 2,
    )
    # A short sum spends part of its time on storing the accumulators.
    products = tiles * positions * (channels + 4 * form.depth) * outputs * form.cycles
    total = cost.overlapped(products, positions * channels * outputs * 2 / cost.MEMORY_BANDWIDTH)
    vectors = (ceil_div(count, target.vector_bytes) for count in (2 * channels, 4 * outputs))
    return total + tiles * sum(map(math.prod, zip(vectors, _TRANSFORM_CYCLES[tile], strict=True)))


@dataclass
class ConvToIntegerWinograd(graph.Pattern):
    """conv(x, w) -> integer_winograd_conv(x, its weight), where no operand or sum can overflow."""

    target: Target
    matches = (conv,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), attrs, result = inputs, op.attrs, op.results[0].type
        plain = {*attrs["strides"], *attrs["dilations"], attrs["groups"]} == {1}
        if not (plain and weight.shape[2:] == (3, 3) and attrs["pad_value"] == 0):
            return None
        if not data.size or not weight.size:
            return None
        if not {data.dtype, weight.dtype, dtype_of(result)} <= {*INTEGERS}:
            return None
        if (array := array_of(weight)) is None or is_claimed(conv.name, self.target):
            return None
        codes, shape = Codes.behind(data), shape_of(result)
        low, high = min(codes.steps[0], 0), max(codes.steps[1], 0)
        rows = array.reshape(len(array), -1)
        up, down = (side(rows, 0).sum(axis=1, dtype=float) for side in (np.maximum, np.minimum))
        reach = int(np.maximum(up * high + down * low, -(up * low + down * high)).max(initial=0))
        sizes = codes.magnitude, Codes.of(weight).magnitude, reach
        tiles = [1, *(tile for tile, scheme in SCHEMES.items() if scheme.is_exact(*sizes))]
        cycles = {tile: _cycles(shape, data.shape[1], tile, self.target) for tile in tiles}
        tile = min(cycles, key=cycles.__getitem__)
        if cycles[tile] >= 0.7 * cycles[1]:
            return None
        scaled = integer_winograd_conv(
            centre(codes.value, codes.zero, dtype="int16"),
            integer_winograd_weight(weight, tile=tile),
            pads=attrs["pads"],
        )
        return integer_winograd_sums(scaled, tile=tile).astype(dtype_of(result))


@dataclass(frozen=True)
class UseIntegerWinograd(GraphPass):
    name = "use-integer-winograd"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [ConvToIntegerWinograd(target), FoldConstantOp(target)]
