"""From a module and the user's options to code that runs."""

import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from . import codegen, pipeline, targets
from .errors import Error, require
from .frontends import mlir
from .importing import check_limits
from .model import thread_count
from .passes import kernel_names
from .runtime import Executable
from .targets import Target

STAGES = ("graph", "te", "loop", "affine", "llvm")
LISTINGS = {"llvm-ir": codegen.llvm_ir, "asm": codegen.assembly}

# One compile at a time. `fork` waits for it, so that a child never inherits half of one.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )


@dataclass(frozen=True)
class Options:
    """As the user gave them: "host" and `threads=None` mean something else on another machine."""

    target: str | Target = "host"
    threads: int | None = None
    opt_level: int = 3
    passes: Sequence[ModulePass] = ()
    tuning: str | os.PathLike[str] | None = None
    check: bool = False

    def __post_init__(self) -> None:
        targets.lookup(self.target)
        thread_count(self.threads)
        is_level = not isinstance(self.opt_level, bool | float) and self.opt_level in range(4)
        require(is_level, f"opt_level must be 0, 1, 2 or 3, not {self.opt_level!r}")
        passes = tuple(self.passes) if isinstance(self.passes, Iterable) else (self.passes,)
        for given in passes:
            if not isinstance(given, ModulePass):
                raise Error(f"passes must be xDSL ModulePass objects, as in [MyPass()]: {given!r}")
        object.__setattr__(self, "passes", passes)
        require(self.tuning is None, "this version cannot read tuning logs")


def build(module: ModuleOp, options: Options) -> Executable:
    """Compile a module from `Imported.module`, which this uses up."""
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
    with LOCK:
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
