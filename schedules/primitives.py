"""The schedule primitives. They edit a value; `legality.check` says whether the result may run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from ..dialects.te.layout import Layout
from ..dialects.te.schedule import Loop, Mark, Schedule
from ..dialects.te.stage import Stage, Tensor
from ..dialects.te.traversal import loads
from ..errors import Error, require
from ..runtime.extents import Size, product
from ..targets import Target, host
from ..targets.intrinsics import Intrinsic, lookup
from .copies import Copy, Reordered


@dataclass(frozen=True)
class _Twin(Loop):
    """The outer loop of a split, where another loop has the same axes and step."""

    number: int = 0


def _unmarked(loop: Loop) -> Loop:
    return replace(loop, mark=Mark.SERIAL)


class Loops:
    """A stage's loops, to be edited. `spatial` and `reduction` start as one loop for each axis.

    loops = Loops(stage)
    (i, j), (k,) = loops.spatial, loops.reduction
    j_outer, j_inner = loops.split(j, 8)
    loops.reorder(i, j_outer, k, j_inner)
    loops.parallelise(i)
    loops.vectorise(j_inner)
    return loops.schedule("mine")
    """

    def __init__(self, stage: Stage, target: Target | None = None) -> None:
        self._stage, self._schedule, self.target = stage, stage.plain_schedule, target or host()
        every = tuple(Loop((axis,)) for axis in range(len(stage.all_axes)))
        self.spatial, self.reduction = every[: len(stage.axes)], every[len(stage.axes) :]
        self.copies: tuple[Copy, ...] = ()
        # Loops that a split left with one step. They can be edited, but are not in the result.
        self._single: list[Loop] = []

    @property
    def operands(self) -> list[Tensor]:
        """The tensors that the reductions load, in the order of the formula."""
        updates = [update for reduction in self._stage.reductions for update in reduction.updates]
        return list({node.tensor: None for node in loads(updates)})

    def extent(self, loop: Loop) -> Size:
        """How many elements the loop's axes have. That may be an open extent."""
        return product(self._stage.all_axes[axis].extent for axis in loop.axes)

    def pack(self, operand: Tensor, *order: int | tuple[int, int]) -> None:
        """Read an operand from a copy whose axes lie in this order. `(axis, n)` is blocks of n.

        A constant is packed when the model is compiled.
        """
        require(operand in self._stage.inputs, "pack takes one of `operands`")
        steps = [entry if isinstance(entry, Sequence) else (int(entry), 1) for entry in order]
        # Blocks of 1 already place their axis, and leave nothing for its last entry.
        placed = [step for n, step in enumerate(steps) if step not in order[:n]]
        layout = Layout(tuple(placed))
        layout.check(operand.rank)
        self.copies += (Reordered.of(self._stage, operand, layout),)

    def schedule(self, strategy: str | None = None) -> Schedule:
        """The result. `strategy` is what profiles call it."""
        kept = [loop for loop in self._schedule.loops if not self._is_single(loop)]
        loops = tuple(Loop(loop.axes, loop.step, loop.mark) for loop in kept)
        return replace(self._schedule, loops=loops, strategy=strategy or self._schedule.strategy)

    def _is_single(self, loop: Loop) -> bool:
        return _unmarked(loop) in self._single

    def _position(self, loop: Loop) -> int:
        require(isinstance(loop, Loop), f"a loop is needed here, not {loop!r}")
        for position, other in enumerate(self._schedule.loops):
            if _unmarked(other) == _unmarked(loop):
                return position
        raise Error(f"there is no loop `{loop}` in {self._schedule}")

    def _put(self, position: int, count: int, *new: Loop) -> None:
        old = self._schedule.loops
        loops = (*old[:position], *new, *old[position + count :])
        self._schedule = replace(self._schedule, loops=loops)

    def split(self, loop: Loop, factor: int) -> tuple[Loop, Loop]:
        """An outer loop, and an inner one of `factor` steps. It need not divide the extent."""
        require(isinstance(factor, Integral) and factor > 0, f"a loop cannot be split by {factor}")
        position, outer = self._position(loop), Loop(loop.axes, loop.step * int(factor))
        around = [other for other in self.schedule().loops if other.axes == loop.axes]
        is_whole = any(loop.step < other.step <= outer.step for other in around)
        if factor == 1 or is_whole or self._is_single(loop):
            outer = _Twin(outer.axes, outer.step, number=len(self._single))
            self._single.append(outer if is_whole or self._is_single(loop) else _unmarked(loop))
        self._put(position, 0, outer)
        return outer, loop

    def fuse(self, *loops: Loop) -> Loop:
        """One loop over what these loops cover, where the first of them stood."""
        walking = [loop for loop in loops if not self._is_single(loop)]
        require(loops and all(loop.step == 1 for loop in walking), "only innermost loops can fuse")
        for loop in loops[1:]:
            self._put(self._position(loop), 1)
        axes = tuple(axis for loop in walking for axis in loop.axes)
        fused = Loop(axes) if len(walking) > 1 else (walking or loops)[0]
        self._put(self._position(loops[0]), 1, fused)
        return fused

    def reorder(self, *loops: Loop) -> None:
        """Put these loops in this order, in the places that they hold between them."""
        positions = [self._position(loop) for loop in loops]
        require(len(set(positions)) == len(positions), "a loop stands twice in reorder")
        old = self._schedule.loops
        for place, position in zip(sorted(positions), positions, strict=True):
            self._put(place, 1, old[position])

    def _mark(self, mark: Mark, loops: Sequence[Loop]) -> None:
        for loop in loops:
            self._put(self._position(loop), 1, replace(loop, mark=mark))

    def unroll(self, *loops: Loop) -> None:
        self._mark(Mark.UNROLL, loops)

    def vectorise(self, loop: Loop) -> None:
        self._mark(Mark.VECTOR, [loop])

    def parallelise(self, *loops: Loop) -> None:
        self._mark(Mark.PARALLEL, loops)

    def tensorize(self, lanes: Loop, depth: Loop, intrinsic: Intrinsic | str) -> None:
        """Compute a spatial loop and a reduction loop together, with one instruction."""
        intrinsic = lookup(intrinsic if isinstance(intrinsic, str) else intrinsic.name)
        is_block = not (self._is_single(lanes) or self._is_single(depth))
        require(is_block, "a loop of one step cannot be tensorized")
        self.vectorise(lanes)
        self._mark(Mark.TENSORIZE, [depth])
        self._schedule = replace(self._schedule, intrinsic=intrinsic.name)

    def compute_at(self, depth: int) -> None:
        """Compute the stage inside `depth` loops of the last stage of its readers' kernel."""
        self._schedule = replace(self._schedule, at=depth)
