"""A program with open extents, at the sizes of one call."""

from collections.abc import Mapping
from dataclasses import replace

from ..dialects.index import Atom, Division, Index, Open, Scaled, Var, total
from ..dialects.te import expression as e
from ..dialects.te.stage import Program, Scatter, Stage, Tensor
from ..runtime.extents import Size, evaluate


def at_sizes(program: Program, values: Mapping[str, int]) -> Program:
    """A copy with these numbers for its symbols. They must meet the program's demands."""
    binder = _Binder(values)
    for stage in program.stages():
        binder.stage(stage)
    ports = program.inputs, program.outputs
    return Program(*([(name, binder.tensor(tensor)) for name, tensor in side] for side in ports))


class _Binder:
    def __init__(self, values: Mapping[str, int]) -> None:
        self._values = values
        self._numbers: dict[Size, int] = {}
        self._tensors: dict[Tensor, Tensor] = {}
        self._axes: dict[Var, Var] = {}
        self._nodes: dict[e.Expr, e.Expr] = {}

    def number(self, size: Size) -> int:
        if size not in self._numbers:
            self._numbers[size] = evaluate(size, self._values)
        return self._numbers[size]

    def tensor(self, old: Tensor) -> Tensor:
        if old not in self._tensors:
            shape = tuple(map(self.number, old.shape))
            self._tensors[old] = Tensor(shape, old.dtype, constant=old.constant)
        return self._tensors[old]

    def axis(self, old: Var) -> Var:
        if old not in self._axes:
            self._axes[old] = Var(old.name, self.number(old.extent))
        return self._axes[old]

    def stage(self, old: Stage) -> Stage:
        scatter = old.scatter and Scatter(
            self.tensor(old.scatter.base),
            tuple(map(self.index, old.scatter.position)),
            old.scatter.combine,
        )
        return replace(
            old,
            axes=tuple(map(self.axis, old.axes)),
            bodies=tuple(map(self.node, old.bodies)),
            results=tuple(map(self.tensor, old.results)),
            scatter=scatter,
        )

    def index(self, old: Index) -> Index:
        return total([(self.atom(atom), factor) for atom, factor in old.terms], old.constant)

    def atom(self, old: Atom) -> Index:
        match old:
            case Open():
                return Index.of(self.number(old.size))
            case Scaled():
                return self.atom(old.atom) * self.number(old.stride)
            case Division():
                # A divisor is 0 only in a loop that never runs.
                dividend, divisor = self.index(old.dividend), max(self.number(old.divisor), 1)
                return dividend % divisor if old.is_remainder else dividend // divisor
            case e.Computed():
                extent = self.number(old.extent)
                return e.as_index(self.node(old.value), extent, checked=old.checked)
        assert isinstance(old, Var)
        return self.axis(old).index

    def node(self, old: e.Expr) -> e.Expr:
        if old not in self._nodes:
            self._nodes[old] = self._rebuilt(old)
        return self._nodes[old]

    def _rebuilt(self, old: e.Expr) -> e.Expr:
        match old:
            case e.Apply():
                return e.apply(old.name, *map(self.node, old.operands), dtype=old.dtype)
            case e.Load():
                return e.load(self.tensor(old.tensor), [*map(self.index, old.indices)], old.fill)
            case e.Holds():
                return e.holds(self.index(old.index))
            case e.IndexValue():
                return e.index_value(self.index(old.index), old.dtype)
            case e.Reduced(reduction=fold):
                return e.reduced(
                    [*map(self.axis, fold.axes)],
                    fold.accumulators,
                    [*map(self.node, fold.inits)],
                    [*map(self.node, fold.updates)],
                    [*map(self.index, fold.bounds)],
                )[old.position]
        return old
