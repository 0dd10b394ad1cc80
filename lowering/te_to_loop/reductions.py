"""The loops of a reduction, by its stage's schedule."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Region, SSAValue

from ...dialects import loop, scalar
from ...dialects.element import FLOATS, dtype_of
from ...dialects.index import Index, Var
from ...dialects.te import expression as e
from ...dialects.te.language import identity
from ...dialects.te.schedule import Loop, Mark, vector_width
from ...dialects.te.traversal import Rewriter, loads
from ...errors import Error
from ...runtime.extents import Extent, most, same
from ...runtime.rounding import ceil_div, round_up
from ...schedules.analysis import cost
from ...schedules.analysis.regions import Span, reach_of
from ...targets import intrinsics
from .body import BodyWriter, clamped
from .cursor import Cursor
from .prefetching import prefetch

Values = Sequence[SSAValue]
Leaf = Callable[[Cursor, Values, int], Values]

# A float sum's error grows with the count of terms added in a row, so a longer sum goes by blocks.
_LONGEST_CHAIN = 128
# A sum of products has no registers to spare for a second tile of accumulators, so its blocks are
# longer, and start only beyond the depth of a 3x3 convolution of 512 channels.
_LONGEST_PRODUCT_CHAIN = 3 * 3 * 512
_PRODUCT_BLOCK = 512
# An open loop is cut into blocks as if it took this many steps; one around it, as if a chain's.
_OPEN_STEPS = 16_000


class ReducingWriter(BodyWriter):
    def reduction(self, reduction: e.Reduction) -> Values:
        return _Fold(self, reduction).write()


class _Fold:
    """The loops of one reduction. Each step takes the accumulators and gives the next ones."""

    def __init__(self, writer: BodyWriter, reduction: e.Reduction) -> None:
        self.writer, self.reduction = writer, reduction
        self.axes = {writer.numbers[axis]: axis for axis in reduction.axes}
        own = [step for step in writer.schedule.loops if step.axes[0] in self.axes]
        self.loops = [step for step in own if not writer.summed.spans or step not in writer.hoisted]

    def write(self) -> Values:
        writer = self.writer
        spans: dict[tuple[int, ...], Span]
        spans = {(n,): Span(Index.of(0), axis.extent) for n, axis in self.axes.items()}
        left = {axes: span for axes, span in writer.summed.spans.items() if axes[0] in self.axes}
        cursor = Cursor(spans | left)
        inits = [*map(writer.value, self.reduction.inits)]
        depth = writer.depth(self.reduction.variables)
        if self.loops and self.loops[-1].mark is Mark.VECTOR:
            is_bounded = self.reduction.bounds and len(self.axes) == 1
            write = self.between_bounds if is_bounded else self.across_lanes
            return [write(cursor, inits[0], depth)]
        # A lone tile has no loops around it, but must add up the same blocks as the others.
        hoisted = [step for step in self.loops if step in writer.hoisted]
        if hoisted:
            return self.by_parts(
                hoisted, self.loops[len(hoisted) :], cursor, inits, depth, self.step
            )
        return self.in_blocks(self.loops, cursor, inits, depth, self.step)

    def block_size(self, steps: int) -> int | None:
        """How many of these steps a partial sum should take, if they are too many for one chain."""
        combined = self.reduction.combined
        if combined is None or combined[0] != "add" or combined[1].dtype not in FLOATS:
            return None
        is_product = len(loads([combined[1]])) == 2 and self.writer.lane is not None
        if self.reduction.bounds or steps <= (
            _LONGEST_PRODUCT_CHAIN if is_product else _LONGEST_CHAIN
        ):
            return None
        if is_product and steps <= _PRODUCT_BLOCK**2:
            return _PRODUCT_BLOCK
        levels = math.ceil(math.log(steps, _PRODUCT_BLOCK if is_product else _LONGEST_CHAIN))
        return math.ceil(math.pow(steps, 1 - 1 / max(levels, 2)))

    def in_blocks(
        self, loops: Sequence[Loop], cursor: Cursor, carried: Values, depth: int, leaf: Leaf
    ) -> Values:
        """`nest`, but a long sum adds up partial sums. The blocks depend on its extents alone."""
        counts = _step_counts(loops, cursor)
        if (size := self.block_size(math.prod(counts))) is None:
            return self.nest(loops, cursor, carried, depth, leaf)
        cut = next(n for n in range(len(loops)) if math.prod(counts[n + 1 :]) <= size)
        steps = cost.even_step(counts[cut], size // math.prod(counts[cut + 1 :]))
        outer = [*loops[:cut], Loop(loops[cut].axes, loops[cut].step * steps)]
        return self.by_parts(outer, loops[cut:], cursor, carried, depth, leaf)

    def by_parts(
        self,
        outer: Sequence[Loop],
        inner: Sequence[Loop],
        cursor: Cursor,
        carried: Values,
        depth: int,
        leaf: Leaf,
    ) -> Values:
        """Each step of the outer loops adds what the inner ones sum from zero."""
        assert self.reduction.combined is not None
        combiner = self.reduction.combined[0]

        def add_part(at: Cursor, total: Values, depth: int) -> Values:
            zero = self.writer.value(identity(combiner, dtype_of(total[0].type)))
            (part,) = self.in_blocks(inner, at, [zero], depth, leaf)
            self.writer.blocks[depth].add_op(op := scalar.apply(combiner, [total[0], part]))
            return [op.result]

        return self.nest(outer, cursor, carried, depth, add_part)

    def nest(
        self, loops: Sequence[Loop], cursor: Cursor, carried: Values, depth: int, leaf: Leaf
    ) -> Values:
        """`depth` is that of the block where these loops stand."""
        if not loops:
            return leaf(cursor, carried, depth)
        writer, (first, *rest) = self.writer, loops
        extent = cursor.span(first.axes).extent
        if first.mark is Mark.TENSORIZE:
            intrinsic = intrinsics.lookup(writer.schedule.intrinsic or "")
            step = Var("j", intrinsic.depth)
            if same(extent, step.extent) and (own := self.matched(intrinsic, first, cursor, step)):
                return [self.tensorized(intrinsic, own, step, carried[0], depth)]
        count, tail = extent // first.step, extent % first.step
        is_innermost = leaf == self.step and all(s.mark is not Mark.SERIAL for s in rest)
        is_bounded = self.axes[first.axes[0]] is self.reduction.axes[0] and self.reduction.bounds
        if is_bounded:
            count, tail = ceil_div(extent, first.step), 0
        if is_bounded or isinstance(count, Extent) or (count > 1 and first.mark is not Mark.UNROLL):
            variable = Var(self.axes[first.axes[0]].name, count)
            bounds = writer.formulas((self.bounded if is_bounded else self.taps)(first, cursor))
            accumulators = [e.Accumulator(dtype_of(value.type)) for value in carried]
            types = [IndexType(), *(value.type for value in carried)]
            with writer.scope([variable, *accumulators], types) as block:
                inner = cursor.narrowed(first.axes, variable.index * first.step, first.step)
                if writer.schedule.prefetch and is_innermost:
                    self.prefetch(first, inner)
                results = self.nest(rest, inner, block.args[1:], len(writer.blocks) - 1, leaf)
                block.add_op(loop.YieldOp.create(operands=results))
            writer.blocks[depth].add_op(op := loop.ForOp.of(count, bounds, carried, Region(block)))
            carried = op.results
        else:
            for start in range(0, count * first.step, first.step):
                inner = cursor.narrowed(first.axes, start, first.step)
                if writer.schedule.prefetch and is_innermost and first.mark is Mark.SERIAL:
                    self.prefetch(first, inner)
                carried = self.nest(rest, inner, carried, depth, leaf)
        if tail:
            inner = cursor.narrowed(first.axes, count * first.step, tail)
            carried = self.nest(rest, inner, carried, depth, leaf)
        return carried

    def bounded(self, step: Loop, cursor: Cursor) -> Sequence[Index]:
        """The steps between the bounds. The lower is a whole step, but the last may be short."""
        (low, high), span = self.reduction.bounds, cursor.span(step.axes)
        if step.step > 1:
            return [low // step.step, (high + step.step - 1) // step.step]
        is_in_block = any(other.axes == step.axes and other.step > 1 for other in self.loops)
        left = high - span.start
        return (
            [Index.of(0), clamped(span.extent, [left], span.extent)] if is_in_block else [low, high]
        )

    def taps(self, step: Loop, cursor: Cursor) -> Sequence[Index]:
        """The bounds of the steps at which the tile reads more than padding, if it may skip any."""
        axis = self.axes[step.axes[0]]
        is_plain = step == Loop(step.axes[:1]) and cursor.span(step.axes).extent == axis.extent
        if not (self.writer.schedule.skips_padding and is_plain):
            return ()
        for node in loads([self.term]):
            for index, extent in zip(node.indices, node.tensor.shape, strict=True):
                stride = index.stride(axis)
                is_own = index.variables.intersection(self.reduction.axes) == {axis}
                if is_own and isinstance(stride, int) and stride > 1:
                    first = index - axis.index * stride
                    span = reach_of(first, self.writer.in_tile(first.variables))
                    low = (stride - span.start - span.extent) // stride
                    high = (extent - 1 + stride - span.start) // stride
                    return [clamped(axis.extent, [end], axis.extent) for end in (low, high)]
        return ()

    def rewriter(self, cursor: Cursor, known: dict[Any, e.Expr] | None = None) -> Rewriter:
        return Rewriter({self.axes[n]: index for n, index in cursor.indices().items()}, known=known)

    def step(self, cursor: Cursor, carried: Values, depth: int, is_masked: bool = False) -> Values:
        writer, reduction = self.writer, self.reduction
        current = [e.Accumulator(old.dtype) for old in reduction.accumulators]
        for accumulator, value in zip(current, carried, strict=True):
            writer.values[accumulator], writer.depths[accumulator] = value, depth
        updates = reduction.updates
        match reduction.combined:
            case "add", e.Apply(name="mul", operands=(a, b)) if a.dtype in FLOATS:
                updates = (e.apply("fma", a, b, reduction.accumulators[0]),)
            case "add", e.Apply(name=name, operands=(a, b, e.Const(value=0))) if (
                name in scalar.WORD_PRODUCTS
            ):
                updates = (e.apply(name, a, b, reduction.accumulators[0]),)
        rewrite = self.rewriter(cursor, dict(zip(reduction.accumulators, current, strict=True)))
        updates = tuple(map(rewrite, updates))
        if is_masked:
            updates = (writer.if_live(updates[0], current[0]),)
        return [*map(writer.value, updates)]

    @property
    def term(self) -> e.Expr:
        """What each step adds to a sum."""
        assert self.reduction.combined is not None
        return self.reduction.combined[1]

    def matched(
        self, intrinsic: intrinsics.Intrinsic, inner: Loop, cursor: Cursor, step: Var
    ) -> Sequence[e.Load]:
        """The intrinsic's operands at the cursor, with `step` running along the tensorized loop.

        There are none if the block has lost the form which was checked. Deep in the padding an
        operand is a constant. Lanes reach into a convolution's next group if a region begins inside
        one, and a lone lane, which poses as two, can seem to.
        """
        assert self.writer.lane is not None
        placed = self.rewriter(cursor.narrowed(inner.axes, step.index, 1))(self.term)
        # An operand may be at a loaded index, which makes one load more. Where the whole tile is in
        # the padding, the term has lost its load already.
        if not len(loads([placed])) == len(loads([self.term])) >= len(intrinsic.operands):
            return ()
        try:
            return intrinsic.match(placed, self.writer.lane, step)
        except Error:
            return ()

    def tensorized(
        self,
        intrinsic: intrinsics.Intrinsic,
        matched: Sequence[e.Load],
        step: Var,
        total: SSAValue,
        depth: int,
    ) -> SSAValue:
        writer = self.writer
        with writer.scope([step], [IndexType()]) as block:
            operands = [writer.leaf(node) for node in matched]
            block.add_ops(operands)
            block.add_op(loop.YieldOp.create(operands=[op.results[0] for op in operands]))
        op = loop.IntrinsicOp.of(intrinsic.name, total, intrinsic.depth, Region(block))
        writer.blocks[depth].add_op(op)
        return op.result

    def across_lanes(self, cursor: Cursor, total: SSAValue, depth: int) -> SSAValue:
        """Each lane accumulates its own share. The lanes are combined at the end."""
        writer, axes = self.writer, self.loops[-1].axes
        assert self.reduction.combined is not None
        combiner = self.reduction.combined[0]
        extent = cursor.span(axes).extent
        outer = [step for step in self.loops if step.axes != axes or step.mark is Mark.SERIAL]
        steps = [step.step for step in outer if step.axes == axes]
        lanes = min(steps if isinstance(extent, Extent) else [extent, *steps])
        body = extent // lanes * lanes
        for start, length, is_tail in (0, body, False), (body, extent - body, True):
            if not length:
                continue
            loops, ends = outer, list[Index]()
            count = lanes if not is_tail or isinstance(length, Extent) else length
            width = vector_width(self.loops, count)
            if is_tail and isinstance(length, Extent):  # A vector at a time, the last one in part.
                count, ends = min(count, width), [cursor.span(axes).start + extent]
                loops = [Loop(axes, count) if step.axes == axes else step for step in outer]
                length = round_up(length, count)
            lane = Var("lane", count)
            with writer.scope([lane], [IndexType()]) as block:
                init = writer.value(identity(combiner, dtype_of(total.type)))
                part = cursor.narrowed(axes, start, length)
                leaf = functools.partial(self.step_in_lanes, lane, ends)
                results = self.in_blocks(loops, part, [init], len(writer.blocks) - 1, leaf)
                block.add_op(loop.YieldOp.create(operands=results))
            tile = loop.TileOp.of([count], width, Region(block), combiner)
            combined = scalar.apply(combiner, [total, tile.results[0]])
            writer.blocks[depth].add_ops([tile, combined])
            total = combined.result
        return total

    def between_bounds(self, cursor: Cursor, total: SSAValue, depth: int) -> SSAValue:
        """`across_lanes`, from the lower bound to the upper. An empty range costs one branch."""
        writer, axes, (low, high) = self.writer, self.loops[0].axes, self.reduction.bounds
        assert self.reduction.combined is not None
        combiner, size = self.reduction.combined[0], self.loops[0].step
        lane, length = Var("lane", size), e.index_value(high - low)
        most_steps = cursor.span(axes).extent // size
        steps = e.as_index(length / size, most_steps + 1, checked=False)

        def once_if(condition: e.Expr) -> Index:
            return e.as_index(condition.astype("int32"), 2, checked=False)

        def step_from(start: Index, ends: Sequence[Index], carried: Values) -> Values:
            at = cursor.narrowed(axes, low + start * size, size)
            return self.step_in_lanes(lane, ends, at, carried, len(writer.blocks) - 1)

        def add_lanes(_: Index, carried: Values) -> Values:
            with writer.scope([lane], [IndexType()]) as block:
                shares: Values = [writer.value(identity(combiner, dtype_of(total.type)))]
                shares = self.counted(steps, shares, lambda at, old: step_from(at, (), old))
                has_tail = once_if(e.index_value(steps * size) < length)
                shares = self.counted(
                    has_tail, shares, lambda _, old: step_from(steps, [high], old)
                )
                block.add_op(loop.YieldOp.create(operands=shares))
            tile = loop.TileOp.of([size], vector_width(self.loops, size), Region(block), combiner)
            writer.append(tile)
            writer.append(combined := scalar.apply(combiner, [carried[0], tile.results[0]]))
            return [combined.result]

        return self.counted(once_if(length > 0), [total], add_lanes, depth)[0]

    def counted(
        self,
        count: Index,
        carried: Values,
        step: Callable[[Index, Values], Values],
        depth: int = -1,
    ) -> Values:
        """A loop of `count` steps."""
        writer, variable = self.writer, Var("step", count.high)
        bounds = writer.formulas([Index.of(0), count])
        accumulators = [e.Accumulator(dtype_of(value.type)) for value in carried]
        types = [IndexType(), *(value.type for value in carried)]
        with writer.scope([variable, *accumulators], types) as block:
            block.add_op(loop.YieldOp.create(operands=step(variable.index, block.args[1:])))
        op = loop.ForOp.of(variable.extent, bounds, carried, Region(block))
        writer.blocks[depth].add_op(op)
        return op.results

    def step_in_lanes(
        self, lane: Var, ends: Sequence[Index], cursor: Cursor, carried: Values, depth: int
    ) -> Values:
        axes = self.loops[-1].axes
        cursor = cursor.narrowed(axes, lane.index, 1)
        with self.writer.masked(lane, [end - 1 - cursor.span(axes).start for end in ends]):
            return self.step(cursor, carried, depth, is_masked=bool(ends))

    def prefetch(self, step: Loop, cursor: Cursor) -> None:
        def term(number: int) -> e.Expr:
            return self.rewriter(cursor.narrowed(step.axes, number, 1))(self.term)

        if self.reduction.combined is not None:
            prefetch(self.writer, term, step.step)


def _step_counts(loops: Sequence[Loop], cursor: Cursor) -> list[int]:
    """How many steps each loop takes at most, or is taken to if that is open."""
    bounds = []
    for step in loops:
        extent = cursor.span(step.axes).extent
        bounds.append(1 if step.mark is Mark.TENSORIZE else most(ceil_div(extent, step.step)))
        longest = most(extent)
        cursor = cursor.narrowed(
            step.axes, 0, step.step if longest is None else min(longest, step.step)
        )
    counts = []
    for number, bound in enumerate(bounds):
        guess = _LONGEST_CHAIN if None in bounds[number + 1 :] else _OPEN_STEPS
        counts.append(guess if bound is None else bound)
    return counts
