"""The schedule for a scan that multiplies its earlier state by matrices, as an LSTM does.

Each step is a small matrix product for each gate: a tile of batch rows by vectors of units, over
packed panels. The rows of a batch never meet, so threads share those.
"""

from collections.abc import Iterator

from ...dialects.element import itemsize
from ...dialects.te.expression import Load, Reduction
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import loads
from ...runtime.extents import proves
from ...runtime.sizes import hint
from ...targets.target import Target
from ..analysis import access, cost
from ..analysis.legality import independent_axes
from ..copies import Panels
from ..strategy import Proposal, Request, Strategy, vector_loops

_TIME, _BATCH, _UNITS = range(3)
_MOST_ROWS = 6
_MOST_VECTORS = 8
# Each task reads all the weights at each step, so it should have a few tiles to use them on.
_TILES_IN_TASK = 3


def match(stage: Stage, target: Target) -> Strategy | None:
    if stage.scan_axis != _TIME or len(stage.axes) != 3 or not stage.reductions:
        return None
    if any(_weight(stage, reduction) is None for reduction in stage.reductions):
        return None
    fills_a_vector = proves(stage.shape[_UNITS] >= target.lanes(itemsize(stage.results[0].dtype)))
    is_tiled = fills_a_vector and _BATCH in independent_axes(stage)
    return _Recurrence(stage, target) if is_tiled else None


def _weight(stage: Stage, reduction: Reduction) -> Load | None:
    """The matrix, if this is a sum of products of one with the scan's own results."""
    if (term := access.summed_term(reduction)) is None or len(reduction.axes) != 1:
        return None
    operands = sorted(loads([term]), key=lambda node: node.tensor.stage is stage)
    if [node.tensor.stage is stage for node in operands] != [False, True]:
        return None
    (weight, state), (_, row, column) = operands, stage.axes
    fits = column in weight.variables - state.variables and row not in weight.variables
    return weight if fits else None


class _Recurrence(Strategy):
    def propose(self, request: Request) -> Proposal:
        stage, target = self.stage, self.target
        lanes = target.lanes(itemsize(stage.results[0].dtype))
        rows = request.step([_BATCH], _MOST_ROWS)
        vectors = min(max((target.vector_registers - 2) // (rows + 1), 1), _MOST_VECTORS)
        width = request.step([_UNITS], vectors * lanes, lanes)
        share = request.step([_BATCH], rows * _TILES_IN_TASK, rows)

        sums = range(len(stage.axes), len(self.axes))
        products = hint(stage.results[0].size) * sum(request.extents[number] for number in sums)
        is_shared = request.is_shared(cost.issued(products / lanes, target), target)
        mark = Mark.PARALLEL if is_shared else Mark.SERIAL
        loops = [Loop((_BATCH,), share, mark), Loop((_TIME,)), Loop((_UNITS,), width)]
        if share > rows:
            loops.append(Loop((_BATCH,), rows))
        loops += [Loop((number,)) for number in sums]
        if rows > 1:
            loops.append(Loop((_BATCH,), 1, Mark.UNROLL))
        loops += vector_loops((_UNITS,), width, lanes)
        schedule = Schedule(tuple(loops), f"recurrence {rows}x{width}")
        return Proposal(schedule, tuple(self._panels(width)))

    def _panels(self, width: int) -> Iterator[Panels]:
        """A weight that changes with the step is left as it is."""
        stage = self.stage
        for reduction in stage.reductions:
            weight, (depth,) = _weight(stage, reduction), reduction.axes
            assert weight is not None
            is_steady = weight.variables == {depth, stage.axes[_UNITS]}
            if is_steady and not weight.tensor.storage.is_blocked:
                axes = self.axes.index(depth), _UNITS
                yield Panels(stage.loads.index(weight), axes, ((1, width), (0, 1), (1, 1)))
