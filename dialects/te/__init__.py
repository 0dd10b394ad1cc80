"""Tensor expressions: the language in which every op is defined, and its dialect."""

from ..index import Index, ravel, unravel
from .expression import Expr, apply, as_index, const, equal, index_value, widen
from .language import (
    clip,
    compute,
    compute_many,
    constant,
    exp,
    fold,
    max,
    maximum,
    min,
    minimum,
    pick,
    reduce,
    scan,
    scatter,
    select,
    sqrt,
    sum,
)
from .layout import Layout
from .stage import Stage, Tensor

__all__ = [
    "Expr",
    "Index",
    "Layout",
    "Stage",
    "Tensor",
    "apply",
    "as_index",
    "clip",
    "compute",
    "compute_many",
    "const",
    "constant",
    "equal",
    "exp",
    "fold",
    "index_value",
    "max",
    "maximum",
    "min",
    "minimum",
    "pick",
    "ravel",
    "reduce",
    "scan",
    "scatter",
    "select",
    "sqrt",
    "sum",
    "unravel",
    "widen",
]
