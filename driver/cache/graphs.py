"""The cache by graph: it serves a model's file of any format, once that has been imported.

A module's text names every constant by its digest, so it covers shapes, parameters and side files.
"""

import time
from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from ...dialects.graph import GraphOp
from ...frontends import mlir
from ...runtime import Executable
from ...runtime.model import thread_count
from ..jit import Linked
from ..options import Options
from . import executables, keys, store


def cached(module: ModuleOp, options: Options, build: Callable[[], Executable]) -> Executable:
    """What `build` gives for the module, or gave in some earlier process."""
    key = keys.key(mlir.printed(module), options)
    if key is None:
        return build()
    executable = executables.load(key, thread_count(options.threads))
    if executable is None:
        start = time.perf_counter()
        built = build()
        is_slow = time.perf_counter() - start >= store.WORTH_STORING_SECONDS
        if not (is_slow and isinstance(built, Linked) and keys.is_unedited()):
            return built
        executables.save(key, executable := built)
    executable.cache_key = key
    return executable


def is_built_in(module: ModuleOp) -> bool:
    """Whether it is a graph of our own ops. Below that stage, it may call a user's code."""
    return all(
        str(op.DEFINITION.body.__module__).startswith(f"{keys.PACKAGE}.")
        if isinstance(op, GraphOp)
        else op.dialect_name() in ("builtin", "func", "graph")
        for op in module.walk()
    )
