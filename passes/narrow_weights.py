"""narrow-weights: store large weights in float16 where that changes none of them.

A float16 model computes in float32. Its weights would otherwise double in size, and a product of
few rows would take twice as long to read them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import graph
from ..dialects.graph import GraphOp, Value
from ..schedules.strategy import is_claimed
from ..targets import Target
from .codes import LAYERS, array_of
from .graph_pass import GraphPass


@dataclass
class NarrowExactWeights(graph.Pattern):
    """dense(x, w) -> dense(x, w as float16), and so for conv and matmul."""

    target: Target
    matches = LAYERS

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, weight = inputs
        array = array_of(weight)
        if array is None or not data.dtype == weight.dtype == "float32":
            return None
        if array.nbytes <= self.target.l2_bytes or is_claimed(op.DEFINITION.name, self.target):
            return None
        with np.errstate(over="ignore"):
            # The first row turns most float32 weights away, before all are converted.
            if not all(np.array_equal(x.astype(np.float16), x) for x in (array[0], array)):
                return None
        out_dtype = op.attrs["out_dtype"] or data.dtype
        return graph.rebuild(op, data, graph.wrap(array.astype(np.float16)), out_dtype=out_dtype)


@dataclass(frozen=True)
class NarrowWeights(GraphPass):
    name = "narrow-weights"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [NarrowExactWeights(target)] if target.converts_half_floats else []
