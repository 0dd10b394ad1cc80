"""The whole pipeline, as one list of passes. All its users cut it at different points."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects import affine, builtin, func, llvm, memref, scf, vector
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .dialects import graph, loop, plan, scalar
from .dialects.graph.measuring import one_graph
from .dialects.llvm_extras import LLVMExtras
from .dialects.signature import open_sizes
from .dialects.te.ops import TE
from .errors import Error, explain, require
from .lowering.affine_to_llvm import AffineToLLVM
from .lowering.graph_to_te import GraphToTE
from .lowering.loop_to_affine import LoopToAffine
from .lowering.plan_to_llvm import PlanToLLVM
from .lowering.te_to_loop import TEToLoop
from .passes.graph.clip_integers import ClipIntegers
from .passes.graph.find_attention import FindAttention
from .passes.graph.find_convolutions import FindConvolutions
from .passes.graph.fit_integers import FitIntegers
from .passes.graph.fold_batch_norm import FoldBatchNorm
from .passes.graph.fold_constants import FoldConstants
from .passes.graph.inline_calls import InlineCalls
from .passes.graph.keep_channels_first import KeepChannelsFirst
from .passes.graph.narrow_weights import NarrowWeights
from .passes.graph.pack_weights import PackWeights
from .passes.graph.rescale_in_floats import RescaleInFloats
from .passes.graph.simplify import Simplify
from .passes.graph.use_bit_serial import UseBitSerial
from .passes.graph.use_half_floats import UseHalfFloats
from .passes.graph.use_integer_winograd import UseIntegerWinograd
from .passes.graph.use_integers import UseIntegers
from .passes.graph.use_sparse import UseSparse
from .passes.graph.use_sum_tables import UseSumTables
from .passes.graph.use_winograd import UseWinograd
from .passes.plan_memory import PlanMemory
from .passes.staged import STAGES, Stage, StagePass, stage_of
from .passes.te.append_in_place import AppendInPlace
from .passes.te.apply_schedule import ApplySchedule
from .passes.te.choose_layouts import ChooseLayouts
from .passes.te.choose_strategies import ChooseStrategies
from .passes.te.fuse_rows import FuseRows
from .passes.te.fuse_stages import FuseStages
from .passes.te.outline_kernels import OutlineKernels
from .passes.te.place_halos import PlaceHalos
from .passes.te.skip_padding import SkipPadding
from .passes.te.te_pass import TEPass, run_together
from .passes.verification import verify
from .passes.watching import Watch
from .runtime.extents import strictly
from .runtime.progress import report
from .runtime.sizes import typically
from .runtime.system import without_collection


def built_in(
    threads: int = FuseRows.threads, precision: str | None = None
) -> list[tuple[StagePass, int]]:
    """Each pass, with the least `opt_level` that runs it."""
    return [
        (InlineCalls(), 0),
        (Simplify(), 1),
        (PackWeights(), 1),
        (FoldConstants(), 1),
        # A user's passes run here, unless they require a later one.
        (FindConvolutions(), 1),
        (RescaleInFloats(), 3),
        (KeepChannelsFirst(), 2),
        (UseIntegers(), 1),
        (UseBitSerial(), 2),
        (UseIntegerWinograd(), 3),
        (FitIntegers(), 2),
        (ClipIntegers(), 2),
        (FoldBatchNorm(), 1),
        (FindAttention(), 3),
        (UseSumTables(), 2),
        (UseSparse(), 3),
        (UseWinograd(), 3),
        (UseHalfFloats(precision), 3),
        (NarrowWeights(), 2),
        (GraphToTE(), 0),
        (FuseStages(), 1),
        (ChooseLayouts(), 2),
        (PlaceHalos(), 2),
        (AppendInPlace(), 2),
        (ChooseStrategies(), 2),
        (FuseRows(threads), 2),
        (SkipPadding(), 2),
        (OutlineKernels(), 0),
        (TEToLoop(), 0),
        (PlanMemory(), 0),
        (LoopToAffine(), 0),
        (AffineToLLVM(), 0),
        (PlanToLLVM(), 0),
    ]


PASSES: dict[str, type[ModulePass]] = {pass_.name: type(pass_) for pass_, _ in built_in()}
PASSES[ApplySchedule.name] = ApplySchedule
OPTIONAL = tuple(pass_.name for pass_, level in built_in() if level > 0)


def context() -> Context:
    """Our dialects, and the upstream ones that we lower to."""
    ctx = Context()
    upstream = builtin.Builtin, func.Func, affine.Affine, scf.Scf, memref.MemRef, vector.Vector
    ours = graph.Graph, TE, loop.Loop, scalar.Scalar, plan.Plan, LLVMExtras
    for dialect in (*upstream, llvm.LLVM, *ours):
        ctx.load_dialect(dialect)
    return ctx


@dataclass(frozen=True, eq=False)
class Step:
    """A pass in its place. It leaves a module at `stage`, and runs from this `opt_level` up."""

    pass_: ModulePass
    stage: Stage
    opt_level: int = 0
    requires: Sequence["Step"] = ()
    is_users: bool = False


def steps(
    opt_level: int = 3,
    users: Sequence[ModulePass] = (),
    threads: int = FuseRows.threads,
    precision: str | None = None,
    disabled: Sequence[str] = (),
) -> list[Step]:
    """The passes that run at this level, less the `disabled`, with a user's among them.

    A user's pass may say `opt_level`, the least level that runs it, and `requires`, the names of
    passes that must run before it, whatever the level.
    """
    ours = built_in(threads, precision)
    every = [Step(own, own.leaves or own.stages[0], level) for own, level in ours]
    for user in users:
        _insert(user, every)
    running: set[Step] = set()
    for step in reversed(every):  # What a step requires stands before it.
        is_disabled = not step.is_users and step.pass_.name in disabled
        if is_disabled and step in running:
            raise Error(f'"{step.pass_.name}" is disabled, but one of your passes requires it')
        if not is_disabled and (step.opt_level <= opt_level or step in running):
            running |= {step, *step.requires}
    return [step for step in every if step in running]


def _insert(user: ModulePass, every: list[Step]) -> None:
    """It goes after all that it requires, and after the user's passes that are there already."""
    names, required = [step.pass_.name for step in every], getattr(user, "requires", ())
    required = [required] if isinstance(required, str) else list(required)
    for name in required:
        known = ", ".join(names)
        require(name in names, f'pass "{user.name}" requires "{name}", which is none of: {known}')
    last = max(map(names.index, [FoldConstants.name, *required]))
    if every[last].stage == "llvm":
        raise Error(f'pass "{user.name}" cannot follow {names[last]}: affine is the last stage')
    position = next(n for n in range(last + 1, len(every)) if not every[n].is_users)
    level, earlier = getattr(user, "opt_level", 0), [every[names.index(name)] for name in required]
    every.insert(position, Step(user, every[last].stage, level, earlier, is_users=True))


def cut(whole: Sequence[Step], start: Stage, until: Stage) -> list[Step]:
    """The steps that take a module at `start` to the end of stage `until`."""
    wanted = STAGES[STAGES.index(start) : STAGES.index(until) + 1]
    require(wanted, f"the module is at the {start} stage, which is past {until}")
    within = [step for step in whole if step.stage in wanted]
    # The conversion into the first stage is done already.
    return [step for step in within if getattr(step.pass_, "leaves", None) != start]


def run(
    module: ModuleOp,
    chosen: Sequence[Step],
    ctx: Context | None = None,
    *,
    verifies: bool = False,
    compares: bool = False,
) -> None:
    """Apply the steps in place. What a user's pass leaves is always verified.

    With `verifies`, so is what ours leave. With `compares`, the module is evaluated after each pass
    on the graph or on te, and a pass that changes the result is an error.
    """
    watch = Watch(module) if compares and stage_of(module) in ("graph", "te") else None

    def shares_stages(step: Step) -> bool:
        return isinstance(step.pass_, TEPass) and not step.is_users and watch is None

    ctx = ctx or (context() if any(step.is_users for step in chosen) else Context())
    with without_collection(), typically(open_sizes(module).typical), one_graph():
        for is_shared, group in groupby(chosen, shares_stages):
            for together in [list(group)] if is_shared else [[step] for step in group]:
                _apply(together, ctx, module, verifies)
                if watch is not None and stage_of(module) in ("graph", "te"):
                    watch(together[-1].pass_)


def _apply(together: Sequence[Step], ctx: Context, module: ModuleOp, verifies: bool) -> None:
    first = together[0]
    names = ", ".join(f'"{step.pass_.name}"' for step in together)
    if len(together) > 1:
        run_together([step.pass_ for step in together if isinstance(step.pass_, TEPass)], module)
    else:
        report(first.pass_.name)
        try:
            with strictly() if first.is_users else nullcontext():
                first.pass_.apply(ctx, module)
        except Exception as error:
            if first.is_users:
                raise Error(f"pass {names} failed: {explain(error)}") from error
            raise
    if verifies or first.is_users:
        try:
            verify(module)
        except Error as error:
            raise Error(f"pass {names} left invalid IR: {error}") from None
