"""fuse-rows: compute a run of stages band by band, so that what passes between them stays in cache.

It blocks Winograd's three stages, chains a mobile block's expand, depthwise and project, and runs
softmax, layer norm and attention a few rows at a time. All are the same `compute_at`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...dialects.element import itemsize
from ...dialects.index import Index, Var
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.stage import Program, Stage, Tensor, readers
from ...runtime.rounding import ceil_div, round_up
from ...schedules import Choice, Task, choices, kernels, strategy
from ...schedules.analysis import access, cost
from ...schedules.analysis.regions import Box, Span, add_reads
from ...targets import Target
from .te_pass import TEPass

_MOST_STAGES = 10
# To start a nest of loops; and what a fusion must save to be worth its longer compile.
_NEST_CYCLES = 40
_LEAST_GAIN = 500
# What a byte costs that another core wrote, beyond one from the shared cache.
_CROSSING = 1
# What a byte of weights costs that is read again: they stream in order, behind prefetches.
_REREAD = 0.5
# A core's share of the last cache, in L2s; and how much slower memory is, with its write-backs.
_SHARED_CACHE = 16
_UNCACHED = 3
_MOST_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 32)


@dataclass(frozen=True)
class FuseRows(TEPass):
    """Cuts the stages into the runs that gain the most by the cost model.

    `threads` is how many the bands should share out evenly between. Any number may run them.
    """

    name = "fuse-rows"
    threads: int = 4

    def edit(self, program: Program, target: Target) -> None:
        stages = program.stages()
        planner = _Planner(stages, program.ports(), target, self.threads)
        # For each prefix of the stages: the best gain, and the kernel that ends it, if any does.
        best: list[tuple[float, _Option | None]] = [(0, None)]
        offered = []
        for stage in stages:
            options = planner.options(stage) if planner.is_free(stage) else ()
            totals = [(best[option.start][0] + option.gain, option) for option in options]
            offered.append([(best[-1][0], None), *totals])
            best.append(max(offered[-1], key=lambda pair: pair[0]))
        end = len(stages)
        while end:
            ranked = partial(_ranked, offered[end - 1])
            option = choices.pick("fusion", stages[end - 1], best[end][1], ranked)
            if option is not None:
                planner.apply(option)
            end = end - 1 if option is None else option.start


@dataclass(frozen=True)
class _Member:
    """A stage's region for the thinnest band. It moves on by `advance` along `axis`, if at all."""

    stage: Stage
    extents: tuple[int, ...]
    axis: int | None
    advance: int

    def held(self, steps: int) -> tuple[int, ...]:
        """The region for a band that many times as thick."""
        grown = (
            e + (steps - 1) * self.advance * (a == self.axis) for a, e in enumerate(self.extents)
        )
        return tuple(grown)

    @property
    def overlap(self) -> int:
        return 0 if self.axis is None else max(self.extents[self.axis] - self.advance, 0)

    def computed(self, steps: int) -> tuple[int, ...]:
        """What one nest computes. Overlapping regions slide, a row at a time."""
        extents = map(min, self.held(steps), self.stage.shape)
        return tuple(1 if a == self.axis and self.overlap else e for a, e in enumerate(extents))


@dataclass(frozen=True)
class _Option:
    members: tuple[_Member, ...]
    axes: tuple[int, ...]
    steps: int
    gain: float
    start: int


def _ranked(totals: Sequence[tuple[float, _Option | None]]) -> Iterator[tuple[str, _Option | None]]:
    """For tuning: no fusion, then the other kernels that could end at a stage, best first."""
    yield "apart", None
    for total, option in sorted(totals, key=lambda pair: -pair[0]):
        if option is not None and math.isfinite(total):
            yield f"{len(option.members)} stages, d{option.axes[-1]} by {option.steps}", option


class _Planner:
    def __init__(
        self, stages: Sequence[Stage], ports: set[Tensor], target: Target, threads: int
    ) -> None:
        self.readers, self.ports = readers(stages), ports
        self.target, self.threads = target, threads
        self.position = {stage: number for number, stage in enumerate(stages)}
        self.choices: dict[tuple[Stage, tuple[int, ...]], Choice | Schedule] = {}

    def choice(self, stage: Stage, extents: tuple[int, ...]) -> Choice | Schedule:
        if (stage, extents) not in self.choices:
            self.choices[stage, extents] = strategy.choose(Task(stage, self.target, extents, False))
        return self.choices[stage, extents]

    def cycles(self, stage: Stage, extents: tuple[int, ...]) -> float:
        choice = self.choice(stage, extents)
        return choice.cycles if isinstance(choice, Choice) else math.inf

    def is_free(self, stage: Stage) -> bool:
        schedule = stage.schedule
        if schedule is None or schedule.at is not None or not stage.is_pure:
            return False
        if kernels.is_in_place(stage) or strategy.is_claimed(
            stage.name.partition(".")[0], self.target
        ):
            return False
        inside = any(
            t.stage and t.stage.schedule and t.stage.schedule.at is not None for t in stage.inputs
        )
        return stage.results[0].size > 0 and not inside

    def options(self, root: Stage) -> Iterator[_Option]:
        assert root.schedule is not None
        vector = [loop.axes for loop in root.schedule.loops if loop.mark is Mark.VECTOR]
        # An axis that picks between formulas moves a whole period at a time.
        units = {axis: access.periods(root).get(axis, 1) for axis in root.results[0].storage.axes}
        counts = {axis: ceil_div(root.shape[axis], unit) for axis, unit in units.items()}
        order = [a for a in units if counts[a] > 1 and not any(a in axes for axes in vector)]
        for depth, axis in enumerate(order[:3]):
            axes, unit, count = tuple(order[: depth + 1]), units[axis], counts[axis]
            members = self.grow(root, {a: units[a] for a in axes})
            steps = {cost.even_step(count, most) for most in _MOST_STEPS if most < count}
            for size in range(2, len(members) + 1):
                for step in sorted(steps):
                    slides = any(member.overlap for member in members[:size])
                    if not (slides and root.shape[axis] % (step * unit)):
                        bands = math.prod(counts[a] for a in axes[:-1]) * ceil_div(count, step)
                        gain = self.gain(members[:size], step, bands)
                        start = min(self.position[member.stage] for member in members[:size])
                        yield _Option(tuple(members[:size]), axes, step, gain, start)

    def grow(self, root: Stage, units: Mapping[int, int]) -> list[_Member]:
        """The root, then each producer that only members read and that is computed just once."""
        turns = {a: Var("turn", max(root.shape[a] // unit, 2)) for a, unit in units.items()}
        box = [Span(Index.of(0), extent) for extent in root.shape]
        for axis, turn in turns.items():
            box[axis] = Span(turn.index * units[axis], units[axis])
        needed: dict[Stage, Box] = {root: tuple(box)}
        members = [_Member(root, tuple(span.extent for span in box), axis, units[axis])]
        inside, refused = {root}, set[Stage]()
        add_reads(root, needed)
        while len(members) < _MOST_STAGES:
            ready = [
                s
                for s in needed
                if s not in inside and s not in refused and self.is_ready(s, inside)
            ]
            if not ready:
                break
            stage = max(ready, key=self.position.__getitem__)
            member = _member(stage, needed[stage], turn, [*turns.values()])
            if member is None:
                refused.add(stage)
                continue
            members.append(member)
            inside.add(stage)
            add_reads(stage, needed)
        return members

    def is_ready(self, stage: Stage, inside: set[Stage]) -> bool:
        private = all(
            result not in self.ports and inside.issuperset(self.readers.get(result, ()))
            for result in stage.results
        )
        return private and self.is_free(stage)

    def alone(self, stage: Stage) -> float:
        """The cycles of a stage as a kernel of its own, over all threads."""
        inputs = access.usual_inputs(stage)
        moved = sum(self.far(t) for t in (*inputs, *stage.results) if t.constant is None)
        weights = sum(t.bytes for t in inputs if t.constant is not None)
        # Between kernels, part of each tensor moves to another core's cache.
        spilled = max(self.missed(moved / self.threads), 0.2) + _CROSSING * (self.threads > 1)
        memory = moved * spilled / cost.SHARED_BANDWIDTH + weights / cost.MEMORY_BANDWIDTH
        arithmetic = self.cycles(stage, stage.shape)
        return self.launched(cost.overlapped(arithmetic, memory), arithmetic)

    def far(self, tensor: Tensor) -> float:
        """A tensor's bytes. They count for more if the shared cache cannot hold them."""
        is_huge = tensor.constant is None and tensor.bytes > _SHARED_CACHE * self.target.l2_bytes
        return tensor.bytes * (_UNCACHED if is_huge else 1)

    def launched(self, cycles: float, arithmetic: float) -> float:
        """A kernel too small to share leaves the other threads idle."""
        if arithmetic < cost.WORTH_THREADS:
            return cycles * self.threads
        return cycles + cost.LAUNCH * (self.threads - 1)

    def missed(self, size: float) -> float:
        """What share of a working set is no longer in L2 when it is read again."""
        return min(max(2 * size / self.target.l2_bytes - 1.2, 0), 1)

    def arithmetic(self, members: Sequence[_Member]) -> float:
        return sum(self.cycles(member.stage, member.stage.shape) for member in members)

    def gain(self, members: Sequence[_Member], steps: int, bands: int) -> float:
        stages = {member.stage for member in members}
        held = {
            result: math.prod(member.held(steps)) * itemsize(result.dtype)
            for member in members[1:]
            for result in member.stage.results
        }
        # Weights are read again for each band: from L2, if they fit beside the scratch.
        reread = {
            t: t.bytes / _parts(m, t)
            for m in members
            for t in access.usual_inputs(m.stage)
            if t.stage not in stages and _is_reread(m, t)
        }
        spilled = self.missed(sum(held.values()))
        missed = self.missed(sum(held.values()) + sum(reread.values()))
        total, restart = 0.0, 0.0
        for member in members:
            stage, extents = member.stage, member.computed(steps)
            nest, nests = self.cycles(stage, extents), math.prod(stage.shape) / math.prod(extents)
            moved = 0.0
            for tensor in (*access.usual_inputs(stage), *stage.results):
                again = max(nests * reread.get(tensor, 0) / max(tensor.bytes, 1) - 1, 0)
                times = spilled if tensor in held else 1 + _REREAD * missed * again
                if tensor not in held:
                    times += 1 if tensor.constant is not None else _CROSSING * (self.threads > 1)
                moved += (tensor.bytes if tensor in held else self.far(tensor)) * times
            total += cost.overlapped((nest + _NEST_CYCLES) * nests, moved / cost.SHARED_BANDWIDTH)
            restart += nest * member.overlap
        arithmetic = self.arithmetic(members)
        if arithmetic >= cost.WORTH_THREADS:
            total *= round_up(bands, self.threads) / bands
            total += restart * (self.threads - 1)
        gain = sum(self.alone(member.stage) for member in members) - self.launched(
            total, arithmetic
        )
        return gain - _LEAST_GAIN if math.isfinite(gain) else -math.inf

    def apply(self, option: _Option) -> None:
        root, *rest = option.members
        for member in option.members:
            choice = self.choice(member.stage, member.computed(option.steps))
            assert isinstance(choice, Choice)
            member.stage.schedule = replace(choice.schedule, at=len(option.axes))
        for result in (result for member in rest for result in member.stage.results):
            result.layout = replace(result.storage, halo=(), fill=None)
        schedule = root.stage.schedule
        assert schedule is not None
        is_shared = self.arithmetic(option.members) >= cost.WORTH_THREADS
        mark = Mark.PARALLEL if is_shared else Mark.SERIAL
        steps = {axis: root.held(option.steps)[axis] for axis in option.axes}
        bands = [Loop((axis,), step, mark) for axis, step in steps.items()]
        inner = [
            loop
            for loop in schedule.loops
            if len(loop.axes) > 1 or loop.step < steps.get(loop.axes[0], loop.step + 1)
        ]
        root.stage.schedule = replace(schedule, loops=(*bands, *inner), at=None)


def _member(stage: Stage, box: Box, turn: Var, turns: Sequence[Var]) -> _Member | None:
    """None if bands would compute the same elements again, other than by sliding."""
    used = frozenset().union(*(span.start.variables for span in box))
    moving = [axis for axis, span in enumerate(box) if turn in span.start.variables]
    if not used.issuperset(turns) or len(moving) != 1:
        return None
    advance = box[moving[0]].start.stride(turn)
    others = [span for axis, span in enumerate(box) if axis != moving[0] and span.start.terms]
    if (
        not advance
        or advance < 0
        or any(span.start.atom is None or span.extent > 1 for span in others)
    ):
        return None
    if box[moving[0]].start.variables != {turn} or advance > box[moving[0]].extent:
        return None
    member = _Member(stage, tuple(span.extent for span in box), moving[0], advance)
    layout = stage.results[0].storage
    if layout.is_blocked and any(a == moving[0] and step > 1 for a, step in layout.order):
        return None
    periods = access.periods(stage)
    if any(box[axis].start.terms for axis in periods if axis != moving[0]):
        return None  # It would pick between its formulas at run time.
    period = periods.get(moving[0], 1)
    if advance % period or (member.overlap and (moving[0] == layout.axes[-1] or period > 1)):
        return None
    return member


def _parts(member: _Member, tensor: Tensor) -> int:
    """Into how many parts the outer loops cut an operand, as attention's heads cut its keys."""
    stage = member.stage
    followed = {v for node in stage.loads if node.tensor is tensor for v in node.variables}
    pairs = zip(stage.axes, member.extents, strict=True)
    return math.prod(axis.extent for axis, extent in pairs if extent == 1 and axis in followed)


def _is_reread(member: _Member, tensor: Tensor) -> bool:
    """Whether every band reads the same elements of this operand."""
    assert member.axis is not None
    axis = member.stage.axes[member.axis]
    return not any(axis in node.variables for node in member.stage.loads if node.tensor is tensor)
