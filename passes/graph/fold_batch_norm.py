"""fold-batch-norm: a batch norm becomes a scale and a shift, and the scale moves into weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.graph import GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import conv, dense, matmul
from ...dialects.graph.movement import reshape
from ...dialects.graph.normalisation import batch_norm
from ...targets import Target
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass

# For each op, the axis of its result and of its weight that holds the output channels.
_CHANNEL_AXES = {conv: (1, 0), dense: (-1, 0), matmul: (-1, -1)}


def _along(value: Value, axis: int, rank: int) -> Value:
    return reshape(value, shape=[value.size if a == axis % rank else 1 for a in range(rank)])


def _layer(value: Value) -> tuple[GraphOp, Value | None] | None:
    """A layer with constant float weights, and its bias, if nothing else reads either."""
    bias = None
    if (add := graph.producer(value, ew.add, sole=True)) is not None:
        value, bias = sorted(graph.operands(add), key=lambda operand: operand.constant is not None)
        if bias.constant is None or value.ssa is None or value.ssa.type != add.results[0].type:
            return None
    layer = graph.producer(value, *_CHANNEL_AXES, sole=True)
    if layer is None or (weight := graph.operands(layer)[1]).constant is None:
        return None
    return (layer, bias) if weight.dtype == value.dtype in ("float32", "float64") else None


class FoldBatchNormIntoLayer(graph.Pattern):
    """batch_norm(conv(x, w) + b) -> conv(x, w * scale) + ((b - mean) * scale + beta).

    With no such layer before it: batch_norm(x) -> (x - mean) * scale + beta.
    """

    matches = (batch_norm,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, *statistics = inputs
        arrays = [value.constant.array for value in statistics if value.constant is not None]
        if len(arrays) < 4 or data.dtype not in ("float32", "float64"):
            return None
        axis, epsilon = op.attrs["axis"] % data.rank, op.attrs["epsilon"]
        if not (
            all(np.isfinite(array).all() for array in arrays) and (arrays[3] + epsilon > 0).all()
        ):
            return None
        gamma, beta, mean, variance = (
            _along(v.astype(data.dtype), axis, data.rank) for v in statistics
        )
        scale = gamma / ew.sqrt(variance + epsilon)
        found = _layer(data)
        if found is None or _CHANNEL_AXES[found[0].DEFINITION][0] % data.rank != axis:
            return (data - mean) * scale + beta
        layer, bias = found
        x, weight = graph.operands(layer)
        weight *= _along(scale, _CHANNEL_AXES[layer.DEFINITION][1], weight.rank)
        return graph.rebuild(layer, x, weight) + (
            (-mean if bias is None else bias - mean) * scale + beta
        )


@dataclass(frozen=True)
class FoldBatchNorm(GraphPass):
    name = "fold-batch-norm"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [FoldBatchNormIntoLayer(), FoldConstantOp()]
