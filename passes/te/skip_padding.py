"""skip-padding: a tile leaves out the taps of a window that read nothing but zero padding."""

from dataclasses import dataclass, replace

import numpy as np

from ...dialects.short_floats import converted, widened_load
from ...dialects.te.expression import Apply, Expr
from ...dialects.te.stage import Program, Stage
from ...schedules.strategies import contraction
from ...targets.target import Target
from .te_pass import TEPass


@dataclass(frozen=True)
class SkipPadding(TEPass):
    """It is for widely dilated convolutions, most of whose taps may lie outside a small image.

    No result changes, since the weights must be finite: their products with 0 add nothing.
    """

    name = "skip-padding"

    def edit(self, program: Program, target: Target) -> None:
        for stage in program.stages():
            schedule = stage.schedule
            if schedule is not None and not schedule.is_fixed and _adds_zeros(stage):
                stage.schedule = replace(schedule, skips_padding=True)


def _adds_zeros(stage: Stage) -> bool:
    found = contraction.recognise(stage)
    if found is None or not found.is_widely_padded:
        return False
    term, weights, fill = found.term, found.streamed.tensor.constant, found.broadcast.fill
    factors = term.operands if isinstance(term, Apply) and term.name == "mul" else ()
    if {*map(_uncast, factors)} != {found.broadcast, found.streamed} or fill is None or fill.value:
        return False
    if weights is None or not weights.is_loaded:
        return False
    if any(widened_load(factor) is found.streamed for factor in factors):
        weights = converted(weights, "float32")
    return bool(np.isfinite(weights.array).all())


def _uncast(value: Expr) -> Expr:
    while isinstance(value, Apply) and value.name == "cast":
        (value,) = value.operands
    node = widened_load(value)
    return node if node is not None and node.tensor.constant else value
