"""The schedule for a scan that multiplies its earlier state by matrices, as an LSTM does.

Each step is a small matrix product for each gate: a tile of batch rows by vectors of units, over
packed panels. The rows of a batch never meet, so threads share those.
"""

import math

from ...dialects import te
from ...dialects.te.expression import Load, Reduction
from ...dialects.te.layout import Layout
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import Rewriter, loads
from ...runtime.rounding import ceil_div
from ..analysis import cost
from ..analysis.legality import independent_axes
from ..strategy import Choice, Task

_MOST_ROWS = 6
_MOST_VECTORS = 8
# Each task reads all the weights at each step, so it should have a few tiles to use them on.
_TILES_IN_TASK = 3


def _weight(stage: Stage, reduction: Reduction) -> Load | None:
    """The matrix, if this is a sum of products of one with the scan's own results."""
    combined = reduction.combined
    if combined is None or combined[0] != "add" or reduction.bounds or len(reduction.axes) != 1:
        return None
    operands = sorted(loads([combined[1]]), key=lambda node: node.tensor.stage is stage)
    if [node.tensor.stage is stage for node in operands] != [False, True]:
        return None
    (weight, state), (_, row, column) = operands, stage.axes
    fits = column in weight.variables - state.variables and row not in weight.variables
    return weight if fits else None


def _pack(stage: Stage, reduction: Reduction, weight: Load, width: int) -> None:
    """A weight that changes with the step is left as it is."""
    axes = reduction.axes[0], stage.axes[2]
    if weight.variables != set(axes) or weight.tensor.storage.is_blocked:
        return
    packed = te.compute(
        [axis.extent for axis in axes],
        lambda *i: Rewriter(dict(zip(axes, i, strict=True)))(weight),
        name="pack panels",
        layout=Layout(((1, width), (0, 1), (1, 1))),
    )
    assert packed.stage is not None
    packed.stage.sources = stage.sources
    stage.rewrite(known={weight: packed[[axis.index for axis in axes]]})


def tiled(task: Task) -> Choice | None:
    stage = task.stage
    if stage.scan_axis != 0 or len(stage.axes) != 3 or not stage.reductions:
        return None
    (_, batch, units), lanes = stage.shape, task.lanes(stage.results[0].dtype)
    weights = [w for r in stage.reductions if (w := _weight(stage, r)) is not None]
    if len(weights) < len(stage.reductions) or 1 not in independent_axes(stage):
        return None
    if units < lanes or lanes == 1 or not math.prod(stage.shape):
        return None
    rows = cost.even_step(batch, _MOST_ROWS)
    most = min(max((task.target.vector_registers - 2) // (rows + 1), 1), _MOST_VECTORS)
    width = cost.even_step(units, most * lanes, lanes)
    for reduction, weight in zip(stage.reductions, weights, strict=True):
        _pack(stage, reduction, weight, width)

    depth = sum(reduction.axes[0].extent for reduction in stage.reductions)
    cycles = math.prod(stage.shape) * depth / lanes / cost.PIPES
    share = cost.even_step(batch, rows * _TILES_IN_TASK, rows)
    outer = [Loop((1,), share)]
    if task.threaded:
        outer = cost.threaded(outer, [ceil_div(batch, share)], cycles)
    outer += [Loop((0,)), Loop((2,), width)] + [Loop((1,), rows)] * (share > rows)
    sums = [Loop((number,)) for number in range(3, len(stage.all_axes))]
    tile = [Loop((1,), 1, Mark.UNROLL)] * (rows > 1)
    tile += [Loop((2,), lanes, Mark.UNROLL)] * (width > lanes) + [Loop((2,), 1, Mark.VECTOR)]
    return Choice(Schedule((*outer, *sums, *tile), f"recurrence {rows}x{width}"), cycles)
