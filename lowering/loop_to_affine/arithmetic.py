"""The patterns for arithmetic, and for the ops between indices and numbers."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...dialects import loop, plan, scalar
from ...dialects.element import dtype_of, lanes_of, limits
from ...dialects.index import Index
from ...dialects.te.expression import fits_32_bits
from ...runtime.extents import Extent, Size, proves
from ...targets.intrinsics import words
from ..conversion import Pattern
from .memory import Memory
from .rewriter import Formulas, Lane, Part, Point, Tiled, TileRewriter, coordinates_of, part_of


class LowerConstant(Pattern[TileRewriter]):
    """scalar.constant -> itself. Its users put it in every lane."""

    matches = (scalar.ConstantOp,)

    def rewrite(self, op: scalar.ConstantOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, dtype = rewriter.out, dtype_of(op.result.type)
        return [Tiled((), lambda point: out.constant(op.values[0], dtype))]


class LowerPrimitive(Pattern[TileRewriter]):
    """scalar.add %a, %b : f32 -> one scalar.add on native vectors for each point of the tile.

    A select whose condition the point decides is just the side that it picks, which is what turns
    Winograd's formulas into straight-line code.
    """

    matches = (scalar.PrimitiveOp,)

    def rewrite(self, op: scalar.PrimitiveOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, operands = rewriter.out, rewriter.operands(op)
        name, dtype, fault = op.PRIMITIVE.name, dtype_of(op.result.type), op.fault
        tested = None
        if name == "select" and isinstance(condition := op.operands[0].owner, loop.HoldsOp):
            tested = rewriter.formulas(condition.index, condition.operands)

        def build(point: Point) -> SSAValue:
            if tested is not None and (truth := _decided(_indices(tested, point))) is not None:
                return operands[1 if truth else 2].at(point)
            values = [operand.at(point) for operand in operands]
            if fault is not None:
                _check_operand(out, values[-1], fault, part_of(point))
            lanes = max([lanes_of(value.type) or 0 for value in values]) or None
            values = [out.splat(value, lanes) for value in values]
            if name in scalar.WORD_PRODUCTS:
                return words.emit(out, rewriter.target, name, *values)
            return out.apply(name, *values, dtype=dtype)

        return [Tiled(coordinates_of(operands), build)]


class LowerValue(Pattern[TileRewriter]):
    """loop.value [%i + %lane] -> affine.apply for the first lane, plus a constant for each."""

    matches = (loop.ValueOp,)

    def rewrite(self, op: loop.ValueOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, formulas = rewriter.out, rewriter.formulas(op.index, op.operands)

        def build(point: Point) -> SSAValue:
            return _number(out, _indices(formulas, point), dtype_of(op.result.type), part_of(point))

        coordinates = coordinates_of(rewriter.operands(op))
        return [Tiled(coordinates, build, lambda point, lane: formulas.at(point, lane)[0])]


class LowerHolds(Pattern[TileRewriter]):
    """loop.holds [%i - 3] -> a constant where the point decides it, and otherwise a comparison."""

    matches = (loop.HoldsOp,)

    def rewrite(self, op: loop.HoldsOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, formulas = rewriter.out, rewriter.formulas(op.index, op.operands)

        def build(point: Point) -> SSAValue:
            indices = _indices(formulas, point)
            if (truth := _decided(indices)) is not None:
                return out.constant(truth, "bool")
            is_narrow = all(map(fits_32_bits, indices))
            dtype = "int32" if is_narrow else "int64"
            number = _number(out, indices, dtype, part_of(point))
            return out.apply("le", out.constant(0, dtype, lanes_of(number.type)), number)

        return [Tiled(coordinates_of(rewriter.operands(op)), build)]


class LowerIndex(Pattern[TileRewriter]):
    """loop.index %number < 10 checked -> plan.check, and a cast to `index` for each lane."""

    matches = (loop.IndexOp,)

    def rewrite(self, op: loop.IndexOp, rewriter: TileRewriter) -> Sequence[Tiled]:
        out, (numbers,), extent = rewriter.out, rewriter.operands(op), op.extent.data
        known: dict[object, Index] = {}

        def index(point: Point, lane: Lane) -> Index:
            key = numbers.position(point), lane if numbers.varies(point) else 0
            if key not in known:
                number = out.extract(numbers.at(point), Index.of(lane).constant)
                if op.checked is not None:
                    _check_range(out, number, extent)
                known[key] = out.variable(out.apply("cast", number, dtype="index"), extent)
            return known[key]

        return [Tiled(numbers.coordinates, index=index)]


def _indices(formulas: Formulas, point: Point) -> list[Index]:
    return [index for (index,) in formulas.by_lane(point)]


def _decided(indices: Sequence[Index]) -> bool | None:
    """Whether all of them are at least 0, or none is; None if only the run can tell."""
    if all(proves(index.low >= 0) for index in indices):
        return True
    return False if all(proves(index.high < 0) for index in indices) else None


def _number(out: Memory, indices: list[Index], dtype: str, part: Part | None) -> SSAValue:
    """One index as a scalar, or those of the lanes as a vector."""
    first = indices[0]
    number = out.apply("cast", out.index(first), dtype=dtype)
    if part is None or len(indices) == 1:
        return number
    lanes = [*indices, *[first] * (part.width - part.count)]
    if any(index.terms != first.terms for index in lanes):
        return out.pack([out.apply("cast", out.index(index), dtype=dtype) for index in lanes])
    steps = out.constant([index.constant - first.constant for index in lanes], dtype)
    return out.apply("add", out.splat(number, part.width), steps)


def _check_range(out: Memory, number: SSAValue, extent: Size) -> None:
    dtype = dtype_of(number.type)
    if isinstance(extent, Extent):  # As unsigned, a negative number is beyond any extent.
        wide = (out.apply("cast", each, dtype="int64") for each in (number, out.size(extent)))
        holds = out.apply("lt", *(out.apply("cast", each, dtype="uint64") for each in wide))
        out.block.add_op(plan.CheckOp.create(operands=[holds]))
        return
    holds = out.apply("le", out.constant(0, dtype), number)
    if dtype == "index" or extent <= limits(dtype)[1]:
        holds = out.apply("and", holds, out.apply("lt", number, out.constant(extent, dtype)))
    out.block.add_op(plan.CheckOp.create(operands=[holds]))


def _check_operand(out: Memory, value: SSAValue, fault: str, part: Part | None) -> None:
    """Lanes that are not in use hold anything, so the first stands in for them."""
    lanes = lanes_of(value.type)
    if part is not None and lanes is not None:
        value = out.shuffle(value, [lane if lane < part.count else 0 for lane in range(lanes)])
    if fault == "nan":
        holds = out.apply("eq", value, value)
    else:
        holds = out.apply("ne", value, out.constant(0, dtype_of(value.type), lanes))
    out.block.add_op(plan.CheckOp.create(operands=[holds]))
