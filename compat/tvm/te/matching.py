"""Whether a stage's inner loops compute an intrinsic's formula, and on which parts of tensors."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....dialects import te
from ....dialects.index import Index
from ....dialects.te import expression as e
from ....errors import require
from ....extend import Var
from ....runtime.extents import is_open
from ....schedules.analysis.regions import reach_of
from ..tir.buffer import Buffer
from ..tir.expr import IterVar, Reduce
from .formulas import Reading
from .loops import Loops


@dataclass(frozen=True)
class Part:
    """What a buffer stands for. `axes` pair each of its axes that is not 1 with the tensor's."""

    tensor: te.Tensor
    starts: tuple[Index, ...]
    axes: tuple[tuple[int, int], ...]

    def at(self, own: Sequence[Index]) -> list[Index]:
        moves = {axis: own[number] for number, axis in self.axes}
        return [start + moves.get(axis, 0) for axis, start in enumerate(self.starts)]


class Match:
    """Of the loops from `depth` in. It is an error that says what differs, if they do not match.

    Both formulas are read over the same `_steps`, one for each of the intrinsic's axes.
    """

    def __init__(
        self, loops: Loops, depth: int, results: Sequence[te.Tensor], reading: Reading
    ) -> None:
        levels = loops.levels[depth:]
        intrinsic = loops.stage.intrinsics[levels[0].axis]
        ours, theirs = loops.stage.op, intrinsic.op
        for level in levels:
            require(not level.lets, f"the last step of {level.axis} would be a short one")
            require(not is_open(level.variable.extent), f"the extent of {level.axis} is open")
        self.parts: dict[Buffer, Part] = {}
        self._loops, self._inner = loops, {level.variable for level in levels}
        axes = *theirs.axis, *theirs.reduce_axis
        self._steps = {axis: Var(axis.name, reading.size(axis.dom.extent)) for axis in axes}
        positions = self._paired(ours.axis, theirs.axis, "computes")
        positions |= self._paired(ours.reduce_axis, theirs.reduce_axis, "reduces over")
        is_whole = _count(self._inner) == _count(self._steps.values())
        require(is_whole, "the loops inside it do not cover one whole block")
        elements = [e.load(each, [positions[axis] for axis in ours.axis]) for each in results]
        found = _meaning(ours.body, reading.given(positions), elements)

        stand_ins = {
            tensor: te.Tensor(tuple(map(reading.size, tensor.shape)), tensor.dtype)
            for tensor in intrinsic.buffers
        }
        self._buffers = {stand_ins[tensor]: each for tensor, each in intrinsic.buffers.items()}
        own = {axis: step.index + reading.size(axis.dom.min) for axis, step in self._steps.items()}
        described = replace(reading.given(own), element=lambda r, t, at: r.load(stand_ins[t], at))
        place = [own[axis] for axis in theirs.axis]
        outputs = [e.load(stand_ins[each], place) for each in theirs.outputs]
        wanted = _meaning(theirs.body, described, outputs)
        is_same = len(found) == len(wanted) and all(map(self._is_same, found, wanted))
        require(is_same, f"it computes {theirs.body[0]}, and the stage {ours.body[0]}")

    def _paired(
        self, ours: Sequence[IterVar], theirs: Sequence[IterVar], verb: str
    ) -> dict[IterVar, Index]:
        """Each of our axes' positions: the block's start, and a step along one of their axes."""
        spans = {axis: reach_of(self._loops.positions[axis], self._inner) for axis in ours}
        wide = [axis for axis in ours if spans[axis].extent != 1]
        steps = [self._steps[axis] for axis in theirs if self._steps[axis].extent != 1]
        found, wanted = [spans[axis].extent for axis in wide], [step.extent for step in steps]
        require(found == wanted, f"it {verb} a block of {wanted}, but the loops cover {found}")
        moves = {axis: step.index for axis, step in zip(wide, steps, strict=True)}
        return {axis: span.start + moves.get(axis, 0) for axis, span in spans.items()}

    def _is_same(self, ours: e.Expr, theirs: e.Expr) -> bool:
        if ours.dtype != theirs.dtype:
            return False
        if isinstance(ours, e.Apply) and isinstance(theirs, e.Apply):
            operands = map(self._is_same, ours.operands, theirs.operands)
            return ours.name == theirs.name and all(operands)
        is_buffer = isinstance(theirs, e.Load) and theirs.tensor in self._buffers
        if is_buffer and isinstance(ours, e.Load) and isinstance(theirs, e.Load):
            part = self._part(ours, theirs)
            buffer = self._buffers[theirs.tensor]
            return part is not None and self.parts.setdefault(buffer, part) == part
        return ours is theirs

    def _part(self, ours: e.Load, theirs: e.Load) -> Part | None:
        """Their indices are ours from some start, in order. Our other ones stay put."""
        steps, starts = set(self._steps.values()), [*ours.indices]
        axes: list[tuple[int, int]] = []
        for number, index in reversed([*enumerate(theirs.indices)]):
            if theirs.tensor.shape[number] == 1:
                continue
            free = range(axes[-1][1] if axes else len(starts))
            fitting = [axis for axis in free if not (starts[axis] - index).variables & steps]
            if not fitting:
                return None
            starts[fitting[-1]] -= index
            axes.append((number, fitting[-1]))
        is_block = ours.fill is None and not any(start.variables & steps for start in starts)
        return Part(ours.tensor, tuple(starts), tuple(axes)) if is_block else None


def _count(variables: Iterable[Var]) -> int:
    return math.prod(int(each.extent) for each in variables)


def _meaning(body: Sequence[Any], reading: Reading, elements: Sequence[e.Expr]) -> list[e.Expr]:
    """All that two formulas must share: where their results go, and how those are worked out."""
    if isinstance(body[0], Reduce):
        return [*elements, *reading.start(body[0]), *reading.step(body[0], elements)]
    return [*elements, *map(reading.value, body)]
