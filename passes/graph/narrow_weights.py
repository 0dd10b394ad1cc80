"""narrow-weights: store weights in 16 bits, as bfloat16 or float16, where that changes no value.

A product of few rows takes as long as reading its weights does. Each narrow constant is followed by
the op that widens it, which `fuse-stages` puts inside its readers' loops.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ...dialects import graph
from ...dialects.element import itemsize
from ...dialects.graph import GraphOp, Value
from ...dialects.graph import elementwise as ew
from ...dialects.graph.contractions import conv, dense, matmul
from ...dialects.graph.movement import gather, transpose
from ...dialects.graph.numeric import from_bfloat16
from ...dialects.graph.packed import packed_dense, rounded_dense
from ...dialects.graph.rewriting import is_hidden
from ...dialects.graph.sum_tables import table_dense
from ...dialects.short_floats import BFLOAT16_BITS, narrowed_constant, scaled_halves
from ...runtime.sizes import hint
from ...targets import Target
from .codes import LAYERS
from .graph_pass import GraphPass

# Times this, a bfloat16 weight from 2e-9 to 16 is a float16.
_FACTOR = 4096


def _bytes(constant: Value) -> int:
    return hint(constant.size) * itemsize(constant.dtype)


def _widened(narrow: Value) -> Value:
    return narrow.astype("float32") if narrow.dtype == "float16" else from_bfloat16(narrow)


@dataclass
class _Narrowing(graph.Pattern):
    target: Target

    def narrowed(self, weight: Value) -> Value | None:
        """An operand in 16 bits, if it is a large float32 constant and loses nothing by that."""
        known = weight.constant
        if known is None or not known.is_loaded or weight.dtype != "float32":
            return None
        if _bytes(weight) <= self.target.l1_bytes:
            return None
        narrow = narrowed_constant(known, allows_float16=self.target.converts_half_floats)
        return None if narrow is None else Value.holding(narrow)

    def scaled(self, weight: Value, narrow: Value) -> Value | None:
        """bfloat16 weights times `_FACTOR`, as float16, if they fit and that is quicker.

        AVX2 widens float16 in one instruction and bfloat16 in two, and few rows of a tile share it.
        """
        is_quicker = self.target.has("f16c") and self.target.vector_registers <= 16
        if narrow.dtype != BFLOAT16_BITS or weight.constant is None or not is_quicker:
            return None
        halves = scaled_halves(weight.constant, _FACTOR)
        return None if halves is None else Value.holding(halves)


class NarrowLayerWeights(_Narrowing):
    """dense(x, w) -> dense(x, widen(w in 16 bits)), and so for conv and matmul."""

    matches = LAYERS

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, weight = inputs
        # A convolution reads its weights for every pixel, so those that fit in L2 come from there.
        if op.DEFINITION is conv and _bytes(weight) <= self.target.l2_bytes:
            return None
        if data.dtype != "float32" or (narrow := self.narrowed(weight)) is None:
            return None
        if op.DEFINITION is not conv and (scaled := self.scaled(weight, narrow)) is not None:
            return graph.rebuild(op, data * (1 / _FACTOR), _widened(scaled))
        return graph.rebuild(op, data, _widened(narrow))


class NarrowLeftWeights(_Narrowing):
    """matmul(w, x) -> transpose(dense(transpose(x), widen(w))), and so for dense(w, x)."""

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
        product = graph.rebuild(op, rows, _widened(narrow), as_op=dense)
        return transpose(product, axes=axes)


class NarrowTables(_Narrowing):
    """gather(table, i) -> widen(gather(table in 16 bits, i))."""

    matches = (gather,)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        table, indices = inputs
        if (narrow := self.narrowed(table)) is None:
            return None
        # The last layer may have the same weights, which are then stored once.
        if (scaled := self.scaled(table, narrow)) is not None:
            return _widened(graph.rebuild(op, scaled, indices)) * (1 / _FACTOR)
        return _widened(graph.rebuild(op, narrow, indices))


class NarrowScales(_Narrowing):
    """packed_dense(x, codes, scales) -> packed_dense(x, codes, widen(scales)), and its kin."""

    matches = (packed_dense, rounded_dense, table_dense)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        position = 2 if op.DEFINITION is packed_dense else 4
        if (narrow := self.narrowed(inputs[position])) is None:
            return None
        return graph.rebuild(op, *inputs[:position], _widened(narrow), *inputs[position + 1 :])


class NarrowTerms(_Narrowing):
    """add(x, w) -> add(x, widen(w in 16 bits)), if each element of w is read once."""

    matches = (ew.add, ew.subtract, ew.multiply, ew.divide)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        size = Value.of(op.results[0]).size
        for position, term in enumerate(inputs):
            if term.size == size and (narrow := self.narrowed(term)) is not None:
                widened = _widened(narrow)
                return graph.rebuild(op, *inputs[:position], widened, *inputs[position + 1 :])
        return None


@dataclass(frozen=True)
class NarrowWeights(GraphPass):
    name = "narrow-weights"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        constants = (op.result for op in module.walk() if isinstance(op, graph.ConstantOp))
        # Weights that cannot all stay in L2 come from further away on every run, however small.
        are_cached = sum(_bytes(Value.of(each)) for each in constants) <= target.l2_bytes
        kinds = NarrowLayerWeights, NarrowLeftWeights, NarrowTables, NarrowScales, NarrowTerms
        return [] if are_cached else [kind(target) for kind in kinds]
