"""From a module and the user's options to code that runs."""

import gc

from xdsl.dialects.builtin import ModuleOp

from .. import pipeline, targets
from ..dialects import signature
from ..errors import Error, require
from ..frontends import mlir, weights
from ..locks import LOCK
from ..passes import kernel_names
from ..runtime import Executable, system
from ..runtime.model import thread_count
from ..schedules import choices
from . import codegen
from .cache import graphs
from .options import Options as Options
from .sources import check_limits

STAGES = ("graph", "te", "loop", "affine", "llvm")
LISTINGS = {"llvm-ir": codegen.llvm_ir, "asm": codegen.assembly}
_WORTH_COLLECTING_BYTES = 4 << 20


def build(module: ModuleOp, options: Options, may_cache: bool = False) -> Executable:
    """Compile a module from `Imported.module`, which this uses up; or find it in the cache."""
    if not may_cache:
        return build_afresh(module, options)
    with LOCK:
        return graphs.cached(module, options, lambda: build_afresh(module, options))


def build_afresh(module: ModuleOp, options: Options) -> Executable:
    """Afterwards the weights are held as the model gave them, and as kernels read them, only."""
    with LOCK, pipeline.without_collection():
        start = pipeline.stage_of(module)
        # A user's pass may ask to run on affine loops.
        late = any("loop-to-affine" in getattr(pass_, "requires", ()) for pass_ in options.passes)
        lower(module, "affine" if start == "affine" or late else "loop", options)
        if options.passes or start in ("loop", "affine"):
            kernel_names.renew(module)
        threads = thread_count(options.threads)
        executable = codegen.build(module, threads=threads, lower=pipeline.lower_kernels)
        if sum(c.array.nbytes for c in weights.constants(module)) > _WORTH_COLLECTING_BYTES:
            signature.replace_contents(module, [])
            gc.collect()  # Each stage's IR holds a copy of the weights, in reference cycles.
            system.trim_heap()
        return executable


def lower(module: ModuleOp, stage: str, options: Options) -> None:
    """Take a module from `Imported.module` down to a stage, in place."""
    target = targets.lookup(options.target)
    check_limits(module, target.index_bits)
    targets.attach(module, target)
    with LOCK, choices.following(options.tuned):
        pipeline.lower(
            module,
            stage,
            opt_level=options.opt_level,
            passes=options.passes,
            check=options.check,
            threads=thread_count(options.threads),
        )


def text(module: ModuleOp, stage: str, options: Options) -> str:
    """Lower a module in place, and print it."""
    known = [*STAGES, *LISTINGS]
    require(stage in known, f"there is no stage {stage!r}. The stages: {', '.join(known)}.")
    if targets.lookup(options.target).architecture == "c" and stage not in STAGES[:-1]:
        raise Error(f'target "c" has no {stage} stage. Export a .c file to read its code.')
    with LOCK:
        lower(module, stage if stage in STAGES else "llvm", options)
        return LISTINGS[stage](module) if stage in LISTINGS else mlir.printed(module)
