"""The fake quantisers that training for quantisation leaves in a graph."""

import numpy as np

from ...dialects.graph import Value, const
from ...dialects.graph import elementwise as ops
from ...dialects.graph.quantisation import dequantise
from ...errors import require
from .. import builder as b
from .converter import Attributes, converts


@converts("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars")
@converts("FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantise(attribute: Attributes, x: Value, *ends: Value) -> Value:
    """The range is moved so that 0 is a code, and a tie rounds up. An empty range gives 0."""
    least, greatest = ends or (const(attribute("min", -6.0)), const(attribute("max", 6.0)))
    bits, first = attribute("num_bits", 8), int(attribute("narrow_range", False))
    require(2 <= bits <= 16, f"num_bits must be from 2 to 16, not {bits}")
    last, dtype = 2**bits - 1, np.min_scalar_type(2**bits - 1).name
    scale = (greatest - least) / (last - first)
    divisor = ops.where(scale == 0, 1, scale)
    zero = b.round(ops.clip(first - least / divisor, first, last))
    low, high = (first - zero) * scale, (last - zero) * scale
    above = ops.clip(x, low, high) - low
    if ends:
        codes = ops.floor(above / divisor + 0.5) + first
    else:  # This kernel multiplies, and so some ties fall the other way.
        codes = (
            ops.floor(above * ((last - first) / (greatest - least)) - (zero - first) + 0.5) + zero
        )
    return dequantise(codes.astype(dtype), scale, zero.astype(dtype))
