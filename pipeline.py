"""The whole pipeline, as one list of passes."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects import affine, builtin, func, llvm, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from . import targets
from .dialects import graph, loop, plan, scalar
from .dialects.llvm_extras import LLVMExtras
from .dialects.te.ops import TE
from .dialects.te.reading import read_program
from .dialects.te.writing import write_program
from .errors import require
from .lowering.affine_to_llvm import AffineToLLVM
from .lowering.graph_to_te import GraphToTE
from .lowering.loop_to_affine import LoopToAffine
from .lowering.plan_to_llvm import PlanToLLVM
from .lowering.te_to_loop import TEToLoop
from .passes import user_passes
from .passes.graph.fit_integers import FitIntegers
from .passes.graph.fold_batch_norm import FoldBatchNorm
from .passes.graph.fold_constants import FoldConstants
from .passes.graph.narrow_weights import NarrowWeights
from .passes.graph.simplify import Simplify
from .passes.graph.use_bit_serial import UseBitSerial
from .passes.graph.use_integer_winograd import UseIntegerWinograd
from .passes.graph.use_integers import UseIntegers
from .passes.graph.use_sparse import UseSparse
from .passes.graph.use_winograd import UseWinograd
from .passes.plan_memory import PlanMemory
from .passes.te.apply_schedule import ApplySchedule
from .passes.te.choose_layouts import ChooseLayouts
from .passes.te.choose_strategies import ChooseStrategies
from .passes.te.fuse_rows import FuseRows
from .passes.te.fuse_stages import FuseStages
from .passes.te.place_halos import PlaceHalos
from .passes.te.te_pass import TEPass

STAGES = ("graph", "te", "loop", "affine", "llvm")


@dataclass(frozen=True)
class Step:
    """A pass, the stage that it leaves a module at, and the least `opt_level` that runs it."""

    stage: str
    opt_level: int
    pass_: ModulePass


def steps(threads: int = FuseRows.threads) -> list[Step]:
    return [
        Step("graph", 1, Simplify()),
        Step("graph", 1, FoldConstants()),
        # A user's passes run here, unless they require a later one.
        Step("graph", 1, UseIntegers()),
        Step("graph", 2, UseBitSerial()),
        Step("graph", 3, UseIntegerWinograd()),
        Step("graph", 2, FitIntegers()),
        Step("graph", 1, FoldBatchNorm()),
        Step("graph", 3, UseSparse()),
        Step("graph", 3, UseWinograd()),
        Step("graph", 2, NarrowWeights()),
        Step("te", 0, GraphToTE()),
        Step("te", 1, FuseStages()),
        Step("te", 2, ChooseLayouts()),
        Step("te", 2, PlaceHalos()),
        Step("te", 2, ChooseStrategies()),
        Step("te", 2, FuseRows(threads)),
        Step("loop", 0, TEToLoop()),
        Step("loop", 0, PlanMemory()),
        Step("affine", 0, LoopToAffine()),
        Step("llvm", 0, AffineToLLVM()),
        Step("llvm", 0, PlanToLLVM()),
    ]


PASSES: dict[str, type[ModulePass]] = {step.pass_.name: type(step.pass_) for step in steps()}
PASSES[ApplySchedule.name] = ApplySchedule


def context() -> Context:
    """Our dialects, and the upstream ones that we lower to."""
    ctx = Context()
    ours = graph.Graph, TE, loop.Loop, scalar.Scalar, plan.Plan, LLVMExtras
    for dialect in (builtin.Builtin, func.Func, affine.Affine, scf.Scf, llvm.LLVM, *ours):
        ctx.load_dialect(dialect)
    return ctx


def stage_of(module: ModuleOp) -> str:
    """The stage whose ops stand at the top of the module's functions."""
    names = {op.name for op in module.ops}
    for function in module.ops:
        if isinstance(function, func.FuncOp):
            names |= {op.name for block in function.body.blocks for op in block.ops}
    dialects = {name.partition(".")[0] for name in names}
    found = [stage for stage in STAGES if stage in dialects]
    return found[0] if found else "affine" if "plan" in dialects else "graph"


def lower(
    module: ModuleOp,
    until: str,
    *,
    opt_level: int = 3,
    passes: Sequence[ModulePass] = (),
    threads: int = FuseRows.threads,
    check: bool = False,
) -> None:
    """Take a module from the stage that it is at to the end of stage `until`, in place.

    With `check`, the module is evaluated after each pass on the graph or on te, and a pass that
    changes the result is an error.
    """
    require(until in STAGES, f"there is no stage {until!r}. There are: {', '.join(STAGES)}.")
    start = stage_of(module)
    wanted = STAGES[STAGES.index(start) : STAGES.index(until) + 1]
    require(wanted, f"the module is at the {start} stage, which is past {until}")
    every = steps(threads)
    # The first pass of a stage converts to it, which is done if the module starts there.
    done = next(s for s in every if s.stage == start) if start != "graph" else None
    levels = [(step.pass_, step.opt_level) for step in every]
    stage = {step.pass_.name: step.stage for step in every}
    placed = user_passes.merged(levels, passes, opt_level, FoldConstants.name)
    for pass_, after in placed:
        is_late = stage[after] == "llvm" and any(pass_ is user for user in passes)
        require(not is_late, f'pass "{pass_.name}" cannot follow {after}: affine is the last stage')
    chosen = [
        pass_
        for pass_, after in placed
        if stage[after] in wanted and not (done and pass_ is done.pass_)
    ]
    with without_collection():
        has_formulas = start in ("graph", "te")
        _run(module, chosen, passes, user_passes.Watch(module) if check and has_formulas else None)


def lower_kernels(module: ModuleOp) -> None:
    """Take functions from the loop stage to the affine stage."""
    LoopToAffine().apply(Context(), module)


def _run(
    module: ModuleOp,
    chosen: Sequence[ModulePass],
    users: Sequence[ModulePass],
    watch: Callable[[ModulePass], None] | None,
) -> None:
    ctx, own = context(), {id(pass_) for pass_ in users}

    def shares_stages(pass_: ModulePass) -> bool:
        return isinstance(pass_, TEPass) and id(pass_) not in own and watch is None

    for shared, group in groupby(chosen, shares_stages):
        if shared:
            program, target = read_program(module), targets.of_module(module)
            for pass_ in group:
                assert isinstance(pass_, TEPass)
                pass_.edit(program, target)
            write_program(module, program)
            continue
        for pass_ in group:
            if id(pass_) in own:
                user_passes.apply(pass_, ctx, module)
            else:
                pass_.apply(ctx, module)
            if watch is not None and stage_of(module) in ("graph", "te"):
                watch(pass_)


@contextmanager
def without_collection() -> Iterator[None]:
    """IR is many small objects that all stay alive, and scanning them takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
