"""The patterns for loads and stores, and for the intrinsics that load their own operands."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, SSAValue

from ...dialects import loop, plan, scalar
from ...dialects.element import dtype_of, lanes_of, length_of
from ...dialects.index import Index, Var
from ...errors import Error, require
from ...runtime.extents import may, proves
from ...runtime.rounding import power_of_two
from ...targets import intrinsics
from ...targets.intrinsics import lookups
from ..conversion import Pattern
from . import masks
from .memory import SHUFFLED_VECTORS, Memory
from .rewriter import Formulas, Lane, Point, Tiled, TileRewriter, coordinates_of, part_of

# A formula of more primitives than this is built for a few points at once, to overlap latencies.
_LONG_FORMULA = 8
_INTERLEAVED_POINTS = 4
_TABLE_LENGTH = 16


@dataclass(frozen=True)
class _Read:
    """What one lane reads. Its `guards` are those that may fail."""

    offset: Index
    guards: tuple[Index, ...]

    @staticmethod
    def of(indices: Sequence[Index]) -> "_Read":
        return _Read(indices[0], tuple([guard for guard in indices[1:] if may(guard.low < 0)]))


def _load(
    out: Memory, op: loop.LoadOp, buffer: SSAValue, lanes: Sequence[_Read | None]
) -> SSAValue:
    """One lane gives a scalar, and more give a vector. A lane that is None may hold anything."""
    used = [lane for lane in lanes if lane is not None]
    base, guards = used[0].offset, used[0].guards
    are_neighbours = all(lane.offset.terms == base.terms for lane in used)
    if not are_neighbours or any(lane.guards != guards for lane in used):
        is_open_edge = are_neighbours and any(masks.are_open(lane.guards) for lane in used)
        if is_open_edge and (value := _masked_load(out, op, buffer, lanes)) is not None:
            return value
        return out.pack([_load(out, op, buffer, [lane or used[0]]) for lane in lanes])
    steps = [None if lane is None else lane.offset.constant - base.constant for lane in lanes]
    width = len(lanes) if len(lanes) > 1 else None

    def read(start: Index, out: Memory = out) -> SSAValue:
        return out.gather(buffer, start, steps) if width else out.load(buffer, start)

    if not guards:
        return read(base)
    assert op.fill is not None
    dtype = dtype_of(buffer.type)
    fill = out.constant(op.fill.values(dtype)[0], dtype, width)
    if any(proves(guard.high < 0) for guard in guards):
        return fill
    if (length := length_of(buffer.type)) is None:  # It may be empty.
        key = "guarded", buffer, base, guards, fill, *steps
        return out.once(key, lambda: masks.where(out, guards, partial(read, base), [fill])[0])
    # Where a guard fails, read the start of the buffer, and drop what was read.
    reach = [step for step in steps if step is not None]
    lowest_start = -min(reach)
    start_count = length - (max(reach) - min(reach))
    holds, safe = out.holds(guards), out.constant(lowest_start, "index")
    chosen = out.apply("select", holds, out.index(base), safe)
    value = read(out.variable(chosen, start_count, lowest_start))
    return out.apply("select", out.splat(holds, width), value, fill)


def _masked_load(
    out: Memory, op: loop.LoadOp, buffer: SSAValue, lanes: Sequence[_Read | None]
) -> SSAValue | None:
    """The span that holds the lanes, if it is short and no two of them share an element."""
    used = [lane for lane in lanes if lane is not None]
    first = min(used, key=lambda lane: lane.offset.constant).offset
    guards = {lane.offset.constant - first.constant: lane.guards for lane in used}
    width = max(power_of_two(max(guards) + 1), len(lanes))
    if len(guards) < len(used) or width > SHUFFLED_VECTORS * len(lanes):
        return None
    assert op.fill is not None
    dtype = dtype_of(buffer.type)
    fill = out.constant(op.fill.values(dtype)[0], dtype)
    # A load whose lanes are all masked off is slow if it points at no page, so a branch skips it.
    common = tuple(guard for guard in used[0].guards if all(guard in lane.guards for lane in used))
    own = {at: [guard for guard in each if guard not in common] for at, each in guards.items()}

    def read(inner: Memory) -> SSAValue:
        return masks.load(inner, buffer, first, [*map(own.get, range(width))], fill)

    def skipping() -> SSAValue:
        return masks.where(out, common, read, [out.splat(fill, width)])[0]

    key = "masked", buffer, first, fill, *guards.items()
    span = out.once(key, skipping) if common else read(out)
    picks = [-1 if lane is None else lane.offset.constant - first.constant for lane in lanes]
    return out.shuffle(span, picks)


def _looked_up(
    out: Memory, op: loop.LoadOp, rewriter: TileRewriter, point: Point
) -> SSAValue | None:
    """A table of 16 floats, at an unchecked index in each lane, is permuted in registers."""
    buffer = op.operands[0]
    is_table = length_of(buffer.type) == _TABLE_LENGTH and dtype_of(buffer.type) == "float32"
    if not is_table or len(op.indices) != 1 or op.fill is not None:
        return None
    index, own = op.indices[0].owner, Var("entry", _TABLE_LENGTH).index
    if (
        not isinstance(index, loop.IndexOp)
        or index.checked is not None
        or op.offset.decode([own]) != (own,)
    ):
        return None
    numbers = rewriter.values[index.operands[0]].at(point)
    if dtype_of(numbers.type) != "int32" or lanes_of(numbers.type) is None:
        return None
    table = out.load(rewriter.values[buffer].at({}), Index.of(0), _TABLE_LENGTH)
    return lookups.permuted(out, rewriter.target, table, numbers)


class LowerLoad(Pattern[TileRewriter]):
    """loop.load -> a scalar load where the lanes agree, and otherwise vector loads and shuffles."""

    matches = (loop.LoadOp,)

    def rewrite(self, op: loop.LoadOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, operands = rewriter.out, rewriter.operands(op)
        formulas = rewriter.formulas(op.offset, op.indices)

        def build(point: Point) -> SSAValue:
            buffer, part = operands[0].at({}), part_of(point)
            if part and part.count == part.width and (start := formulas.dense_from(point)):
                return out.load(buffer, start, part.width)
            if part and (value := _looked_up(out, op, rewriter, point)) is not None:
                return value
            lanes: list[_Read | None] = list(map(_Read.of, formulas.by_lane(point)))
            if part is not None and len(lanes) > 1:
                lanes += [None] * (part.width - part.count)
            return _load(out, op, buffer, lanes)

        return [Tiled(coordinates_of(operands), build)]


class LowerStore(Pattern[TileRewriter]):
    """loop.store -> a store for each point: of whole vectors, if their lanes lie side by side."""

    matches = (loop.StoreOp,)

    def rewrite(self, op: loop.StoreOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, (stored, buffer, *_) = rewriter.out, rewriter.operands(op)
        formulas = rewriter.formulas(op.offset, op.indices)
        formula = _formula(op.operands[0], op.parent_block())
        interleaved = formula if len(formula) > _LONG_FORMULA else []
        count = _INTERLEAVED_POINTS if interleaved else 1
        if _updates(op):  # At an open edge rows repeat, and each must add to the old value.
            interleaved, count = formula, len(rewriter.points)
        for start in range(0, len(rewriter.points), count):
            points = rewriter.points[start : start + count]
            for value, point in itertools.product(interleaved, points):
                rewriter.values[value].at(point)
            for point in points:
                _store(out, buffer.at({}), formulas, stored, point)
        return ()


def _updates(op: loop.StoreOp) -> bool:
    """Whether it stores a primitive of a load from the same buffer."""
    made = op.operands[0].owner
    sources = [x.owner for x in made.operands] if isinstance(made, scalar.PrimitiveOp) else []
    return any(isinstance(x, loop.LoadOp) and x.buffer is op.operands[1] for x in sources)


def _store(out: Memory, buffer: SSAValue, formulas: Formulas, stored: Tiled, point: Point) -> None:
    if (part := part_of(point)) and (start := formulas.dense_from(point)):
        out.store_lanes(buffer, start, stored.vector(point, out), part.count)
        return
    lanes = [*map(_Read.of, formulas.by_lane(point))]
    first, is_guarded = lanes[0].offset, any(lane.guards for lane in lanes)
    if part and len(lanes) > 1 and all(lane.offset == first + n for n, lane in enumerate(lanes)):
        if is_guarded:
            guards = [*(lane.guards for lane in lanes), *[None] * (part.width - part.count)]
            masks.store(out, buffer, first, guards, stored.vector(point, out))
        else:
            out.store_lanes(buffer, first, stored.vector(point, out), len(lanes))
        return
    value = stored.at(point)
    for number, lane in enumerate(lanes):
        store = partial(
            Memory.store, buffer=buffer, offset=lane.offset, value=out.extract(value, number)
        )
        if lane.guards:
            masks.where(out, lane.guards, store)
        else:
            store(out)


def _formula(value: SSAValue, block: Block | None) -> list[SSAValue]:
    """The arithmetic in this block behind a value, in order; none if indices pick among it."""
    needed, found = {value}, list[SSAValue]()
    for op in reversed(list(block.ops if block else ())):
        if not needed.isdisjoint(op.results):
            if isinstance(op, loop.HoldsOp):
                return []
            if isinstance(op, scalar.PrimitiveOp):
                needed.update(op.operands)
                found.append(op.result)
    return found[::-1]


class LowerPrefetch(Pattern[TileRewriter]):
    """loop.prefetch -> one plan.prefetch for the whole tile."""

    matches = (loop.PrefetchOp,)

    def rewrite(self, op: loop.PrefetchOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        (offset,) = rewriter.formulas(op.offset, op.indices).at(rewriter.points[0])
        operands = [rewriter.values[op.buffer].at({}), rewriter.out.index(offset)]
        rewriter.out.block.add_op(plan.PrefetchOp.create(operands=operands))
        return ()


class LowerExtern(Pattern[TileRewriter]):
    """plan.extern -> itself."""

    matches = (plan.ExternOp,)

    def rewrite(self, op: plan.ExternOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        require(rewriter.points == [{}], "a C function cannot be called inside a tile")
        operands = [each.at({}) for each in rewriter.operands(op)]
        rewriter.out.block.add_op(plan.ExternOp.of(op.callee.data, op.source.data, operands))
        return ()


class LowerIntrinsic(Pattern[TileRewriter]):
    """loop.intrinsic "sdot" -> its operands as vectors, then the instructions that it stands for.

    The dot products of int8 layers and the bit counts of bit-serial layers both come this way.
    """

    matches = (loop.IntrinsicOp,)

    def rewrite(self, op: loop.IntrinsicOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        intrinsic, step = intrinsics.lookup(op.callee.data), Tiled.coordinate()
        out, (total,), rounds = rewriter.out, rewriter.operands(op), intrinsic.rounds
        rewriter.convert_block(op.body.block, [step])
        assert op.body.block.last_op is not None
        yielded = (value.owner for value in op.body.block.last_op.operands)
        loads = [load for load in yielded if isinstance(load, loop.LoadOp)]
        points, parts = rewriter.points, [*filter(None, map(part_of, rewriter.points))]
        wanted = intrinsic.lanes, intrinsic.depth, len(intrinsic.operands)
        if not parts or any((part.width, op.depth.data, len(loads)) != wanted for part in parts):
            raise Error(f"{intrinsic.name} needs {intrinsic.lanes} lanes, {intrinsic.depth} deep")

        def operand(out: Memory, number: int, point: Point, first: Lane) -> SSAValue:
            """One run of steps, from the first. An element has a lane of the result, and a step."""
            load, part = loads[number], part_of(point)
            assert part is not None
            formulas = rewriter.formulas(load.offset, load.indices)
            depth = intrinsic.depth // intrinsic.runs_of(number)
            elements = [(lane, at) for lane, at in intrinsic.elements[number] if at < depth]
            reads = {
                at: [*map(_Read.of, formulas.by_lane(point | {step: first + at}))]
                for at in {at for _, at in elements}
            }
            lanes = [
                reads[at][lane % len(reads[at])] if lane < part.count else None
                for lane, at in elements
            ]
            lanes += [None] * (power_of_two(len(lanes)) - len(lanes))
            return _load(out, load, rewriter.values[load.buffer].at({}), lanes)

        def add_round(out: Memory, sums: Sequence[SSAValue], first: Lane) -> list[SSAValue]:
            """In turns, the tile goes vector by vector, so that only one of weights is live."""
            sums, built = list(sums), dict[tuple[object, ...], SSAValue]()
            run = intrinsic.depth // (rounds.count if rounds else 1) // intrinsic.turns
            order = [*range(len(points))]
            if intrinsic.turns > 1:
                order.sort(key=lambda at: parts[at].start)
            for turn, at in itertools.product(range(intrinsic.turns), order):
                given = []
                for number, load in enumerate(loads):
                    skipped = turn * run if intrinsic.is_streamed(number) else 0
                    own = (c for c in rewriter.values[load.result].coordinates if c is not step)
                    key = number, skipped, *(points[at][coordinate] for coordinate in own)
                    if key not in built:
                        built[key] = operand(out, number, points[at], first + skipped)
                    given.append(built[key])
                sums[at] = intrinsic.emit(out, sums[at], given, turn)
            return sums

        totals = [total.vector(point, out) for point in points]
        if rounds is None:
            totals = add_round(out, totals, 0)
        else:
            zero = intrinsic.zero(out)
            repeated = out.loop(Index.of(0), Index.of(rounds.count), [zero] * len(points))
            body = out.nested(repeated.regions[0].block)
            counter, *carried = body.block.args
            first = body.dimension(counter, rounds.count) * (intrinsic.depth // rounds.count)
            out.close_loop(repeated, add_round(body, carried, first))
            totals = [*map(partial(rounds.settle, out), totals, repeated.results)]
        result = Tiled(points[0])
        for point, value in zip(points, totals, strict=True):
            result.define(point, value)
        return [result]
