"""pack-weights: a constant that is quantised by blocks stays in its codes, packed into bytes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.element import FLOATS
from ...dialects.graph import GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import dense, matmul
from ...dialects.graph.movement import gather, transpose
from ...dialects.graph.packed_matrix import PackedMatrix
from ...dialects.graph.quantisation import dequantise_blocks
from ...targets import Target
from .codes import array_of
from .fold_constants import FoldConstantOp
from .graph_pass import GraphPass


@dataclass
class UsePackedMatrix(graph.Pattern):
    """matmul(x, dequantise_blocks(w)) -> packed_dense(x, w as bytes), and so for dense and gather.

    The blocks must run along the sum, or along the rows that are gathered.
    """

    matches = (matmul, dense, gather)
    made: dict[GraphOp, PackedMatrix] = field(default_factory=dict)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        if op.DEFINITION is gather:
            table, indices = inputs
            matrix = self.matrix(table, 1 - op.attrs["axis"] % 2) if table.rank == 2 else None
            if matrix is None:
                return None
            rows, last = matrix.rows(indices).astype(table.dtype), indices.rank
            return transpose(rows, axes=[last, *range(last)]) if op.attrs["axis"] % 2 else rows
        data, weight = inputs
        if weight.rank != 2 or data.dtype not in FLOATS or op.attrs["out_dtype"]:
            return None
        matrix = self.matrix(weight, int(op.DEFINITION is dense))
        return None if matrix is None else matrix.dense(data)

    def matrix(self, value: Value, along: int) -> PackedMatrix | None:
        if (op := graph.producer(value, transpose)) is not None:
            return self.matrix(graph.operands(op)[0], op.attrs["axes"][along] % 2)
        if (op := graph.producer(value, ew.cast)) is not None:
            (narrow,) = graph.operands(op)
            is_exact = narrow.dtype in FLOATS and np.can_cast(narrow.dtype, value.dtype)
            return self.matrix(narrow, along) if is_exact else None
        op = graph.producer(value, dequantise_blocks)
        if op is None or op.attrs["axis"] % 2 != along:
            return None
        codes, scales, zeros = map(array_of, graph.operands(op))
        if codes is None or scales is None or zeros is None or codes.itemsize > 1 or not codes.size:
            return None
        if op not in self.made:
            if along == 0:
                codes, scales, zeros = codes.T, scales.T, zeros.T
            block = min(op.attrs["block"], codes.shape[1])
            self.made[op] = PackedMatrix.of(codes, graph.wrap(scales), zeros, block)
        return self.made[op]


class FoldOperands(FoldConstantOp):
    """As `fold-constants`, short of the real numbers."""

    def rewrite(self, op: GraphOp, *inputs: Value) -> Sequence[Value] | None:
        return None if op.DEFINITION is dequantise_blocks else super().rewrite(op, *inputs)


@dataclass(frozen=True)
class PackWeights(GraphPass):
    name = "pack-weights"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        is_needed = any(isinstance(op, dequantise_blocks.op) for op in module.walk())
        return [FoldOperands(), UsePackedMatrix()] if is_needed else []
