"""Writes expressions as loop ops: loads from buffers, inside branches, loops and tiles."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import loop, scalar, te
from ...dialects.element import memref_type
from ...dialects.index import Index, Var
from ...dialects.te import expression as e
from ...dialects.te.schedule import Loop, Schedule
from ...dialects.te.stage import Tensor
from ...dialects.te.traversal import Rewriter, computed_in
from ...dialects.te.writing import ExpressionWriter
from ...runtime.extents import Size, may, proves, same
from ...runtime.rounding import ceil_div
from ...schedules.analysis.regions import Span
from ...targets.target import Target
from ..approximations import legalise
from .cursor import Cursor
from .storage import Storage


def clamped(index: Index | Size, limits: Sequence[Index], most: Size) -> Index:
    """The least of an index and some limits, but not below 0. It is never above `most`."""
    number = functools.reduce(te.minimum, map(e.index_value, limits), e.index_value(index))
    return e.as_index(te.maximum(number, 0), most + 1, checked=False)


class BodyWriter(ExpressionWriter):
    """Nothing is hoisted out of a tile: a store or a guard may stand just before it."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.storages: dict[Tensor, Storage] = {}
        self.scratch: dict[SSAValue, Size] = {}
        self.schedule = Schedule(())
        self.numbers: dict[Var, int] = {}
        self.lane: Var | None = None
        self.passes: tuple[Index, int] = (Index.of(0), 1)
        self.has_one_row = False
        # A reduction's loops that stand outside serial ones, and what they have left of its axes.
        self.hoisted: Sequence[Loop] = ()
        self.summed = Cursor()
        self._floor: int | None = None
        # At the edge of an open axis: the tile's lane, and what is at least 0 in lanes in use.
        self._live: tuple[Var, Sequence[Index]] | None = None

    def depth(self, variables: frozenset[Any]) -> int:
        floor = len(self.blocks) - 1 if self._floor is None else self._floor
        return max(floor, super().depth(variables))

    def in_tile(self, variables: frozenset[Any]) -> set[Any]:
        """Those that differ within the open tile."""
        return {v for v in variables if self._floor is not None and self.depths[v] >= self._floor}

    def legalised(self, node: e.Expr) -> e.Expr:
        return Rewriter(rule=lambda part: legalise(part, self.target))(node)

    def allocate(self, size: Size, dtype: str) -> SSAValue:
        """A buffer of the thread's own: one more argument, before the range of tasks."""
        entry = self.blocks[0]
        buffer = entry.insert_arg(memref_type([size], dtype), len(entry.args) - 2)
        self.scratch[buffer] = size
        return buffer

    def append(self, op: Operation) -> None:
        self.blocks[-1].add_op(op)

    @contextmanager
    def region(self, *variables: Var) -> Iterator[Block]:
        """A block over these indices that yields nothing."""
        with self.scope(variables, [IndexType()] * len(variables)) as block:
            yield block
            block.add_op(loop.YieldOp.create())

    def branch(
        self,
        conditions: Sequence[Index],
        then: Callable[[], None],
        otherwise: Callable[[], None] = lambda: None,
        rare: bool = False,
    ) -> None:
        """Run `then` where all the conditions are at least 0."""
        undecided = [condition for condition in conditions if may(condition.low < 0)]
        if not undecided:
            then()
            return
        if any(proves(condition.high < 0) for condition in undecided):
            otherwise()
            return
        formulas, regions = self.formulas(undecided), []
        for fill in then, otherwise:
            with self.region() as block:
                fill()
            regions.append(Region(block))
        self.append(loop.IfOp.of(formulas, regions[0], regions[1], rare))

    def repeat(self, name: str, span: Span, size: int, write: Callable[[Var], None]) -> None:
        """Loop over the steps of this size that cover a span, as far as its ends."""
        count = ceil_div(span.extent, size)
        variable = Var(name, count)
        if same(count, 1):
            self.branch([end - 1 - span.start for end in span.ends], lambda: write(variable))
            return
        left = [(end - span.start + size - 1) // size for end in span.ends]
        bounds = self.formulas([Index.of(0), clamped(count, left, count)] if left else ())
        with self.region(variable) as block:
            write(variable)
        self.append(loop.ForOp.of(count, bounds, (), Region(block)))

    @contextmanager
    def masked(self, lane: Var, guards: Sequence[Index]) -> Iterator[None]:
        """Inside, a lane with a negative guard writes nothing, leaves no buffer, fails no check."""
        outer, self._live = self._live, (lane, guards) if guards else self._live
        yield
        self._live = outer

    def if_live(self, value: e.Expr, otherwise: e.Operand) -> e.Expr:
        guards = self._live[1] if self._live else ()
        for guard in guards:
            value = e.apply("select", e.holds(guard), value, otherwise)
        return value

    def _lane_guards(self, offset: Index) -> Sequence[Index]:
        return self._live[1] if self._live and self._live[0] in offset.variables else ()

    def _is_in_panel(self, offset: Index, storage: Storage) -> bool:
        """Whether a table places the whole vector, and even its idle lanes lie in the buffer."""
        assert self._live is not None
        tables = computed_in([offset])
        if not tables or any(self._live[0] in atom.variables for atom in tables):
            return False
        return proves(offset.low >= 0) and proves(offset.high < storage.layout.size(storage.shape))

    def value(self, node: e.Expr) -> SSAValue:
        if self._live is None or node in self.values or not isinstance(node, e.Apply):
            return super().value(node)
        *others, last = node.operands
        if isinstance(last, e.Const) or not scalar.PRIMITIVES[node.name].fault(last.dtype):
            return super().value(node)
        return super().value(e.apply(node.name, *others, self.if_live(last, 1)))

    @contextmanager
    def tile(self, variables: Sequence[Var], width: int | None) -> Iterator[None]:
        with self.region(*variables) as block:
            self._floor, self.lane = len(self.blocks) - 1, variables[-1] if width else None
            yield
            self._floor = None
        self.append(loop.TileOp.of([int(v.extent) for v in variables], width, Region(block)))

    def store(self, tensor: Tensor, indices: Sequence[Index], value: e.Expr) -> None:
        storage, stored = self.storages[tensor], self.value(value)
        offset = storage.offset(indices)
        formulas = self.formulas([offset, *self._lane_guards(offset)])
        self.append(loop.StoreOp.of(stored, storage.buffer, offset=formulas))

    def leaf(self, node: e.Load | e.Holds | e.IndexValue) -> Operation:
        if not isinstance(node, e.Load):
            kind = loop.HoldsOp if isinstance(node, e.Holds) else loop.ValueOp
            return kind.of(*self.formulas([node.index]), node.dtype)
        storage = self.storages[node.tensor]
        offset = storage.offset(node.indices)
        masks = self._lane_guards(offset)
        is_masked = masks and not self._is_in_panel(offset, storage)
        guards = [*storage.guards(node), *(masks if is_masked else ())]
        fill = (0 if node.fill is None else node.fill.value) if guards else None
        return loop.LoadOp.of(storage.buffer, offset=self.formulas([offset, *guards]), fill=fill)

    def computed(self, atom: e.Computed) -> SSAValue:
        is_checked_by_lane = atom.checked and self._lane_guards(atom.index)
        number = self.if_live(atom.value, 0) if is_checked_by_lane else atom.value
        op = loop.IndexOp.of(self.value(number), atom.extent, atom.checked)
        return self.add(op, number.variables).result
