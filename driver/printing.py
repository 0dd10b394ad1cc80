"""A module as text at any stage, and that text in a file, with its large constants beside it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from .. import targets
from ..backends import machine
from ..errors import Error, require
from ..frontends import mlir, weights
from ..locks import LOCK
from ..passes.staged import STAGES
from ..runtime.files import is_stream, reporting, require_replaceable, staged
from ..targets import Target
from . import build
from .options import Options

_LISTINGS: dict[str, Callable[[ModuleOp, Target], object]] = {
    "llvm-ir": machine.optimised,
    "asm": machine.assembly,
}


def text(module: ModuleOp, stage: str, options: Options) -> str:
    """Lower a module in place, and print it. The two listings are of the llvm stage."""
    target, known = targets.lookup(options.target), [*STAGES, *_LISTINGS]
    require(stage in known, f"there is no stage {stage!r}. The stages: {', '.join(known)}.")
    last = next((each for each in STAGES if each == stage), STAGES[-1])
    if target.architecture == "c" and last == "llvm":
        raise Error(f'target "c" has no {stage} stage. Export a .c file to read its code.')
    with LOCK:
        build.lower(module, last, options)
        return str(_LISTINGS[stage](module, target)) if stage in _LISTINGS else mlir.printed(module)


def write(path: Path, text: str, modules: Sequence[ModuleOp]) -> None:
    """Write the text of these modules and their weights: every file, or none."""
    constants = [constant for module in modules for constant in weights.constants(module)]
    require_replaceable(path)
    with reporting(path):
        loaded = [] if is_stream(path) else [c for c in constants if c.is_loaded]
        places = weights.destinations(path) if loaded else []
    with staged(*places, path) as drafts:
        for draft in drafts[:-1]:
            weights.write(draft, loaded)
        drafts[-1].write_text(text, encoding="utf-8", newline="\n")
