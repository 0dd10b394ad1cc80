"""Stages again, with other sizes in place of their open extents."""

from collections.abc import Callable
from dataclasses import replace

from ...runtime.extents import Extent, Size
from ..index import Atom, Division, Index, Open, Scaled, Var, total
from . import expression as e
from .stage import Scatter, Stage, Tensor


class Binder:
    """`rule` gives each extent's new size. The sizes must meet the stages' demands."""

    def __init__(self, rule: Callable[[Extent], Size]) -> None:
        self._rule = rule
        self._sizes: dict[str, Size] = {}
        self._tensors: dict[Tensor, Tensor] = {}
        self._axes: dict[Var, Var] = {}
        self._nodes: dict[e.Expr, e.Expr] = {}

    def size(self, old: Size) -> Size:
        if not isinstance(old, Extent):
            return old
        if old.text not in self._sizes:
            self._sizes[old.text] = self._rule(old)
        return self._sizes[old.text]

    def tensor(self, old: Tensor) -> Tensor:
        if old not in self._tensors:
            shape = tuple(map(self.size, old.shape))
            self._tensors[old] = Tensor(shape, old.dtype, old.layout, old.constant)
        return self._tensors[old]

    def axis(self, old: Var) -> Var:
        if old not in self._axes:
            self._axes[old] = Var(old.name, self.size(old.extent))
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
                return Index.of(self.size(old.size))
            case Scaled():
                return self.atom(old.atom) * self.size(old.stride)
            case Division():
                dividend, divisor = self.index(old.dividend), self.size(old.divisor)
                if isinstance(divisor, int):  # It is 0 only in a loop that never runs.
                    divisor = max(divisor, 1)
                return dividend % divisor if old.is_remainder else dividend // divisor
            case e.Computed():
                extent = self.size(old.extent)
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
