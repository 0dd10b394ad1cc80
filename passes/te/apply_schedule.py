"""apply-schedule: schedule primitives from the command line, for trying loops out on a te file."""

from dataclasses import dataclass

from ...dialects.te.schedule import Loop
from ...dialects.te.stage import Program
from ...errors import Error, require
from ...schedules import Loops
from ...schedules.analysis import legality
from ...targets import Target
from .te_pass import TEPass


@dataclass(frozen=True)
class ApplySchedule(TEPass):
    """apply-schedule{stage=dense steps="split d1 8","reorder d1o d2 d1i","vectorise d1i"}

    Each stage of that name starts from plain loops: `d0`, `d1` and so on, as schedules print them.
    Splitting `d1` gives `d1o` and `d1i`, and fusing `d0` and `d1` gives `d0d1`.
    """

    name = "apply-schedule"
    stage: str
    steps: tuple[str, ...] = ()

    def edit_all(self, program: Program, target: Target) -> None:
        every = [stage for each in program.nested() for stage in each.stages()]
        stages = [stage for stage in every if stage.name == self.stage]
        known = ", ".join({f'"{stage.name}"': None for stage in every})
        require(stages, f'there is no stage "{self.stage}". There are: {known}.')
        for stage in stages:
            loops = Loops(stage, target=target)
            named = {f"d{n}": loop for n, loop in enumerate(loops.spatial + loops.reduction)}
            for step in self.steps:
                try:
                    _apply(step.split(), loops, named)
                except Error as error:
                    raise Error(f'step "{step}" of {self.stage}: {error}') from None
            stage.schedule = loops.schedule("by hand")
            legality.check(stage, stage.schedule)


def _apply(words: list[str], loops: Loops, named: dict[str, Loop]) -> None:
    def find(*names: str) -> list[Loop]:
        for name in names:
            require(name in named, f"there is no loop {name}. There are: {', '.join(named)}.")
        return [named[name] for name in names]

    match words:
        case ["split", name, factor] if factor.isdecimal():
            named[f"{name}o"], named[f"{name}i"] = loops.split(find(name)[0], int(factor))
            del named[name]
        case ["fuse", _, _, *_]:
            named["".join(words[1:])] = loops.fuse(*find(*words[1:]))
            for name in words[1:]:
                del named[name]
        case ["reorder" | "unroll" | "parallelise" as primitive, *names]:
            getattr(loops, primitive)(*find(*names))
        case ["vectorise", name]:
            loops.vectorise(*find(name))
        case ["tensorize", lanes, depth, intrinsic]:
            loops.tensorize(find(lanes)[0], find(depth)[0], intrinsic)
        case ["compute_at", depth] if depth.isdecimal():
            loops.compute_at(int(depth))
        case _:
            raise Error(
                "a step is one of: split LOOP FACTOR, fuse LOOPS, reorder LOOPS, unroll LOOPS, "
                "vectorise LOOP, parallelise LOOPS, tensorize LANES DEPTH INTRINSIC, compute_at N"
            )
