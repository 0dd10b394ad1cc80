"""choose-strategies: each stage's loops, intrinsic and operand layouts. Later passes read them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ... import evaluator
from ...dialects.array import Constant
from ...dialects.te.stage import Program, Stage
from ...dialects.te.traversal import indices_of
from ...runtime.extents import is_open
from ...schedules.analysis import access
from ...schedules.copies import reads_of
from ...schedules.scheduler import Scheduler
from ...targets import Target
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
        _share_packed_constants(program.stages())


def _has_open_sizes(stage: Stage) -> bool:
    indices = (index for node in stage.nodes for index in indices_of(node))
    return is_open(*stage.shape) or any(atom.is_open for i in indices for atom in i.atoms())


def _share_packed_constants(stages: Sequence[Stage]) -> None:
    """A rare reduction reads a constant as another stage packed it, so that one copy is stored."""
    usual = {stage: access.usual_inputs(stage) for stage in stages}
    # By identity, since to compare constants is to hash their values.
    packed = {id(t.constant): t for inputs in usual.values() for t in inputs if t.constant}
    for stage in stages:
        for tensor in stage.inputs:
            if tensor not in usual[stage] and id(tensor.constant) in packed:
                nodes = [node for node in stage.loads if node.tensor is tensor]
                stage.rewrite(known=reads_of(nodes, packed[id(tensor.constant)]))


def _fold(stage: Stage) -> None:
    """The one place where a pass on te reads the values of large weights."""
    (result,), source = stage.results, access.copied_tensor(stage)
    constant = source.constant if source else Constant(evaluator.evaluate([result], {})[0])
    result.constant, result.stage = constant, None
