"""How much memory is in use while a kernel runs, for targets that have little of it."""

import math
from collections.abc import Sequence

from ....dialects.element import itemsize
from ....dialects.plan import aligned
from ....dialects.te.stage import Stage, Tensor, readers
from ....runtime.extents import Size
from ....runtime.sizes import hint
from .runs import Run


class Memory:
    """It counts the tensors of the arena, and scratch. `ports` are in the caller's memory."""

    def __init__(self, stages: Sequence[Stage], ports: set[Tensor]) -> None:
        self._position = {stage: number for number, stage in enumerate(stages)}
        self._lives = {
            tensor: (self._position[tensor.stage], max(map(self._position.__getitem__, own)))
            for tensor, own in readers(stages).items()
            if tensor.stage in self._position and tensor not in ports
        }

    def least(self, options: Sequence[Sequence[Run]]) -> int:
        """The lowest peak of any way to cut the stages. `options` has the runs that end in each."""
        peaks = [0]
        for stage, runs in zip(self._position, options, strict=True):
            fused = (max(peaks[run.start], self.of(run)) for run in runs)
            peaks.append(min([max(peaks[-1], self.alone(stage)), *fused]))
        return peaks[-1]

    def alone(self, stage: Stage) -> int:
        return self._live(self._position[stage], self._position[stage], set())

    def of(self, run: Run) -> int:
        root, *producers = run.members
        held = {r: member.held(run.steps) for member in producers for r in member.stage.results}
        scratch = sum(_bytes(tensor, shape) for tensor, shape in held.items())
        return scratch + self._live(run.start, self._position[root.stage], {*held})

    def _live(self, first: int, last: int, left_out: set[Tensor]) -> int:
        """The bytes of the tensors that are alive at any stage from `first` to `last`."""
        return sum(
            aligned(hint(tensor.bytes))
            for tensor, (birth, death) in self._lives.items()
            if birth <= last and first <= death and tensor not in left_out
        )


def _bytes(tensor: Tensor, region: Sequence[Size]) -> int:
    return aligned(math.prod(map(hint, region)) * itemsize(tensor.dtype))
