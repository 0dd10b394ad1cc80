"""find-convolutions: a product with an image's windows is the convolution that it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.graph import GraphOp, Value
from ...dialects.graph.contractions import conv, matmul
from ...dialects.graph.movement import reshape, transpose
from ...dialects.graph.patches import patches
from ...runtime.extents import is_open
from ...targets import Target
from .codes import array_of
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass
from .simplify import Simplify


class PatchesToConv(graph.Pattern):
    """matmul(patches(x), w) -> conv(x, w), between transposes.

    It is depthwise if each output has weights for its own channel alone.
    """

    matches = (matmul,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        columns, weight = inputs
        inner = graph.producer(columns, patches)
        if inner is None or weight.rank != 2 or is_open(*weight.shape) or not weight.size:
            return None
        (data,), window = graph.operands(inner), dict(inner.attrs)
        kernel, last = window.pop("kernel"), data.rank - 1
        if is_open(data.shape[last]):
            return None
        groups, depth = 1, int(data.shape[last])
        if (diagonal := _diagonal(weight, depth)) is not None:
            weight, groups, depth = diagonal, depth, 1
        filters = reshape(weight, shape=[*kernel, depth, weight.shape[1]])
        result = conv(
            transpose(data, axes=[0, last, *range(1, last)]),
            transpose(filters, axes=[last, last - 1, *range(last - 1)]),
            groups=groups,
            out_dtype=op.attrs["out_dtype"],
            **window,
        )
        return transpose(result, axes=[0, *range(2, data.rank), 1])


def _diagonal(weight: Value, channels: int) -> Value | None:
    """(taps * channels, channels) as (taps, channels), if the rest is zeros."""
    if (array := array_of(weight)) is None or array.shape[1] != channels:
        return None
    own = np.diagonal(array.reshape(-1, channels, channels), axis1=1, axis2=2)
    return graph.const(own) if np.count_nonzero(own) == np.count_nonzero(array) else None


@dataclass(frozen=True)
class FindConvolutions(GraphPass):
    name = "find-convolutions"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [PatchesToConv(), FoldConstantOp()]

    def rewrite(self, module: ModuleOp) -> None:
        if any(isinstance(each, patches.op) for each in module.walk()):
            super().rewrite(module)
            Simplify().rewrite(module)
