"""narrow-weights: store large weights in float16 where that changes none of them.

A float16 model computes in float32. Its weights would otherwise double in size, and a product of
few rows would take twice as long to read them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.graph import GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import dense, matmul
from ...dialects.graph.movement import gather, transpose
from ...dialects.graph.rewriting import is_hidden
from ...targets import Target
from .codes import LAYERS, array_of
from .graph_pass import GraphPass


@dataclass
class _Narrowing(graph.Pattern):
    target: Target

    def narrowed(self, weight: Value) -> Value | None:
        """An operand in float16, if it is a large float32 constant and loses nothing by that."""
        array = array_of(weight)
        if array is None or weight.dtype != "float32" or array.nbytes <= self.target.l2_bytes:
            return None
        with np.errstate(over="ignore"):
            # The first part turns most float32 weights away, before all are converted.
            if not all(np.array_equal(x.astype(np.float16), x) for x in np.array_split(array, 64)):
                return None
        return graph.wrap(array.astype(np.float16))


class NarrowLayerWeights(_Narrowing):
    """dense(x, w) -> dense(x, w as float16), and so for conv and matmul."""

    matches = LAYERS

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, weight = inputs
        if data.dtype != "float32" or (narrow := self.narrowed(weight)) is None:
            return None
        return graph.rebuild(op, data, narrow, out_dtype=op.attrs["out_dtype"] or data.dtype)


class NarrowLeftWeights(_Narrowing):
    """matmul(w, x) -> transpose(dense(transpose(x), w as float16)), and so for dense(w, x)."""

    matches = (matmul, dense)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        weight, data = inputs
        if weight.rank != 2 or data.dtype != "float32" or data.constant is not None:
            return None
        # A user's schedule for `dense` was not written for the one that this would make.
        if is_hidden(dense) or (narrow := self.narrowed(weight)) is None:
            return None
        axes = [*range(data.rank - 2), data.rank - 1, data.rank - 2]
        rows = transpose(data, axes=axes) if op.DEFINITION is matmul else data
        product = dense(rows, narrow, out_dtype=op.attrs["out_dtype"] or data.dtype)
        return transpose(product, axes=axes)


class NarrowTables(_Narrowing):
    """gather(table, i) -> cast(gather(table as float16, i), float32)."""

    matches = (gather,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        table, indices = inputs
        narrow = self.narrowed(table)
        return None if narrow is None else graph.rebuild(op, narrow, indices).astype(table.dtype)


class NarrowTerms(_Narrowing):
    """add(x, w) -> add(x, cast(w as float16, float32)), if each element of w is read once."""

    matches = (ew.add, ew.subtract, ew.multiply, ew.divide)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        size = Value.of(op.results[0]).size
        for position, term in enumerate(inputs):
            if term.size == size and (narrow := self.narrowed(term)) is not None:
                widened = narrow.astype(term.dtype)
                return graph.rebuild(op, *inputs[:position], widened, *inputs[position + 1 :])
        return None


@dataclass(frozen=True)
class NarrowWeights(GraphPass):
    name = "narrow-weights"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        if not target.converts_half_floats:
            return []
        kinds = NarrowLayerWeights, NarrowLeftWeights, NarrowTables, NarrowTerms
        return [kind(target) for kind in kinds]
