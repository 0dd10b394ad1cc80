"""Expands a function's loops and tiles, whose bodies are written for one element."""

import itertools
from collections.abc import Sequence

from xdsl.dialects import affine, func, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects import loop, plan, scalar
from ...dialects.element import dtype_of
from ...dialects.formula import FormulasAttr
from ...dialects.index import Index
from ...dialects.te.language import identity
from ...errors import require
from .memory import Memory
from .values import Part, Point, Values, part_of

_NARROWEST = 4
_INTERLEAVED = 4
_LONG_FORMULA = 8
_ANY_INDEX = 2**31


class Expansion(Values):
    """Loops, branches and stores are expanded in order, each for every point of the open tiles."""

    def __init__(self) -> None:
        super().__init__()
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
        attributes: dict[str, Attribute] = {plan.RARE: op.rare} if op.rare else {}
        out.block.add_op(scf.IfOp(holds, [], Region(blocks[0]), Region(blocks[1]), attributes))

    def tile(self, op: loop.TileOp, out: Memory) -> None:
        coordinates, extents = op.body.block.args, [extent.data for extent in op.extents]
        ranges: list[Sequence[int | Part]] = [range(extent) for extent in extents]
        if op.width is not None:
            require(part_of(self.points[0]) is None, "a tile cannot have two vector axes")
            width = op.width.data
            is_fixed = any(isinstance(inner, loop.IntrinsicOp) for inner in op.walk())
            ranges[-1] = _parts(extents[-1], width, width if is_fixed else _NARROWEST)
        self.depends.update((coordinate, (coordinate,)) for coordinate in coordinates)
        own: list[Point] = [
            dict(zip(coordinates, at, strict=True)) for at in itertools.product(*ranges)
        ]
        outer = self.points
        self.points = [point | more for point in outer for more in own]
        inner = out.nested(out.block)
        yielded = self.block(op.body.block, inner)
        self.points = outer
        for point in outer if op.combiner is not None else ():
            assert op.combiner is not None
            parts = [(self.vector(yielded[0], point | at, inner), part_of(at)) for at in own]
            self.values[self.key(op.results[0], point)] = _combine(inner, op.combiner.data, parts)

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
        buffer, part = self.value(op.buffer, {}), part_of(point)
        offsets = [offset for (offset,) in self.lanes(op.offset, op.indices, point)]
        if len(offsets) > 1 and all(offset == offsets[0] + n for n, offset in enumerate(offsets)):
            assert part is not None
            out.store_lanes(buffer, offsets[0], self.vector(op.operands[0], point, out), part.count)
            return
        value = self.value(op.operands[0], point)
        for lane, offset in enumerate(offsets):
            out.store(buffer, offset, out.extract(value, lane))


def _parts(extent: int, width: int, narrowest: int) -> list[Part]:
    """The vectors that cover an axis. The last may be narrower."""
    counts = {start: min(width, extent - start) for start in range(0, extent, width)}
    return [
        Part(start, count, min(width, max(narrowest, 1 << (count - 1).bit_length())))
        for start, count in counts.items()
    ]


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
