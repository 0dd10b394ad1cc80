"""What a run of stages should gain as one kernel, from the bytes that then stay in cache."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from ....dialects.element import itemsize
from ....dialects.te.stage import Stage, Tensor
from ....runtime.extents import symbols_of
from ....runtime.sizes import Typical, hint, typical_sizes, typically
from ....schedules.analysis import access, cost
from ....schedules.scheduler import Scheduler
from .runs import Member, Run

# The cycles that a fusion must save to be worth its longer compile.
_LEAST_GAIN = 500
# What the last band of an open axis costs beyond its share, in bands.
_LAST_BAND = 0.25
# Open inputs are also tried this many times smaller than is typical, and its root times larger.
_SPREAD = 16


@dataclass(frozen=True)
class _Alone:
    """A stage as a kernel of its own, with the tensors that it reads and writes."""

    tensors: tuple[Tensor, ...]
    arithmetic: float
    cycles: float


class Gains:
    def __init__(self, scheduler: Scheduler, cores: cost.Cores) -> None:
        self._scheduler, self.cores = scheduler, cores
        # A stage is in many runs.
        self._alone, self._rereads = cache(self._as_kernel), cache(_read_by_every_band)

    def of(self, run: Run) -> float:
        apart = sum(self._alone(member.stage).cycles for member in run.members)
        gain = apart - self._fused(run)
        return gain - _LEAST_GAIN if math.isfinite(gain) else -math.inf

    def apart(self, stages: Sequence[Stage]) -> float:
        """The cycles of those stages whose time can be told, each as a kernel of its own."""
        return sum(filter(math.isfinite, (self._alone(stage).cycles for stage in stages)))

    def arithmetic(self, run: Run) -> float:
        return sum(self._alone(member.stage).arithmetic for member in run.members)

    def _as_kernel(self, stage: Stage) -> _Alone:
        tensors = (*access.usual_inputs(stage), *stage.results)
        arithmetic = self._scheduler.cycles(stage, stage.shape)
        return _Alone(tensors, arithmetic, self.cores.single_stage(arithmetic, tensors))

    def _fused(self, run: Run) -> float:
        cores, stages = self.cores, {member.stage for member in run.members}
        scratch = {
            result: math.prod(map(hint, member.held(run.steps))) * itemsize(result.dtype)
            for member in run.members[1:]
            for result in member.stage.results
        }
        reread = {
            tensor: size
            for member in run.members
            for tensor, size in self._rereads(member).items()
            if tensor.stage not in stages
        }
        scratch_missed = cores.missed(sum(scratch.values()))
        # Weights are read again for each band: from L2, if they fit beside the scratch.
        reread_missed = cores.missed(sum(scratch.values()) + sum(reread.values()))

        def traffic(tensor: Tensor, nests: float) -> float:
            if tensor in scratch:
                return hint(tensor.bytes) * scratch_missed
            again = max(nests * reread.get(tensor, 0) / max(hint(tensor.bytes), 1) - 1, 0)
            return cores.traffic(tensor, reread_missed * again)

        total, restart, rounded = 0.0, 0.0, 1 + _LAST_BAND / run.along if run.is_open else 1
        for member in run.members:
            stage, region = member.stage, member.computed(run.steps)
            nests = math.prod(map(hint, stage.shape)) / math.prod(map(hint, region)) * rounded
            each = self._scheduler.cycles(stage, region)
            moved = sum([traffic(tensor, nests) for tensor in self._alone(stage).tensors])
            total += cores.nests(nests, each, moved)
            restart += each * member.overlap
        return cores.fused(total, self.arithmetic(run), run.bands, restart)


class RangeOfGains:
    """The mean gain over typical, large and small sizes, each as a share of the model's time."""

    def __init__(self, typical: Gains, stages: Sequence[Stage]) -> None:
        self._typical, self._others = typical, list[tuple[Typical, Gains, float]]()
        for sizes in _other_sizes(symbols_of(n for stage in stages for n in stage.shape)):
            gains = Gains(Scheduler(typical.cores.target), typical.cores)
            with typically(sizes):
                cycles = gains.apart(stages)
            self._others.append((sizes, gains, typical.apart(stages) / max(cycles, 1)))

    def of(self, run: Run) -> float:
        shares = [self._typical.of(run)]
        for sizes, gains, weight in self._others:
            # What gains at neither of the greater sizes is not worth trying at the small ones.
            if not math.isfinite(shares[0]) or (len(shares) > 1 and max(shares) <= 0):
                break
            with typically(sizes):
                shares.append(gains.of(run) * weight)
        return sum(shares) / len(shares)


def _other_sizes(symbols: Collection[str]) -> list[Typical]:
    """Large and small. A batch grows as the rest shrinks, since short inputs come in numbers."""
    values = {name: typical_sizes().values.get(name, 1) for name in symbols}
    long = [name for name, value in values.items() if value > _SPREAD]
    factor = _SPREAD ** (1 / max(len(long), 1))
    large = {name: round(n * factor**0.5) if name in long else n for name, n in values.items()}
    small = {name: round(n / factor) if name in long else n * 4 for name, n in values.items()}
    return [Typical(sizes) for sizes in (large, small) if sizes != values]


def _read_by_every_band(member: Member) -> dict[Tensor, float]:
    """The operands of which every band reads the same elements, with the bytes of those."""
    stage, found = member.stage, {}
    single = [axis for axis, extent in zip(stage.axes, member.extents, strict=True) if extent == 1]
    for tensor in access.usual_inputs(stage):
        followed = {v for node in stage.loads if node.tensor is tensor for v in node.variables}
        if stage.axes[member.axis] not in followed:
            # Outer loops cut it into parts, as attention's heads cut its keys.
            parts = math.prod(hint(axis.extent) for axis in single if axis in followed)
            found[tensor] = hint(tensor.bytes) / parts
    return found
