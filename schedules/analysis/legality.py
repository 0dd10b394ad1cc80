"""What a schedule must be for its loops to compute the stage. What is fast is decided elsewhere."""

import functools
import itertools
from collections.abc import Sequence

from ...dialects.index import Index, Var, unravel
from ...dialects.te.expression import Reduction
from ...dialects.te.language import identity
from ...dialects.te.schedule import Loop, Mark, Schedule, vector_width
from ...dialects.te.stage import Stage
from ...dialects.te.traversal import Rewriter, reductions
from ...errors import Error, require
from ...runtime.extents import Extent, Size, Undecided, maximum, may, product
from ...runtime.rounding import ceil_div
from ...targets import intrinsics
from . import access, appending

# Loops over the result's axes nest in this order.
_NESTING = {Mark.PARALLEL: 0, Mark.SERIAL: 1, Mark.UNROLL: 2, Mark.VECTOR: 3, Mark.TENSORIZE: 3}
_OUTSIDE_TILE = Mark.PARALLEL, Mark.SERIAL
_ACROSS_LANES = Mark.VECTOR, Mark.TENSORIZE
_LARGEST_TILE = 4096
# Unrolled steps of a reduction form one chain, which lowering follows by recursion.
_LONGEST_CHAIN = 128


def check(stage: Stage, schedule: Schedule) -> None:
    try:
        _check(stage, schedule)
    except Error as error:
        raise Error(f"the schedule {schedule} of {stage.name or 'a stage'}: {error}") from None


def _check(stage: Stage, schedule: Schedule) -> None:
    axes, rank = stage.all_axes, len(stage.axes)
    extents = [axis.extent for axis in axes]
    _check_coverage(extents, schedule.loops)
    spatial = [loop for loop in schedule.loops if loop.axes[0] < rank]
    require(all(max(loop.axes) < rank for loop in spatial), "a fused loop mixes in a reduction")
    _check_order(schedule, spatial)
    _check_partial_sums(stage, schedule)
    require(_tile_size(stage, spatial) <= _LARGEST_TILE, "the tile is too large. Split it.")
    has_vector = any(loop.mark is Mark.VECTOR for loop in spatial)
    around = schedule.around_tile(rank)
    for reduction in stage.reductions:
        numbers = [axes.index(axis) for axis in reduction.axes]
        own = [loop for loop in schedule.loops if loop.axes[0] in numbers]
        _check_reduction(reduction, numbers, own[len(set(own) & set(around)) :], has_vector)
        is_short = _unrolled_steps(extents, own) <= _LONGEST_CHAIN
        require(is_short, f"a reduction can be unrolled {_LONGEST_CHAIN} times at most. Split it.")
        if own and own[-1].mark is Mark.VECTOR:
            require(not reductions(reduction.updates), "a vector reduction cannot hold another")
        if own and own[-1].mark is Mark.TENSORIZE:
            _check_block(stage, schedule, spatial, own, reduction)
    if schedule.lone is not None:
        _check_lone(stage, schedule, spatial)
    tensorized = any(loop.mark is Mark.TENSORIZE for loop in schedule.loops)
    require(tensorized == (schedule.intrinsic is not None), "tensorize needs an intrinsic")
    if stage.scatter is not None:
        _check_scatter(stage, schedule)
    if stage.scan_axis is not None:
        _check_scan(stage, stage.scan_axis, spatial)
    if schedule.appends is not None:
        _check_appending(stage, schedule, schedule.appends)
    require(stage.is_pure or schedule.at is None, "a scan or a scatter is computed whole")


def _check_partial_sums(stage: Stage, schedule: Schedule) -> None:
    """The loops of reductions that stand outside serial ones."""
    rank = len(stage.axes)
    around = schedule.around_tile(rank)
    if not (hoisted := [loop for loop in around if loop.axes[0] >= rank]):
        return
    inside = around[around.index(hoisted[0]) :]
    is_serial = all(loop.mark is Mark.SERIAL for loop in inside)
    require(is_serial, "a reduction goes inside parallel loops, and is serial outside serial ones")
    reduction, *others = access.outer_reductions(stage)
    is_alone = stage.is_pure and not others and schedule.appends is None
    is_own = all(stage.all_axes[n] in reduction.axes for loop in hoisted for n in loop.axes)
    require(is_alone and is_own, "only a stage's one reduction can stand outside serial loops")
    combiner, term = reduction.combined or ("", None)
    is_plain = term is not None and term.dtype != "float16" and not reduction.bounds
    is_plain = is_plain and reduction.inits[0] is identity(combiner, reduction.inits[0].dtype)
    require(is_plain, "only a whole sum, a maximum or the like can stand outside serial loops")
    is_inside = schedule.lone is None or schedule.lone <= len(around) - len(inside)
    require(is_inside, "`lone` must stand outside a reduction's loops")
    for loop in hoisted:
        _fixed(product(stage.all_axes[n].extent for n in loop.axes), "a reduction's outer loop")


def scatters_rows(stage: Stage) -> bool:
    """Whether a scatter's updates along their last axis go side by side, and so never collide."""
    assert stage.scatter is not None
    if not stage.axes or not stage.scatter.position or stage.reductions:
        return False
    *others, last = stage.scatter.position
    axis = stage.axes[-1]
    return last == axis.index and all(axis not in index.variables for index in others)


def _check_scatter(stage: Stage, schedule: Schedule) -> None:
    loops, plain = [*schedule.loops], [*stage.plain_schedule.loops]
    if scatters_rows(stage):
        last = plain.pop().axes
        loops = [loop for loop in loops if loop.axes != last]
    require(loops == plain, "a scatter runs in plain order")


def _check_lone(stage: Stage, schedule: Schedule, spatial: Sequence[Loop]) -> None:
    outer = _outside_tile(spatial)
    first = outer[: schedule.lone]
    columns = spatial[-1].axes if spatial and spatial[-1].mark is Mark.VECTOR else ()
    fits = len(first) == schedule.lone and len(columns) == 1 and stage.is_pure
    require(fits and columns in [loop.axes for loop in first], "`lone` needs a loop over columns")
    is_serial = all(loop.mark is Mark.SERIAL for loop in outer[len(first) :])
    require(is_serial and schedule.at is None, "`lone` must stand inside all parallel loops")


def _check_appending(stage: Stage, schedule: Schedule, axis: int) -> None:
    found = appending.recognise(stage)
    if found is None or found.axis != axis or schedule.at is not None:
        raise Error(f"the stage does not append to a tensor along d{axis}")
    loops = [loop for loop in schedule.loops if axis in loop.axes]
    require(loops == [Loop((axis,))], "the appended axis takes one plain loop")
    inner = schedule.loops[schedule.loops.index(loops[0]) :]
    is_known = all(
        stage.all_axes[n] not in found.kept.variables for loop in inner for n in loop.axes
    )
    require(is_known, "an axis that decides where to append must stand outside the appended one")


def _check_coverage(extents: Sequence[Size], loops: Sequence[Loop]) -> None:
    known = all(0 <= axis < len(extents) for loop in loops for axis in loop.axes)
    require(known, f"the stage has only {len(extents)} axes")
    require(all(len(set(loop.axes)) == len(loop.axes) for loop in loops), "an axis is fused twice")
    for axis, extent in enumerate(extents):
        own = [loop for loop in loops if axis in loop.axes]
        finest_step = own[-1].step if own else maximum(extent, 1)
        require(finest_step == 1, f"d{axis} needs a last loop by 1")
        for a, b in itertools.pairwise(own):
            narrows = a.step > b.step > 0 if a.axes == b.axes else len(a.axes) == 1
            require(narrows, f"`{b}` cannot stand inside `{a}`")


def _check_order(schedule: Schedule, spatial: Sequence[Loop]) -> None:
    levels = [_NESTING[loop.mark] for loop in spatial]
    ordered = levels == sorted(levels) and levels.count(_NESTING[Mark.VECTOR]) <= 1
    require(ordered, "loops must run parallel, serial, unrolled, then at most one vector")
    parallel = [axis for loop in spatial if loop.mark is Mark.PARALLEL for axis in loop.axes]
    require(len(set(parallel)) == len(parallel), "an axis can have only one parallel loop")
    require(not parallel or schedule.at is None, "a stage inside another cannot be parallel")
    require(all(loop.mark is not Mark.TENSORIZE for loop in spatial), "only sums are tensorized")


def _outside_tile(spatial: Sequence[Loop]) -> list[Loop]:
    return [loop for loop in spatial if loop.mark in _OUTSIDE_TILE]


def _within(extent: Size, step: int) -> int:
    """What a loop leaves of an extent for the loops inside it."""
    return step if isinstance(extent, Extent) else min(extent, step)


def _fixed(extent: Size, what: str = "") -> int:
    if isinstance(extent, Extent):
        message = f"{what or 'an unrolled or vector loop'} has the open extent {extent}."
        raise Undecided(message if what else f"{message} Split it first.", extent.symbols)
    return extent


def _tile_size(stage: Stage, spatial: Sequence[Loop]) -> int:
    outer = _outside_tile(spatial)

    def left(axes: tuple[int, ...], extent: Size) -> Size:
        return functools.reduce(_within, (loop.step for loop in outer if loop.axes == axes), extent)

    size = 1
    for axes in {loop.axes for loop in spatial if loop.mark not in _OUTSIDE_TILE}:
        size *= _fixed(left(axes, product(left((axis,), stage.shape[axis]) for axis in axes)))
    return size


def _unrolled_steps(extents: Sequence[Size], loops: Sequence[Loop]) -> int:
    spans: dict[tuple[int, ...], Size] = {(axis,): extent for axis, extent in enumerate(extents)}
    count = 1
    for loop in loops:
        span = spans.get(loop.axes, product(spans[axis,] for axis in loop.axes))
        if loop.mark is Mark.UNROLL:
            count *= ceil_div(_fixed(span), loop.step)
        elif loop.mark is Mark.VECTOR:
            _fixed(span)
        spans[loop.axes] = _within(span, loop.step)
    return count


def _check_reduction(
    reduction: Reduction, numbers: Sequence[int], own: Sequence[Loop], has_vector: bool
) -> None:
    require(all(set(loop.axes) <= set(numbers) for loop in own), "a fused loop mixes reductions")
    require(all(loop.mark is not Mark.PARALLEL for loop in own), "a reduction cannot be parallel")
    across_lanes = [loop.mark in _ACROSS_LANES for loop in own]
    require(not any(across_lanes[:-1]), "a vector loop must be innermost")
    if reduction.combined is None:
        order = [axis for loop in own for axis in loop.axes]
        in_order = order == sorted(order, key=numbers.index) and not any(across_lanes)
        require(in_order, "only a sum, a maximum or the like can be reordered or vectorised")
    if reduction.bounds:
        first = [loop for loop in own if numbers[0] in loop.axes]
        whole, step = Loop((numbers[0],)), first[0].step if first else 1
        is_aligned = reduction.bounds[0] % step == Index.of(0)
        is_plain = first == [whole] or (first == [Loop(whole.axes, step), whole] and is_aligned)
        is_split = len(numbers) == 1 and len(own) > 1 and own[0].mark is Mark.SERIAL
        fits = is_plain or (is_split and own[-1].mark is Mark.VECTOR)
        require(fits, "a loop with loaded bounds must stay as it is, or be split into vectors")
    if own and own[-1].mark is Mark.VECTOR:
        require(not has_vector, "only one axis can be a vector")
        same = [loop for loop in own if set(loop.axes) & set(own[-1].axes)]
        are_alike = all(loop.axes == own[-1].axes for loop in same)
        is_simple = are_alike and all(loop.mark is not Mark.SERIAL for loop in same[1:])
        require(is_simple, "a vector reduction's axis takes one serial loop, and it comes first")


def _check_block(
    stage: Stage,
    schedule: Schedule,
    spatial: Sequence[Loop],
    own: Sequence[Loop],
    reduction: Reduction,
) -> None:
    intrinsic, axes = intrinsics.lookup(schedule.intrinsic or ""), stage.all_axes
    require(spatial and spatial[-1].mark is Mark.VECTOR, "tensorize needs a vector loop")
    if reduction.combined is None or reduction.combined[0] != "add":
        raise Error("only sums are tensorized")
    lanes = vector_width(spatial, intrinsic.lanes)
    steps = [loop.step for loop in own[:-1] if loop.axes == own[-1].axes]
    depth = steps[-1] if steps else product(axes[axis].extent for axis in own[-1].axes)
    # Lanes may stay idle, as they do in a last step and in a narrow group of a convolution.
    if lanes > intrinsic.lanes or depth != intrinsic.depth:
        raise Error(
            f"intrinsic {intrinsic.name} computes {intrinsic.lanes} lanes, {intrinsic.depth} deep, "
            f"but the block is {lanes} lanes, {depth} deep. Split the loops by those factors."
        )
    lane, by_lane = _block_axis(axes, _outside_tile(spatial), spatial[-1], "lane")
    step, by_step = _block_axis(axes, own[:-1], own[-1], "step")
    intrinsic.match(Rewriter(by_lane | by_step)(reduction.combined[1]), lane, step)


def _block_axis(
    axes: Sequence[Var], outer: Sequence[Loop], inner: Loop, name: str
) -> tuple[Var, dict[Var, Index]]:
    """A variable for one side of a tensorized block, and the axes that it walks in its terms."""

    def narrowed(numbers: tuple[int, ...], extent: Size) -> tuple[Index, Size]:
        start = Index.of(0)
        for loop in outer:
            if loop.axes == numbers and may(loop.step <= extent):
                start += Var("block", extent // loop.step).index * loop.step
                extent = loop.step
        return start, extent

    spans = [narrowed((number,), axes[number].extent) for number in inner.axes]
    extents = [extent for _, extent in spans]
    if len(spans) == 1:
        variable = Var(name, maximum(extents[0], 2))
        offsets: Sequence[Index] = [variable.index]
    else:
        start, extent = narrowed(inner.axes, product(extents))
        variable = Var(name, extent)
        offsets = unravel(start + variable.index, extents)
    pairs = zip(inner.axes, spans, offsets, strict=True)
    return variable, {axes[number]: span[0] + offset for number, span, offset in pairs}


def _check_scan(stage: Stage, axis: int, spatial: Sequence[Loop]) -> None:
    own = [loop for loop in spatial if axis in loop.axes]
    require(own in ([], [Loop((axis,))]), "a scan's axis takes one plain loop")
    outside = spatial[: spatial.index(own[0])] if own else []
    free = independent_axes(stage)
    fits = all(number in free for loop in outside for number in loop.axes)
    require(fits, "an axis that the scan reads across must stay inside the scan's loop")


def independent_axes(stage: Stage) -> list[int]:
    """The axes of a scan along which no element reads another."""
    own = [node for node in stage.loads if node.tensor.stage is stage]
    return [
        number
        for number, axis in enumerate(stage.axes)
        if number != stage.scan_axis and all(node.indices[number] == axis.index for node in own)
    ]
