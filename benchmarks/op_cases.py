"""Single ONNX ops, at shapes and types that published models give them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_RANDOM = np.random.default_rng(0)
IMAGE, TOKENS, HIDDEN, SCORES = (1, 64, 56, 56), (1, 128, 768), (1, 128, 3072), (1, 12, 128, 128)


@dataclass(frozen=True)
class Fed:
    """An input of the model. A plain array is a constant, and None is left out."""

    array: np.ndarray


@dataclass(frozen=True)
class Case:
    op: str
    use: str
    operands: tuple[Any, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    results: int = 1

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        return {f"x{n}": x.array for n, x in enumerate(self.operands) if isinstance(x, Fed)}

    @property
    def name(self) -> str:
        first = next(iter(self.feeds.values()))
        return f"{self.op}, {self.use}: {'x'.join(map(str, first.shape))} {first.dtype}"

    def model(self) -> onnx.ModelProto:
        names = ["" if x is None else f"x{n}" for n, x in enumerate(self.operands)]
        results = [f"y{n}" for n in range(self.results)]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        constants = [
            numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names, self.operands, strict=True)
            if name and name not in self.feeds
        ]
        node = helper.make_node(self.op, names, results, **self.attributes)
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        graph = helper.make_graph([node], self.op, inputs, outputs, constants)
        opsets = [helper.make_opsetid("", 21)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model)


def case(op: str, use: str, *operands: Any, results: int = 1, **attributes: Any) -> Case:
    return Case(op, use, operands, attributes, results)


def real(*shape: int, scale: float = 1, dtype: str = "float32") -> np.ndarray:
    return (_RANDOM.standard_normal(shape, np.float32) * scale).astype(dtype)


def whole(end: int, *shape: int, dtype: str = "int64") -> np.ndarray:
    return _RANDOM.integers(end, size=shape).astype(dtype)


def fed(*shape: int, dtype: str = "float32") -> Fed:
    return Fed(real(*shape, dtype=dtype))


def weight(*shape: int, dtype: str = "float32") -> np.ndarray:
    return real(*shape, scale=np.prod(shape[1:]) ** -0.5, dtype=dtype)


def conv(use: str, shape: tuple[int, ...], outputs: int, size: int, **more: int) -> Case:
    rank, groups, dilation = len(shape) - 2, more.get("groups", 1), more.get("dilation", 1)
    kernel = weight(outputs, shape[1] // groups, *[size] * rank)
    window = {"strides": [more.get("stride", 1)] * rank, "dilations": [dilation] * rank}
    pads = [more.get("pad", size // 2 * dilation)] * 2 * rank
    return case("Conv", use, fed(*shape), kernel, real(outputs), group=groups, pads=pads, **window)


def convolutions() -> Iterator[Case]:
    yield conv("7x7 stem", (1, 3, 224, 224), 64, 7, stride=2)
    yield conv("patches", (1, 3, 224, 224), 384, 16, stride=16, pad=0)
    yield conv("3x3", IMAGE, 64, 3)
    yield conv("3x3", (1, 512, 7, 7), 512, 3)
    yield conv("3x3, narrow", (1, 26, 56, 56), 26, 3)
    yield conv("3x3 by 2", (1, 128, 56, 56), 128, 3, stride=2)
    yield conv("3x3, dilated", (1, 960, 33, 33), 256, 3, dilation=12)
    yield conv("1x1", IMAGE, 256, 1)
    yield conv("1x1", (1, 1024, 14, 14), 256, 1)
    yield conv("32 groups", (1, 256, 28, 28), 256, 3, groups=32)
    yield conv("depthwise 3x3", (1, 144, 56, 56), 144, 3, groups=144)
    yield conv("depthwise 5x5 by 2", (1, 240, 28, 28), 240, 5, groups=240, stride=2)
    yield conv("depthwise 7x7", (1, 384, 14, 14), 384, 7, groups=384)
    yield conv("speech", (1, 512, 1599), 512, 3, stride=2, pad=0)
    yield conv("positions", (1, 768, 100), 768, 128, groups=16)
    yield conv("video", (1, 32, 8, 28, 28), 64, 3)
    for use, shape, outputs, size, stride in (
        ("2x2 by 2", (1, 128, 32, 32), 64, 2, 2),
        ("4x4 by 2", (1, 128, 32, 32), 64, 4, 2),
        ("3x3 by 2", (1, 64, 64, 64), 32, 3, 2),
        ("to an image", (1, 64, 64, 64), 3, 4, 2),
        ("vocoder", (1, 256, 200), 128, 16, 8),
    ):
        rank = len(shape) - 2
        kernel = weight(shape[1], outputs, *[size] * rank)
        window = {"strides": [stride] * rank, "pads": [(size - stride + 1) // 2] * 2 * rank}
        yield case("ConvTranspose", use, fed(*shape), kernel, real(outputs), **window)


def products() -> Iterator[Case]:
    yield case("MatMul", "feed-forward", fed(*TOKENS), weight(768, 3072))
    yield case("MatMul", "deep", fed(256, 11008), weight(11008, 1024))
    yield case("MatMul", "one token", fed(1, 1, 2048), weight(2048, 2048))
    yield case("MatMul", "scores", fed(1, 12, 128, 64), fed(1, 12, 64, 128))
    yield case("MatMul", "windows", fed(64, 3, 49, 49), fed(64, 3, 49, 32))
    yield case("MatMul", "two inputs", fed(512, 512), fed(512, 512))
    halves = fed(*TOKENS, dtype="float16"), weight(768, 768, dtype="float16")
    yield case("MatMul", "projection", *halves)
    yield case("Gemm", "classifier", fed(1, 2048), weight(1000, 2048), real(1000), transB=1)
    yield case("Gemm", "classifier", fed(32, 2048), weight(1000, 2048), real(1000), transB=1)
    masks = fed(1, 100, 256), fed(1, 256, 32, 32)
    yield case("Einsum", "masks", *masks, equation="bqc,bchw->bqhw")
    # Weights of 7 bits, which onnxruntime cannot saturate.
    step, zero, none = np.float32(0.02), np.uint8(128), np.int8(0)
    codes, matrix = Fed(whole(256, *TOKENS, dtype="uint8")), whole(64, 768, 768, dtype="int8") - 32
    yield case("MatMulInteger", "projection", codes, matrix, zero, none)
    image = Fed(whole(256, *IMAGE, dtype="uint8"))
    for use, shape, groups in ("3x3", (64, 64, 3, 3), 1), ("depthwise", (64, 1, 3, 3), 64):
        kernel = whole(64, *shape, dtype="int8") - 32
        operands = image, step, zero, kernel, step, none, np.float32(2), zero
        yield case("QLinearConv", use, *operands, pads=[1] * 4, group=groups)
    yield case("QuantizeLinear", "activations", fed(*IMAGE), step, zero)
    yield case("DequantizeLinear", "activations", image, step, zero)
    yield case("DynamicQuantizeLinear", "activations", fed(*HIDDEN), results=3)
    for op, gates in ("LSTM", 4), ("GRU", 3):
        for batch, units in (1, 256), (16, 256), (64, 512):
            matrices = weight(1, gates * units, 128), weight(1, gates * units, units)
            operands = fed(50, batch, 128), *(m * 16 for m in matrices), real(1, 2 * gates * units)
            more = {"linear_before_reset": 1} if op == "GRU" else {}  # As PyTorch writes it.
            yield case(op, f"{units} units", *operands, hidden_size=units, **more)


def elementwise() -> Iterator[Case]:
    for op in "Relu", "LeakyRelu", "Sigmoid", "HardSwish", "Elu", "Softplus", "Mish", "Round":
        yield case(op, "image", fed(*IMAGE))
    for op in "Gelu", "Erf", "Tanh", "Exp", "Sin", "Cos":
        yield case(op, "tokens", fed(*TOKENS))
    positive = Fed(abs(real(*TOKENS)) + 1)
    for op in "Log", "Sqrt", "Reciprocal":
        yield case(op, "tokens", positive)
    yield case("Pow", "square", fed(*TOKENS), np.float32(2))
    yield case("Pow", "any", positive, np.float32(0.3))
    yield case("PRelu", "image", fed(*IMAGE), real(64, 1, 1))
    yield case("Clip", "image", fed(*IMAGE), np.float32(0), np.float32(6))
    yield case("Add", "residual", fed(*IMAGE), fed(*IMAGE))
    yield case("Add", "residual", fed(*TOKENS, dtype="float16"), fed(*TOKENS, dtype="float16"))
    yield case("Add", "bias", fed(*HIDDEN), real(3072))
    yield case("Mul", "gate", fed(1, 480, 14, 14), fed(1, 480, 1, 1))
    yield case("Div", "rows", fed(*TOKENS), Fed(abs(real(1, 128, 1)) + 1))
    yield case("Greater", "threshold", fed(1, 80, 8400), np.float32(0.5))
    yield case("Where", "mask", Fed(whole(2, *SCORES, dtype="bool")), fed(*SCORES), np.float32(-9))
    yield case("Cast", "to float16", fed(*HIDDEN), to=TensorProto.FLOAT16)
    yield case("Cast", "pixels", Fed(whole(256, 1, 480, 640, 3, dtype="uint8")), to=1)


def reductions() -> Iterator[Case]:
    yield case("Softmax", "scores", fed(*SCORES))
    yield case("Softmax", "windows", fed(64, 3, 49, 49))
    yield case("Softmax", "vocabulary", fed(1, 50257))
    yield case("Softmax", "classes", fed(1, 21, 128, 128), axis=1)
    yield case("LogSoftmax", "vocabulary", fed(32, 5000))
    for shape in TOKENS, (1, 3136, 96):
        yield case("LayerNormalization", "tokens", fed(*shape), real(shape[-1]), real(shape[-1]))
    affine = real(64), real(64)
    yield case("InstanceNormalization", "image", fed(*IMAGE), *affine)
    yield case("GroupNormalization", "image", fed(*IMAGE), *affine, num_groups=8)
    yield case("BatchNormalization", "image", fed(*IMAGE), *affine, real(64), abs(real(64)) + 1)
    yield case("LRN", "image", fed(*IMAGE), size=5)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield case("MaxPool", "2x2", fed(*IMAGE), **halving)
    yield case("AveragePool", "2x2", fed(*IMAGE), **halving)
    stem = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    yield case("MaxPool", "3x3 by 2", fed(1, 64, 112, 112), **stem)
    yield case("MaxPool", "5x5", fed(1, 128, 20, 20), kernel_shape=[5, 5], pads=[2] * 4)
    yield case("AveragePool", "3x3", fed(1, 256, 35, 35), kernel_shape=[3, 3], pads=[1] * 4)
    for shape in (1, 2048, 7, 7), IMAGE:
        yield case("GlobalAveragePool", "image", fed(*shape))
    for op in "ReduceMean", "ReduceMax", "ReduceL2":
        yield case(op, "rows", fed(*HIDDEN), [-1])
    yield case("ReduceSum", "over tokens", fed(8, 128, 384), [1])
    yield case("ReduceMax", "over classes", fed(1, 80, 8400), [1])
    yield case("ArgMax", "vocabulary", fed(8, 50257), axis=-1)
    yield case("ArgMax", "classes", fed(1, 21, 256, 256), axis=1)
    yield case("CumSum", "rows", fed(*TOKENS), -1)
    yield case("CumSum", "over tokens", fed(*TOKENS), 1)
    for use, shape, k in (
        ("classes", (32, 1000), 5),
        ("vocabulary", (1, 50257), 50),
        ("boxes", (1, 24000), 300),
        ("proposals", (1, 120000), 1000),
        ("neighbours", (1024, 1024), 20),
        ("experts", (512, 64), 2),
        ("sort", (1, 4096), 4096),
    ):
        yield case("TopK", f"{k} {use}", fed(*shape), [k], results=2)


def movements() -> Iterator[Case]:
    yield case("Transpose", "heads", fed(1, 128, 12, 64), perm=[0, 2, 1, 3])
    yield case("Transpose", "keys", fed(1, 128, 12, 64), perm=[0, 2, 3, 1])
    yield case("Transpose", "channels last", fed(*IMAGE), perm=[0, 2, 3, 1])
    yield case("Transpose", "channels first", fed(1, 224, 224, 3), perm=[0, 3, 1, 2])
    yield case("Concat", "channels", fed(*IMAGE), fed(*IMAGE), axis=1)
    yield case("Concat", "halves", fed(1, 12, 128, 32), fed(1, 12, 128, 32), axis=-1)
    yield case("Split", "three", fed(*HIDDEN), axis=-1, num_outputs=3, results=3)
    yield case("Slice", "every other", fed(1, 3, 640, 640), [0, 0], [640, 640], [2, 3], [2, 2])
    for mode in "constant", "reflect":
        yield case("Pad", mode, fed(*IMAGE), [0, 0, 1, 1, 0, 0, 1, 1], mode=mode)
    yield case("Expand", "heads", fed(1, 3, 1, 512, 64), [1, 3, 3, 512, 64])
    yield case("Tile", "batch", fed(1, 100, 256), [8, 1, 1])
    yield case("Trilu", "mask", fed(512, 512))
    yield case("DepthToSpace", "pixel shuffle", fed(*IMAGE), blocksize=2, mode="CRD")
    yield case("SpaceToDepth", "focus", fed(*IMAGE), blocksize=2)
    yield case("Gather", "embedding", real(30522, 384), Fed(whole(30522, 8, 128)))
    yield case("Gather", "columns", fed(*TOKENS), Fed(whole(768, 256)), axis=2)
    yield case("GatherElements", "boxes", fed(1, 8400, 80), Fed(whole(8400, 1, 300, 80)), axis=1)
    yield case("GatherND", "rows", fed(4096, 256), Fed(whole(4096, 512, 1)))
    places = _RANDOM.permutation(4096)
    yield case("ScatterND", "rows", fed(4096, 256), Fed(places[:1024, None]), fed(1024, 256))
    points = Fed(np.stack([places, whole(64, 4096)], 1))
    yield case("ScatterND", "points", fed(4096, 64), points, fed(4096))
    edges = Fed(np.repeat(whole(1024, 4096, 1), 64, 1)), fed(4096, 64)
    yield case("ScatterElements", "messages", fed(1024, 64), *edges, reduction="add")
    yield case("OneHot", "labels", Fed(whole(1000, 256)), 1000, np.float32([0, 1]))
    yield case("NonZero", "mask", Fed(whole(2, 256, 256, dtype="bool")))
    for use, shape, mode, factor in (
        ("nearest", (1, 128, 40, 40), "nearest", 2),
        ("linear", (1, 64, 32, 32), "linear", 2),
        ("linear by 8", (1, 21, 65, 65), "linear", 8),
        ("linear, smaller", (1, 3, 720, 1280), "linear", 0.5),
        ("cubic", (1, 384, 16, 16), "cubic", 2),
    ):
        scales = np.float32([1, 1, factor, factor])
        yield case("Resize", use, fed(*shape), None, scales, mode=mode)
    yield case("GridSample", "warp", fed(*IMAGE), Fed(real(1, 56, 56, 2, scale=0.4)))
    corners = abs(real(100, 2, scale=10))
    boxes = Fed(np.concatenate([corners, corners + 14], 1)), Fed(whole(1, 100))
    bins = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    yield case("RoiAlign", "boxes", fed(1, 256, 50, 50), *boxes, **bins)
    corners = abs(real(1, 2000, 2, scale=200))
    boxes = Fed(np.concatenate([corners, corners + 60], 2)), fed(1, 1, 2000)
    yield case("NonMaxSuppression", "boxes", *boxes, [300], np.float32([0.5]))


def cases() -> Iterator[Case]:
    for family in convolutions, products, elementwise, reductions, movements:
        yield from family()
