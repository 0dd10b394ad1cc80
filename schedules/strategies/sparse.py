"""The schedule for a sparse matrix times many pixels, which all meet the same weights.

Vectors run over pixels. The input is copied into *panels*: a band of pixels, for every channel,
padded and split by the phases of the stride. An entry of the matrix is then one offset into the
panel, one broadcast weight, and a multiply-add from memory for each vector of the tile.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...dialects import te
from ...dialects.element import itemsize
from ...dialects.index import Division, Index, Var
from ...dialects.te.expression import Load, Reduction, load
from ...dialects.te.layout import Layout
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import Rewriter, computed_in, loads
from ...runtime.rounding import ceil_div
from ...targets.target import Target
from ..analysis import access, cost
from ..strategy import Task
from . import vector
from .sparse_tiles import Problem, Tiling, best_tiling

# Fewer pixels than this are not worth a vector.
_FEWEST_PIXELS = 4
# Pixels further apart than this are not loaded as vectors.
_LONGEST_STRIDE = 4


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
        return min(self.stride, self.tap.high - self.tap.low + 1)

    @property
    def reach(self) -> int:
        return (self.tap.high - self.tap.low) // self.stride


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


def recognise(stage: Stage) -> SparseProduct | None:
    if len(stage.reductions) != 1 or not stage.is_pure or not stage.results[0].size:
        return None
    (reduction,) = stage.reductions
    bounds = [atom.value for atom in computed_in(reduction.bounds)]
    rows = [n for n, a in enumerate(stage.axes) if any(a in i.variables for i in reduction.bounds)]
    if len(rows) != 1 or not bounds or not reduction.combined:
        return None
    (row,) = rows
    atoms = {a for node in loads(bounds) for index in node.indices for a, _ in index.terms}
    block = _period(atoms.pop(), stage.axes[row]) if len(atoms) == 1 else None
    order = stage.results[0].storage.axes
    pixels = tuple(n for n in order if n != row and stage.shape[n] > 1)
    found = SparseProduct(reduction, row, block or 1, pixels, None, ())
    if math.prod(stage.shape[n] for n in pixels) < _FEWEST_PIXELS:
        return found
    moving = {stage.axes[n] for n in pixels}
    gathered = [node for node in loads(reduction.updates) if node.variables & moving]
    if len(gathered) != 1:
        return None
    walks = [walk for i in gathered[0].indices if (walk := _walk(i, stage, reduction))]
    walked = sorted(w.axis for w in walks if w.axis is not None and w.axis != row)
    simple = all(w.period == 1 for w in walks if w.axis != row) and walked == sorted(pixels)
    if len(walks) < gathered[0].tensor.rank or not simple or [w.axis for w in walks].count(row) > 1:
        return None
    return replace(found, gathered=gathered[0], walks=tuple(walks))


def _period(atom: object, axis: Var) -> int | None:
    """`n`, if the atom is `axis // n`."""
    if isinstance(atom, Division) and not atom.is_remainder and atom.dividend.atom is axis:
        return atom.divisor
    return 1 if atom is axis else None


def _walk(index: Index, stage: Stage, reduction: Reduction) -> Walk | None:
    own = [term for term in index.terms if not term[0].variables.issubset(reduction.axes)]
    if not own:
        return Walk(None, 1, index.high - index.low + 1, index)
    atom, stride = own[0]
    for number, axis in enumerate(stage.axes):
        if len(own) == 1 and stride > 0 and (period := _period(atom, axis)):
            return Walk(number, period, stride, index - atom.index * stride)
    return None


def _problem(stage: Stage, found: SparseProduct) -> Problem:
    walks = {walk.axis: walk for walk in found.walks}
    *outer, y, x = found.pixels if len(found.pixels) > 1 else (None, *found.pixels)
    assert x is not None
    height, width = 1 if y is None else stage.shape[y], stage.shape[x]
    reach = 0 if y is None else walks[y].reach, walks[x].reach
    others = [access.offset(node) for node in stage.loads if node is not found.gathered]
    is_flat = (
        y is not None
        and not any(reach)
        and all(
            (step := offset.stride(stage.axes[x])) is not None
            and offset.stride(stage.axes[y]) == step * width
            for offset in (access.result_offset(stage), *others)
        )
    )
    outputs = stage.shape[found.row]
    return Problem(
        outputs=outputs,
        block=found.block,
        groups=ceil_div(outputs, walks[found.row].period) if found.row in walks else 1,
        steps=math.prod(axis.extent for axis in found.reduction.axes),
        planes=math.prod(walk.phases for walk in found.walks),
        images=math.prod(stage.shape[n] for n in outer if n is not None),
        pixels=(height, width),
        reach=reach,
        itemsize=itemsize(found.reduction.inits[0].dtype),
        is_flat=is_flat,
    )


def cycles(stage: Stage, target: Target) -> float:
    """How long this strategy should take over a stage; infinite if it would pass."""
    found = recognise(stage)
    if found is None:
        return math.inf
    if found.gathered is not None:
        return best_tiling(_problem(stage, found), target).cycles
    steps = math.prod(axis.extent for axis in found.reduction.axes)
    size = found.block * itemsize(found.reduction.inits[0].dtype)
    vectors = ceil_div(size, target.vector_bytes) * stage.results[0].size // stage.shape[found.row]
    arithmetic = steps * max(cost.LATENCY, vectors) + 25 * stage.shape[found.row] / found.block
    return cost.overlapped(arithmetic, steps * (size + 4) / cost.MEMORY_BANDWIDTH)


def _digits(position: Index, extents: Sequence[int]) -> list[Index]:
    """As `unravel`, but digit by digit, a form that the simplifier can always join again."""
    digits = []
    for extent in reversed(extents[1:]):
        digits.append(position % extent)
        position //= extent
    return [position % extents[0], *reversed(digits)]


def _pack(stage: Stage, found: SparseProduct, band: dict[int, int], held: dict[int, int]) -> Stage:
    """Make the stage read panels, by a table of offsets. Gives the stage that packs them.

    Along each axis a panel serves `band` positions, and holds `held`. The axes of the result are
    which panel, the group within it, the phases, and the pixel within it.
    """
    node, walks = found.gathered, {w.axis: w for w in found.walks if w.axis is not None}
    assert node is not None
    positions = {n: stage.axes[n].index // walks[n].period for n in band}
    inside = [n for n in band if held[n] > 1]
    first, last = [n for n in inside if n == found.row], [n for n in inside if n != found.row]
    phased = [d for d, walk in enumerate(found.walks) if walk.phases > 1]
    panels = [positions[n].high // band[n] + 1 for n in band]
    extents = [held[n] for n in first] + [found.walks[d].phases for d in phased]
    extents = extents + [held[n] for n in last]

    def element(*i: Index) -> te.Expr:
        place: dict[int | None, Index] = {n: i[d] * band[n] for d, n in enumerate(band)}
        rest = iter(i[len(band) :])
        place |= {n: place[n] + next(rest) for n in first}
        phases = {d: next(rest) for d in phased}
        place |= {n: place[n] + next(rest) for n in last}
        indices = [
            place.get(walk.axis, 0) * walk.stride + phases.get(d, 0) + walk.tap.low
            for d, walk in enumerate(found.walks)
        ]
        tensor: te.Tensor = node.tensor
        return tensor.padded(indices, 0 if node.fill is None else node.fill.value)

    shape = [*panels, *extents]
    packed = te.compute(shape, element, name="pack panels", layout=Layout.of(range(len(shape))))
    taps = [walk.tap - walk.tap.low for walk in found.walks]
    shifts = {w.axis: tap // w.stride for w, tap in zip(found.walks, taps, strict=True)}
    entry = [shifts[n] for n in first] + [taps[d] % found.walks[d].stride for d in phased]
    entry += [shifts[n] for n in last]
    own = [positions[n] % band[n] for n in first] + [Index.of(0)] * len(phased)
    own += [positions[n] % band[n] for n in last]
    # The offset covers the axes as far as the last that the entry moves.
    moved = max((d + 1 for d, index in enumerate(entry) if index.terms), default=0)
    if moved:
        offset = _tabulated(te.ravel(entry[:moved], extents[:moved]), stage, found.reduction)
        own[:moved] = _digits(offset + te.ravel(own[:moved], extents[:moved]), extents[:moved])
    stage.rewrite(known={node: load(packed, [*(positions[n] // band[n] for n in band), *own])})
    assert packed.stage is not None
    packed.stage.sources = stage.sources
    return packed.stage


def _tabulated(index: Index, stage: Stage, reduction: Reduction) -> Index:
    """An index that follows a reduction's axes, loaded from a table. That of constants folds."""
    axes = [axis for axis in reduction.axes if axis in index.variables]
    dtype = "uint16" if index.high < 2**16 else "int32" if index.high < 2**31 else "int64"
    table = te.compute(
        [axis.extent for axis in axes],
        lambda *i: Rewriter(dict(zip(axes, i, strict=True)))(te.index_value(index, dtype)),
        name="pack offsets",
    )
    assert table.stage is not None
    table.stage.sources = stage.sources
    return te.as_index(table[[axis.index for axis in axes]], index.high + 1, checked=False)


def _sum_loops(stage: Stage, found: SparseProduct) -> list[Loop]:
    first, *rest = range(len(stage.axes), len(stage.all_axes))
    short = math.prod(axis.extent for axis in found.reduction.axes[1:]) <= 4
    return [Loop((first,)), *(Loop((n,), 1, Mark.UNROLL if short else Mark.SERIAL) for n in rest)]


def _vector_loops(axes: tuple[int, ...], extent: int, lanes: int) -> list[Loop]:
    return [*[Loop(axes, lanes, Mark.UNROLL)] * (extent > lanes), Loop(axes, 1, Mark.VECTOR)]


def _packing(task: Task) -> Schedule:
    """Copy a line at a time, in all its phases, so that they share their loads and their guard."""
    stage, (*others, x) = task.stage, range(len(task.extents))
    source = access.offset(stage.loads[0]) if stage.loads else Index.of(0)
    strides = [source.stride(axis) or 0 for axis in stage.axes]
    if not 0 < strides[x] <= _LONGEST_STRIDE:
        choice = vector.vectorised(task)
        assert choice is not None
        return choice.schedule
    others = sorted((n for n in others if stage.shape[n] > 1), key=lambda n: -strides[n])
    phases = [n for n in others if strides[n] < strides[x] and task.extents[n] <= strides[x]]
    outer = [Loop((n,)) for n in others if n not in phases]
    if task.threaded and outer:
        chunk = ceil_div(task.extents[outer[0].axes[0]], cost.ENOUGH_TASKS)
        outer[: chunk == 1] = [Loop(outer[0].axes, chunk, Mark.PARALLEL)]
    lanes = task.lanes(stage.results[0].dtype)
    line = [Loop((x,), lanes, Mark.UNROLL), Loop((x,), 1, Mark.VECTOR)]
    tile = [*(Loop((n,), 1, Mark.UNROLL) for n in phases), *line]
    return Schedule((*outer, Loop((x,), 8 * lanes), *tile), "lines")


def _row_loops(task: Task, row: int, rows: int, tasks: int, mark: Mark) -> list[Loop]:
    """Chunks of rows, enough to make this many tasks."""
    extent = task.stage.shape[row]
    chunk = cost.even_step(extent, extent // tasks, rows)
    return [Loop((row,), chunk, mark), *[Loop((row,), rows)] * (chunk > rows)]


def _few_pixels(task: Task, found: SparseProduct, mark: Mark) -> Schedule:
    """With no pixels to make vectors of, they run down a block, if it has any height."""
    stage, row = task.stage, found.row
    lanes = task.lanes(found.reduction.inits[0].dtype)
    rows = max(n for n in range(1, 4 * lanes + 1) if found.block % n == 0)
    outer = _row_loops(task, row, rows, cost.ENOUGH_TASKS, mark)
    tile = [Loop((n,), 1, Mark.UNROLL) for n in found.pixels]
    tile += _vector_loops((row,), rows, lanes) if rows > 1 else []
    for node in loads(found.reduction.updates):
        tensor, down = node.tensor, [stage.axes[row] in i.variables for i in node.indices]
        if rows > 1 and tensor.constant is not None and tensor.layout is None and any(down):
            layout = Layout.of(sorted(range(tensor.rank), key=down.__getitem__))
            access.redirect(stage, tensor, access.copy_of(tensor, "", None, layout))
    return Schedule((*outer, *_sum_loops(stage, found), *tile), f"sparse {rows}x1")


def _panels(task: Task, found: SparseProduct, tiling: Tiling, mark: Mark) -> Schedule:
    stage, row, plane = task.stage, found.row, found.pixels[-2:]
    walks = {walk.axis: walk for walk in found.walks}
    band = dict.fromkeys(found.pixels, 1) | dict(zip(plane[::-1], tiling.band[::-1], strict=False))
    tile = dict(zip(plane, tiling.tile[-len(plane) :], strict=True))
    held = {n: band[n] + walks[n].reach for n in band}
    held |= dict(zip(plane, tiling.held[-len(plane) :], strict=True))
    outer = [Loop((n,), step, mark) for n, step in band.items()]
    within = [Loop((n,), step) for n, step in tile.items() if step < band[n]]
    rows = [Loop((row,), tiling.rows)]
    if row in walks:
        period = walks[row].period
        chunk = math.lcm(tiling.groups * period, tiling.rows)
        band, held = {row: chunk // period} | band, {row: chunk // period + walks[row].reach} | held
        outer = [Loop((row,), chunk, mark), *outer]
        within = rows * (chunk > tiling.rows) + within
    elif tiling.is_shared:
        outer = [Loop((n,), step, mark) for n, step in (band | tile).items()]
        tiles = math.prod(ceil_div(stage.shape[loop.axes[0]], loop.step) for loop in outer)
        within = _row_loops(task, row, tiling.rows, ceil_div(cost.ENOUGH_TASKS, tiles), mark)
    else:
        within += rows
    packer = _pack(stage, found, band, held)
    if tiling.is_shared:
        packer.schedule = _packing(Task(packer, task.target, packer.shape, mark is Mark.PARALLEL))
    else:
        one_panel = (1,) * len(band) + packer.shape[len(band) :]
        schedule = _packing(Task(packer, task.target, one_panel, threaded=False))
        packer.schedule = replace(schedule, at=len(outer))

    lanes = task.lanes(found.reduction.inits[0].dtype)
    inner = [Loop((row,), 1, Mark.UNROLL)] * (tiling.rows > 1)
    if tiling.is_flat:
        inner += _vector_loops(plane, math.prod(tiling.tile), lanes)
    else:
        inner += [Loop((n,), 1, Mark.UNROLL) for n in plane[:-1] if tile[n] > 1]
        inner += _vector_loops(plane[-1:], tiling.tile[1], lanes)
    label = f"sparse {tiling.rows}x{math.prod(tiling.tile)}"
    return Schedule((*outer, *within, *_sum_loops(stage, found), *inner), label)


def tiled(task: Task) -> Schedule | None:
    stage = task.stage
    if stage.schedule is not None:
        return stage.schedule if stage.schedule.strategy.startswith("sparse ") else None
    found = recognise(stage)
    if found is None:
        return None
    worth_threads = task.threaded and cycles(stage, task.target) > cost.WORTH_THREADS
    mark = Mark.PARALLEL if worth_threads else Mark.SERIAL
    if found.gathered is None:
        return _few_pixels(task, found, mark)
    return _panels(task, found, best_tiling(_problem(stage, found), task.target), mark)
