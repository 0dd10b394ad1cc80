"""MediaPipe's custom layers, and TensorFlow's own ops where a file holds them as "Flex" ops."""

import struct
from collections.abc import Sequence
from dataclasses import replace

from ...dialects.graph import Value
from ...dialects.graph.value import from_sizes
from ...errors import require
from ..tensorflow import converter as tensorflow
from ..tensorflow.nodes import attributes_of
from .converter import CONVERTERS, Op, converts, flexbuffer
from .layers import transposed

FLEX = "Flex"
_PADDINGS = {1: "SAME", 2: "VALID"}


@converts("Convolution2DTransposeBias")
def _transposed_with_bias(op: Op, x: Value, weight: Value, bias: Value) -> Value:
    """Its options are a C struct, which begins with the padding and the strides."""
    raw = op.operator.custom or b""
    require(len(raw) >= 12 and x.rank == weight.rank == 4, "its options or its operands are wrong")
    padding, across, down = struct.unpack_from("<3i", raw)
    options = {"padding": _PADDINGS.get(padding, padding), "stride_w": across, "stride_h": down}
    axes = zip(x.shape[1:3], weight.shape[1:3], (down, across), strict=True)
    sizes = [
        extent * stride if options["padding"] == "SAME" else (extent - 1) * stride + taps
        for extent, taps, stride in axes
    ]
    inputs = None, op.operator.inputs[1], op.operator.inputs[0], op.operator.inputs[2]
    usual = replace(op, operator=replace(op.operator, inputs=inputs, options=options))
    return transposed(usual, from_sizes([1, *sizes, 1]), weight, x, bias)


def _flex(op: Op, *operands: Value) -> Sequence[Value]:
    """Its options are its name and its node."""
    root = flexbuffer(op, decodes=False)
    attributes = attributes_of(root.AsVector[1].AsStringBytes)
    return op.as_tensorflow(op.operator.kind.removeprefix(FLEX), operands, **attributes)


CONVERTERS.update({FLEX + name: _flex for name in tensorflow.CONVERTERS if name.isidentifier()})
