"""Which stages multiply a sparse matrix, and how its entries walk the input."""

import math
from dataclasses import dataclass

from ....dialects.element import itemsize
from ....dialects.index import Index
from ....dialects.te.expression import Load, Reduction
from ....dialects.te.stage import Stage
from ....dialects.te.traversal import computed_in, loads
from ....runtime.extents import is_open, is_wide, product, proves
from ....runtime.sizes import hint
from ...analysis import access

# Fewer pixels than this are not worth a vector.
_FEWEST_PIXELS = 4


@dataclass(frozen=True)
class Walk:
    """An index of the input: `stride * (axis // period) + tap`, where the entry decides `tap`.

    With no axis it is all tap. `period` is above 1 only for the groups of a convolution.
    """

    axis: int | None
    period: int
    stride: int
    tap: Index

    @property
    def phases(self) -> int:
        return min(self.stride, int(self.tap.high - self.tap.low) + 1)

    @property
    def reach(self) -> int:
        return int(self.tap.high - self.tap.low) // self.stride


@dataclass(frozen=True)
class SparseProduct:
    """A stage seen as a sum whose bounds change once in `block` steps of the `row` axis.

    `gathered` is the one load that follows the other axes, the `pixels`, by its `walks`.
    """

    reduction: Reduction
    row: int
    block: int
    pixels: tuple[int, ...]
    gathered: Load | None
    walks: tuple[Walk, ...]

    def index_along(self, axis: int) -> int:
        """Which index of the input follows this axis of the result."""
        return [walk.axis for walk in self.walks].index(axis)

    def walk(self, axis: int) -> Walk:
        return self.walks[self.index_along(axis)]

    @property
    def is_grouped(self) -> bool:
        return any(walk.axis == self.row for walk in self.walks)

    @property
    def steps(self) -> int:
        """Of all the rows together."""
        return math.prod(hint(axis.extent) for axis in self.reduction.axes)

    @property
    def itemsize(self) -> int:
        return itemsize(self.reduction.inits[0].dtype)


def recognise(stage: Stage) -> SparseProduct | None:
    if len(stage.reductions) != 1 or not stage.is_pure or not stage.results[0].size:
        return None
    (reduction,) = stage.reductions
    if reduction.condition is not None:
        return None  # It seldom runs, so its operands are not worth packing.
    if access.band_of(reduction) is not None:
        return None
    bounds = [atom.value for atom in computed_in(reduction.bounds)]
    rows = [n for n, a in enumerate(stage.axes) if any(a in i.variables for i in reduction.bounds)]
    if len(rows) != 1 or not bounds or not reduction.combined or is_open(stage.shape[rows[0]]):
        return None
    (row,) = rows
    atoms = {a for node in loads(bounds) for index in node.indices for a, _ in index.terms}
    block = access.period_of(atoms.pop(), stage.axes[row]) if len(atoms) == 1 else None
    pixels = tuple(n for n in stage.results[0].storage.axes if n != row and is_wide(stage.shape[n]))
    if proves(product(stage.shape[n] for n in pixels) < _FEWEST_PIXELS):
        return SparseProduct(reduction, row, block or 1, pixels, None, ())
    moving = {stage.axes[n] for n in pixels}
    gathered = [node for node in loads(reduction.updates) if node.variables & moving]
    if len(gathered) != 1:
        return None
    walks = tuple(walk for i in gathered[0].indices if (walk := _walk(i, stage, reduction)))
    walked = sorted(walk.axis for walk in walks if walk.axis is not None)
    each_once = walked in (sorted(pixels), sorted([*pixels, row]))
    only_rows_repeat = all(walk.period == 1 or walk.axis == row for walk in walks)
    if len(walks) < gathered[0].tensor.rank or not each_once or not only_rows_repeat:
        return None
    return SparseProduct(reduction, row, block or 1, pixels, gathered[0], walks)


def _walk(index: Index, stage: Stage, reduction: Reduction) -> Walk | None:
    own = [term for term in index.terms if not term[0].variables.issubset(reduction.axes)]
    if any(atom.is_open for atom, _ in set(index.terms).difference(own)):
        return None
    if not own:
        return Walk(None, 1, int(index.high - index.low) + 1, index)
    atom, stride = own[0]
    for number, axis in enumerate(stage.axes):
        if len(own) == 1 and stride > 0 and (period := access.period_of(atom, axis)):
            return Walk(number, period, stride, index - atom.index * stride)
    return None
