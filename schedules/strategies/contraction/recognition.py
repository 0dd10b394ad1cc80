"""Which stages are contractions, and which of their two operands is streamed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ....dialects.index import Var
from ....dialects.te.expression import Expr, Load, Reduction, overhang
from ....dialects.te.stage import Stage
from ....dialects.te.traversal import loads
from ....runtime.extents import Size, may, most
from ....runtime.sizes import hint
from ...analysis import access

# Fewer columns than this leave most of a vector idle; the other schedule does better.
_FEWEST_COLUMNS = 4
_WIDE_PADDING = 6
# Along an axis far longer than its padding, finding each tile's taps costs more than it skips.
_LEAST_PADDED_SHARE = 1 / 16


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
    group: Size

    @property
    def band(self) -> dict[Var, int]:
        """The axes that the sum's bounds follow, each with how many of its steps share them."""
        return access.band_of(self.reduction) or {}

    @property
    def is_widely_padded(self) -> bool:
        """Whether the broadcast operand is read far enough outside itself to skip whole tiles."""
        pairs = zip(self.broadcast.indices, self.broadcast.tensor.shape, strict=True)
        return self.broadcast.fill is not None and any(
            (most(reach) or 0) >= max(_WIDE_PADDING, hint(extent) * _LEAST_PADDED_SHARE)
            for index, extent in pairs
            for reach in overhang(index, extent)
        )


def recognise(stage: Stage) -> Contraction | None:
    if len(stage.reductions) != 1 or not stage.is_pure:
        return None
    (reduction,) = stage.reductions
    band = access.band_of(reduction) if reduction.bounds else {}
    if band is None or reduction.combined is None or reduction.combined[0] != "add":
        return None
    term = reduction.combined[1]
    operands = loads([term])
    if len(operands) != 2 or any(access.is_loaded(node.indices) for node in operands):
        return None
    options = []
    for broadcast, streamed in operands, operands[::-1]:
        for number, axis in enumerate(stage.axes):
            group = _group(broadcast, axis)
            if (
                axis in streamed.variables
                and may(group >= _FEWEST_COLUMNS)
                and streamed.fill is None
                and _bounds_serve_tiles(band, streamed, axis)
            ):
                is_packed = streamed.tensor.storage.is_blocked
                rank = is_packed, streamed.tensor.constant is not None, may(group >= 8), number
                found = Contraction(reduction, term, broadcast, streamed, number, group)
                options.append((rank, found))
    return max(options, key=lambda option: option[0])[1] if options else None


def _bounds_serve_tiles(band: Mapping[Var, int], streamed: Load, column: Var) -> bool:
    """Whether the bounds are the same along the columns, and for runs of rows."""
    rows = [period for axis, period in band.items() if axis not in streamed.variables]
    return column not in band and all(period > 1 for period in rows)


def _group(node: Load, axis: Var) -> Size:
    """For how many steps of the axis a load stays the same."""
    group = axis.extent
    for atom, _ in (term for index in node.indices for term in index.terms):
        if axis in atom.variables:
            if (period := access.period_of(atom, axis)) is None:
                return 1
            group = period if group == axis.extent else math.gcd(int(group), period)
    return group
