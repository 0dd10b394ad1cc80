"""`tvm.relay`. Its tensor ops are the builder's own, which bear Relay's names."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .... import const as builder_const
from .... import var as builder_var
from ....errors import require
from ..ir import Function, IRModule, TensorType, Tuple, annotated
from ..names import lacking
from ..nd import NDArray
from ..parameters import load_param_dict, save_param_dict
from .build_module import build, build_config, create_executor

__all__ = [
    "Function", "Module", "TensorType", "Tuple", "TupleGetItem", "Var", "build", "build_config",
    "const", "create_executor", "load_param_dict", "save_param_dict", "var",
]  # fmt: skip
__getattr__ = lacking(__name__, forward="")

Module = IRModule
op = expr = ty = sys.modules[__name__]
_NARROWED = {"float64": "float32", "int64": "int32"}


def var(
    name_hint: str,
    type_annotation: TensorType | str | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
) -> Any:
    if type_annotation is not None:
        require(shape is None, f'"{name_hint}" is given both a type and a shape')
        if isinstance(type_annotation, str):
            type_annotation = TensorType((), type_annotation)
        is_type = isinstance(type_annotation, TensorType)
        require(is_type, f'"{name_hint}" needs a TensorType, or a shape given as `shape=`')
        shape, dtype = type_annotation.shape, type_annotation.dtype
    return annotated(builder_var(name_hint, shape, dtype))


Var = var


def const(value: Any, dtype: Any = None) -> Any:
    """float64 and int64 narrow to 32 bits, unless `dtype` or a `tvm.nd.array` says otherwise."""
    if dtype is None and not isinstance(value, NDArray):
        given = np.asarray(value)
        dtype = _NARROWED.get(given.dtype.name)
        fits = dtype != "int32" or np.array_equal(given.astype(dtype), given)
        require(fits, 'the values do not fit in int32. Give `dtype="int64"`.')
    return builder_const(value, dtype)


def TupleGetItem(tuple_value: Sequence[Any], index: int) -> Any:
    require(isinstance(tuple_value, Sequence), f"{tuple_value!r} is not a tuple")
    require(0 <= index < len(tuple_value), f"the tuple has no field {index}")
    return tuple_value[index]
