"""choose-strategies: each stage's loops, intrinsic and operand layouts. Later passes read them."""

from dataclasses import dataclass

from ... import evaluator
from ...dialects.te.stage import Program, Stage
from ...dialects.te.traversal import indices_of
from ...runtime.extents import is_open
from ...schedules.scheduler import Scheduler
from ...targets import Target
from .shared_constants import share_packed_constants
from .te_pass import TEPass


@dataclass(frozen=True)
class ChooseStrategies(TEPass):
    """A stage that already has a schedule keeps it. Strategies may add stages that pack operands:
    those of constants are folded, and the rest are scheduled in turn."""

    name = "choose-strategies"

    def edit(self, program: Program, target: Target) -> None:
        original, scheduler = set(program.stages()), Scheduler(target)
        while pending := [stage for stage in program.stages() if stage.schedule is None]:
            for stage in pending:
                is_known = all(tensor.constant is not None for tensor in stage.inputs)
                if stage not in original and is_known and not _has_open_sizes(stage):
                    _fold(stage)
                else:
                    scheduler.propose(stage).apply(stage)
        share_packed_constants(program.stages())


def _has_open_sizes(stage: Stage) -> bool:
    indices = (index for node in stage.nodes for index in indices_of(node))
    return is_open(*stage.shape) or any(atom.is_open for i in indices for atom in i.atoms())


def _fold(stage: Stage) -> None:
    (result,) = stage.results
    known = {tensor: tensor.constant for tensor in stage.inputs if tensor.constant}
    result.constant, result.stage = evaluator.fold([result], known)[0], None
