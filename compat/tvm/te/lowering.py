"""A schedule as a procedure: each stage's region, from its readers back, and then its loops."""

from collections.abc import Sequence
from typing import Any

from ....dialects import te
from ....dialects.index import Index
from ....dialects.te import expression as e
from ....dialects.te.traversal import Rewriter, loads
from ....errors import Error
from ....extend import Allocate, Store, Var
from ....lowering.procedure.resolving import region_of
from ....lowering.procedure.statements import Statement
from ....runtime.extents import same
from ....schedules.analysis.regions import Box, whole
from ..tir.expr import Reduce, const
from .formulas import Reading
from .loops import Level, Loops, around
from .schedule import Schedule
from .signature import Signature
from .stage import Stage
from .tensor import Tensor
from .tensorize import Tensorized


class Lowering:
    """`body` is the procedure's. A stage inside another has tensors of its own, never a port."""

    def __init__(self, schedule: Schedule, signature: Signature) -> None:
        self._signature = signature
        self._inline = {each.origin_op: each.op for each in schedule.stages if each.is_inline}
        self._source = "\n".join({text: None for each in schedule.stages for text in each.sources})
        self._reading = Reading(signature.variables, self._element)
        self._tensors = dict(signature.ports)
        stages = [each for each in schedule.stages if each.op.body and not each.is_inline]
        for stage in stages:
            for tensor in stage.origin_op.outputs:
                if stage.attach or tensor not in self._tensors:
                    self._tensors[tensor] = signature.tensor(tensor)
        self._loops, self._stores = dict[Stage, Loops](), dict[Stage, Store]()
        for stage in reversed(stages):
            self._loops[stage] = Loops(stage, *self._region(stage), self._reading)
            self._stores[stage] = self._store(self._loops[stage])
        self.body: list[Statement] = []
        for stage in stages:
            place = self._level(stage).attached if stage.attach else self.body
            place += self._written(stage)

    def _element(self, reading: Reading, tensor: Tensor, indices: Sequence[Index]) -> e.Expr:
        if (op := self._inline.get(tensor.op)) is None:
            return reading.load(self._tensors[tensor], indices)
        inside = reading.given(dict(zip(op.axis, indices, strict=True)))
        return inside.value(op.body[tensor.value_index])

    def _results(self, stage: Stage) -> list[te.Tensor]:
        return [self._tensors[each] for each in stage.origin_op.outputs]

    def _level(self, stage: Stage) -> Level:
        """The loop that it is computed in."""
        assert stage.attach is not None
        parent, axis = stage.attach
        if parent not in self._loops:
            reason = "is inlined" if parent.is_inline else "does not read it"
            where = f'the axis {axis} of "{parent.op.name}"'
            raise stage.error(f"it is computed at {where}, which {reason}")
        depth = parent.position(axis)
        if not parent.intrinsics.keys().isdisjoint(parent.leaf_iter_vars[: depth + 1]):
            raise stage.error(f"it is computed at the axis {axis}, which is tensorized")
        return self._loops[parent].levels[depth]

    def _region(self, stage: Stage) -> tuple[Box, frozenset[Var]]:
        """What it computes, and the variables around it."""
        results = self._results(stage)
        if stage.attach is None:
            return whole(results[0].shape), frozenset()
        (parent, axis), level = stage.attach, self._level(stage)
        outer = self._loops[parent].scope(parent.position(axis) + 1)
        expanded: dict[Var, Index] = {}
        for variable, index in (let for each in self._loops.values() for let in each.lets.items()):
            if variable not in outer:
                expanded[variable] = index.substitute(expanded)
        where, touched = f'it is computed at the axis {axis} of "{parent.op.name}"', []
        for reader, store in self._stores.items():
            read = [node for node in loads(store.values) if node.tensor in results]
            if read and reader is not parent and level.variable not in self._loops[reader].outer:
                raise stage.error(f'{where}, but "{reader.op.name}" reads it outside that loop')
            touched += [[*map(Rewriter(expanded).index, node.indices)] for node in read]
        if not touched:
            raise stage.error(f"{where}, but nothing in that loop reads it")
        if stage.is_output:
            raise stage.error(f"{where}, but it is an output, and all of it is needed")
        return region_of(results[0].shape, touched, outer), outer

    def _store(self, loops: Loops) -> Store:
        """Of its formula, or of one step of its reduction."""
        stage, reading = loops.stage, self._reading.given(loops.positions)
        results, body = self._results(stage), stage.op.body
        if any(same(level.variable.extent, 0) for level in loops.levels):
            reading = reading.where(const(False))  # What never runs cannot be out of range.
        try:
            if isinstance(body[0], Reduce):
                values = reading.step(body[0], [e.load(each, loops.indices) for each in results])
            else:
                values = [*map(reading.value, body)]
        except Error as error:
            raise stage.error(str(error)) from None
        return Store.of(results, loops.indices, values)

    def _written(self, stage: Stage) -> list[Statement]:
        loops, ports = self._loops[stage], self._signature.ports
        allocations, copies = list[Statement](), list[Statement]()
        for tensor, own in zip(stage.origin_op.outputs, self._results(stage), strict=True):
            if ports.get(tensor) is not own:
                allocations.append(Allocate(self._signature.name(tensor.name), own))
            if ports.get(tensor, own) is not own:
                copies.append(Store.of(ports[tensor], loops.indices, e.load(own, loops.indices)))
        spatial = [level for level in loops.levels if not level.axis.is_reduction]
        copying = around(spatial, copies, has_attached=False) if copies else ()
        return [*allocations, *loops.guarded([*self._nest(loops), *copying])]

    def _nest(self, loops: Loops) -> Sequence[Statement]:
        """A reduction's result is cleared just before its first loop."""
        stage, levels, first = loops.stage, loops.levels, loops.first_reduction
        depth = min(map(stage.position, stage.intrinsics), default=len(levels))
        formula: Any = stage.op.body[0]
        step, start = list[Statement]([self._stores[stage]]), list[Statement]()
        if isinstance(formula, Reduce):
            values = self._reading.given(loops.positions).start(formula)
            start = [Store.of(self._results(stage), loops.indices, values)]
        cleared = len(levels)
        if depth < len(levels):
            block = Tensorized(loops, depth, self._results(stage), self._reading, self._source)
            intrinsic = block.intrinsic
            if first >= depth and intrinsic.body:
                return around(levels[:depth], block.statements(intrinsic.body))
            if intrinsic.reduce_update is None or not start:
                raise block.error("the sum goes on outside it, so it needs (body, reset, update)")
            step, first = block.statements(intrinsic.reduce_update), min(first, depth)
            if intrinsic.reduce_init:
                start, cleared = block.statements(intrinsic.reduce_init), depth
        spatial = [level for level in levels[first:cleared] if not level.axis.is_reduction]
        clearing = around(spatial, start, has_attached=False)
        return around(levels[:first], [*clearing, *around(levels[first:depth], step)])
