"""Expands the body of a tile, written for one element, into an SSA value for each vector."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import affine, func, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import loop, plan, scalar
from ...dialects.element import dtype_of, lanes_of, limits, shape_of
from ...dialects.formula import FormulasAttr
from ...dialects.index import Index, Var
from ...dialects.te.language import identity
from ...errors import Error, require
from ...targets import intrinsics
from .memory import Memory

_NARROWEST = 4
_INTERLEAVED = 4
_LONG_FORMULA = 8
_ANY_INDEX = 2**31


@dataclass(frozen=True)
class Part:
    """`count` elements of the vector axis, from `start`, in a vector of `width` lanes."""

    start: int
    count: int
    width: int


# A value for each coordinate of the tiles around an op.
Point = dict[SSAValue, int | Part]


def _part(point: Point) -> Part | None:
    return next((at for at in point.values() if isinstance(at, Part)), None)


class Expansion:
    """Ops with an effect are expanded in order. The rest are expanded on demand, when a point needs
    them, which keeps few vectors alive at once."""

    def __init__(self) -> None:
        self.builders: dict[Block, Memory] = {}
        self.depends: dict[SSAValue, tuple[SSAValue, ...]] = {}
        self.values: dict[tuple[object, ...], SSAValue] = {}
        self.indices: dict[tuple[object, ...], Index] = {}
        self.points: list[Point] = [{}]

    def function(self, old: Block) -> Block:
        new = Block(arg_types=old.arg_types)
        out = Memory(new)
        for before, after in zip(old.args, new.args, strict=True):
            after.name_hint, self.values[before,] = before.name_hint, after
            if isinstance(before.type, IndexType):
                self.indices[before,] = out.variable(after, _ANY_INDEX)
        self.block(old, out)
        new.add_op(func.ReturnOp())
        return new

    def key(self, value: SSAValue, point: Point) -> tuple[object, ...]:
        return (value, *[point[coordinate] for coordinate in self.depends.get(value, ())])

    def varies(self, value: SSAValue, point: Point) -> bool:
        """Whether the value differs between lanes."""
        return any(isinstance(point[c], Part) for c in self.depends.get(value, ()))

    def block(self, old: Block, out: Memory) -> Sequence[SSAValue]:
        """Expand a block's effects, and give what it yields."""
        self.builders[old] = out
        for op in old.ops:
            if isinstance(op, loop.YieldOp | func.ReturnOp):
                return op.operands
            depends = {c: None for operand in op.operands for c in self.depends.get(operand, ())}
            for result in op.results:
                self.depends[result] = tuple(self.points[0] if op.regions else depends)
            if isinstance(op, loop.ForOp):
                self.repeat(op, out)
            elif isinstance(op, loop.IfOp):
                self.branch(op, out)
            elif isinstance(op, loop.TileOp):
                self.tile(op, out)
            elif isinstance(op, loop.StoreOp):
                self.stores(op, out)
            elif isinstance(op, loop.PrefetchOp):
                (offset,) = self.formulas(op.offset, op.indices, self.points[0], 0)
                operands = [self.value(op.buffer, {}), out.index(offset)]
                out.block.add_op(plan.PrefetchOp.create(operands=operands))
        return ()

    def uniform(self, formulas: FormulasAttr, operands: Sequence[SSAValue]) -> tuple[Index, ...]:
        same = not any(self.depends.get(operand) for operand in operands)
        require(
            same, "a loop's bounds cannot change within a tile. Take that axis out of the tile."
        )
        return self.formulas(formulas, operands, {}, 0)

    def repeat(self, op: loop.ForOp, out: Memory) -> None:
        variable, *carried = op.body.block.args
        slots = [(number, point) for point in self.points for number in range(len(carried))]
        inits = [self.vector(op.operands[number], point, out) for number, point in slots]
        bounds = [*map(out.index, self.uniform(op.bounds, op.operands[len(carried) :]))]
        types = [init.type for init in inits]
        body = Block(arg_types=[IndexType(), *types])
        body.args[0].name_hint = variable.name_hint
        inner = out.nested(body)
        self.indices[variable,] = inner.variable(body.args[0], op.extent.data)
        self.depends.update(dict.fromkeys(carried, tuple(self.points[0])))
        for (number, point), argument in zip(slots, body.args[1:], strict=True):
            self.values[self.key(carried[number], point)] = argument
        yielded = self.block(op.body.block, inner)
        results = [self.vector(yielded[number], point, inner) for number, point in slots]
        new: Operation
        if bounds:
            body.add_op(scf.YieldOp.create(operands=results))
            new = scf.ForOp(bounds[0], bounds[1], out.constant(1, "index"), inits, body)
        else:
            body.add_op(affine.YieldOp.create(operands=results))
            new = affine.ForOp.from_region((), (), inits, types, 0, op.extent.data, Region(body))
        out.block.add_op(new)
        for (number, point), result in zip(slots, new.results, strict=True):
            self.values[self.key(op.results[number], point)] = result

    def branch(self, op: loop.IfOp, out: Memory) -> None:
        conditions = self.uniform(op.conditions, op.operands)
        holds = out.holds(conditions) if conditions else out.constant(True, "bool")
        blocks = [Block(), Block()]
        for region, block in zip(op.regions, blocks, strict=True):
            self.block(region.block, out.nested(block))
            block.add_op(scf.YieldOp())
        out.block.add_op(scf.IfOp(holds, [], Region(blocks[0]), Region(blocks[1])))

    def tile(self, op: loop.TileOp, out: Memory) -> None:
        coordinates, extents = op.body.block.args, [extent.data for extent in op.extents]
        ranges: list[Sequence[int | Part]] = [range(extent) for extent in extents]
        if op.width is not None:
            require(_part(self.points[0]) is None, "a tile cannot have two vector axes")
            width = op.width.data
            is_fixed = any(isinstance(inner, loop.IntrinsicOp) for inner in op.walk())
            counts = {
                start: min(width, extents[-1] - start) for start in range(0, extents[-1], width)
            }
            ranges[-1] = [
                Part(
                    start,
                    count,
                    width
                    if is_fixed
                    else min(width, max(_NARROWEST, 1 << (count - 1).bit_length())),
                )
                for start, count in counts.items()
            ]
        self.depends.update((coordinate, (coordinate,)) for coordinate in coordinates)
        own = [dict(zip(coordinates, at, strict=True)) for at in itertools.product(*ranges)]
        outer = self.points
        self.points = [point | more for point in outer for more in own]
        inner = out.nested(out.block)
        yielded = self.block(op.body.block, inner)
        self.points = outer
        for point in outer if op.combiner is not None else ():
            assert op.combiner is not None
            parts = [(self.vector(yielded[0], point | at, inner), _part(at)) for at in own]
            self.values[self.key(op.results[0], point)] = _combine(inner, op.combiner.data, parts)

    def formulas(
        self, formulas: FormulasAttr, operands: Sequence[SSAValue], point: Point, lane: Index | int
    ) -> tuple[Index, ...]:
        return formulas.decode([self.index(operand, point, lane) for operand in operands])

    def index(self, value: SSAValue, point: Point, lane: Index | int) -> Index:
        """An index value, in one lane. Only the lane of the vector axis itself may be symbolic."""
        if value in point:
            at = point[value]
            return Index.of(lane + at.start if isinstance(at, Part) else at)
        op = value.owner
        if isinstance(op, loop.ValueOp):
            return self.formulas(op.index, op.operands, point, lane)[0]
        key = (*self.key(value, point), *([lane] if self.varies(value, point) else []))
        if key not in self.indices:
            if not isinstance(op, loop.IndexOp) or op.parent is None:
                raise Error("an index must come from a loop, a tile, loop.value or loop.index")
            out, extent = self.builders[op.parent], op.extent.data
            number = out.extract(self.value(op.operands[0], point), Index.of(lane).constant)
            if op.checked is not None:
                _check(out, number, extent)
            self.indices[key] = out.variable(out.apply("cast", number, dtype="index"), extent)
        return self.indices[key]

    def lanes(
        self, formulas: FormulasAttr, operands: Sequence[SSAValue], point: Point
    ) -> list[tuple[Index, ...]]:
        """The indices in each lane in use, or once if no lane differs."""
        varying = [operand for operand in operands if self.varies(operand, point)]
        part = _part(point)
        if part is None or not varying or part.count == 1:
            return [self.formulas(formulas, operands, point, 0)]
        if all(operand in point for operand in varying):
            lane = Var("lane", part.count)
            indices = self.formulas(formulas, operands, point, lane.index)
            strides = [index.stride(lane) for index in indices]
            if None not in strides:
                pairs = [
                    (i - lane.index * (s or 0), s or 0)
                    for i, s in zip(indices, strides, strict=True)
                ]
                count = part.count if any(strides) else 1
                return [tuple(start + n * stride for start, stride in pairs) for n in range(count)]
        return [self.formulas(formulas, operands, point, n) for n in range(part.count)]

    def vector(self, value: SSAValue, point: Point, out: Memory) -> SSAValue:
        part = _part(point)
        return out.splat(self.value(value, point), part and part.width)

    def value(self, value: SSAValue, point: Point) -> SSAValue:
        """A scalar where no lane differs, and otherwise a vector."""
        key = self.key(value, point)
        if key not in self.values:
            op = value.owner
            if not isinstance(op, Operation) or op.parent is None:
                raise Error("an index must go through loop.value to be used as a number")
            self.values[key] = self.expand(op, point, self.builders[op.parent])
        return self.values[key]

    def known(self, value: SSAValue, point: Point) -> bool | None:
        """A condition on indices, where this point decides it."""
        if not isinstance(op := value.owner, loop.HoldsOp):
            return None
        indices = [index for (index,) in self.lanes(op.index, op.operands, point)]
        if all(index.low >= 0 for index in indices):
            return True
        return False if all(index.high < 0 for index in indices) else None

    def expand(self, op: Operation, point: Point, out: Memory) -> SSAValue:
        dtype = dtype_of(op.results[0].type)
        if isinstance(op, scalar.PrimitiveOp):
            name = op.PRIMITIVE.name
            if name == "select" and (truth := self.known(op.operands[0], point)) is not None:
                return self.value(op.operands[1 if truth else 2], point)
            operands = [self.value(operand, point) for operand in op.operands]
            lanes = max((lanes_of(operand.type) or 0 for operand in operands), default=0) or None
            return out.apply(
                name, *[out.splat(operand, lanes) for operand in operands], dtype=dtype
            )
        if isinstance(op, scalar.ConstantOp):
            return out.constant(op.values[0], dtype)
        if isinstance(op, loop.LoadOp):
            part = _part(point)
            lanes_ = self.lanes(op.offset, op.indices, point)
            if part is not None and len(lanes_) > 1:
                return self.load(op, [*lanes_, *[None] * (part.width - part.count)], out)
            return self.load(op, lanes_, out)
        if isinstance(op, loop.ValueOp | loop.HoldsOp):
            return self.number(op, point, out)
        if isinstance(op, loop.IntrinsicOp):
            return self.intrinsic(op, point, out)
        raise Error(f"{op.name} cannot stand in a kernel at the loop stage")

    def number(self, op: loop.ValueOp | loop.HoldsOp, point: Point, out: Memory) -> SSAValue:
        if (truth := self.known(op.result, point)) is not None:
            return out.constant(truth, "bool")
        indices = [index for (index,) in self.lanes(op.index, op.operands, point)]
        dtype = dtype_of(op.result.type)
        if isinstance(op, loop.HoldsOp):
            fits = all(max(-index.low, index.high) < 2**31 for index in indices)
            dtype = "int32" if fits else "int64"
        first, part = indices[0], _part(point)
        number = out.apply("cast", out.index(first), dtype=dtype)
        if part is not None and len(indices) > 1:
            indices += [first] * (part.width - part.count)
            if all(index.terms == first.terms for index in indices):
                steps = out.constant([index.constant - first.constant for index in indices], dtype)
                number = out.apply("add", out.splat(number, part.width), steps)
            else:
                number = out.pack([out.apply("cast", out.index(i), dtype=dtype) for i in indices])
        if isinstance(op, loop.ValueOp):
            return number
        return out.apply("le", out.constant(0, dtype, lanes_of(number.type)), number)

    def load(
        self, op: loop.LoadOp, lanes: Sequence[tuple[Index, ...] | None], out: Memory
    ) -> SSAValue:
        """Each lane is an offset and its guards, or None if unused. One lane gives a scalar."""
        buffer, used = self.value(op.buffer, {}), [lane for lane in lanes if lane is not None]
        base, *all_guards = used[0]
        open_ = [[guard for guard in lane[1:] if guard.low < 0] for lane in used]
        guards, width = open_[0], len(lanes) if len(lanes) > 1 else None
        if any(lane[0].terms != base.terms for lane in used) or any(g != guards for g in open_):
            return out.pack([self.load(op, [lane or used[0]], out) for lane in lanes])
        steps = [None if lane is None else lane[0].constant - base.constant for lane in lanes]
        if not guards:
            return out.gather(buffer, base, steps) if width else out.load(buffer, base)
        assert op.fill is not None and all_guards
        dtype = dtype_of(buffer.type)
        fill = out.constant(op.fill.values(dtype)[0], dtype, width)
        if any(guard.high < 0 for guard in guards):
            return fill
        # Where a guard fails, read the start of the buffer, and drop what was read.
        reach = [step for step in steps if step is not None]
        room = shape_of(buffer.type)[0] - max(reach) + min(reach)
        holds, safe = out.holds(guards), out.constant(-min(reach), "index")
        base = out.variable(out.apply("select", holds, out.index(base), safe), room, -min(reach))
        value = out.gather(buffer, base, steps) if width else out.load(buffer, base)
        return out.apply("select", out.splat(holds, width), value, fill)

    def stores(self, op: loop.StoreOp, out: Memory) -> None:
        """A long formula is expanded for a few points at once, so that their latencies overlap."""
        formula = _formula(op.operands[0], op.parent_block())
        count = _INTERLEAVED if len(formula) > _LONG_FORMULA else 1
        for start in range(0, len(self.points), count):
            points = self.points[start : start + count]
            for value, point in itertools.product(formula if count > 1 else (), points):
                self.value(value, point)
            for point in points:
                self.store(op, point, out)

    def store(self, op: loop.StoreOp, point: Point, out: Memory) -> None:
        buffer, part = self.value(op.buffer, {}), _part(point)
        offsets = [offset for (offset,) in self.lanes(op.offset, op.indices, point)]
        if len(offsets) > 1 and all(offset == offsets[0] + n for n, offset in enumerate(offsets)):
            assert part is not None
            out.store_lanes(buffer, offsets[0], self.vector(op.operands[0], point, out), part.count)
            return
        value = self.value(op.operands[0], point)
        for lane, offset in enumerate(offsets):
            out.store(buffer, offset, out.extract(value, lane))

    def intrinsic(self, op: loop.IntrinsicOp, point: Point, out: Memory) -> SSAValue:
        intrinsic, part = intrinsics.lookup(op.callee.data), _part(point)
        block = op.body.block
        assert block.last_op is not None
        fits = part is not None and (part.width, op.depth.data) == (
            intrinsic.lanes,
            intrinsic.depth,
        )
        if part is None or not fits or len(block.last_op.operands) != len(intrinsic.operands):
            raise Error(f"{intrinsic.name} needs {intrinsic.lanes} lanes, {intrinsic.depth} deep")
        step, operands = block.args[0], []
        self.depends[step] = (step,)
        for value, elements in zip(block.last_op.operands, intrinsic.elements, strict=True):
            load = value.owner
            assert isinstance(load, loop.LoadOp)
            table = {
                j: self.lanes(load.offset, load.indices, point | {step: j})
                for j in {j for _, j in elements}
            }
            lanes = [table[j][i % len(table[j])] if i < part.count else None for i, j in elements]
            lanes += [None] * ((1 << (len(lanes) - 1).bit_length()) - len(lanes))
            operands.append(self.load(load, lanes, out))
        return intrinsic.emit(out, self.vector(op.operands[0], point, out), operands)


def _formula(value: SSAValue, block: Block | None) -> list[SSAValue]:
    """The arithmetic in this block behind a value, in order; none if indices pick among it."""
    needed, found = {value}, []
    for op in reversed(list(block.ops if block else ())):
        if not needed.isdisjoint(op.results):
            if isinstance(op, loop.HoldsOp):
                return []
            if isinstance(op, scalar.PrimitiveOp):
                needed.update(op.operands)
                found.append(op.result)
    return found[::-1]


def _check(out: Memory, number: SSAValue, extent: int) -> None:
    dtype = dtype_of(number.type)
    holds = out.apply("le", out.constant(0, dtype), number)
    if dtype == "index" or extent <= limits(dtype)[1]:
        holds = out.apply("and", holds, out.apply("lt", number, out.constant(extent, dtype)))
    out.block.add_op(plan.CheckOp.create(operands=[holds]))


def _combine(out: Memory, combiner: str, parts: list[tuple[SSAValue, Part | None]]) -> SSAValue:
    """All the lanes in use of all the vectors, combined pairwise."""
    by_width: dict[int, SSAValue] = {}
    for value, part in parts:
        if part is not None and part.count < part.width:
            dtype = dtype_of(value.type)
            neutral = out.constant(identity(combiner, dtype).value, dtype, part.width)
            picks = [lane + part.width * (lane >= part.count) for lane in range(part.width)]
            value = out.shuffle([value, neutral], picks)
        width = 1 if part is None else part.width
        by_width[width] = (
            out.apply(combiner, by_width[width], value) if width in by_width else value
        )
    while (width := max(by_width)) > 1:
        value, half = by_width.pop(width), width // 2
        if half > 1:
            low, high = out.shuffle(value, range(half)), out.shuffle(value, range(half, width))
        else:
            low, high = out.extract(value, 0), out.extract(value, 1)
        value = out.apply(combiner, low, high)
        by_width[half] = out.apply(combiner, by_width[half], value) if half in by_width else value
    return by_width[1]
