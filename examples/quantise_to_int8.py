"""From a float ONNX model to an int8 one with onnxruntime's quantiser, and then to Stepwell."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx

import stepwell as sw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from onnxruntime import quantization

NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
network (float[1, 3, 32, 32] image) => (float[1, 10] logits) {
    a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, w1)
    b = Relu(a)
    c = Conv <pads = [1, 1, 1, 1]> (b, w2)
    d = Add(b, c)
    e = GlobalAveragePool(d)
    f = Flatten(e)
    logits = Gemm <transB = 1> (f, w3)
}
"""
random = np.random.default_rng(0)


def image():
    """Stands in for real inputs, prepared as they will be in service."""
    return random.random((1, 3, 32, 32), np.float32)


class Samples(quantization.CalibrationDataReader):
    """The inputs from which the quantiser learns the range of each tensor."""

    def __init__(self, count):
        self.feeds = ({"image": image()} for _ in range(count))

    def get_next(self):
        return next(self.feeds, None)


network = onnx.parser.parse_model(NETWORK)
for name, shape in {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (10, 16)}.items():
    weight = random.normal(0, 0.2, shape).astype(np.float32)
    network.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))

with tempfile.TemporaryDirectory() as folder:
    source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
    onnx.save(network, source)
    quantization.quantize_static(
        source,
        target,
        Samples(32),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    model = sw.compile(target)

feeds = {"image": image()}
logits, exact = model.run(feeds)["logits"], sw.evaluate(network, feeds)["logits"]
error = np.linalg.norm(logits - exact) / np.linalg.norm(exact)
assert error < 0.03
print(model.profile(feeds))
print(f"int8 differs from float32 by {error:.1%}")
