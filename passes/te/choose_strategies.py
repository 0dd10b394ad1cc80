"""choose-strategies: each stage's loops, intrinsic and operand layouts. Later passes read them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ... import evaluator
from ...dialects.array import Constant
from ...dialects.te.stage import Program, Stage
from ...schedules import Choice, Task, strategy
from ...schedules.analysis import access, legality
from ...targets import Target
from .te_pass import TEPass


@dataclass(frozen=True)
class ChooseStrategies(TEPass):
    """A stage that already has a schedule keeps it. Strategies may add stages that pack operands:
    those of constants are folded, and the rest are scheduled in turn."""

    name = "choose-strategies"

    def edit(self, program: Program, target: Target) -> None:
        original = set(program.stages())
        while pending := [stage for stage in program.stages() if stage.schedule is None]:
            for stage in pending:
                if stage not in original and all(t.constant is not None for t in stage.inputs):
                    _fold(stage)
                    continue
                choice = strategy.choose(Task(stage, target, stage.shape))
                stage.schedule = choice.schedule if isinstance(choice, Choice) else choice
                legality.check(stage, stage.schedule)
        _share_packed_constants(program.stages())


def _share_packed_constants(stages: Sequence[Stage]) -> None:
    """A rare reduction reads a constant as another stage packed it, so that one copy is stored."""
    usual = {stage: access.usual_inputs(stage) for stage in stages}
    packed = {t.constant: t for inputs in usual.values() for t in inputs if t.constant is not None}
    for stage in stages:
        for tensor in {node.tensor for node in stage.loads}.difference(usual[stage]):
            if tensor.constant is not None and tensor.constant in packed:
                access.redirect(stage, tensor, packed[tensor.constant])


def _fold(stage: Stage) -> None:
    for result, array in zip(stage.results, evaluator.evaluate(stage.results, {}), strict=True):
        result.constant, result.stage = Constant(array), None
