"""Loops that hold nothing but one store, whose innermost ones become a tile.

for k in range(64):                     tile (i < 4) vector (j < 16):
    for i in unroll(4):            ->       sum = C[i, j]
        for j in vectorized(16):            for k < 64: sum = fma(A[i, k], B[k, j], sum)
            C[i, j] = C[i, j] + ...         C[i, j] = sum
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Region

from ...dialects import loop
from ...dialects.element import itemsize
from ...dialects.index import Index, Var
from ...dialects.te import expression as e
from ...dialects.te.schedule import Loop, Mark, Schedule
from ...dialects.te.traversal import Rewriter, loads, reductions
from ...runtime.extents import is_open, may, same
from ...runtime.rounding import ceil_div, power_of_two
from ...schedules.analysis.access import is_loaded
from ...schedules.analysis.regions import reach_of
from ..te_to_loop.body import BodyWriter, clamped
from .statements import For, Guard, Statement, Store

# Past these, more unrolling only makes more code to compile, so what is left is a plain loop.
_MOST_STEPS, _MOST_VECTORS = 128, 8
# What is left at the end of an axis goes in vectors this narrow, and then one by one.
_NARROWEST = 4


@dataclass(frozen=True)
class Nest:
    """`loops` have no bodies. The store is done where all the `conditions` are at least 0."""

    loops: tuple[For, ...]
    conditions: tuple[Index, ...]
    store: Store

    def is_spatial(self, step: For) -> bool:
        """Whether its steps write other elements. If not, it is a reduction's."""
        return any(step.variable in index.variables for index in self.store.indices)

    @property
    def own_loads(self) -> list[e.Expr]:
        return [e.load(tensor, self.store.indices) for tensor in self.store.tensors]

    @property
    def is_elementwise(self) -> bool:
        """Whether each element is worked out with no look at the others, and by the same steps."""
        values, tensors = self.store.values, self.store.tensors
        own = {node for node in loads(values) if node.tensor in tensors}
        is_ragged = any(each.bounds for each in reductions(values))
        return own <= set(self.own_loads) and not is_ragged and not is_loaded(self.store.indices)

    def replacing(self, step: For, new: Sequence[For], index: Index | None = None) -> "Nest":
        """With other loops for one of its own, and this index for its variable."""
        at = self.loops.index(step)
        rewrite = Rewriter({} if index is None else {step.variable: index})
        loops = (*self.loops[:at], *new, *self.loops[at + 1 :])
        conditions = tuple(map(rewrite.index, self.conditions))
        return Nest(loops, conditions, self.store.rewritten(rewrite))

    def with_first(self, step: For) -> "Nest":
        return replace(self, loops=(step, *(each for each in self.loops if each is not step)))


def nests_of(statement: Statement) -> list[Nest] | None:
    """A marked loop around several stores is a loop around each, as its steps are independent."""
    if isinstance(statement, Store):
        return [Nest((), (), statement)]
    found = [*map(nests_of, statement.body)]
    if not isinstance(statement, For | Guard) or None in found:
        return None
    inner = [nest for each in found for nest in each or ()]
    if isinstance(statement, Guard):
        return [replace(n, conditions=(*statement.conditions, *n.conditions)) for n in inner]
    step = For(statement.variable, (), Mark(statement.mark))
    is_marked = step.mark in (Mark.UNROLL, Mark.VECTOR)
    if len(inner) > 1 and not (is_marked and all(nest.is_spatial(step) for nest in inner)):
        return None
    return [replace(nest, loops=(step, *nest.loops)) for nest in inner]


def write_loop(writer: BodyWriter, step: For, write: Callable[[Mapping[Var, Index]], None]) -> None:
    """A loop outside any tile. `write` is given its variable's value, where that is a constant."""
    variable = step.variable
    is_short = not is_open(variable.extent) and int(variable.extent) <= _MOST_STEPS
    if is_short and (step.mark == Mark.UNROLL or variable.extent == 1):
        for value in range(int(variable.extent)):
            write({variable: Index.of(value)})
        return
    with writer.region(variable) as block:
        write({})
    writer.append(loop.ForOp.of(variable.extent, loop.NO_FORMULAS, (), Region(block)))


def write_nest(writer: BodyWriter, nest: Nest) -> None:
    variables = {step.variable for step in nest.loops}
    waiting = tuple(each for each in nest.conditions if each.variables & variables)
    if decided := [each for each in nest.conditions if not each.variables & variables]:
        writer.branch(decided, lambda: write_nest(writer, replace(nest, conditions=waiting)))
        return
    nest = _with_free_vector(nest)
    tile = _tile_of(nest, _lanes(writer, nest)) if nest.is_elementwise else []
    folded = _folded(nest, tile) if nest.is_elementwise else []
    if outer := [step for step in nest.loops if step not in (*tile, *folded)]:
        first = outer[0]

        def write_rest(values: Mapping[Var, Index]) -> None:
            write_nest(writer, nest.replacing(first, (), values.get(first.variable)))

        write_loop(writer, first, write_rest)
    elif tile and _is_too_wide(tile[-1], most := _MOST_VECTORS * _lanes(writer, nest)):
        write_nest(writer, _in_pieces(nest, tile[-1], most // 2))
    else:
        _write_guarded(writer, nest, tile, folded)


def _lanes(writer: BodyWriter, nest: Nest) -> int:
    tensors = [*nest.store.tensors, *(node.tensor for node in loads(nest.store.values))]
    return max(writer.target.lanes(max(itemsize(each.dtype) for each in tensors)), 2)


def _is_too_wide(step: For, most: int) -> bool:
    return step.mark is Mark.VECTOR and may(step.variable.extent > most)


def _with_free_vector(nest: Nest) -> Nest:
    """An innermost loop that walks along memory is a vector loop unasked: the bits are the same."""
    if not nest.loops or any(step.mark is Mark.VECTOR for step in nest.loops):
        return nest
    last, variable = nest.loops[-1], nest.loops[-1].variable

    def stride(indices: Sequence[Index]) -> int | None:
        strides = [index.stride(variable) for index in indices]
        is_plain = all(each == 0 for each in strides[:-1]) and strides[-1:] in ([], [0], [1])
        return strides.count(1) if is_plain else None

    is_free = last.mark is Mark.SERIAL and may(variable.extent > _NARROWEST) and nest.is_elementwise
    is_dense = all(stride(node.indices) is not None for node in loads(nest.store.values))
    if is_free and is_dense and stride(nest.store.indices) == 1:
        return nest.replacing(last, [replace(last, mark=Mark.VECTOR)])
    return nest


def _tile_of(nest: Nest, lanes: int) -> list[For]:
    """The unrolled loops that have no other spatial one inside them, then the vector loop."""
    spatial = [step for step in nest.loops if nest.is_spatial(step)]
    tile = [step for step in spatial if step.mark is Mark.VECTOR][-1:]
    size = 1
    for step in tile:
        spatial.remove(step)
        is_wide = _is_too_wide(step, _MOST_VECTORS * lanes)
        size = _MOST_VECTORS if is_wide else ceil_div(int(step.variable.extent), lanes)
    for step in reversed(spatial):
        if step.mark not in (Mark.UNROLL, Mark.VECTOR) or is_open(step.variable.extent):
            break
        if (size := size * int(step.variable.extent)) > _MOST_STEPS:
            break
        tile.insert(0, step)
    return tile


def _folded(nest: Nest, tile: Sequence[For]) -> list[For]:
    """The reduction's loops that can run inside the tile, with its sums in registers."""
    folded: list[For] = []
    inner = {step.variable for step in tile}
    conditions = [*nest.conditions]
    for step in reversed([step for step in nest.loops if step not in tile]):
        own = [each for each in conditions if step.variable in each.variables]
        are_bounds = all(_last_step(c, step.variable) and not c.variables & inner for c in own)
        if nest.is_spatial(step) or not are_bounds:
            break
        conditions = [each for each in conditions if each not in own]
        folded.insert(0, step)
    return folded


def _last_step(condition: Index, variable: Var) -> Index | None:
    """The last value of the variable at which the condition holds, if it holds at all below it."""
    stride = condition.stride(variable)
    if not isinstance(stride, int) or stride >= 0:
        return None
    return (condition - variable.index * stride) // -stride


def _in_pieces(nest: Nest, step: For, size: int) -> Nest:
    """A plain loop, outside the others, over pieces of a vector loop."""
    old = step.variable
    piece, lane = For(Var(old.name, ceil_div(old.extent, size)), ()), Var(old.name, size)
    index = piece.variable.index * size + lane.index
    nest = nest.replacing(step, [piece, For(lane, (), Mark.VECTOR)], index).with_first(piece)
    ends = () if same(old.extent % size, 0) else (old.extent - 1 - index,)
    return replace(nest, conditions=(*nest.conditions, *ends))


def _write_guarded(
    writer: BodyWriter, nest: Nest, tile: Sequence[For], folded: Sequence[For]
) -> None:
    """The whole tile where all its points are in range, and otherwise smaller ones."""
    inner = {step.variable for step in tile}
    guards = [each for each in nest.conditions if each.variables & inner]
    whole = replace(nest, conditions=tuple(each for each in nest.conditions if each not in guards))

    def write_edge() -> None:
        step = next(s for s in tile if any(s.variable in each.variables for each in guards))
        if step.mark is Mark.VECTOR and int(step.variable.extent) > _NARROWEST:
            write_nest(writer, _in_pieces(nest, step, _NARROWEST))
        else:
            plain = For(step.variable, ())
            write_nest(writer, nest.replacing(step, [plain]).with_first(plain))

    least = [reach_of(each, inner).start for each in guards]
    writer.branch(least, lambda: _write_tile(writer, whole, tile, folded), write_edge)


def _write_tile(writer: BodyWriter, nest: Nest, tile: Sequence[For], folded: Sequence[For]) -> None:
    store, marks = nest.store, dict[Var, Mark]()
    for number, step in enumerate(folded):
        extents = [each.variable.extent for each in folded[number:] if each.mark is Mark.UNROLL]
        is_short = not is_open(*extents) and math.prod(map(int, extents)) <= _MOST_STEPS
        marks[step.variable] = Mark.UNROLL if step.mark is Mark.UNROLL and is_short else Mark.SERIAL
    values = [*map(writer.legalised, _reduced(nest, folded))]
    axes = dict.fromkeys(axis for each in reductions(values) for axis in each.axes)
    writer.numbers = {axis: number for number, axis in enumerate(axes)}
    steps = (Loop((n,), 1, marks.get(axis, Mark.SERIAL)) for axis, n in writer.numbers.items())
    writer.schedule, width = Schedule(tuple(steps)), None
    if tile and tile[-1].mark is Mark.VECTOR:
        width = max(min(_lanes(writer, nest), power_of_two(int(tile[-1].variable.extent))), 2)
    with writer.tile([step.variable for step in tile], width):
        for tensor, value in zip(store.tensors, values, strict=True):
            writer.store(tensor, store.indices, value)


def _reduced(nest: Nest, folded: Sequence[For]) -> Sequence[e.Expr]:
    """What the elements come to after these loops."""
    values, own = nest.store.values, nest.own_loads
    if not folded and len(values) == 1 and own[0] not in set(loads(values)):
        return values
    # One step is a fold too: a sum then gets its fma, and several values are all known in time.
    axes = [step.variable for step in folded] or [Var("once", 1)]

    def fold(depth: int, inits: Sequence[e.Expr]) -> Sequence[e.Expr]:
        if depth == len(axes):
            return [*map(Rewriter(known=dict(zip(own, inits, strict=True))), values)]
        axis, deeper = axes[depth], set(axes[depth + 1 :])
        due = [c for c in nest.conditions if axis in c.variables and not c.variables & deeper]
        ends = [last + 1 for each in due if (last := _last_step(each, axis))]
        is_bounded = ends or (len(values) > 1 and not depth)
        end = clamped(axis.extent, ends, axis.extent) if ends else Index.of(axis.extent)
        accumulators = [e.Accumulator(each.dtype) for each in inits]
        updates = fold(depth + 1, accumulators)
        bounds = [Index.of(0), end] if is_bounded else []
        return e.reduced([axis], accumulators, inits, updates, bounds)

    return fold(0, own)
