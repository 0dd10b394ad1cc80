"""`tvm.relay.transform`: the passes whose work every build does anyway."""

from typing import Any

from ..names import lacking
from ..transform import PassContext, Sequential
from .build_module import build_config

__all__ = ["PassContext", "Sequential", "build_config"]
__getattr__ = lacking(__name__)


def _left_to_the_build(*arguments: Any, **options: Any) -> Sequential:
    return Sequential()


InferType = FoldConstant = FoldScaleAxis = FuseOps = SimplifyInference = _left_to_the_build
DeadCodeElimination = RemoveUnusedFunctions = _left_to_the_build
