"""ResNet-18 as an ONNX model, from weights under the names that torchvision and timm use.

Run as a program, it writes resnet18.onnx, with the weights in a file or else untrained ones.

usage: resnet.py [WEIGHTS.safetensors]
"""

import sys
from collections.abc import Callable

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper, save

# Gives the weight that has this name and this shape.
Weights = Callable[[str, tuple[int, ...]], np.ndarray]


def seeded_weights() -> Weights:
    """Untrained weights, scaled so that activations neither vanish nor overflow."""
    generator = np.random.default_rng(0)

    def weight(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) > 1:
            return generator.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:]))
        is_scale = name.endswith(("weight", "running_var"))
        return generator.uniform(0.9, 1.1, shape) - (not is_scale)

    return weight


def resnet18(weights: Weights, size: int = 224) -> ModelProto:
    """From `image`, normalised and 1x3xSIZExSIZE, to the `probabilities` of ImageNet's classes."""
    nodes, initializers = [], []

    def op(kind: str, name: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def weight(name: str, *shape: int) -> str:
        initializers.append(numpy_helper.from_array(weights(name, shape).astype(np.float32), name))
        return name

    def conv(x: str, name: str, norm: str, width: int, depth: int, k: int, stride: int) -> str:
        filters = weight(f"{name}.weight", width, depth, k, k)
        x = op("Conv", name, x, filters, strides=[stride] * 2, pads=[k // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return op("BatchNormalization", norm, x, *(weight(f"{norm}.{p}", width) for p in parts))

    def block(x: str, at: str, width: int, depth: int) -> str:
        stride = width // depth
        y = op("Relu", f"{at}.act1", conv(x, f"{at}.conv1", f"{at}.bn1", width, depth, 3, stride))
        y = conv(y, f"{at}.conv2", f"{at}.bn2", width, width, 3, 1)
        if stride > 1:
            x = conv(x, f"{at}.downsample.0", f"{at}.downsample.1", width, depth, 1, stride)
        return op("Relu", f"{at}.act2", op("Add", f"{at}.add", x, y))

    x = op("Relu", "act1", conv("image", "conv1", "bn1", 64, 3, 7, 2))
    x = op("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        x = block(x, f"layer{stage}.0", width, max(64, width // 2))
        x = block(x, f"layer{stage}.1", width, width)
    x = op("Flatten", "features", op("GlobalAveragePool", "pool", x))
    x = op("Gemm", "fc", x, weight("fc.weight", 1000, 512), weight("fc.bias", 1000), transB=1)
    x = op("Softmax", "probabilities", x)

    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, size, size])
    result = helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(nodes, "resnet18", [image], [result], initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def stored_weights(path: str) -> Weights:
    from safetensors.numpy import load_file

    stored = load_file(path)
    return lambda name, _: stored[name]


if __name__ == "__main__":
    chosen = stored_weights(sys.argv[1]) if sys.argv[1:] else seeded_weights()
    save(resnet18(chosen), "resnet18.onnx")
