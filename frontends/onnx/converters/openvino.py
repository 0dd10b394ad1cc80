"""The quantiser that OpenVINO's tools write."""

import numpy as np

from ....dialects.graph import Value, const
from ....dialects.graph import elementwise as ops
from ....dialects.graph.quantisation import dequantise, requantise
from ....errors import require
from ..conversion import Node
from ..registry import UNDECLARED_DOMAINS, converter
from .precision import in_float32

_DOMAIN = "org.openvinotoolkit"
# In steps: how far from a code the rounding of a range's ends to float32 can leave zero.
_ROUNDING = 1e-4

UNDECLARED_DOMAINS.add(_DOMAIN)


@converter("FakeQuantize", domain=_DOMAIN)
@in_float32
def fake_quantize(
    node: Node,
    data: Value,
    input_low: Value,
    input_high: Value,
    output_low: Value,
    output_high: Value,
    *,
    levels: int,
    auto_broadcast: str = "numpy",
) -> Value:
    """The nearest of `levels` even steps over the input's range, moved to the output's range."""
    require(2 <= levels <= 2**32, f"it needs from 2 to 2**32 levels, not {levels}")
    require(auto_broadcast.lower() in ("numpy", "none"), "it can broadcast only as NumPy does")
    given = input_low, input_high, output_low, output_high
    for bound in given:
        misfit = f"a range of shape {bound.shape} does not broadcast to {data.shape}"
        ops.require_fills(bound.shape, data.shape, misfit)
    low, high, first, last = (_uniform(node, bound).astype(data.dtype) for bound in given)
    top, dtype = levels - 1, np.min_scalar_type(levels - 1).name
    codes = requantise((data - low) / (high - low) * top, const(0, dtype), high=top)
    is_known = node.is_constant(low) and node.is_constant(high)
    if not (is_known and np.all(node.array(low) < node.array(high))):
        codes = ops.where(data > ops.maximum(low, high), top, codes)
        codes = ops.where(data <= ops.minimum(low, high), 0, codes)
    step = (last - first) / top
    if node.is_constant(step):
        # Where zero is one of the levels, the layers that follow can run on the codes.
        with np.errstate(all="ignore"):
            origin = -node.array(first).astype(np.float64) / node.array(step)
            zero = np.clip(np.rint(origin), 0, top)
            if np.all(np.abs(origin - zero) <= _ROUNDING):
                return dequantise(codes, step, _uniform(node, const(zero, dtype)))
    return codes.astype(data.dtype) * step + first


def _uniform(node: Node, value: Value) -> Value:
    """A scalar, if it is a constant whose elements are all the same."""
    if node.is_constant(value) and len(distinct := np.unique(node.array(value))) == 1:
        return const(distinct[0])
    return value
