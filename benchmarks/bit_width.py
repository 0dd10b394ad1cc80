"""Print and plot a convolution's speed against its bit widths, as a multiple of onnxruntime's.

The layer is 3x3, on 14x14 pixels of 256 channels. onnxruntime runs it in float32. Stepwell's time
includes packing the activations, which arrive a byte to each.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import stepwell as sw
from stepwell.tools import timing

ACTIVATION_BITS, WEIGHT_BITS = (1, 2, 3, 4, 8), (1, 2, 4)
CHANNELS, SIZE = 256, 14
PLOT = Path(__file__).parents[1] / "docs" / "images" / "bit-width.png"


def float_layer(weight: np.ndarray, path: Path) -> Path:
    shape = (1, CHANNELS, SIZE, SIZE)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    constant = numpy_helper.from_array(weight.astype(np.float32), "w")
    graph = helper.make_graph([node], "layer", [x], [y], [constant])
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def speed(activation_bits: int, weight_bits: int, threads: int, folder: Path) -> float:
    """8-bit weights take int8's kernels, and narrower ones the bit-serial kernels."""
    generator = np.random.default_rng(0)
    data = generator.integers(0, 2**activation_bits, (1, SIZE, SIZE, CHANNELS), np.uint8)
    codes = generator.integers(0, 2**weight_bits, (CHANNELS, CHANNELS, 3, 3), np.uint8)
    x = sw.var("x", data.shape, "uint8")
    common = {"padding": 1, "data_layout": "NHWC", "kernel_layout": "OIHW", "out_dtype": "int32"}
    if weight_bits == 8:
        weight = codes.view(np.int8)
        y = sw.nn.conv2d(x, weight, **common)
    else:
        weight = 2 * codes.astype(np.int8) - (2**weight_bits - 1)
        bits = {"activation_bits": activation_bits, "weight_bits": weight_bits}
        y = sw.nn.bitserial_conv2d(x, codes, **bits, **common)
    model = sw.compile(y, threads=threads)
    feeds = {"x": np.ascontiguousarray(data.transpose(0, 3, 1, 2), np.float32)}
    peer = timing.onnxruntime_call(float_layer(weight, folder / "layer.onnx"), feeds, threads)
    if not np.array_equal(model(data).transpose(0, 3, 1, 2), peer()[0]):
        sys.exit(f"at {activation_bits} by {weight_bits} bits, the result is not onnxruntime's")
    ours, theirs = timing.latencies([lambda: model(data), peer], 3, 0.05)
    return theirs / ours


def plot(speeds: dict[int, list[float]], int8: float, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    for bits, row in speeds.items():
        axes.plot(ACTIVATION_BITS, row, marker="o", label=f"{bits}-bit weights")
    axes.axhline(int8, color="grey", linestyle="--", label="Stepwell, int8")
    axes.axhline(1, color="grey", linestyle=":", label="onnxruntime, float32")
    axes.set(title=title, xlabel="bits in an activation", xticks=ACTIVATION_BITS, ylim=0)
    axes.set_ylabel("speed, as a multiple of onnxruntime's")
    axes.grid(alpha=0.3)
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--plot", type=Path, default=PLOT, metavar="FILE.png")
    arguments = parser.parse_args()
    title = f"{timing.cpu_name()}, threads: {arguments.threads}"
    print(f"{title}. Speeds are multiples of onnxruntime's in float32.\n")
    print(f"| Bits in an activation | {' | '.join(map(str, ACTIVATION_BITS))} |")
    print("|---" + "|--:" * len(ACTIVATION_BITS) + "|")
    speeds = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPWELL_CACHE_DIR"] = folder
        for bits in WEIGHT_BITS:
            row = [speed(a, bits, arguments.threads, Path(folder)) for a in ACTIVATION_BITS]
            print(f"| {bits}-bit weights | {' | '.join(f'{s:.2f}' for s in row)} |", flush=True)
            speeds[bits] = row
        int8 = speed(8, 8, arguments.threads, Path(folder))
    print(f"\nint8: {int8:.2f}")
    plot(speeds, int8, title, arguments.plot)


if __name__ == "__main__":
    main()
