"""`tvm.ir`: Relay's types, expressions, modules and passes, around the builder's values."""

from ..names import lacking
from . import library as library
from . import pickling as pickling
from .container import Array, Attrs, make_node
from .expr import Function as BaseFunc
from .expr import GlobalVar
from .module import IRModule
from .node import Expr as RelayExpr
from .op import Op
from .structural import assert_structural_equal, structural_equal, structural_hash
from .type import FuncType, TensorType, TupleType, Type

DictAttrs = Attrs
__all__ = [
    "Array", "Attrs", "BaseFunc", "DictAttrs", "FuncType", "GlobalVar", "IRModule", "Op",
    "RelayExpr", "TensorType", "TupleType", "Type", "assert_structural_equal", "make_node",
    "structural_equal", "structural_hash",
]  # fmt: skip
_ALIASES = {"attrs": "ir.container", "base": "ir.structural", "tensor_type": "ir.type"}
__getattr__ = lacking(__name__, _ALIASES)
