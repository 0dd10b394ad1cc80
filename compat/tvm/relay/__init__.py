"""`tvm.relay`. Its tensor ops are the builder's own, which bear Relay's names."""

from collections.abc import Sequence
from typing import Any as Anything

from ....errors import require
from ....frontends.builder import variables
from ..ir import FuncType, IRModule, TensorType, TupleType, Type
from ..ir.control import If, Let
from ..ir.expr import (
    Call,
    Constant,
    Function,
    GlobalVar,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    as_variable,
    const,
)
from ..ir.expr import substituted as bind
from ..ir.library import members
from ..ir.node import Expr
from ..ir.type import Any, scalar_type
from ..names import lacking
from ..parameters import load_param_dict, save_param_dict
from . import qnn
from .analysis import free_vars
from .build_module import build, build_config, create_executor
from .expr_functor import ExprFunctor, ExprMutator, ExprVisitor

__all__ = [
    "Any", "Call", "Constant", "Expr", "ExprFunctor", "ExprMutator", "ExprVisitor", "FuncType",
    "Function", "GlobalVar", "If", "Let", "Module", "TensorType", "Tuple", "TupleGetItem",
    "TupleType", "TupleWrapper", "Type", "Var", "bind", "build", "build_config", "const",
    "create_executor", "free_vars", "load_param_dict", "qnn",
    "save_param_dict", "scalar_type", "var",
]  # fmt: skip
_ALIASES = {
    "optimize": "relay.optimising:optimize",
    "expr": "relay",
    "function": "relay",
    "ty": "ir.type",
}
__getattr__ = lacking(__name__, _ALIASES, members(""))

Module = IRModule


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: Sequence[Anything] | None = None,
    dtype: Anything = None,
) -> Anything:
    if shape is not None:
        require(type_annotation is None, f'"{name_hint}" is given both a type and a shape')
        return Var(name_hint, TensorType(shape, "float32" if dtype is None else dtype))
    if type_annotation is None:
        return as_variable(variables.var(name_hint, None, dtype))
    is_scalar = isinstance(type_annotation, str)
    return Var(name_hint, scalar_type(str(type_annotation)) if is_scalar else type_annotation)  # type: ignore[arg-type]
