"""Scheduled stages, grouped as they will run: a kernel is a root and the stages computed in it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..dialects import literal
from ..dialects.graph.sparse import word_length
from ..dialects.scalar import WORD_PRODUCTS
from ..dialects.te.expression import Apply
from ..dialects.te.layout import Layout
from ..dialects.te.schedule import Mark
from ..dialects.te.stage import Program, Stage, Tensor, readers
from ..dialects.te.traversal import walk
from ..errors import Error, require
from ..runtime.extents import Size, is_open, product
from ..runtime.sizes import hint
from .analysis import access, appending, legality
from .copies import computed_copy
from .strategies import bit_planes


@dataclass(frozen=True)
class Kernel:
    root: Stage
    attached: tuple[Stage, ...]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.attached, self.root)

    @property
    def name(self) -> str:
        return "kernel_" + (self.root.op or self.root.name or "stage")

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple({source: None for stage in self.stages for source in stage.sources})

    @property
    def strategy(self) -> str:
        return " + ".join(f"{s.name} ({s.schedule.strategy})" for s in self.stages if s.schedule)

    @property
    def intrinsics(self) -> list[str]:
        return [s.schedule.intrinsic for s in self.stages if s.schedule and s.schedule.intrinsic]

    @property
    def macs(self) -> Size:
        return sum(map(multiply_adds, self.stages))


def multiply_adds(stage: Stage) -> Size:
    """The products, or counts of bits, that the stage sums."""
    total: Size = 0
    for reduction in access.outer_reductions(stage):
        if reduction.bounds and stage.scan_axis is not None:
            continue  # A search, whose extent says nothing of how long it runs.
        names = {node.name for node in walk(reduction.updates) if isinstance(node, Apply)}
        packed = [*map(word_length, names & WORD_PRODUCTS.keys())]
        if packed or names & {"mul", "fma", "popcount"}:
            inner = [access.steps(r) for r in stage.reductions if r.variables & {*reduction.axes}]
            count = access.steps(reduction) * max(inner, default=1) * max(packed, default=1)
            count *= bit_planes.products_in_a_step(stage) * math.prod(map(hint, stage.shape))
            opened = [
                axis.extent for axis in (*stage.axes, *reduction.axes) if is_open(axis.extent)
            ]
            total += int(count / math.prod(map(hint, opened))) * product(opened)
    return total


def is_in_place(stage: Stage) -> bool:
    return stage.schedule is not None and stage.schedule.is_in_place


def kernels_of(stages: Sequence[Stage]) -> list[Kernel]:
    """In running order. Every schedule is checked; a stage without one gets plain loops."""
    reading = readers(stages)
    roots: dict[Stage, Stage] = {}
    members: dict[Stage, list[Stage]] = {}
    for stage in reversed(stages):
        schedule = stage.schedule = stage.schedule or stage.plain_schedule
        legality.check(stage, schedule)
        if schedule.at is None:
            roots[stage], members[stage] = stage, []
            continue
        users = [user for result in stage.results for user in reading.get(result, ())]
        _check_attachment(stage, schedule.at, users, {roots[user] for user in users})
        roots[stage] = roots[users[0]]
        _check_nesting(stage, users, [roots[stage], *members[roots[stage]]])
        members[roots[stage]].insert(0, stage)
    return [
        Kernel(stage, tuple(members[stage]))
        for stage in stages
        if stage in members and not is_in_place(stage) and stage.results[0].size
    ]


def _check_attachment(stage: Stage, at: int, users: Sequence[Stage], roots: set[Stage]) -> None:
    where = f"{stage.name or 'a stage'} is computed at depth {at} of its readers' kernel, but"
    require(len(roots) == 1, f"{where} {len(roots)} kernels read it")
    (root,) = roots
    assert root.schedule is not None
    require(root.is_pure and not is_in_place(root), f"{where} {root.name} is computed whole")
    loops = root.schedule.loops[:at]
    simple = all(
        len(loop.axes) == 1
        and loop.axes[0] < len(root.axes)
        and loop.mark in (Mark.PARALLEL, Mark.SERIAL)
        for loop in loops
    )
    require(simple and len(loops) == at, f"{where} it has fewer unfused outer loops")
    depths = [user.schedule.at for user in users if user.schedule]
    is_outermost = all(depth is None or depth >= at for depth in depths)
    require(is_outermost, f"{where} a reader is computed further out")


def _check_nesting(stage: Stage, users: Sequence[Stage], kernel: Sequence[Stage]) -> None:
    """A region that is rounded up could read past the one that was computed further out."""
    depths = {s: s.schedule.at or 0 for s in (stage, *kernel) if s.schedule}
    deeper = [other for other in kernel if depths[other] > depths[stage]]
    if set(users).isdisjoint(deeper):
        return
    for inner in deeper:
        reads = [n.indices for other in kernel for n in other.loads if n.tensor.stage is inner]
        walks = {tuple(index.terms for index in indices) for indices in reads}
        is_exact = len(walks) == 1 and all(index.is_affine for index in reads[0])
        message = f"{inner.name} is read unevenly, so compute it at the same depth as {stage.name}"
        require(is_exact, message)


def own_outputs(program: Program) -> None:
    """Give each output a whole row-major tensor that is computed for it alone.

    What a region yields, or a control takes, need only be row-major.
    """
    given = {result for control in program.controls for result in control.results}
    seen: set[Tensor] = set()
    stored = appending.stored_ports(program)
    for number, (name, tensor) in enumerate(program.outputs):
        is_own = (tensor.stage is not None or tensor in given) and tensor not in seen
        may_stay = is_own or program.ending is not None
        if not (is_own and tensor in stored):
            program.outputs[number] = name, _whole(tensor, f'output "{name}"', may_stay)
        seen.add(tensor)
    for control in program.controls:
        what = f"an operand of {control.header.source or control.header.kind}"
        control.operands = [_whole(tensor, what, True) for tensor in control.operands]
    for name, tensor in program.inputs:
        if not (_is_row_major(tensor) or tensor in stored):
            raise Error(f'input "{name}" is row-major, and cannot have another layout')


def _whole(tensor: Tensor, what: str, may_stay: bool) -> Tensor:
    stage = tensor.stage
    is_inside = stage is not None and stage.schedule and stage.schedule.at is not None
    require(not is_inside, f"{what} cannot be computed inside another stage")
    stays = may_stay and _is_row_major(tensor)
    return tensor if stays else computed_copy(tensor, "copy output", None)


def _is_row_major(tensor: Tensor) -> bool:
    return tensor.storage == Layout.of(range(tensor.rank))


@dataclass(frozen=True)
class Placement:
    """A tensor lies inside `tensor`, from `starts`. One part writes the halo of the whole."""

    tensor: Tensor
    starts: tuple[int, ...]
    fills_halo: bool


def placements(stages: Iterable[Stage]) -> dict[Tensor, Placement]:
    found = {}
    for stage in filter(is_in_place, stages):
        if (joined := access.concatenated(stage)) is None:
            raise Error(f"{stage.name} is not a concatenation, so it cannot be in place")
        axis, parts = joined
        for start, part in parts:
            own = part.stage is not None and not is_in_place(part.stage) and part not in found
            require(own, f"each part of {stage.name} needs a stage of its own to be in place")
            starts = tuple(start if number == axis else 0 for number in range(part.rank))
            found[part] = Placement(stage.results[0], starts, fills_halo=start == 0)
    return found


def shared_fill(tensor: Tensor, stages: Iterable[Stage]) -> literal.Number | None:
    """The fill of the first padded load of a tensor. Loads with another keep their guards."""
    fills = (n.fill for stage in stages for n in stage.loads if n.tensor is tensor)
    return next((fill.value for fill in fills if fill is not None), None)
