"""From a module, a target and the current `PassContext` to one call of `stepwell.compile`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .... import compile as compile_model
from ....dialects.graph import Value
from ....errors import require
from ....frontends.builder import as_source
from ....pipeline import OPTIONAL
from ..contrib.graph_executor import graph_json
from ..ir.expr import Function
from ..ir.module import IRModule, as_module, entry
from ..ir.transform import DEFAULT, InferType, PassContext, PassInfo
from ..nd import converted
from ..runtime import Module, threads_asked
from ..target import Target
from ..vm import flattened

# The attribute of an imported function whose layers are written for a 16-bit type.
PRECISION = "stepwell.precision"
_COMPILE = PassInfo(0, "stepwell.compile")
# The passes of TVM's own build, each with those of ours that do its work.
_OURS = {
    PassInfo(0, "FuseOps"): ("fuse-stages", "fuse-rows"),
    PassInfo(2, "FoldConstant"): ("fold-constants",),
    PassInfo(3, "FoldScaleAxis"): ("fold-batch-norm",),
    PassInfo(3, "BackwardFoldScaleAxis"): ("fold-batch-norm",),
    PassInfo(3, "AlterOpLayout"): ("use-winograd", "use-integer-winograd"),
}


def compiled(
    given: Any,
    chosen: Target,
    params: Mapping[str, Any] | None,
    name: str | None = None,
    *,
    keeps_tuples: bool = False,
) -> Module:
    """With `keeps_tuples`, the outputs' names say how they nest. Otherwise they are numbered."""
    context = PassContext.current()
    mod = InferType()(as_module(given))
    function, disabled = entry(mod), _disabled(mod, context)
    inputs = [value for each in function.params for _, value in flattened("", each.lowered)]
    arrays = arrays_for(inputs, params)
    source = as_source(_outputs(function, keeps_tuples), inputs)
    # No instrument is asked whether this should run: without it there would be nothing to return.
    for each in context.instruments:
        each.run_before_pass(mod, _COMPILE)
    model = compile_model(
        replace(source, label="main", precision=function.attrs.get(PRECISION, "float32")),
        params={value.name: arrays[value.name] for value in inputs if value.name in arrays},
        target=chosen.name,
        threads=(threads_asked() if chosen.name == "host" else None) or chosen.threads,
        opt_level=3 if context is DEFAULT else min(context.opt_level, 3),
        passes=context.passes,
        disabled_passes=disabled,
    )
    for each in context.instruments:
        each.run_after_pass(mod, _COMPILE)
    type_key = "c" if chosen.name == "c" else "llvm"
    return Module(model, type_key, graph_json(model, arrays), name, chosen.system)


def arrays_for(inputs: list[Value], params: Mapping[str, Any] | None) -> dict[str, Any]:
    """In the inputs' types. Scripts also pass those that are bound already, or dropped."""
    is_mapping = isinstance(params, Mapping | None)
    require(is_mapping, f"params maps names to arrays, and is no {type(params).__name__}")
    known, arrays = {str(value.name): value for value in inputs}, {}
    for name, given in (params or {}).items():
        like: Any = known[name] if name in known else np.asarray(given)
        arrays[name] = converted(given, like.shape, like.dtype, f'input "{name}"')
    return arrays


def _outputs(function: Function, keeps_tuples: bool) -> dict[str, Value]:
    outputs = dict(flattened("output", function.body.lowered))
    require(outputs, "the function gives no tensor")
    return outputs if keeps_tuples else {f"output{n}": v for n, v in enumerate(outputs.values())}


def _disabled(mod: IRModule, context: PassContext) -> list[str]:
    """Ours that the context names, or whose counterpart it names or an instrument forbids."""
    disabled = [name for name in context.disabled_pass if name in OPTIONAL]
    for info, ours in _OURS.items():
        asked = () if info.name in context.required_pass else context.instruments
        votes = [each.should_run(mod, info) for each in asked]
        if info.name in context.disabled_pass or not all(votes):
            disabled += ours
    return disabled
