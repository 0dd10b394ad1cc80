"""`tvm.tir`: the expressions of `te`, and what an intrinsic's body needs."""

from ..names import lacking
from .buffer import Buffer, call_extern, call_llvm_pure_intrin, decl_buffer
from .expr import IterVar, PrimExpr, Reduce, Var
from .op import FUNCTIONS

SizeVar, call_llvm_intrin = Var, call_llvm_pure_intrin
__all__ = [
    "Buffer", "IterVar", "PrimExpr", "Reduce", "SizeVar", "Var", "call_extern", "call_llvm_intrin",
    "call_llvm_pure_intrin", "decl_buffer",
]  # fmt: skip
__getattr__ = lacking(__name__, {"Any": "ir.type:Any"}, FUNCTIONS.get)
