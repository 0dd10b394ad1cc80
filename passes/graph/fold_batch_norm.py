"""fold-batch-norm: a batch norm becomes a scale and a shift, and the scale moves into weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.graph import GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.normalisation import batch_norm
from ...targets import Target
from .codes import LAYERS, array_of, output_axes, with_constant
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass


def _along(array: NDArray[Any], axis: int, rank: int) -> NDArray[Any]:
    return array.reshape([array.size if a == axis % rank else 1 for a in range(rank)])


def _layer(value: Value) -> tuple[GraphOp, NDArray[Any] | None] | None:
    """A layer with constant float weights, and its bias, if nothing else reads either."""
    unbiased, bias = with_constant(value, ew.add)
    layer = graph.producer(unbiased, *LAYERS, sole=True)
    if layer is None or unbiased.shape != value.shape:
        return None
    weight = graph.operands(layer)[1]
    return (layer, bias) if weight.constant is not None and weight.dtype == value.dtype else None


class FoldBatchNormIntoLayer(graph.Pattern):
    """batch_norm(conv(x, w) + b) -> conv(x, w * scale) + ((b - mean) * scale + beta).

    With no such layer before it: batch_norm(x) -> (x - mean) * scale + beta.
    """

    matches = (batch_norm,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, *statistics = inputs
        arrays = [array for array in map(array_of, statistics) if array is not None]
        if len(arrays) < 4 or data.dtype not in ("float32", "float64"):
            return None
        axis, epsilon = op.attrs["axis"] % data.rank, op.attrs["epsilon"]
        are_finite = all(np.isfinite(array).all() for array in arrays)
        if not (are_finite and (arrays[3] + epsilon > 0).all()):
            return None
        # In NumPy, since a dozen small ops for each norm take far longer to make and fold.
        with np.errstate(all="ignore"):
            gamma, beta, mean, variance = (
                _along(array.astype(data.dtype), axis, data.rank) for array in arrays
            )
            scale = gamma / np.sqrt(variance + np.array(epsilon, data.dtype))
            layer, bias = _layer(data) or (None, None)
            if layer is None or output_axes(layer)[1] % data.rank != axis:
                return (data - graph.wrap(mean)) * graph.wrap(scale) + graph.wrap(beta)
            shift = (-mean if bias is None else bias - mean) * scale + beta
            x, weight = graph.operands(layer)
            factors, known = _along(scale, output_axes(layer)[0], weight.rank), array_of(weight)
            scaled = weight * factors if known is None else graph.wrap(known * factors)
        return graph.rebuild(layer, x, scaled) + graph.wrap(shift)


@dataclass(frozen=True)
class FoldBatchNorm(GraphPass):
    name = "fold-batch-norm"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [FoldBatchNormIntoLayer(), FoldConstantOp()]
