"""`tvm.relay.transform`: the passes whose work every build does anyway."""

from typing import Any

from ..ir.transform import InferType, PassContext, Sequential, function_pass
from ..names import lacking
from .build_module import build_config

__all__ = ["InferType", "PassContext", "Sequential", "build_config", "function_pass"]
__getattr__ = lacking(__name__)


def _left_to_the_build(*arguments: Any, **options: Any) -> Sequential:
    return Sequential()


FoldConstant = FoldScaleAxis = FuseOps = SimplifyInference = _left_to_the_build
DeadCodeElimination = RemoveUnusedFunctions = _left_to_the_build
