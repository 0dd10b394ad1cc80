"""fold-constants: run at compile time whatever depends on constants alone."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter

from ... import evaluator
from ...dialects import graph
from ...dialects.element import shape_of
from ...dialects.graph import GraphOp, Value
from ...dialects.graph.value import symbols_in
from ...dialects.te.stage import Tensor, stages_of
from ...runtime.extents import product
from ...schedules.analysis import access
from ...targets import Target
from .graph_pass import GraphPass

# A result may be this many times its operands (Winograd's weights are 4), or this many elements.
_GROWTH = 8
_SMALL = 1 << 16
# All folds together may add `_GROWTH` times the model's own constants, and this many elements.
_SPARE = 1 << 23
# A fold may take this many operations for each element that it reads or gives, or this many.
_WORK = 2048
_LITTLE_WORK = 1 << 24
# The elements that each graph may still gain, over all the passes that fold.
_room: dict[weakref.ref[Block], int] = {}


class FoldConstantOp(graph.Pattern):
    """op(constants) -> constant, by the op's own te body.

    What would take far more memory or time than the model's size accounts for is left to the run.
    """

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        # Most passes offer it every op, so it looks at the operands before they become values.
        if all(isinstance(operand.owner, graph.ConstantOp) for operand in op.operands):
            super().match_and_rewrite(op, rewriter)

    def rewrite(self, op: GraphOp, *inputs: Value) -> Sequence[Value] | None:
        constants = [x.constant for x in inputs if x.constant and x.constant.is_loaded]
        if len(constants) < len(inputs) or symbols_in(op.attrs):
            return None
        size = int(sum(product(shape_of(type_)) for type_ in op.result_types))
        given, block = sum(math.prod(constant.shape) for constant in constants), op.parent
        assert block is not None
        key = weakref.ref(block, _room.pop)  # No Python runs as it dies: see `Interned`.
        if key not in _room:
            own = (o.value.data.shape for o in block.ops if isinstance(o, graph.ConstantOp))
            _room[key] = _GROWTH * sum(map(math.prod, own)) + _SPARE
        freed = (o for o in set(op.operands) if all(use.operation is op for use in o.uses))
        gain = size - int(sum(product(shape_of(operand.type)) for operand in freed))
        if size > max(_GROWTH * given, _SMALL) or gain > _room[key]:
            return None
        operands = [Tensor(value.shape, value.dtype) for value in inputs]
        results = op.DEFINITION.expand(operands, op.attrs)
        work = sum(
            int(product(s.shape)) * access.operation_count(s.roots) for s in stages_of(results)
        )
        if work > max(_WORK * (given + size), _LITTLE_WORK):
            return None
        _room[key] -= gain
        folded = evaluator.fold(results, dict(zip(operands, constants, strict=True)))
        return [Value.holding(constant) for constant in folded]


@dataclass(frozen=True)
class FoldConstants(GraphPass):
    name = "fold-constants"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [FoldConstantOp()]
