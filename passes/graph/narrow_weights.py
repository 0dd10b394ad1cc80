"""narrow-weights: store weights in 16 bits, as bfloat16 or float16, where that changes no value.

A product of few rows takes as long as reading its weights does. Each narrow constant is followed by
the op that widens it, which `fuse-stages` puts inside its readers' loops. Bytes of half the
range are marked in the same way, for the one instruction that needs to know.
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
from ...dialects.graph.quantisation import HALF_RANGE, half_range
from ...dialects.graph.rewriting import is_hidden
from ...dialects.graph.sum_tables import table_dense
from ...dialects.short_floats import BFLOAT16_BITS, narrowed_constant, scaled_halves
from ...runtime.sizes import hint
from ...schedules.analysis.integers import forms
from ...targets import Target
from .codes import LAYERS, Codes
from .graph_pass import GraphPass

# Times the last, any bfloat16 from 2e-9 to 16 is a float16.
_FACTORS = 1, 4096


def _bytes(constant: Value) -> int:
    return hint(constant.size) * itemsize(constant.dtype)


def _widened(narrow: Value) -> Value:
    return narrow.astype("float32") if narrow.dtype == "float16" else from_bfloat16(narrow)


def _over(value: Value, factor: int) -> Value:
    return value if factor == 1 else value * (1 / factor)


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

    def scaled(self, weight: Value) -> tuple[Value, int] | None:
        """As `narrowed`, but perhaps times a factor, which makes float16 of bfloat16.

        AVX2 widens the one in one instruction and the other in two, which few rows of a tile share.
        """
        if (narrow := self.narrowed(weight)) is None:
            return None
        is_slow = self.target.has("f16c") and self.target.vector_registers <= 16
        if is_slow and narrow.dtype == BFLOAT16_BITS and weight.constant is not None:
            for factor in _FACTORS:
                if (halves := scaled_halves(weight.constant, factor)) is not None:
                    return Value.holding(halves), factor
        return narrow, 1


class NarrowLayerWeights(_Narrowing):
    """dense(x, w) -> dense(x, widen(w in 16 bits)), and so for conv and matmul."""

    matches = LAYERS

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, weight = inputs
        # A convolution reads its weights for every pixel, so those that fit in L2 come from there.
        if op.DEFINITION is conv and _bytes(weight) <= self.target.l2_bytes:
            return None
        if data.dtype != "float32" or (found := self.scaled(weight)) is None:
            return None
        narrow, factor = found
        return graph.rebuild(op, _over(data, factor), _widened(narrow))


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
        # It takes the form of the last layer's weights, which may be the same, to be stored once.
        if (found := self.scaled(table)) is None:
            return None
        narrow, factor = found
        return _over(_widened(graph.rebuild(op, narrow, indices)), factor)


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


class NoteHalfRange(graph.Pattern):
    """dense(bytes, w) -> dense(bytes, half_range(w)), where w has at most 7 bits."""

    matches = LAYERS

    def rewrite(self, op: GraphOp, *inputs: Value) -> Value | None:
        data, weight = inputs
        if (data.dtype, weight.dtype) != ("uint8", "int8") or weight.constant is None:
            return None
        is_small = Codes.of(weight).magnitude <= HALF_RANGE
        return graph.rebuild(op, data, half_range(weight)) if is_small else None


@dataclass(frozen=True)
class NarrowWeights(GraphPass):
    name = "narrow-weights"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        constants = (op.result for op in module.walk() if isinstance(op, graph.ConstantOp))
        # Weights that cannot all stay in L2 come from further away on every run, however small.
        are_cached = sum(_bytes(Value.of(each)) for each in constants) <= target.l2_bytes
        kinds = NarrowLayerWeights, NarrowLeftWeights, NarrowTables, NarrowScales, NarrowTerms
        patterns: list[graph.Pattern] = [] if are_cached else [kind(target) for kind in kinds]
        takes_half_range = forms(target, is_half_range=True)[0] != forms(target)[0]
        return [*patterns, NoteHalfRange()] if takes_half_range else patterns
