"""Which stages are contractions, and which of their two operands is streamed."""

import math
from dataclasses import dataclass

from ....dialects.index import Division, Var
from ....dialects.te.expression import Expr, Load, Reduction
from ....dialects.te.stage import Stage
from ....dialects.te.traversal import loads
from ...analysis import access

# Fewer columns than this leave most of a vector idle; the other schedule does better.
_FEWEST_COLUMNS = 4


@dataclass(frozen=True)
class Contraction:
    """A stage seen as a sum over `reduction` of a `term` of two loads.

    `column` is the axis that only `streamed` follows. In a grouped convolution `broadcast` follows
    it too, but changes just once in `group` columns.
    """

    reduction: Reduction
    term: Expr
    broadcast: Load
    streamed: Load
    column: int
    group: int


def recognise(stage: Stage) -> Contraction | None:
    found = stage.reductions
    combined = found[0].combined if len(found) == 1 and not found[0].bounds else None
    if combined is None or combined[0] != "add" or not stage.is_pure:
        return None
    operands = loads([combined[1]])
    if len(operands) != 2 or any(access.is_loaded(node.indices) for node in operands):
        return None
    options = []
    for broadcast, streamed in operands, operands[::-1]:
        for number, axis in enumerate(stage.axes):
            group = _group(broadcast, axis)
            if axis in streamed.variables and group >= _FEWEST_COLUMNS and streamed.fill is None:
                is_packed = streamed.tensor.storage.is_blocked
                rank = is_packed, streamed.tensor.constant is not None, group >= 8, number
                options.append(
                    (rank, Contraction(found[0], combined[1], broadcast, streamed, number, group))
                )
    return max(options, key=lambda option: option[0])[1] if options else None


def _group(node: Load, axis: Var) -> int:
    """For how many steps of the axis a load stays the same."""
    group = axis.extent
    for atom, _ in (term for index in node.indices for term in index.terms):
        if axis in atom.variables:
            if (
                not isinstance(atom, Division)
                or atom.is_remainder
                or atom.dividend.atom is not axis
            ):
                return 1
            group = atom.divisor if group == axis.extent else math.gcd(group, atom.divisor)
    return group
