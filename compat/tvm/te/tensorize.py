"""An intrinsic's statements, in the place of a stage's inner loops."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ....dialects import te
from ....dialects.index import Index
from ....dialects.te import expression as e
from ....errors import Error, require
from ....extend import Call, CFunction, For, Store, Var, Window
from ....lowering.procedure.statements import Statement
from ....runtime.extents import Size
from ..tir import expr
from ..tir.buffer import Extern, Pointer, VectorStore
from ..tir.expr import element_and_lanes
from ..tir.ir_builder import Block, ForRange
from .formulas import Reading
from .intrinsic import TensorIntrin
from .loops import Loops
from .matching import Match

_ANY_STRIDE = 2**31


class Tensorized:
    """The loops from `depth` in. `results` are the stage's tensors, and `source` all its C."""

    def __init__(
        self, loops: Loops, depth: int, results: Sequence[te.Tensor], reading: Reading, source: str
    ) -> None:
        self._stage, self._source, axis = loops.stage, source, loops.levels[depth].axis
        self.intrinsic: TensorIntrin = loops.stage.intrinsics[axis]
        self._head = f"the axis {axis} cannot be tensorized by {self.intrinsic.name}"
        try:
            self._parts = Match(loops, depth, results, reading).parts
        except Error as error:
            raise self.error(str(error)) from None
        self._strides: dict[Any, Var] = {}
        values: dict[expr.Var, Index] = {}
        for buffer, part in self._parts.items():
            for number, stride in enumerate(buffer.strides):
                if isinstance(stride, expr.Var) and number in dict(part.axes):
                    own = self._strides.setdefault(stride, Var(stride.name, _ANY_STRIDE))
                    values[stride] = own.index
                elif isinstance(stride, expr.Var):  # Nothing steps along an axis of one element.
                    values.setdefault(stride, Index.of(0))
        self._reading = replace(reading.given(values), element=self._element)

    def error(self, reason: str) -> Error:
        return self._stage.error(f"{self._head}: {reason}")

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
            elif isinstance(each, Extern):
                yield self._call(each, reading)
            else:
                yield self._store(each, reading)

    def _store(self, store: VectorStore, reading: Reading) -> Statement:
        lane = Var("lane", element_and_lanes(store.value.dtype)[1])
        reading = replace(reading, lane=lane.index)
        place, value = reading.value(store.place), reading.value(store.value)
        assert isinstance(place, e.Load)
        return For(lane, [Store.of(place.tensor, place.indices, value)], "vector")

    def _call(self, call: Extern, reading: Reading) -> Statement:
        advice = 'Give its C with `pragma(axis, "import_c", source)`.'
        require(self._source, f"nothing defines the function {call.name}. {advice}")
        arguments = [
            self._window(each, reading) if isinstance(each, Pointer) else reading.value(each)
            for each in call.arguments
        ]
        where = str(self._stage.error(self._head))
        return Call(CFunction(call.name, self._source), arguments, where)

    def _window(self, pointer: Pointer, reading: Reading) -> Window:
        buffer, offset = pointer.buffer, reading.index(pointer.offset)
        require(buffer in self._parts, f'"{buffer.name}" is not one of its buffers')
        if offset is None:
            raise Error(f"the offset {pointer.offset} must be plain arithmetic on loops' variables")
        part, extents = self._parts[buffer], [*map(reading.size, buffer.shape)]
        dense = [math.prod(extents[number + 1 :]) for number in range(len(extents))]
        declared = buffer.strides or dense
        shape: list[Size] = [1] * part.tensor.rank
        strides: list[Size | Var | None] = [None] * part.tensor.rank
        for number, axis in part.axes:
            shape[axis] = extents[number]
            strides[axis] = self._strides.get(declared[number]) or reading.size(declared[number])
        return Window(part.tensor, part.starts, shape, strides, offset)
