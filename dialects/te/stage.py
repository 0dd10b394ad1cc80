"""Tensors, and the stages that compute them: the form in which passes read and edit te."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import Error
from ...locks import cached_property
from ...runtime.demands import demand
from ...runtime.extents import Size, is_open, may, minimum, product, same
from ...walks import depth_first
from .. import literal
from ..array import Constant
from ..element import describe, itemsize
from ..flow import Ending, Header
from ..index import Index, IndexLike, Var
from . import traversal
from .expression import Const, Expr, Load, Reduced, Reduction, const, load, overhang
from .layout import Layout
from .schedule import Loop, Schedule

Indices = IndexLike | Sequence[IndexLike]


@dataclass(eq=False, repr=False)
class Tensor:
    """An input, a constant or a stage's result. `tensor[i, j]` is one of its elements."""

    shape: tuple[Size, ...]
    dtype: str
    layout: Layout | None = None
    constant: Constant | None = None
    stage: "Stage | None" = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Size:
        return product(self.shape)

    @cached_property
    def bytes(self) -> Size:
        return self.size * itemsize(self.dtype)

    @property
    def storage(self) -> Layout:
        """The layout; row-major until one is chosen."""
        return self.layout or Layout.of(range(self.rank))

    def __getitem__(self, indices: Indices) -> Expr:
        return self._load(indices, None)

    def padded(self, indices: Indices, fill: literal.Number = 0) -> Expr:
        """The element at these indices, or `fill` where they are out of range."""
        return self._load(indices, const(fill, self.dtype))

    def _load(self, given: Indices, fill: Const | None) -> Expr:
        indices = [Index.of(i) for i in (given if isinstance(given, Sequence) else [given])]
        if len(indices) != self.rank:
            raise Error(f"a {self} tensor takes {self.rank} indices, not {len(indices)}")
        if fill is None and not any(same(extent, 0) for extent in self.shape):
            for axis, index in enumerate(indices):
                self._require_within(axis, index)
        return load(self, indices, fill)

    def _require_within(self, axis: int, index: Index) -> None:
        """What the sizes of a call decide is demanded of them, unless the load never runs."""
        for excess in overhang(index, self.shape[axis]):
            if not may(excess <= 0):
                raise Error(
                    f"index {axis} of a {self} tensor, {index}, runs from {index.low} to "
                    f"{index.high}. Keep it in range, or load with `.padded(indices, fill)`."
                )
            if is_open(excess):
                steps = [atom.extent for atom in index.variables if isinstance(atom, Var)]
                message = f"it would read outside axis {axis} of a {self} tensor"
                demand(minimum(excess, *sorted(steps, key=str)) <= 0, message)

    def __repr__(self) -> str:
        return describe(self.shape, self.dtype)


@dataclass(frozen=True)
class Scatter:
    """The result starts as `base`; each body value goes to `position`, by a primitive or "set"."""

    base: Tensor
    position: tuple[Index, ...]
    combine: str


class _Walk:
    """What one walk over a stage's bodies finds. Passes ask far more often than they edit."""

    def __init__(self, bodies: tuple[Expr, ...], scatter: Scatter | None) -> None:
        self.bodies, self.scatter = bodies, scatter
        computed = traversal.computed_in(scatter.position if scatter else ())
        self.roots = (*bodies, *(atom.value for atom in computed))
        self.nodes = tuple(traversal.walk(self.roots))
        self.loads = [node for node in self.nodes if type(node) is Load]
        self.reductions = {node.reduction: None for node in self.nodes if type(node) is Reduced}


@dataclass(eq=False, repr=False)
class Stage:
    """One loop nest: at each point of `axes`, each of `results` gets the value of its body.

    With `scan_axis`, bodies may load the results at earlier positions along that axis. With
    `scatter`, the axes run over the updates, in row-major order. `name` says what the stage does,
    and `sources` which nodes of the user's model it came from. `op` is the graph op whose formula
    it is; a stage that a pass adds has none. It `is_claimed` if a user has a schedule for that op.
    """

    name: str
    axes: tuple[Var, ...]
    bodies: tuple[Expr, ...]
    results: tuple[Tensor, ...]
    sources: tuple[str, ...] = ()
    schedule: Schedule | None = None
    scan_axis: int | None = None
    scatter: Scatter | None = None
    op: str | None = None
    is_claimed: bool = False
    _walk: _Walk | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        for result in self.results:
            result.stage = self

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def is_pure(self) -> bool:
        """Whether any element can be computed alone."""
        return self.scan_axis is None and self.scatter is None

    def _walked(self) -> _Walk:
        walk = self._walk
        if walk is None or walk.bodies is not self.bodies or walk.scatter is not self.scatter:
            walk = self._walk = _Walk(self.bodies, self.scatter)
        return walk

    @property
    def roots(self) -> tuple[Expr, ...]:
        return self._walked().roots

    @property
    def nodes(self) -> tuple[Expr, ...]:
        """Every node of the bodies, each after the ones it uses."""
        return self._walked().nodes

    @property
    def loads(self) -> list[Load]:
        return list(self._walked().loads)

    @property
    def reductions(self) -> list[Reduction]:
        """Inner ones first."""
        return list(self._walked().reductions)

    @property
    def all_axes(self) -> tuple[Var, ...]:
        """The result's axes, then every reduction's. Schedules number axes in this order."""
        inner = {axis: None for reduction in self.reductions for axis in reduction.axes}
        return (*self.axes, *inner)

    @property
    def inputs(self) -> list[Tensor]:
        tensors = [self.scatter.base] if self.scatter else []
        tensors += [node.tensor for node in self.loads if node.tensor.stage is not self]
        return list(dict.fromkeys(tensors))

    @property
    def plain_schedule(self) -> Schedule:
        """One serial loop for each axis, in order; a scan's axis is outermost."""
        axes = sorted(range(len(self.all_axes)), key=lambda axis: axis != self.scan_axis)
        return Schedule(tuple(Loop((axis,)) for axis in axes), "plain")

    def rewrite(
        self,
        rule: Callable[[Expr], Expr | None] | None = None,
        known: Mapping[Any, Expr] | None = None,
    ) -> None:
        """Rebuild the bodies in place; see `Rewriter`."""
        rewriter = traversal.Rewriter(rule=rule, known=known)
        self.bodies = tuple(map(rewriter, self.bodies))
        if old := self.scatter:
            self.scatter = Scatter(old.base, tuple(map(rewriter.index, old.position)), old.combine)

    def __repr__(self) -> str:
        return f"<stage {self.name} {self.shape}>"


def stages_of(outputs: Iterable[Tensor], given: Iterable[Tensor] = ()) -> list[Stage]:
    """The stages that compute `outputs` from `given` and leaves, each after those it reads."""
    leaves = set(given)

    def makers(tensors: Iterable[Tensor]) -> list[Stage]:
        return [each.stage for each in tensors if each.stage is not None and each not in leaves]

    return depth_first(makers(outputs), lambda stage: makers(stage.inputs))


@dataclass(eq=False)
class Control:
    """An op of `dialects/flow.py` among stages. To them, its tensors are outputs and inputs."""

    header: Header
    operands: list[Tensor]
    results: list[Tensor]
    regions: list["Program"]


@dataclass
class Program:
    """A model as te, or with an `ending`, a region. Its stages are whatever its outputs and its
    controls depend on. Each runs before the first control that needs it, and no earlier."""

    inputs: list[tuple[str, Tensor]] = field(default_factory=list)
    outputs: list[tuple[str, Tensor]] = field(default_factory=list)
    controls: list[Control] = field(default_factory=list)
    ending: Ending | None = None
    carried: list[tuple[str, str]] = field(default_factory=list)  # Outputs, each with its input.

    def _wanted(self) -> list[Tensor]:
        operands = [tensor for control in self.controls for tensor in control.operands]
        return [*operands, *(tensor for _, tensor in self.outputs)]

    def stages(self) -> list[Stage]:
        return stages_of(self._wanted())

    def segments(self) -> Iterator[tuple[list[Stage], Control | None]]:
        """The stages before each control, and then those after the last."""
        stages, start = self.stages(), 0
        ends = {stage: number + 1 for number, stage in enumerate(stages)}
        for control in self.controls:
            end = max([start, *(ends[t.stage] for t in control.operands if t.stage)])
            yield stages[start:end], control
            start = end
        yield stages[start:], None

    def ports(self) -> set[Tensor]:
        """The tensors that the caller or a control sees: row-major, unless appended to."""
        given = [tensor for control in self.controls for tensor in control.results]
        return {*(tensor for _, tensor in self.inputs), *given, *self._wanted()}

    def nested(self) -> Iterator["Program"]:
        """It, and the regions in it at any depth."""
        yield self
        for control in self.controls:
            for region in control.regions:
                yield from region.nested()


def readers(stages: Iterable[Stage]) -> dict[Tensor, list[Stage]]:
    found: dict[Tensor, list[Stage]] = {}
    for stage in stages:
        for tensor in stage.inputs:
            found.setdefault(tensor, []).append(stage)
    return found
