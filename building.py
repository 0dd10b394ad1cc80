"""From a module and the user's options to code that runs."""

from xdsl.dialects.builtin import ModuleOp

from . import codegen, pipeline, targets
from .cache import graphs
from .errors import Error, require
from .frontends import mlir
from .importing import check_limits
from .model import thread_count
from .options import LOCK as LOCK
from .options import Options as Options
from .passes import kernel_names
from .runtime import Executable
from .schedules import choices

STAGES = ("graph", "te", "loop", "affine", "llvm")
LISTINGS = {"llvm-ir": codegen.llvm_ir, "asm": codegen.assembly}


def build(module: ModuleOp, options: Options) -> Executable:
    """Compile a module from `Imported.module`, which this uses up; or find it in the cache."""
    with LOCK:
        return graphs.cached(module, options, lambda: build_afresh(module, options))


def build_afresh(module: ModuleOp, options: Options) -> Executable:
    with LOCK:
        start = pipeline.stage_of(module)
        # A user's pass may ask to run on affine loops.
        late = any("loop-to-affine" in getattr(pass_, "requires", ()) for pass_ in options.passes)
        lower(module, "affine" if start == "affine" or late else "loop", options)
        if options.passes or start in ("loop", "affine"):
            kernel_names.renew(module)
        threads = thread_count(options.threads)
        with pipeline.without_collection():
            return codegen.build(module, threads=threads, lower=pipeline.lower_kernels)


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
