"""The table of converters, and what one sees of its node."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dialects.graph import Value, numeric, wrap
from ...dialects.graph.reductions import normal_axis
from ...dialects.graph.value import from_sizes
from ...runtime.extents import Extent
from ..common.table import Table
from ..common.walk import Walk
from .structure import Node, held


@dataclass(frozen=True)
class Call:
    """A node that is being converted.

    Its arguments are values, Python numbers, or lists. A symbolic integer or bool is an extent,
    and a symbolic float a float64 scalar.
    """

    node: Node
    walk: Walk

    @property
    def dtype(self) -> str:
        return held(self.node.dtype)

    def cast(self, operand: Any, dtype: str | None = None) -> Value:
        """A tensor or a number in the result's type, as PyTorch converts it."""
        dtype = dtype or self.dtype
        if isinstance(operand, Value | Extent):
            return (operand if isinstance(operand, Value) else from_sizes(operand)).astype(dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            return wrap(np.array(operand).astype(dtype))

    def stored(self, operand: Any, dtype: str | None = None) -> Value:
        """As `cast`, but to one of PyTorch's types, and with no more bits than that has."""
        dtype = dtype or self.node.dtype
        return rounded(self.cast(operand, held(dtype)), dtype)


def rounded(x: Value, dtype: str) -> Value:
    """In the type that stands for PyTorch's, with no more bits than that has."""
    if dtype == "bfloat16":
        return numeric.from_bfloat16(numeric.to_bfloat16(x.astype("float32")))
    return x.astype(dtype).astype("float32") if dtype == "float16" else x.astype(dtype)


def axis_of(x: Value, dim: int) -> int:
    """A scalar counts as having one axis."""
    return normal_axis(dim, max(x.rank, 1))


# Each is `converter(call, *arguments)`. An op goes by its name within `aten`, and its overload
# unless that is the default: "add.Tensor".
CONVERTERS = Table()
converts, convert_each = CONVERTERS.converts, CONVERTERS.convert_each
