"""choose-layouts: the axis order of each tensor, and which concatenations are written in place."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...dialects import te
from ...dialects.index import Index, Var, unscaled
from ...dialects.te.layout import Layout
from ...dialects.te.stage import Program, Stage, Tensor, readers
from ...runtime.extents import is_wide
from ...runtime.sizes import hint
from ...schedules import kernels
from ...schedules.analysis import access
from ...schedules.copies import computed_copy
from ...schedules.strategies import bit_planes, contraction
from ...targets import Target
from .te_pass import TEPass

# More than any stride, so that an axis which gains it goes outside those which do not.
_OUTERMOST = 1e18
# The parts of a concatenation, each with its start; and the whole with its parts.
_Parts = Sequence[tuple[int, Tensor]]
_Joined = tuple[Tensor, _Parts]


@dataclass(frozen=True)
class ChooseLayouts(TEPass):
    """A contraction puts its columns innermost, which for a convolution is channels-last. Any other
    stage keeps the order of what it reads, so layouts change only at the model's edge."""

    name = "choose-layouts"

    def edit(self, program: Program, target: Target) -> None:
        kernels.own_outputs(program)
        stages, ports = program.stages(), program.ports()
        reading = readers(stages)
        latest: dict[tuple[int, Tensor], _Joined] = {}  # By the axis and the first part.
        chosen: set[Tensor] = set()
        for stage in stages:
            is_free = stage.schedule is None and not stage.is_claimed
            joined = access.concatenated(stage) if is_free else None
            for result in stage.results:
                if result.layout is None and result not in ports:
                    order = _joined_order(joined[1]) if joined else _order(stage)
                    result.layout = Layout.of(order, skewed=True)
                    if not joined and not stage.reductions and stage.is_pure:
                        chosen.add(result)
            whole = stage.results[0]
            if joined and whole.size and not whole.storage.is_blocked:
                axis, parts = joined
                _, first = parts[0]
                pieces = _extending(latest.get((axis, first)), parts)
                _place_parts(stage, axis, pieces, reading, ports)
                latest[axis, first] = whole, parts
        for stage in stages:
            for tensor in filter(chosen.__contains__, stage.inputs):
                if reading[tensor] == [stage] and _is_enlarged(tensor, stage):
                    tensor.layout = Layout.of(stage.results[0].storage.axes, skewed=True)


def _is_enlarged(tensor: Tensor, reader: Stage) -> bool:
    """Whether a reader makes far more of it, axis by axis. It is cheaper to transpose it first."""
    result = reader.results[0]
    if reader.reductions or reader.schedule or tensor.rank != result.rank:
        return False
    indices = [node.indices for node in reader.loads if node.tensor is tensor]
    pairs = (pair for own in indices for pair in zip(own, reader.axes, strict=True))
    is_by_axis = all(index.variables <= {axis} for index, axis in pairs)
    return is_by_axis and hint(result.size) >= 2 * hint(tensor.size) and not tensor.storage.halo


def _order(stage: Stage) -> Sequence[int]:
    """The result's axes, outermost first, as they lie in the operand that leads."""
    if stage.scatter is not None:
        return stage.scatter.base.storage.axes
    numbers = range(len(stage.axes))
    found = contraction.recognise(stage) or bit_planes.recognise(stage)
    candidates = [found.broadcast] if found else stage.loads
    if not candidates or not stage.results[0].size:
        return numbers
    leader = max(
        candidates,
        key=lambda node: (
            access.volume(node, stage.axes),
            node.tensor.constant is None,
            node.tensor.layout is not None,
        ),
    )
    offset = access.offset(leader)
    strides = [_stride(offset, axis) if is_wide(axis.extent) else 0 for axis in stage.axes]
    if found:
        # Batches of a matrix product go outside its rows.
        for number, axis in enumerate(stage.axes):
            if strides[number] and axis in found.streamed.variables:
                strides[number] += _OUTERMOST
        strides[found.column] = -1
    # Axes that the leader does not follow keep their places; the others are sorted around them.
    followed = iter(sorted((n for n in numbers if strides[n]), key=lambda n: -strides[n]))
    order = [next(followed) if strides[n] else n for n in numbers]
    # Axes of one element go first, and the columns last.
    column = found.column if found else None
    return sorted(order, key=lambda n: (is_wide(stage.shape[n]), n == column))


def _stride(offset: Index, axis: Var) -> float:
    """An axis that looks its position up in a table stands where the axis that it indexes does."""
    if (stride := access.mean_stride(offset, axis)) < math.inf:
        return stride
    own = [(atom, factor) for atom, factor in offset.terms if axis in atom.variables]
    return min(abs(factor) * hint(unscaled(atom)[1]) for atom, factor in own)


def _joined_order(parts: _Parts) -> Sequence[int]:
    largest = max(
        (part for _, part in parts), key=lambda part: (part.stage is not None, hint(part.size))
    )
    return largest.storage.axes


def _extending(earlier: _Joined | None, parts: _Parts) -> _Parts:
    """Where an earlier concatenation holds the leading parts, it stands for them: one copy."""
    if earlier is None:
        return parts
    whole, held = earlier
    leading, added = parts[: len(held)], parts[len(held) :]
    return [(0, whole), *added] if added and leading == held else parts


def _has_own_stage(part: Tensor) -> bool:
    maker = part.stage
    return maker is not None and maker.is_pure and len(maker.results) == 1 and not maker.schedule


def _place_parts(
    stage: Stage,
    axis: int,
    parts: _Parts,
    reading: dict[Tensor, list[Stage]],
    ports: set[Tensor],
) -> None:
    """A part that is also read elsewhere, or has no stage of its own, is copied into its place."""
    whole = stage.results[0]
    own, uses = [], Counter(part for _, part in parts)
    for start, part in parts:
        is_private = part not in ports and uses[part] == 1 and reading.get(part) == [stage]
        if not (is_private and _has_own_stage(part)):
            part = computed_copy(part, f"{stage.name}.copy", stage)
        margins = [(0, 0)] * part.rank
        margins[axis] = start, int(whole.shape[axis] - start - part.shape[axis])
        part.layout = replace(whole.storage, halo=tuple(margins), fill=None)
        own.append(part)
    starts = [start for start, _ in parts]
    i = [variable.index for variable in stage.axes]
    options = [
        part.padded([*i[:axis], i[axis] - start, *i[axis + 1 :]])
        for start, part in zip(starts, own, strict=True)
    ]
    stage.bodies = (te.pick(i[axis], options, starts),)
    stage.schedule = replace(stage.plain_schedule, strategy="in place", is_in_place=True)
