"""The patterns for a kernel's function, its loops, its branches and its tiles."""

import itertools
from collections.abc import Sequence

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Block, Region, SSAValue

from ...dialects import loop, plan, scalar
from ...dialects.element import dtype_of
from ...dialects.index import Index
from ...dialects.te.language import identity
from ...errors import require
from ...runtime.rounding import power_of_two
from ..conversion import Pattern
from .memory import Memory
from .rewriter import Part, Point, Tiled, TileRewriter, part_of

# The fewest lanes in the last vector of a tile.
_NARROWEST = 4
_ANY_INDEX = 2**31


class LowerKernel(Pattern[TileRewriter]):
    """A kernel keeps its signature, and gets a new body."""

    matches = (func.FuncOp,)

    def rewrite(self, op: func.FuncOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        old = op.body.block
        out = rewriter.out = Memory(Block(arg_types=old.arg_types))
        arguments = []
        for before, after in zip(old.args, out.block.args, strict=True):
            after.name_hint = before.name_hint
            is_index = isinstance(after.type, IndexType)
            arguments.append(
                Tiled.variable(out.dimension(after, _ANY_INDEX)) if is_index else Tiled()
            )
            arguments[-1].define({}, after)
        for number, name in enumerate(plan.symbols_of_kernel(op)):
            out.symbols[name] = out.load(out.block.args[-3], Index.of(number))
        rewriter.convert_block(old, arguments)
        out.block.add_op(func.ReturnOp())
        op.body.detach_block(old)
        op.body.add_block(out.block)
        return ()


class LowerFor(Pattern[TileRewriter]):
    """loop.for -> affine.for, or scf.for if data decides its bounds.

    Inside a tile it carries each accumulator once for each point.
    """

    matches = (loop.ForOp,)

    def rewrite(self, op: loop.ForOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, points, count = rewriter.out, rewriter.points, len(op.results)

        def flattened(values: Sequence[Tiled], builder: Memory) -> list[SSAValue]:
            return [value.vector(point, builder) for point in points for value in values]

        def regrouped(values: Sequence[SSAValue]) -> list[Tiled]:
            tiled = [Tiled(points[0]) for _ in range(count)]
            for (point, each), value in zip(itertools.product(points, tiled), values, strict=True):
                each.define(point, value)
            return tiled

        inits = flattened(rewriter.operands(op)[:count], out)
        bounds = rewriter.formulas(op.bounds, op.operands[count:]).uniform()
        begin, end = bounds or (Index.of(0), Index.of(op.extent.data))
        new = out.loop(begin, end, inits)
        body = out.nested(new.regions[0].block)
        variable, *carried = body.block.args
        variable.name_hint = op.body.block.args[0].name_hint
        declare = body.variable if isinstance(new, scf.ForOp) else body.dimension
        arguments = [Tiled.variable(declare(variable, op.extent.data)), *regrouped(carried)]
        yielded = rewriter.convert_into(body, op.body.block, arguments)
        out.close_loop(new, flattened(yielded, body))
        return regrouped(new.results)


class LowerIf(Pattern[TileRewriter]):
    """loop.if [%i - 1] -> scf.if on a comparison."""

    matches = (loop.IfOp,)

    def rewrite(self, op: loop.IfOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, conditions = rewriter.out, rewriter.formulas(op.conditions, op.operands).uniform()
        holds = out.holds(conditions) if conditions else out.constant(True, "bool")
        then, otherwise = Block(), Block()
        for region, block in (op.then, then), (op.otherwise, otherwise):
            rewriter.convert_into(out.nested(block), region.block, ())
            block.add_op(scf.YieldOp())
        attributes: dict[str, Attribute] = {plan.RARE: op.rare} if op.rare else {}
        out.block.add_op(scf.IfOp(holds, [], Region(then), Region(otherwise), attributes))
        return ()


class LowerTile(Pattern[TileRewriter]):
    """loop.tile (%p < 6) vector (%k < 16) by 8 -> its body, for 6 by 2 vectors of 8 lanes."""

    matches = (loop.TileOp,)

    def rewrite(self, op: loop.TileOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        outer, extents = rewriter.points, [extent.data for extent in op.extents]
        ranges: list[Sequence[int | Part]] = [range(extent) for extent in extents]
        if op.width is not None:
            require(part_of(outer[0]) is None, "a tile cannot have two vector axes")
            width = op.width.data
            is_fixed = any(isinstance(inner, loop.IntrinsicOp) for inner in op.walk())
            ranges[-1] = _parts(extents[-1], width, width if is_fixed else _NARROWEST)
        axes = [Tiled.coordinate() for _ in extents]
        own: list[Point] = [dict(zip(axes, at, strict=True)) for at in itertools.product(*ranges)]
        rewriter.points = [point | more for point in outer for more in own]
        inner = rewriter.out.nested(rewriter.out.block)
        if op.combiner is not None and op.width is not None and _has_bounded_loop(op):
            for value, point in itertools.product(_outer_numbers(op), rewriter.points):
                rewriter.values[value].vector(point, inner)
        yielded = rewriter.convert_into(inner, op.body.block, axes)
        rewriter.points = outer
        if op.combiner is None:
            return ()
        result = Tiled(outer[0])
        for point in outer:
            parts = [(yielded[0].vector(point | at, inner), part_of(at)) for at in own]
            result.define(point, _combine(inner, op.combiner.data, parts))
        return [result]


def _has_bounded_loop(op: loop.TileOp) -> bool:
    loops = (inner for inner in op.walk() if isinstance(inner, loop.ForOp))
    return any(len(inner.operands) > len(inner.results) for inner in loops)


def _outer_numbers(op: loop.TileOp) -> list[SSAValue]:
    """What its arithmetic takes from outside. LLVM may leave a broadcast inside a loop."""
    primitives = (inner for inner in op.walk() if isinstance(inner, scalar.PrimitiveOp))
    operands = {operand: None for inner in primitives for operand in inner.operands}
    return [operand for operand in operands if not op.is_ancestor(operand.owner)]


def _parts(extent: int, width: int, narrowest: int) -> list[Part]:
    """The vectors that cover an axis. The last may be narrower."""
    parts = []
    for start in range(0, extent, width):
        count = min(width, extent - start)
        parts.append(Part(start, count, min(width, max(narrowest, power_of_two(count)))))
    return parts


def _combine(out: Memory, combiner: str, parts: list[tuple[SSAValue, Part | None]]) -> SSAValue:
    """All the lanes in use of all the vectors, combined pairwise."""
    by_width: dict[int, SSAValue] = {}
    for value, part in parts:
        if part is not None and part.count < part.width:
            dtype = dtype_of(value.type)
            neutral = out.constant(identity(combiner, dtype).value, dtype, part.width)
            picks = [*range(part.count), *range(part.width + part.count, 2 * part.width)]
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
