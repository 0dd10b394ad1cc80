"""The suite's networks, by their published architectures. Weights are random, as speed allows.

Batch norms are folded into the convolutions. Images are 224x224, and text is 128 tokens.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import stepwell as sw

Value = Any
Activation = Callable[[Value], Value]
_random = np.random.default_rng(0)


def weight(*shape: int) -> np.ndarray:
    """Scaled so that activations neither vanish nor overflow."""
    scale = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
    return _random.standard_normal(shape, np.float32) * np.float32(scale)


def linear(x: Value) -> Value:
    return x


def relu6(x: Value) -> Value:
    return sw.clip(x, 0, 6)


def hard_sigmoid(x: Value) -> Value:
    return sw.clip(x * (1 / 6) + 0.5, 0, 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)


def silu(x: Value) -> Value:
    return x * sw.sigmoid(x)


def conv(
    x: Value, width: int, size: int = 1, stride: int = 1, then: Activation = linear, groups: int = 1
) -> Value:
    filters = weight(width, x.shape[1] // groups, size, size)
    y = sw.nn.conv2d(x, filters, strides=stride, padding=size // 2, groups=groups)
    return then(sw.nn.bias_add(y, weight(width)))


def depthwise(x: Value, size: int, stride: int, then: Activation) -> Value:
    return conv(x, x.shape[1], size, stride, then, groups=x.shape[1])


def dense(x: Value, width: int) -> Value:
    return sw.nn.dense(x, weight(width, x.shape[-1])) + weight(width)


def image() -> Value:
    return sw.var("image", (1, 3, 224, 224))


def pooled(x: Value) -> Value:
    return sw.nn.batch_flatten(sw.nn.global_avg_pool2d(x))


def resnet(counts: tuple[int, ...], has_bottlenecks: bool) -> Value:
    relu = sw.nn.relu
    x = sw.nn.max_pool2d(conv(image(), 64, 7, 2, relu), 3, 2, padding=1)
    for stage, count in enumerate(counts):
        for block in range(count):
            width, stride = 64 << stage, 2 if stage and not block else 1
            if has_bottlenecks:
                y = conv(conv(conv(x, width, then=relu), width, 3, stride, relu), 4 * width)
            else:
                y = conv(conv(x, width, 3, stride, relu), width, 3)
            x = relu(y + (x if x.shape == y.shape else conv(x, y.shape[1], 1, stride)))
    return dense(pooled(x), 1000)


def mobilenet_v1() -> Value:
    x = conv(image(), 32, 3, 2, relu6)
    for width in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        stride = 2 if 64 < width != x.shape[1] else 1
        x = conv(depthwise(x, 3, stride, relu6), width, then=relu6)
    return dense(pooled(x), 1000)


def inverted(
    x: Value,
    hidden: int,
    width: int,
    size: int,
    stride: int,
    then: Activation,
    gate: Callable[[Value], Value] | None = None,
) -> Value:
    """An inverted residual block. `gate` gives each channel's scale, from their means."""
    y = depthwise(x if hidden == x.shape[1] else conv(x, hidden, then=then), size, stride, then)
    y = conv(y * gate(sw.nn.global_avg_pool2d(y)) if gate else y, width)
    return x + y if x.shape == y.shape else y


def excite(means: Value, squeezed: int, inner: Activation, outer: Activation) -> Value:
    return conv(conv(means, squeezed, then=inner), means.shape[1], then=outer)


def mobilenet_v2() -> Value:
    x = inverted(conv(image(), 32, 3, 2, relu6), 32, 16, 3, 1, relu6)
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for width, count, stride in stages:
        for block in range(count):
            x = inverted(x, 6 * x.shape[1], width, 3, 1 if block else stride, relu6)
    return dense(pooled(conv(x, 1280, then=relu6)), 1000)


def mobilenet_v3_small() -> Value:
    x = conv(image(), 16, 3, 2, hard_swish)
    # Hidden channels, width, kernel size, stride, and the channels that the gate squeezes to.
    blocks = [(16, 16, 3, 2, 8), (72, 24, 3, 2, 0), (88, 24, 3, 1, 0), (96, 40, 5, 2, 24)]
    blocks += [(240, 40, 5, 1, 64)] * 2 + [(120, 48, 5, 1, 32), (144, 48, 5, 1, 40)]
    blocks += [(288, 96, 5, 2, 72)] + [(576, 96, 5, 1, 144)] * 2
    for hidden, width, size, stride, squeezed in blocks:
        gate = partial(excite, squeezed=squeezed, inner=sw.nn.relu, outer=hard_sigmoid)
        then = sw.nn.relu if size == 3 else hard_swish
        x = inverted(x, hidden, width, size, stride, then, gate if squeezed else None)
    return dense(hard_swish(dense(pooled(conv(x, 576, then=hard_swish)), 1024)), 1000)


def efficientnet_b0() -> Value:
    x = conv(image(), 32, 3, 2, silu)
    # Expansion, width, kernel size, the first block's stride, and the count of blocks.
    stages = [(1, 16, 3, 1, 1), (6, 24, 3, 2, 2), (6, 40, 5, 2, 2), (6, 80, 3, 2, 3)]
    stages += [(6, 112, 5, 1, 3), (6, 192, 5, 2, 4), (6, 320, 3, 1, 1)]
    for expansion, width, size, stride, count in stages:
        for block in range(count):
            gate = partial(excite, squeezed=x.shape[1] // 4, inner=silu, outer=sw.sigmoid)
            x = inverted(x, expansion * x.shape[1], width, size, 1 if block else stride, silu, gate)
    return dense(pooled(conv(x, 1280, then=silu)), 1000)


def squeezenet1_1() -> Value:
    relu = sw.nn.relu
    x = relu(sw.nn.bias_add(sw.nn.conv2d(image(), weight(64, 3, 3, 3), strides=2), weight(64)))
    for widths in (16, 16), (32, 32), (48, 48, 64, 64):
        x = sw.nn.max_pool2d(x, 3, 2, ceil_mode=True)
        for width in widths:
            x = conv(x, width, then=relu)
            x = sw.concatenate([conv(x, 4 * width, size, then=relu) for size in (1, 3)], axis=1)
    return pooled(conv(x, 1000, then=relu))


def minilm(tokens: int = 128, width: int = 384, heads: int = 12) -> Value:
    def normalised(x: Value) -> Value:
        return sw.nn.layer_norm(x, 1 + weight(width), weight(width))

    def by_head(x: Value) -> Value:
        return sw.transpose(sw.reshape(x, (1, tokens, heads, -1)), (0, 2, 1, 3))

    words = sw.take(weight(30522, width), sw.var("ids", (tokens,), "int64"), axis=0)
    x = normalised(words + weight(tokens, width))
    for _ in range(6):
        mixed = sw.nn.attention(*(by_head(dense(x, width)) for _ in "qkv"))
        mixed = sw.reshape(sw.transpose(mixed, (0, 2, 1, 3)), (tokens, width))
        x = normalised(x + dense(mixed, width))
        hidden = dense(x, 4 * width)
        x = normalised(x + dense(hidden * (sw.erf(hidden * 0.5**0.5) + 1) * 0.5, width))
    return x


NETWORKS: dict[str, Callable[[], Value]] = {
    "resnet18": partial(resnet, (2, 2, 2, 2), False),
    "resnet50": partial(resnet, (3, 4, 6, 3), True),
    "mobilenet_v1": mobilenet_v1,
    "mobilenet_v2": mobilenet_v2,
    "mobilenet_v3_small": mobilenet_v3_small,
    "efficientnet_b0": efficientnet_b0,
    "squeezenet1_1": squeezenet1_1,
    "minilm": minilm,
}
