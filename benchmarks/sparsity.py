"""Print and plot speed against the share of zeros in the weights, as a multiple of onnxruntime's.

Weights are random, and pruned one by one by their magnitude. At 0% Stepwell runs its dense
kernels, so a pruned network below that speed would be a wrong choice of use-sparse.
"""

import sys
from collections.abc import Callable

import numpy as np
import onnx
from engines import stepwell_call
from onnx import TensorProto, helper, numpy_helper
from sweeps import Sweep, from_command_line, print_heading, print_row

from stepwell.reports.peers import onnxruntime_call
from stepwell.runtime.latency import latencies

PERCENTS = (0, 50, 60, 70, 80, 90, 95)


class Network:
    """An ONNX graph under construction, with one input `x`."""

    def __init__(self, sparsity: float) -> None:
        self.sparsity, self.generator = sparsity, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, *shape: int, depth: int, prune: bool = True) -> str:
        array = self.generator.standard_normal(shape, np.float32) * np.float32(depth**-0.5)
        if prune:
            array[np.abs(array) < np.quantile(np.abs(array), self.sparsity)] = 0
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(
        self, x: str, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
    ) -> str:
        """With a bias and a ReLU. As usual, depthwise layers and the first one are not pruned."""
        depth = inputs // groups
        weight = self.weight(outputs, depth, kernel, kernel, depth=depth, prune=depth > 3)
        bias = self.weight(outputs, depth=1, prune=False)
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
        return self.op("Relu", self.op("Conv", x, weight, bias, **window))

    def graph(self, shape: tuple[int, ...]) -> onnx.GraphProto:
        ends = ("x", shape), (self.nodes[-1].output[0], None)
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in ends)
        return helper.make_graph(self.nodes, "network", [x], [y], self.weights)


def mobilenet(net: Network) -> tuple[int, ...]:
    x, channels = net.conv("x", 3, 32, 3, 2), 32
    for outputs in 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024:
        stride = 2 if outputs > channels > 32 else 1
        x = net.conv(net.conv(x, channels, channels, 3, stride, channels), channels, outputs)
        channels = outputs
    net.op("GlobalAveragePool", x)
    return 1, 3, 224, 224


def bottlenecks(net: Network) -> tuple[int, ...]:
    x = "x"
    for _ in range(3):
        x = net.op("Add", x, net.conv(net.conv(net.conv(x, 512, 128), 128, 128, 3), 128, 512))
    return 1, 512, 28, 28


def feed_forward(net: Network) -> tuple[int, ...]:
    hidden = net.op("Relu", net.op("MatMul", "x", net.weight(768, 3072, depth=768)))
    net.op("Add", "x", net.op("MatMul", hidden, net.weight(3072, 768, depth=3072)))
    return 1, 128, 768


NETWORKS = {
    "MobileNetV1, no classifier": mobilenet,
    "3 blocks of ResNet-50, 28x28": bottlenecks,
    "BERT's feed-forward, 128 tokens": feed_forward,
}


def speed(build: Callable[[Network], tuple[int, ...]], percent: int, sweep: Sweep) -> float:
    net = Network(percent / 100)
    shape = build(net)
    path = sweep.save(net.graph(shape))
    feeds = {"x": net.generator.standard_normal(shape, np.float32)}
    engines = stepwell_call, onnxruntime_call
    calls = [engine(path, feeds, sweep.threads) for engine in engines]
    (got,), (expected,) = (call() for call in calls)
    if not np.linalg.norm(got - expected) <= 1e-3 * np.linalg.norm(expected):
        sys.exit(f"{build.__name__} at {percent}%: the result is not onnxruntime's")
    ours, theirs = latencies(calls, 3, 0.1)
    return theirs / ours


def main(sweep: Sweep) -> None:
    print(f"{sweep.title}. Speeds are multiples of onnxruntime's.\n")
    print_heading("Zeros", [f"{percent}%" for percent in PERCENTS])
    speeds = {}
    for name, build in NETWORKS.items():
        speeds[name] = [speed(build, percent, sweep) for percent in PERCENTS]
        print_row(name, speeds[name])
    with sweep.axes("zeros in the weights (%)", PERCENTS[1:]) as axes:
        for name, (dense, *pruned) in speeds.items():
            (line,) = axes.plot(PERCENTS[1:], pruned, marker="o", label=name)
            axes.axhline(dense, color=line.get_color(), linestyle=":", linewidth=1)
        axes.plot([], [], color="grey", linestyle=":", label="the same, not pruned")


if __name__ == "__main__":
    with from_command_line(__doc__, "sparsity.png") as chosen:
        main(chosen)
