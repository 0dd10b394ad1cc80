"""Small ONNX models for tests, written in ONNX's own text syntax."""

import numpy as np
import onnx

from checking import random


def parse(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]>\n{graph}')
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


WEIGHT = random((12, 8), seed=1)


def layer(rows="2"):
    """`y = relu(h)`, where `h = x @ WEIGHT`."""
    return parse(
        f"g (float[{rows}, 12] x) => (float[7, 7] y) {{ h = MatMul(x, w)\n y = Relu(h) }}", w=WEIGHT
    )


def layer_result(x):
    return np.maximum(x @ WEIGHT, 0)


def pair(shape="n, 3", dtype="float"):
    """The sum and the difference of two inputs."""
    type_ = f"{dtype}[{shape}]"
    return parse(
        f"g ({type_} a, {type_} b) => ({type_} total, {type_} gap)"
        "{ total = Add(a, b)\n gap = Sub(a, b) }"
    )
