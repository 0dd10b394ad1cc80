"""fuse-rows: compute a run of stages band by band, so that what passes between them stays in cache.

It blocks Winograd's three stages, chains a mobile block's expand, depthwise and project, and runs
softmax, layer norm and attention a few rows at a time. All are the same `compute_at`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ....dialects.te.schedule import Loop, Mark
from ....dialects.te.stage import Program, Stage
from ....schedules import choices
from ....schedules.analysis import cost
from ....schedules.scheduler import Scheduler
from ....schedules.strategy import Proposal, Request
from ....targets import Target
from ..te_pass import TEPass
from .gains import Gains, RangeOfGains
from .memory import Memory
from .runs import Run, Runs


@dataclass(frozen=True)
class FuseRows(TEPass):
    """Cuts the stages into the runs that gain the most by the cost model.

    `threads` is how many the bands should share out evenly between. Any number may run them.
    On a microcontroller it first finds the least memory that any cut needs, and stays within that.
    """

    name = "fuse-rows"
    threads: int = 4

    def edit(self, program: Program, target: Target) -> None:
        stages, scheduler = program.stages(), Scheduler(target)
        threads = 1 if target.is_microcontroller else self.threads
        gains = Gains(scheduler, cost.Cores(target, threads))
        over_sizes = RangeOfGains(gains, stages)
        runs = Runs(stages, program.ports(), target.is_microcontroller)
        chosen = [*filter(None, map(runs.take_banded, stages))]
        options = [[*runs.ending_in(stage)] for stage in stages]
        memory = Memory(stages, program.ports()) if target.is_microcontroller else None
        chosen += _best_runs(stages, options, over_sizes, memory)
        proposals = [pair for run in chosen for pair in _proposals(run, scheduler, gains)]
        for stage, proposal in proposals:
            proposal.apply(stage)
        for member in (member for run in chosen for member in run.members[1:]):
            for result in member.stage.results:  # Scratch holds its own padding.
                result.layout = replace(result.storage, halo=(), fill=None)


@dataclass(frozen=True)
class _Ending:
    """The best gain for the stages up to one, if this run ends there, or if none does."""

    gain: float
    run: Run | None = None


def _best_runs(
    stages: Sequence[Stage],
    options: Sequence[Sequence[Run]],
    gains: RangeOfGains,
    memory: Memory | None,
) -> Iterator[Run]:
    """By dynamic programming over the prefixes of the stages. The last run comes first.

    `options` has the runs that end in each stage.
    """
    best, endings = [_Ending(0)], []
    priced = [{run: gains.of(run) for run in own} for own in options]
    possible = [[run for run in own if math.isfinite(own[run])] for own in priced]
    most = memory.least(possible) if memory else 0
    for stage, own in zip(stages, priced, strict=True):
        fitting = (run for run in own if not memory or memory.of(run) <= most)
        fused = [_Ending(best[run.start].gain + own[run], run) for run in fitting]
        endings.append(fused)
        fits_alone = not memory or memory.alone(stage) <= most
        alone = _Ending(best[-1].gain if fits_alone else -math.inf)
        best.append(max([alone, *fused], key=lambda ending: ending.gain))
    end = len(stages)
    while end:
        ranked = partial(_ranked, endings[end - 1])
        run = choices.pick("fusion", stages[end - 1], best[end].run, ranked)
        if run is not None:
            yield run
        end = end - 1 if run is None else run.start


def _ranked(endings: Sequence[_Ending]) -> Iterator[tuple[str, Run | None]]:
    """For tuning: no fusion, then the other runs that could end at a stage, best first."""
    yield "apart", None
    for ending in sorted(endings, key=lambda ending: -ending.gain):
        if (run := ending.run) is not None and math.isfinite(ending.gain):
            yield f"{len(run.members)} stages, d{run.axes[-1]} by {run.steps}", run


def _proposals(run: Run, scheduler: Scheduler, gains: Gains) -> Iterator[tuple[Stage, Proposal]]:
    """The root gets the loops over bands, and the other members are computed inside those."""
    root, *producers = run.members
    for member in producers:
        proposal = scheduler.propose(member.stage, member.computed(run.steps))
        yield member.stage, proposal.changed(at=len(run.axes))
    is_shared = Request.of(root.stage).is_shared(gains.arithmetic(run), gains.cores.target)
    mark, thickness = Mark.PARALLEL if is_shared else Mark.SERIAL, root.held(run.steps)
    bands: dict[tuple[int, ...], Loop] = {
        (axis,): Loop((axis,), int(thickness[axis]), mark) for axis in run.axes
    }
    proposal = scheduler.propose(root.stage, root.computed(run.steps))
    inner = [
        loop
        for loop in proposal.schedule.loops
        if loop.axes not in bands or loop.step < bands[loop.axes].step
    ]
    yield root.stage, proposal.changed(loops=(*bands.values(), *inner))
