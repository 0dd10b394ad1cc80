"""`tvm.relay.transform`: the built-in passes, and the means to write your own."""

from typing import Any

from ...ir.expr import as_expr, typed
from ...ir.transform import (
    BUILT_IN,
    FunctionPass,
    InferType,
    ModulePass,
    Pass,
    PassContext,
    PassInfo,
    PrintIR,
    Sequential,
    function_pass,
    module_pass,
)
from ...names import lacking
from .combine_parallel import CombineParallelConv2D, CombineParallelDense
from .common_subexpressions import EliminateCommonSubexpr
from .convert_layout import AlterOpLayout, ConvertLayout
from .expansions import CanonicalizeOps, FastMath, Legalize, SimplifyInference
from .fold_constant import DynamicToStatic, FoldConstant, FoldConstantExpr
from .fold_padding import FoldExplicitPadding
from .fold_scale_axis import BackwardFoldScaleAxis, FoldScaleAxis, ForwardFoldScaleAxis
from .functions import (
    DeadCodeElimination,
    Inline,
    MergeComposite,
    RemoveUnusedFunctions,
    ToGraphNormalForm,
)
from .fuse_ops import DefuseOps, FuseOps
from .mixed_precision import ToMixedPrecision
from .simplify_expr import SimplifyExpr

__all__ = [
    "AlterOpLayout", "BackwardFoldScaleAxis", "CanonicalizeOps", "CombineParallelConv2D",
    "CombineParallelDense", "ConvertLayout", "DeadCodeElimination", "DefuseOps", "DynamicToStatic",
    "EliminateCommonSubexpr", "FastMath", "FoldConstant", "FoldConstantExpr", "FoldExplicitPadding",
    "FoldScaleAxis", "ForwardFoldScaleAxis", "FunctionPass", "FuseOps", "InferType",
    "InferTypeLocal", "Inline", "Legalize", "MergeComposite", "ModulePass", "Pass", "PassContext",
    "PassInfo", "PrintIR", "RemoveUnusedFunctions", "Sequential", "SimplifyExpr",
    "SimplifyInference", "ToGraphNormalForm", "ToMixedPrecision", "build_config", "function_pass",
    "module_pass",
]  # fmt: skip
__getattr__ = lacking(__name__, {"transform": "relay.transform"})

build_config = PassContext


def InferTypeLocal(expr: Any) -> Any:
    return typed(as_expr(expr)).checked_type


_WITHOUT_ARGUMENTS: list[Any] = [
    AlterOpLayout, BackwardFoldScaleAxis, CanonicalizeOps, CombineParallelConv2D,
    CombineParallelDense, DeadCodeElimination, DefuseOps, DynamicToStatic, EliminateCommonSubexpr,
    FastMath, FoldConstant, FoldExplicitPadding, FoldScaleAxis, ForwardFoldScaleAxis, FuseOps,
    Inline, Legalize, RemoveUnusedFunctions, SimplifyExpr, SimplifyInference, ToGraphNormalForm,
]  # fmt: skip
BUILT_IN.update({each.__name__: each for each in _WITHOUT_ARGUMENTS})
