"""The `graph` dialect: whole-tensor ops, each defined once by its te body.

Each family of ops has a file, and importing it registers them.
"""

from . import (  # noqa: F401
    attention,
    bit_planes,
    bit_serial,
    contractions,
    control,
    elementwise,
    half_layers,
    indexed,
    integer_winograd,
    movement,
    normalisation,
    numeric,
    packed,
    patches,
    pooling,
    quantisation,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    scans,
    searching,
    selection,
    sorting,
    sparse,
    special,
    sum_tables,
    winograd,
    winograd_1d,
)
from .definition import define
from .ops import ConstantOp, Graph, GraphOp, to_module
from .origin import source
from .rewriting import Pattern, operands, producer, rebuild, replace
from .value import Definition, Value, const, var, wrap

__all__ = [
    "ConstantOp",
    "Definition",
    "Graph",
    "GraphOp",
    "Pattern",
    "Value",
    "const",
    "define",
    "operands",
    "producer",
    "rebuild",
    "replace",
    "source",
    "to_module",
    "var",
    "wrap",
]
