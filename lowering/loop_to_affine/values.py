"""What each value of a tile's body is at each point of the tile: a scalar, or a native vector."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import loop, plan, scalar
from ...dialects.element import dtype_of, lanes_of, limits, shape_of
from ...dialects.formula import FormulasAttr
from ...dialects.index import Index, Var
from ...errors import Error
from ...targets import intrinsics
from .memory import Memory


@dataclass(frozen=True)
class Part:
    """`count` elements of the vector axis, from `start`, in a vector of `width` lanes."""

    start: int
    count: int
    width: int


# A value for each coordinate of the tiles around an op.
Point = dict[SSAValue, int | Part]


def part_of(point: Point) -> Part | None:
    return next((at for at in point.values() if isinstance(at, Part)), None)


class Values:
    """A value is expanded when a point first needs it, which keeps few vectors alive at once.

    `depends` holds the tile coordinates that each value changes with, and `builders` where each
    block's new ops go.
    """

    def __init__(self) -> None:
        self.builders: dict[Block, Memory] = {}
        self.depends: dict[SSAValue, tuple[SSAValue, ...]] = {}
        self.values: dict[tuple[object, ...], SSAValue] = {}
        self.indices: dict[tuple[object, ...], Index] = {}

    def key(self, value: SSAValue, point: Point) -> tuple[object, ...]:
        return (value, *[point[coordinate] for coordinate in self.depends.get(value, ())])

    def varies(self, value: SSAValue, point: Point) -> bool:
        """Whether the value differs between lanes."""
        return any(isinstance(point[c], Part) for c in self.depends.get(value, ()))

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
        part = part_of(point)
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
        part = part_of(point)
        return out.splat(self.value(value, point), part.width if part else None)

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
            if op.fault is not None:
                _check_operand(out, operands[-1], op.fault, part_of(point))
            lanes = max((lanes_of(operand.type) or 0 for operand in operands), default=0) or None
            return out.apply(
                name, *[out.splat(operand, lanes) for operand in operands], dtype=dtype
            )
        if isinstance(op, scalar.ConstantOp):
            return out.constant(op.values[0], dtype)
        if isinstance(op, loop.LoadOp):
            part = part_of(point)
            used = self.lanes(op.offset, op.indices, point)
            if part is not None and len(used) > 1:
                return self.load(op, [*used, *[None] * (part.width - part.count)], out)
            return self.load(op, used, out)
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
        first, part = indices[0], part_of(point)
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
        base = used[0][0]
        open_ = [[guard for guard in lane[1:] if guard.low < 0] for lane in used]
        guards, width = open_[0], len(lanes) if len(lanes) > 1 else None
        if any(lane[0].terms != base.terms for lane in used) or any(g != guards for g in open_):
            return out.pack([self.load(op, [lane or used[0]], out) for lane in lanes])
        steps = [None if lane is None else lane[0].constant - base.constant for lane in lanes]
        if not guards:
            return out.gather(buffer, base, steps) if width else out.load(buffer, base)
        assert op.fill is not None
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

    def intrinsic(self, op: loop.IntrinsicOp, point: Point, out: Memory) -> SSAValue:
        intrinsic, part = intrinsics.lookup(op.callee.data), part_of(point)
        block = op.body.block
        assert block.last_op is not None
        wanted = intrinsic.lanes, intrinsic.depth, len(intrinsic.operands)
        if part is None or (part.width, op.depth.data, len(block.last_op.operands)) != wanted:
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


def _check(out: Memory, number: SSAValue, extent: int) -> None:
    dtype = dtype_of(number.type)
    holds = out.apply("le", out.constant(0, dtype), number)
    if dtype == "index" or extent <= limits(dtype)[1]:
        holds = out.apply("and", holds, out.apply("lt", number, out.constant(extent, dtype)))
    out.block.add_op(plan.CheckOp.create(operands=[holds]))


def _check_operand(out: Memory, value: SSAValue, fault: str, part: Part | None) -> None:
    """Lanes that are not in use hold anything, so the first stands in for them."""
    lanes = lanes_of(value.type)
    if part is not None and lanes is not None:
        value = out.shuffle(value, [lane * (lane < part.count) for lane in range(lanes)])
    if fault == "nan":
        holds = out.apply("eq", value, value)
    else:
        holds = out.apply("ne", value, out.constant(0, dtype_of(value.type), lanes))
    out.block.add_op(plan.CheckOp.create(operands=[holds]))
