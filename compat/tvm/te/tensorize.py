"""A stage's inner loops as an intrinsic, once they are shown to compute its formula."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....dialects import te
from ....dialects.index import Index
from ....dialects.te import expression as e
from ....errors import Error, require
from ....extend import Call, CFunction, For, Store, Var, Window
from ....lowering.procedure.statements import Statement
from ....runtime.extents import is_open
from ....schedules.analysis.regions import reach_of
from ..tir import expr
from ..tir.buffer import Buffer, Extern, Pointer, VectorStore
from ..tir.expr import IterVar, Reduce, element_and_lanes
from ..tir.ir_builder import Block, ForRange
from .formulas import Reading
from .intrinsic import TensorIntrin
from .loops import Loops

_ANY_STRIDE = 2**31


@dataclass(frozen=True)
class Part:
    """What a buffer stands for. `axes` has the tensor's axis for each of its own that is not 1."""

    tensor: te.Tensor
    starts: tuple[Index, ...]
    axes: tuple[tuple[int, int], ...]

    def at(self, own: Sequence[Index]) -> list[Index]:
        moves = {axis: own[number] for number, axis in self.axes}
        return [start + moves.get(axis, 0) for axis, start in enumerate(self.starts)]


class Tensorized:
    """The loops from `depth` in. `results` are the stage's tensors, and `source` all its C."""

    def __init__(
        self, loops: Loops, depth: int, results: Sequence[te.Tensor], reading: Reading, source: str
    ) -> None:
        self._loops, self._levels, self._source = loops, loops.levels[depth:], source
        axis = self._levels[0].axis
        self.intrinsic: TensorIntrin = loops.stage.intrinsics[axis]
        self._head = f"the axis {axis} cannot be tensorized by {self.intrinsic.name}"
        self._parts: dict[Buffer, Part] = {}
        self._steps = dict[IterVar, Var]()
        try:
            self._match(results, reading)
        except Error as error:
            raise self.error(str(error)) from None
        declared = [s for buffer in self._parts for s in buffer.strides if isinstance(s, expr.Var)]
        self._strides: dict[Any, Var] = {each: Var(each.name, _ANY_STRIDE) for each in declared}
        strides = {each: variable.index for each, variable in self._strides.items()}
        self._reading = replace(reading.given(strides), element=self._element)

    def error(self, reason: str) -> Error:
        return self._loops.stage.error(f"{self._head}: {reason}")

    def _match(self, results: Sequence[te.Tensor], reading: Reading) -> None:
        ours, theirs = self._loops.stage.op, self.intrinsic.op
        for level in self._levels:
            require(not level.lets, f"the last step of {level.axis} would be a short one")
            require(not is_open(level.variable.extent), f"the extent of {level.axis} is open")
        positions = self._paired(ours.axis, theirs.axis, reading)
        positions |= self._paired(ours.reduce_axis, theirs.reduce_axis, reading)
        counts = [math.prod(v.extent for v in each) for each in (self._steps.values(), self._inner)]
        require(counts[0] == counts[1], "the loops inside it do not cover one whole block")
        own = {a: v.index + reading.size(a.dom.min) for a, v in self._steps.items() if a.dom}
        stand_ins = {
            t: te.Tensor(tuple(map(reading.size, t.shape)), t.dtype) for t in self.intrinsic.buffers
        }
        described = replace(reading.given(own), element=lambda r, t, at: r.load(stand_ins[t], at))
        self._tensors = {stand_in: tensor for tensor, stand_in in stand_ins.items()}
        outputs = [e.load(stand_ins[t], [own[a] for a in theirs.axis]) for t in theirs.outputs]
        elements = [e.load(each, [positions[a] for a in ours.axis]) for each in results]
        found = _meaning(ours.body, reading.given(positions), elements)
        wanted = _meaning(theirs.body, described, outputs)
        is_same = len(found) == len(wanted) and all(map(self._is_same, found, wanted))
        require(is_same, f"it computes {theirs.body[0]}, and the stage {ours.body[0]}")

    @property
    def _inner(self) -> set[Var]:
        return {level.variable for level in self._levels}

    def _paired(
        self, ours: Sequence[IterVar], theirs: Sequence[Any], reading: Reading
    ) -> dict[IterVar, Index]:
        """Each of our axes' positions, with a step along the intrinsic's axis for the block's."""
        spans = {axis: reach_of(self._loops.positions[axis], self._inner) for axis in ours}
        self._steps |= {axis: Var(axis.name, reading.size(axis.dom.extent)) for axis in theirs}
        wide = [axis for axis in ours if spans[axis].extent != 1]
        steps = [self._steps[axis] for axis in theirs if self._steps[axis].extent != 1]
        found, wanted = [spans[axis].extent for axis in wide], [step.extent for step in steps]
        what = "reduces over" if any(each.is_reduction for each in (*ours, *theirs)) else "computes"
        require(found == wanted, f"it {what} a block of {wanted}, but the loops cover {found}")
        moves = {axis: step.index for axis, step in zip(wide, steps, strict=True)}
        return {axis: span.start + moves.get(axis, 0) for axis, span in spans.items()}

    def _is_same(self, ours: e.Expr, theirs: e.Expr) -> bool:
        if type(ours) is not type(theirs) or ours.dtype != theirs.dtype:
            return False
        if isinstance(ours, e.Apply) and isinstance(theirs, e.Apply):
            return ours.name == theirs.name and all(
                map(self._is_same, ours.operands, theirs.operands)
            )
        if not (isinstance(ours, e.Load) and isinstance(theirs, e.Load)):
            return ours is theirs
        if theirs.tensor not in self._tensors:  # A number that the function is given.
            return ours is theirs
        part, buffer = (
            self._part(ours, theirs),
            self.intrinsic.buffers[self._tensors[theirs.tensor]],
        )
        return part is not None and self._parts.setdefault(buffer, part) == part

    def _part(self, ours: e.Load, theirs: e.Load) -> Part | None:
        """Their indices are ours from some start, in order. Our other ones stay put."""
        steps, starts, axes = set(self._steps.values()), [*ours.indices], []
        left = [*range(len(starts))]
        for number in reversed(range(len(theirs.indices))):
            if theirs.tensor.shape[number] == 1:
                continue
            fitting = [
                a for a in left if not (starts[a] - theirs.indices[number]).variables & steps
            ]
            if not fitting:
                return None
            starts[fitting[-1]] -= theirs.indices[number]
            axes.append((number, fitting[-1]))
            left = left[: fitting[-1]]
        is_block = ours.fill is None and not any(start.variables & steps for start in starts)
        return Part(ours.tensor, tuple(starts), tuple(axes)) if is_block else None

    def _element(self, reading: Reading, buffer: Any, indices: Sequence[Index]) -> e.Expr:
        require(buffer in self._parts, f'"{buffer.name}" is not one of its buffers')
        return e.load(self._parts[buffer].tensor, self._parts[buffer].at(indices))

    def statements(self, block: Block) -> list[Statement]:
        try:
            return [*self._written(block, self._reading)]
        except Error as error:
            raise self.error(str(error)) from None

    def _written(self, block: Block, reading: Reading) -> Iterator[Statement]:
        for each in block.statements:
            if isinstance(each, ForRange):
                variable = Var(each.variable.name, reading.size(each.end - each.begin))
                inner = reading.given({each.variable: variable.index + reading.size(each.begin)})
                yield For(variable, [*self._written(each, inner)])
            elif isinstance(each, Block):
                yield from self._written(each, reading)
            else:
                yield (
                    self._call(each, reading)
                    if isinstance(each, Extern)
                    else self._store(each, reading)
                )

    def _store(self, store: VectorStore, reading: Reading) -> Statement:
        lane = Var("lane", element_and_lanes(store.value.dtype)[1])
        reading = replace(reading, lane=lane.index)
        place = reading.value(store.place)
        assert isinstance(place, e.Load)
        return For(
            lane, [Store.of(place.tensor, place.indices, reading.value(store.value))], "vector"
        )

    def _call(self, call: Extern, reading: Reading) -> Statement:
        advice = 'Give its C with `pragma(axis, "import_c", source)`.'
        require(self._source, f"nothing defines the function {call.name}. {advice}")
        arguments = [
            self._window(each, reading) if isinstance(each, Pointer) else reading.value(each)
            for each in call.arguments
        ]
        where = str(self._loops.stage.error(self._head))
        return Call(CFunction(call.name, self._source), arguments, where)

    def _window(self, pointer: Pointer, reading: Reading) -> Window:
        buffer, offset = pointer.buffer, reading.index(pointer.offset)
        require(buffer in self._parts, f'"{buffer.name}" is not one of its buffers')
        if offset is None:
            raise Error(f"the offset {pointer.offset} must be plain arithmetic on loops' variables")
        part, extents = self._parts[buffer], [*map(reading.size, buffer.shape)]
        dense = [math.prod(extents[number + 1 :]) for number in range(len(extents))]
        declared = [
            self._strides.get(each) or reading.size(each) for each in buffer.strides or dense
        ]
        own = {axis: number for number, axis in part.axes}
        shape = [extents[own[axis]] if axis in own else 1 for axis in range(len(part.starts))]
        strides = [declared[own[axis]] if axis in own else None for axis in range(len(shape))]
        return Window(part.tensor, part.starts, shape, strides, offset)


def _meaning(body: Sequence[Any], reading: Reading, elements: Sequence[e.Expr]) -> list[e.Expr]:
    """All that two formulas must share: where their results go, and how those are worked out."""
    if isinstance(body[0], Reduce):
        return [*elements, *reading.start(body[0]), *reading.step(body[0], elements)]
    return [*elements, *map(reading.value, body)]
