"""`strategies.txt` pins what the benchmark networks' layers get on each main target.

After a change that is meant to move a tile, write the file again and read its diff:

    python test/schedules/test_strategy_snapshot.py
"""

from pathlib import Path

import numpy as np
import pytest

import stepwell as sw
from stepwell import pipeline, targets
from stepwell.dialects import graph
from stepwell.dialects.graph import contractions, recurrent
from stepwell.dialects.graph.quantisation import dequantise, quantise
from stepwell.dialects.te.reading import read_program

SNAPSHOT = Path(__file__).with_name("strategies.txt")
HEADER = """\
# Written by `python test/schedules/test_strategy_snapshot.py`.
# Each stage of a layer has a line: the target, the stage, its strategy and tile, and its loops.
# `at N` marks a stage that is computed inside N loops of the next stage that has no `at`.
"""
TARGETS = "x86-64-v3", "x86-64-v4", "icelake-server", "rasp5", "rasp4b64", "rasp4b"
THREADS = 4


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def pruned(*shape):
    """With 90% zeros."""
    return floats(*shape) * (np.random.default_rng(1).random(shape) < 0.1)


def in_steps(*shape):
    """As an int8 model has them."""
    return np.random.default_rng(0).integers(-127, 128, shape).astype(np.float32) / 128


def signs(*shape):
    return np.sign(floats(*shape))


def ternary(*shape):
    return np.rint(floats(*shape).clip(-1, 1))


def conv(x, outputs, size, stride=1, groups=1, weights=floats):
    weight = weights(outputs, x.shape[1] // groups, size, size)
    y = sw.nn.conv2d(x, weight, strides=stride, padding=size // 2, groups=groups)
    return sw.nn.relu(y + floats(outputs, 1, 1))


def depthwise(x, size=3, stride=1, weights=floats):
    return conv(x, x.shape[1], size, stride, x.shape[1], weights)


def dense(x, outputs, weights=floats):
    return contractions.matmul(x, weights(x.shape[-1], outputs)) + floats(outputs)


def stem(x):
    return sw.nn.max_pool2d(conv(x, 64, 7, 2), 3, strides=2, padding=1)


def mobile_block(x):
    return x + conv(depthwise(conv(x, 6 * x.shape[1], 1)), x.shape[1], 1)


def dense_block(x):
    normalised = sw.nn.relu(x * floats(x.shape[1], 1, 1))
    return sw.concatenate([x, conv(conv(normalised, 128, 1), 32, 3)], axis=1)


def classifier(x):
    return dense(sw.nn.batch_flatten(sw.nn.global_avg_pool2d(x)), 1000)


def attention(x):
    def heads(axes):
        return sw.transpose(sw.reshape(dense(x, 384), (128, 12, 32)), axes)

    scores = contractions.matmul(heads((1, 0, 2)), heads((1, 2, 0))) * 32**-0.5
    mixed = contractions.matmul(sw.nn.softmax(scores), heads((1, 0, 2)))
    return sw.reshape(sw.transpose(mixed, (1, 0, 2)), x.shape)


def feed_forward(x):
    wide = dense(x, 1536)
    y = x + dense(wide * (1 + sw.erf(wide)), 384)
    return sw.nn.layer_norm(y, floats(384), floats(384))


def lstm(x):
    state, activations = floats(x.shape[1], 256), [("sigmoid", 0, 0), *[("tanh", 0, 0)] * 2]
    operands = dense(x, 1024), floats(256, 1024), state, state
    return recurrent.lstm.results(*operands, activations=activations)[0]


def int8(x, layer, **sizes):
    scale, zero = np.float32(0.05), np.uint8(3)
    y = layer(dequantise(quantise(x, scale, zero), scale, zero), weights=in_steps, **sizes)
    return quantise(y, scale, zero)


def one_bit(x, layer, **sizes):
    return layer(sw.where(x >= 0, sw.const(1.0), sw.const(-1.0)), weights=signs, **sizes)


def two_bits(x, layer, **sizes):
    return layer(sw.rint(sw.clip(x, 0, 3)), weights=ternary, **sizes)


def with_(function, *arguments, **keywords):
    return lambda x: function(x, *arguments, **keywords)


LAYERS = {
    "ResNet stem": ((1, 3, 224, 224), stem),
    "ResNet 3x3 at 56": ((1, 64, 56, 56), with_(conv, 64, 3)),
    "ResNet 3x3 at 14": ((1, 256, 14, 14), with_(conv, 256, 3)),
    "ResNet 3x3 at 7": ((1, 512, 7, 7), with_(conv, 512, 3)),
    "ResNet 3x3, stride 2": ((1, 64, 56, 56), with_(conv, 128, 3, 2)),
    "ResNet 1x1": ((1, 1024, 14, 14), with_(conv, 256, 1)),
    "ResNet classifier": ((1, 512, 7, 7), classifier),
    "MobileNetV2 block at 56": ((1, 24, 56, 56), mobile_block),
    "MobileNetV2 block at 14": ((1, 96, 14, 14), mobile_block),
    "EfficientNet depthwise 5x5": ((1, 240, 28, 28), with_(depthwise, 5)),
    "DenseNet layer": ((1, 256, 28, 28), dense_block),
    "MiniLM attention": ((128, 384), attention),
    "MiniLM feed-forward": ((128, 384), feed_forward),
    "softmax": ((1, 1000), sw.nn.softmax),
    "LSTM, batch 1": ((32, 1, 128), lstm),
    "LSTM, batch 16": ((32, 16, 128), lstm),
    "int8 stem": ((1, 3, 224, 224), with_(int8, conv, outputs=64, size=7, stride=2)),
    "int8 3x3": ((1, 128, 28, 28), with_(int8, conv, outputs=128, size=3)),
    "int8 1x1": ((1, 96, 14, 14), with_(int8, conv, outputs=576, size=1)),
    "int8 depthwise": ((1, 144, 56, 56), with_(int8, depthwise)),
    "int8 dense": ((128, 384), with_(int8, dense, outputs=1536)),
    "sparse 1x1": ((1, 512, 14, 14), with_(conv, 512, 1, weights=pruned)),
    "sparse 3x3": ((1, 128, 28, 28), with_(conv, 128, 3, weights=pruned)),
    "sparse dense": ((32, 1024), with_(dense, 1000, weights=pruned)),
    "1-bit 3x3": ((1, 256, 16, 16), with_(one_bit, conv, outputs=256, size=3)),
    "2-bit 3x3": ((1, 256, 16, 16), with_(two_bits, conv, outputs=256, size=3)),
    "1-bit dense": ((1, 1024), with_(one_bit, dense, outputs=1024)),
}


def section(layer):
    shape, build = LAYERS[layer]
    x = sw.var("x", shape)
    original = graph.to_module([x], [("y", build(x))])
    lines = [f"{layer}, on {'x'.join(map(str, shape))}"]
    for target in TARGETS:
        module = original.clone()
        targets.attach(module, target)
        pipeline.run(module, pipeline.cut(pipeline.steps(threads=THREADS), "graph", "te"))
        for stage in read_program(module).stages():
            schedule = stage.schedule
            lines.append(f"  {target:14}  {stage.name} ({schedule.strategy})  {schedule}")
    return "\n".join(lines)


def stored():
    return SNAPSHOT.read_text(encoding="utf-8").rstrip().split("\n\n")[1:]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_keeps_its_strategy(layer):
    sections = dict(zip(LAYERS, stored(), strict=True))
    assert section(layer).splitlines() == sections[layer].splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text(HEADER + "\n" + "\n\n".join(map(section, LAYERS)) + "\n", encoding="utf-8")
