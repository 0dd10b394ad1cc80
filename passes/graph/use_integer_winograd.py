"""use-integer-winograd: exact 3x3 integer convolutions in fewer products, where that gains."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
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
from ...runtime.sizes import hint
from ...schedules.analysis import cost
from ...schedules.analysis.integers import Form, forms
from ...targets import Target
from .codes import Codes, array_of, is_plain_3x3
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass

_SPARSE_PAIRS = 0.25


def _is_left_to_sparse(weight: NDArray[Any]) -> bool:
    """Whether so few pairs of channels have weights that `use-sparse` should do better."""
    pairs = (weight[:, :-1:2] != 0) | (weight[:, 1::2] != 0)
    return bool(np.count_nonzero(pairs) < _SPARSE_PAIRS * pairs.size)


def _largest_sum(data: Codes, weight: NDArray[Any]) -> int:
    """How far from 0 any output can be."""
    low, high = min(data.steps[0], 0), max(data.steps[1], 0)
    rows = weight.reshape(len(weight), -1)
    positive = np.maximum(rows, 0).sum(axis=1, dtype=float)
    negative = np.minimum(rows, 0).sum(axis=1, dtype=float)
    greatest, least = positive * high + negative * low, positive * low + negative * high
    return int(np.maximum(greatest, -least).max())


@dataclass
class ConvToIntegerWinograd(graph.Pattern):
    """conv(x, w) -> integer_winograd_conv(x, its weight), where no operand or sum can overflow."""

    target: Target
    forms: Sequence[Form]
    matches = (conv,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        (data, weight), attrs, result = inputs, op.attrs, op.results[0].type
        if not (is_plain_3x3(op) and attrs["pad_value"] == 0 and data.size and weight.size):
            return None
        if not {data.dtype, weight.dtype, dtype_of(result)} <= {*INTEGERS}:
            return None
        if (array := array_of(weight)) is None or _is_left_to_sparse(array):
            return None
        codes, shape = Codes.behind(data), tuple(map(hint, shape_of(result)))
        sizes = codes.magnitude, Codes.of(weight).magnitude, _largest_sum(codes, array)
        tiles = [1, *(tile for tile, scheme in SCHEMES.items() if scheme.is_exact(*sizes))]
        estimate = cost.Conv3x3(shape, hint(data.shape[1]), self.target)
        cycles = {tile: estimate.in_integers(tile, self.forms) for tile in tiles}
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
    spends_memory = True

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [ConvToIntegerWinograd(target, forms(target)), FoldConstantOp()]
