"""`relay.optimize`: a module after Relay's usual passes."""

from collections.abc import Mapping
from typing import Any

from ..ir.module import IRModule, as_module
from ..ir.transform import Sequential
from ..target import Target, for_build
from . import transform
from .build_module import bind_params_by_name

_OPTIMISING = (
    "InferType",
    "SimplifyInference",
    "EliminateCommonSubexpr",
    "FoldConstant",
    "FoldScaleAxis",
    "SimplifyExpr",
    "FoldConstant",
    "FuseOps",
)


def optimize(
    mod: Any, target: str | Target | None = None, params: Mapping[str, Any] | None = None
) -> tuple[IRModule, dict[str, Any]]:
    """The module after those of Relay's passes that the context enables, with `params` inside it.

    A build does not need them, and does much more. `library.model.ir("graph")` shows that.
    """
    for_build(target)
    bound = as_module(mod).clone()
    bound["main"] = bind_params_by_name(bound["main"], params or {})
    return Sequential([getattr(transform, name)() for name in _OPTIMISING])(bound), {}
