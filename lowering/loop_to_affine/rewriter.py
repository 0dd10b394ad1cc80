"""What a value of a tile's body is at each point of the tile: a scalar, or a native vector."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import loop
from ...dialects.formula import FormulasAttr
from ...dialects.index import Index, Var
from ...errors import Error, require
from ...runtime.extents import Size
from ...targets import Target
from ..conversion import Pattern, Rewriter
from .memory import Memory


@dataclass(frozen=True)
class Part:
    """`count` elements of the vector axis, from `start`, in a vector of `width` lanes."""

    start: int
    count: int
    width: int


# A position for each coordinate of the tiles around an op.
Point = dict["Tiled", int | Index | Part]
Lane = Index | int


def part_of(point: Point) -> Part | None:
    return next((at for at in point.values() if isinstance(at, Part)), None)


def _no_number(point: Point) -> SSAValue:
    raise Error("an index must go through loop.value to be used as a number")


def _no_index(point: Point, lane: Lane) -> Index:
    raise Error("an index must come from a loop, a tile, loop.value or loop.index")


class Tiled:
    """What stands for one value of the loop stage: a value for each point of its `coordinates`.

    Each is built when it is first needed, which keeps few vectors alive at once. An index also has
    `index(point, lane)`, its formula in one lane.
    """

    def __init__(
        self,
        coordinates: Iterable["Tiled"] = (),
        build: Callable[[Point], SSAValue] = _no_number,
        index: Callable[[Point, Lane], Index] = _no_index,
    ) -> None:
        self.coordinates, self._build, self.index = tuple(coordinates), build, index
        self._built: dict[tuple[int | Index | Part, ...], SSAValue] = {}

    @staticmethod
    def coordinate() -> "Tiled":
        """An axis of a tile. Only along the vector axis may the lane be symbolic."""

        def index(point: Point, lane: Lane) -> Index:
            at = point[axis]
            return Index.of(lane + at.start if isinstance(at, Part) else at)

        axis = Tiled(index=index)
        axis.coordinates = (axis,)
        return axis

    @staticmethod
    def variable(index: Index) -> "Tiled":
        """An index that is the same at every point."""
        return Tiled(index=lambda point, lane: index)

    def position(self, point: Point) -> tuple[int | Index | Part, ...]:
        return tuple([point[coordinate] for coordinate in self.coordinates])

    def varies(self, point: Point) -> bool:
        """Whether it differs between lanes."""
        return any(isinstance(point[coordinate], Part) for coordinate in self.coordinates)

    def at(self, point: Point) -> SSAValue:
        """A scalar where no lane differs, and otherwise a vector."""
        position = self.position(point)
        if (value := self._built.get(position)) is None:
            value = self._built[position] = self._build(point)
        return value

    def vector(self, point: Point, out: Memory) -> SSAValue:
        part = part_of(point)
        return out.splat(self.at(point), part.width if part else None)

    def define(self, point: Point, value: SSAValue) -> None:
        self._built[self.position(point)] = value


def coordinates_of(values: Iterable[Tiled]) -> Iterable[Tiled]:
    return {coordinate: None for value in values for coordinate in value.coordinates}


class Formulas:
    """An op's indices, over what stands for its operands."""

    def __init__(self, formulas: FormulasAttr, operands: Sequence[Tiled]) -> None:
        self._formulas, self._operands = formulas, operands

    def at(self, point: Point, lane: Lane = 0) -> tuple[Index, ...]:
        return self._formulas.decode([operand.index(point, lane) for operand in self._operands])

    def uniform(self) -> tuple[Index, ...]:
        is_same = not any(operand.coordinates for operand in self._operands)
        require(
            is_same, "a loop's bounds cannot change within a tile. Take that axis out of the tile."
        )
        return self.at({})

    def stepping(self, point: Point) -> list[tuple[Index, Size]] | None:
        """Each index in the first lane, and its stride from lane to lane; if all have one."""
        varying = [operand for operand in self._operands if operand.varies(point)]
        part = part_of(point)
        if part is None or not varying or part.count == 1:
            return [(index, 0) for index in self.at(point)]
        if not all(operand in point for operand in varying):
            return None
        lane, steps = Var("lane", part.count), []
        for index in self.at(point, lane.index):
            if (stride := index.stride(lane)) is None:
                return None
            others = tuple([term for term in index.terms if lane not in term[0].variables])
            steps.append((Index(others, index.constant), stride))
        return steps

    def by_lane(self, point: Point) -> list[tuple[Index, ...]]:
        """The indices in each lane in use, or once if no lane differs."""
        steps, part = self.stepping(point), part_of(point)
        lanes = range(part.count if part else 1)
        if steps is None:
            return [self.at(point, lane) for lane in lanes]
        if not any(stride for _, stride in steps):
            lanes = range(1)
        return [tuple([start + stride * lane for start, stride in steps]) for lane in lanes]

    def dense_from(self, point: Point) -> Index | None:
        """The only index, in the first lane, if the lanes' are consecutive."""
        match self.stepping(point):
            case [(start, 1)]:
                return start
        return None


class TileRewriter(Rewriter[Tiled]):
    """`points` are those of the open tiles, and `out` builds the block that is being converted."""

    terminators = loop.YieldOp, func.ReturnOp
    out: Memory

    def __init__(self, patterns: Iterable[Pattern[Any]], kernel: Operation, target: Target) -> None:
        super().__init__(patterns, kernel)
        self.target = target
        self.points: list[Point] = [{}]

    def formulas(self, formulas: FormulasAttr, operands: Sequence[SSAValue]) -> Formulas:
        return Formulas(formulas, [self.values[operand] for operand in operands])

    def convert_into(self, out: Memory, block: Block, arguments: Sequence[Tiled]) -> list[Tiled]:
        outer, self.out = self.out, out
        yielded = self.convert_block(block, arguments)
        self.out = outer
        return yielded
