"""`tvm.relay.dataflow_pattern`: patterns of expressions, to match, rewrite or partition by."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...ir.type import Type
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


def has_type(ttype: Type, pattern: DFPattern | None = None) -> DFPattern:
    return TypePattern(pattern or WildcardPattern(), ttype)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DFPattern:
    return DataTypePattern(pattern or WildcardPattern(), dtype)


def has_shape(shape: Sequence[Any], pattern: DFPattern | None = None) -> DFPattern:
    return ShapePattern(pattern or WildcardPattern(), shape)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> DFPattern:
    return AttrPattern(pattern or WildcardPattern(), attrs)
