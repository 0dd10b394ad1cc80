"""The runs of stages that could be computed band by band, with no element computed twice."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ....dialects.index import Index, Var
from ....dialects.te.schedule import Mark
from ....dialects.te.stage import Stage, Tensor, readers
from ....runtime.extents import Extent, Size, is_open, is_wide
from ....runtime.rounding import ceil_div
from ....runtime.sizes import hint
from ....schedules.analysis import access, cost
from ....schedules.analysis.regions import Box, Span, add_reads, whole
from ....schedules.strategies import contraction

_MOST_STAGES = 10
_MOST_BANDED_AXES = 3
_MOST_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 32)


@dataclass(frozen=True, eq=False)
class Member:
    """A stage's region for the thinnest band. It moves on by `advance` along `axis`."""

    stage: Stage
    extents: tuple[Size, ...]
    axis: int
    advance: int

    @property
    def overlap(self) -> int:
        return int(self.extents[self.axis]) - self.advance

    def held(self, steps: int) -> tuple[Size, ...]:
        """The region for a band that many times as thick."""
        extents = list(self.extents)
        extents[self.axis] += (steps - 1) * self.advance
        return tuple(extents)

    def computed(self, steps: int) -> tuple[Size, ...]:
        """What one nest computes. Overlapping regions slide, a row at a time."""
        extents = list(map(_within, self.held(steps), self.stage.shape))
        if self.overlap:
            extents[self.axis] = 1
        return tuple(extents)


def _within(held: Size, extent: Size) -> Size:
    if isinstance(held, Extent):
        return extent
    return held if isinstance(extent, Extent) else min(held, extent)


@dataclass(frozen=True)
class Run:
    """A root and then its producers, in bands along `axes` of the root.

    A band is `steps` times as thick as the thinnest, of which those axes have `counts`. `start` is
    the earliest member's position.
    """

    members: tuple[Member, ...]
    axes: tuple[int, ...]
    steps: int
    counts: tuple[Size, ...]
    start: int

    @property
    def is_open(self) -> bool:
        return is_open(self.counts[-1])

    @property
    def along(self) -> float:
        """How many bands the last of the axes has."""
        return hint(self.counts[-1]) / self.steps

    @property
    def bands(self) -> int:
        return math.prod(map(hint, self.counts[:-1])) * math.ceil(self.along)


class Runs:
    """If it `saves_memory`, bands may also cut across a result's outermost axis."""

    def __init__(self, stages: Sequence[Stage], ports: set[Tensor], saves_memory: bool) -> None:
        self._readers, self._ports, self._saves_memory = readers(stages), ports, saves_memory
        self._position = {stage: number for number, stage in enumerate(stages)}
        self._free = set(filter(_is_free, stages))

    def ending_in(self, root: Stage) -> Iterator[Run]:
        producers = [tensor.stage for tensor in root.inputs if tensor.stage is not None]
        if root not in self._free or not any(self._may_join(s, {root}) for s in producers):
            return
        assert root.schedule is not None
        vectors = {a for loop in root.schedule.loops if loop.mark is Mark.VECTOR for a in loop.axes}
        # An axis that picks between formulas moves a whole period at a time, or a whole block.
        periods = access.blocks(root) | access.periods(root)
        units = {axis: periods.get(axis, 1) for axis in root.results[0].storage.axes}
        counts = {axis: ceil_div(root.shape[axis], unit) for axis, unit in units.items()}
        order = [axis for axis in units if is_wide(counts[axis]) and axis not in vectors]
        banded = [tuple(order[: depth + 1]) for depth in range(len(order[:_MOST_BANDED_AXES]))]
        if self._saves_memory:  # Where channels are outermost, rows come second.
            banded += [(axis,) for axis in order[1:2]]
        for axes in banded:
            axis, count = axes[-1], hint(counts[axes[-1]])
            longest = self._grow(root, {each: units[each] for each in axes})
            thicknesses = {most for most in _MOST_STEPS if most < count}
            if is_fixed := not is_open(counts[axis]):
                thicknesses = {cost.even_step(count, most) for most in thicknesses}
            for size in range(2, len(longest) + 1):
                members = tuple(longest[:size])
                slides = any(member.overlap for member in members)
                start = min(self._position[member.stage] for member in members)
                for steps in sorted(thicknesses):
                    has_tail = is_fixed and root.shape[axis] % (steps * units[axis]) > 0
                    if not (slides and has_tail):
                        yield Run(members, axes, steps, tuple(counts[a] for a in axes), start)

    def take_banded(self, root: Stage) -> Run | None:
        """The run of a product whose sum is bounded by bands. No other run will have its stages.

        It is always worth fusing, since its producers then compute only what the bounds let in.
        """
        found = contraction.recognise(root) if root in self._free else None
        if found is None or not found.reduction.bounds:
            return None
        order = [axis for axis in root.results[0].storage.axes if axis != found.column]
        units = {axis: found.band.get(root.axes[axis], 1) for axis in order}
        units = {
            axis: unit
            for axis, unit in units.items()
            if is_wide(root.shape[axis])
            and root.axes[axis] in {*found.band, *found.streamed.variables}
        }
        if not units or len(members := self._grow(root, units)) == 1:
            return None
        self._free -= {member.stage for member in members}
        counts = tuple(ceil_div(root.shape[axis], unit) for axis, unit in units.items())
        return Run(tuple(members), tuple(units), 1, counts, 0)

    def _grow(self, root: Stage, units: Mapping[int, int]) -> list[Member]:
        """The root, then each producer that only members read and that is computed just once."""
        turns = {a: Var("turn", _turns(root.shape[a], unit)) for a, unit in units.items()}
        box = list(whole(root.shape))
        for axis, turn in turns.items():
            box[axis] = Span(turn.index * units[axis], units[axis])
        needed: dict[Stage, Box] = {root: tuple(box)}
        members = [Member(root, tuple(span.extent for span in box), axis, units[axis])]
        inside, tried = {root}, {root}
        add_reads(root, needed)
        while len(members) < _MOST_STAGES:
            ready = [s for s in needed if s not in tried and self._may_join(s, inside)]
            if not ready:
                break
            tried.add(stage := max(ready, key=self._position.__getitem__))
            member = _sliding(stage, needed[stage], [*turns.values()])
            if member is not None and _keeps_its_pattern(member, needed[stage]):
                members.append(member)
                inside.add(stage)
                add_reads(stage, needed)
        return members

    def _may_join(self, stage: Stage, inside: set[Stage]) -> bool:
        return stage in self._free and all(
            result not in self._ports and inside.issuperset(self._readers.get(result, ()))
            for result in stage.results
        )


def _turns(extent: Size, unit: int) -> Size:
    return ceil_div(extent, unit) if isinstance(extent, Extent) else max(extent // unit, 2)


def _is_free(stage: Stage) -> bool:
    """Whether it is a kernel by itself, whose loops may be chosen again."""
    schedule = stage.schedule
    if schedule is None or schedule.at is not None or schedule.is_fixed or schedule.is_in_place:
        return False
    before = [tensor.stage.schedule for tensor in stage.inputs if tensor.stage is not None]
    is_alone = all(other is None or other.at is None for other in before)
    return is_alone and stage.is_pure and bool(stage.results[0].size)


def _sliding(stage: Stage, box: Box, turns: Sequence[Var]) -> Member | None:
    """None if bands would compute the same elements again, other than by sliding."""
    turn, used = turns[-1], frozenset().union(*(span.start.variables for span in box))
    moving = [axis for axis, span in enumerate(box) if turn in span.start.variables]
    if not used.issuperset(turns) or len(moving) != 1:
        return None
    (axis,) = moving
    advance = box[axis].start.stride(turn) or 0
    if not isinstance(advance, int) or is_open(box[axis].extent):
        return None
    if box[axis].start.variables != {turn} or not 0 < advance <= box[axis].extent:
        return None
    outer = [span for other, span in enumerate(box) if other != axis and span.start.size is None]
    if any(span.start.atom is None or is_wide(span.extent) for span in outer):
        return None
    return Member(stage, tuple(span.extent for span in box), axis, advance)


def _cuts_groups(stage: Stage, box: Box) -> bool:
    """A vector of a grouped convolution's results would then have to gather from two groups."""
    found = contraction.recognise(stage)
    if found is None or not isinstance(found.group, int):
        return False
    is_grouped = stage.axes[found.column] in found.broadcast.variables
    return is_grouped and box[found.column].start % found.group != Index.of(0)


def _keeps_its_pattern(member: Member, box: Box) -> bool:
    """Whether bands leave its blocks, vectors, groups and periods whole."""
    if _cuts_groups(member.stage, box):
        return False
    layout, periods = member.stage.results[0].storage, access.periods(member.stage)
    if any(axis == member.axis and step > 1 for axis, step in layout.order):
        return False
    if any(box[axis].start.terms for axis in periods if axis != member.axis):
        return False  # It would pick between its formulas at run time.
    period = periods.get(member.axis, 1)
    if member.overlap:
        return period == 1 and member.axis != layout.axes[-1]
    return member.advance % period == 0
