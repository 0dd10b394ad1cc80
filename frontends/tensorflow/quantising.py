"""The fake quantisers that training for quantisation leaves in a graph."""

import numpy as np

from ...dialects.graph import Value, const
from ...dialects.graph import elementwise as ops
from ...dialects.graph.quantisation import dequantise
from ...errors import require
from .. import builder as b
from .converter import Attributes, converts


@converts("FakeQuantWithMinMaxArgs")
def _with_attributes(attribute: Attributes, x: Value) -> Value:
    ends = attribute("min", -6.0), attribute("max", 6.0)
    return _fake_quantise(attribute, x, *(const(end, "float32") for end in ends))


@converts("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantise(attribute: Attributes, x: Value, least: Value, greatest: Value) -> Value:
    """The range is moved so that 0 is a code, and a tie rounds up. An empty range gives 0."""
    bits, first = attribute("num_bits", 8), int(attribute("narrow_range", False))
    require(2 <= bits <= 16, f"num_bits must be from 2 to 16, not {bits}")
    last, dtype = 2**bits - 1, np.min_scalar_type(2**bits - 1).name
    scale = (greatest - least) / (last - first)
    inverse = ops.where(scale == 0, 0, (last - first) / (greatest - least))
    zero = b.round(ops.clip(ops.where(scale == 0, 0, first - least / scale), first, last))
    low, high = (first - zero) * scale, (last - zero) * scale
    steps = ops.floor((ops.clip(x, low, high) - low) * inverse - (zero - first) + 0.5)
    return dequantise((steps + zero).astype(dtype), scale, zero.astype(dtype))
