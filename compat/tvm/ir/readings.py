"""Which Relay call a node of Stepwell's graph is, for imported models and the builder's values."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....dialects.graph import Definition, Value
from ....dialects.graph.value import FlowNode, post_order
from ....frontends.builder import as_source
from ....frontends.builder.calls import Operand, op
from .op import Op


@dataclass(frozen=True)
class Reading:
    """A call of `op`. A variadic one takes its operands as one tuple.

    If the call gives a tuple, that is `results`, and the value is the one at `position`.
    """

    op: Op
    operands: Sequence[Value]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    is_variadic: bool = False
    results: Sequence[Value] | None = None
    position: int = 0


def read(value: Value) -> Reading:
    node = value.node
    assert node is not None
    if isinstance(node, FlowNode) or node.after:
        source = as_source(value)
        names = [each.name for each in source.inputs]

        def replay(inputs: Sequence[Operand]) -> Value:
            return source.convert(dict(zip(names, inputs, strict=True)), source.output_names)[0]

        inputs = sorted((v for v in post_order([value]) if v.name), key=lambda v: v.serial)
        return Reading(Op("stepwell.flow", op(replay)), inputs, is_variadic=True)
    results = node.definition.results(*node.operands, **node.attributes)
    several = None if len(results) == 1 else results
    return Reading(
        _own(node.definition), node.operands, node.attributes, True, several, value.position
    )


@functools.cache
def _own(definition: Definition) -> Op:
    def apply(operands: Sequence[Operand], **attributes: Any) -> Any:
        results = definition.results(*operands, **attributes)
        return results[0] if len(results) == 1 else results

    first, _ = inspect.signature(apply).parameters.values()
    others = [
        inspect.Parameter(n, first.KEYWORD_ONLY, default=d) for n, d in definition.defaults.items()
    ]
    vars(apply)["__signature__"] = inspect.Signature([first, *others])
    return Op(f"stepwell.{definition.name}", op(apply))
