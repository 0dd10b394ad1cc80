"""`tvm.lower` and `tvm.build`, for a `te` schedule."""

import json
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ... import compile as compile_model
from ...errors import Error, require
from ...extend import Procedure
from ...runtime.hosts import HOST
from .function import METADATA_KEY, Function
from .names import lacking, unsupported
from .runtime import FunctionModule, threads_asked
from .target import Target, for_build
from .te.lowering import Lowering
from .te.schedule import Schedule
from .te.signature import Signature

__getattr__ = lacking(__name__, {"build_module": "driver"})

# Lowering recurses as deep as a formula is, and Python's `sum` of 400 terms is 400 deep.
_MOST_FRAMES = HOST.most_frames


@contextmanager
def _room_for_formulas() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _MOST_FRAMES))
    try:
        yield
    except RecursionError:
        advice = "Write a long sum with `te.sum`, or inline fewer stages."
        raise Error(f"a formula of this schedule is nested too deeply. {advice}") from None
    finally:
        if limit < _MOST_FRAMES:
            sys.setrecursionlimit(limit)


class Lowered:
    """What `lower` gives. Printed, it shows the loops. `procedure` is what Stepwell compiles."""

    @_room_for_formulas()
    def __init__(self, schedule: Schedule, args: Sequence[Any], name: str) -> None:
        self.signature = signature = Signature(schedule, args)
        self.inlined = [t.name for t in signature.ports if t.op.body and schedule[t].is_inline]
        body = Lowering(schedule, signature).body
        metadata = {METADATA_KEY: json.dumps({"name": name, "parameters": signature.parameters})}
        self.procedure = Procedure(name, signature.inputs, signature.outputs, body, metadata)

    def __getitem__(self, name: str) -> "Lowered":
        own = self.procedure.name
        require(name == own, f'the module has no function "{name}". It has: {own}.')
        return self

    @_room_for_formulas()
    def __str__(self) -> str:
        return str(self.procedure)

    __repr__ = script = astext = __str__

    def show(self) -> None:
        print(self)


def lower(
    inp: Schedule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    binds: Any = None,
    simple_mode: bool = False,
) -> Lowered:
    if not isinstance(inp, Schedule):
        advice = "Use `te.create_schedule`, or for a Relay module `relay.build`."
        raise Error(f"a te schedule is needed, not a {type(inp).__name__}. {advice}")
    if binds:
        raise unsupported("`binds`", "Every argument is a dense array.")
    require(isinstance(args, list | tuple), "a schedule needs its arguments, as in [A, B, C]")
    return Lowered(inp, list(args or ()), name)


@_room_for_formulas()
def build(
    inputs: Schedule | Lowered,
    args: Sequence[Any] | None = None,
    target: Any = None,
    target_host: Any = None,
    runtime: Any = None,
    name: str = "default_function",
    binds: Any = None,
) -> FunctionModule:
    if isinstance(args, str | Target):  # As in `build(lowered, "llvm")`.
        target, args = args, None
    if isinstance(inputs, list | tuple | dict):
        raise unsupported("a module of several functions", "Call `build` for each.")
    lowered = inputs if isinstance(inputs, Lowered) else lower(inputs, args, name, binds)
    lowered.signature.require_whole()
    procedure = lowered.procedure
    require(procedure.outputs, "no argument is computed, so the function would do nothing")
    for each in lowered.inlined:
        warnings.warn(f'"{each}" is inlined, so its array is not written', stacklevel=2)
    chosen = for_build(target, target_host)
    threads = chosen.threads or threads_asked()
    model = compile_model(procedure, target=chosen.name, threads=threads, specialize=False)
    function = Function(model, procedure.metadata[METADATA_KEY])
    return FunctionModule(function, "c" if chosen.name == "c" else "llvm", chosen.system)
