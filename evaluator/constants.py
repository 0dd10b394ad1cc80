"""Constants from constants. One that only moves or widens another's elements shares its memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..dialects.array import Constant
from ..dialects.short_floats import Converted, converted, widened_load
from ..dialects.te.expression import Load, load
from ..dialects.te.stage import Stage, Tensor, stages_of
from .programs import evaluate


def fold(tensors: Sequence[Tensor], known: Mapping[Tensor, Constant]) -> list[Constant]:
    """As `evaluate`, where all that the tensors depend on is `known`."""
    stages = stages_of(tensors)
    is_simple = len(stages) == 1 and stages[0].is_pure and [*stages[0].results] == [*tensors]
    if is_simple and len(tensors) == 1 and (shared := _shared(stages[0], known)) is not None:
        return [shared]
    arrays = {tensor: constant.array for tensor, constant in known.items()}
    return [Constant(array) for array in evaluate(tensors, arrays)]


def _shared(stage: Stage, known: Mapping[Tensor, Constant]) -> Constant | None:
    if len(stage.loads) != 1:
        return None
    (body,), (node,) = stage.bodies, stage.loads
    source = known[node.tensor]
    if node.fill is not None or not (node is body or node is widened_load(body)):
        return None
    if node is not body:
        return converted(_moved(stage, node, source), body.dtype)
    return _moved(stage, node, source)


def _moved(stage: Stage, node: Load, source: Constant) -> Constant:
    """What the load reads at each point of the stage."""
    if source.shape == stage.shape and node.indices == tuple(axis.index for axis in stage.axes):
        return source
    if isinstance(source, Converted):
        return Converted(_moved(stage, node, source.source), source.dtype, source.factor)
    given, result = Tensor(source.shape, source.dtype), Tensor(stage.shape, source.dtype)
    move = replace(stage, bodies=(load(given, node.indices, None),), results=(result,))
    return Constant(evaluate(move.results, {given: source.array})[0])
