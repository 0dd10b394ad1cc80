"""fold-constants: run at compile time whatever depends on constants alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from .. import evaluator
from ..dialects import graph
from ..dialects.element import shape_of
from ..dialects.graph import GraphOp, Value
from ..schedules.strategy import is_claimed
from ..targets import Target
from .graph_pass import GraphPass

# A result may be this many times its operands (Winograd's weights are 4), or this many elements.
_GROWTH = 8
_SMALL = 1 << 16


@dataclass
class FoldConstantOp(graph.Pattern):
    """op(constants) -> constant, by the op's own te body. A broadcast to a great size stays."""

    target: Target

    def rewrite(self, op: GraphOp, *inputs: Value) -> Sequence[Value] | None:
        arrays = [
            value.constant.array
            for value in inputs
            if value.constant is not None and value.constant.is_loaded
        ]
        if len(arrays) < len(inputs) or is_claimed(op.DEFINITION.name, self.target):
            return None
        size = sum(math.prod(shape_of(type_)) for type_ in op.result_types)
        if size > max(_GROWTH * sum(value.size for value in inputs), _SMALL):
            return None
        return [graph.wrap(array) for array in evaluator.apply(op.DEFINITION, arrays, op.attrs)]


@dataclass(frozen=True)
class FoldConstants(GraphPass):
    name = "fold-constants"

    def patterns(self, module: ModuleOp, target: Target) -> Sequence[graph.Pattern]:
        return [FoldConstantOp(target)]
