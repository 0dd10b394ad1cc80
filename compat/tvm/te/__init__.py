"""`tvm.te`: formulas and schedules, which are lowered to a `stepwell.extend.Procedure`."""

from ..names import lacking
from ..tir.op import FUNCTIONS
from .intrinsic import TensorIntrin, decl_tensor_intrin
from .schedule import Schedule, create_schedule
from .stage import Stage
from .tensor import (
    ComputeOp,
    Operation,
    PlaceholderOp,
    Tensor,
    compute,
    placeholder,
    reduce_axis,
    var,
)

size_var = var
__all__ = [
    "ComputeOp", "Operation", "PlaceholderOp", "Schedule", "Stage", "Tensor", "TensorIntrin",
    "compute", "create_schedule", "decl_tensor_intrin", "placeholder", "reduce_axis", "size_var",
    "var",
]  # fmt: skip
__getattr__ = lacking(__name__, members=FUNCTIONS.get)
