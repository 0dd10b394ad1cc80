"""`tvm.relay.dataflow_pattern`: patterns of expressions, to match, rewrite or partition by."""

from ...names import lacking
from .patterns import (
    AltPattern,
    AttrPattern,
    CallPattern,
    ConstantPattern,
    DataTypePattern,
    DFPattern,
    DominatorPattern,
    ExprPattern,
    FunctionPattern,
    IfPattern,
    LetPattern,
    ShapePattern,
    TupleGetItemPattern,
    TuplePattern,
    TypePattern,
    VarPattern,
    WildcardPattern,
    has_attr,
    has_dtype,
    has_shape,
    has_type,
    is_op,
)
from .rewriting import DFPatternCallback, match, partition, rewrite

dominates, is_constant, is_expr, is_if = DominatorPattern, ConstantPattern, ExprPattern, IfPattern
is_let, is_tuple, is_tuple_get_item = LetPattern, TuplePattern, TupleGetItemPattern
is_var, wildcard = VarPattern, WildcardPattern

__all__ = [
    "AltPattern", "AttrPattern", "CallPattern", "ConstantPattern", "DFPattern", "DFPatternCallback",
    "DataTypePattern", "DominatorPattern", "ExprPattern", "FunctionPattern", "IfPattern",
    "LetPattern", "ShapePattern", "TupleGetItemPattern", "TuplePattern", "TypePattern",
    "VarPattern", "WildcardPattern", "dominates", "has_attr", "has_dtype", "has_shape", "has_type",
    "is_constant", "is_expr", "is_if", "is_let", "is_op", "is_tuple", "is_tuple_get_item", "is_var",
    "match", "partition", "rewrite", "wildcard",
]  # fmt: skip
__getattr__ = lacking(__name__)
