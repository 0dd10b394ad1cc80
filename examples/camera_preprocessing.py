"""Put preprocessing in front of an ONNX model, so that a camera's uint8 BGR frame goes straight in.

The crop, the channel swap, the normalisation and the transpose are compiled with the model.
"""

import numpy as np
from onnx import numpy_helper, parser

import stepwell as sw

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
random = np.random.default_rng(0)

# A stand-in for your own file, whose path `from_onnx` takes as well.
network = parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    tiny (float[batch, 3, 96, 96] image) => (float[batch, 8] scores) {
        patches = Conv <strides = [4, 4]> (image, filters)
        features = Relu(patches)
        scores = ReduceMean <axes = [2, 3], keepdims = 0> (features)
    }
""")
filters = random.standard_normal((8, 3, 4, 4), np.float32)
network.graph.initializer.append(numpy_helper.from_array(filters, "filters"))


def normalised(frame):
    """The same line works on an expression and on a NumPy array."""
    return (frame[None, 12:108, 32:128, ::-1].astype("float32") / 255 - MEAN) / DEVIATION


camera = sw.var("frame", (120, 160, 3), "uint8")
image = sw.transpose(normalised(camera), (0, 3, 1, 2))
model = sw.compile(sw.from_onnx(network, inputs={"image": image}))

frame = random.integers(0, 256, camera.shape, np.uint8)
scores = model(frame)

patches = normalised(frame).reshape(1, 24, 4, 24, 4, 3)
expected = np.maximum(np.einsum("nyrxsc,kcrs->nkyx", patches, filters), 0).mean(axis=(2, 3))
np.testing.assert_allclose(scores, expected, rtol=1e-4)
print(model, scores, sep="\n")
