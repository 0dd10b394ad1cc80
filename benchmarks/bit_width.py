"""Print and plot a convolution's speed against its bit widths, as a multiple of onnxruntime's.

The layer is 3x3, on 14x14 pixels of 256 channels. onnxruntime runs it in float32. Stepwell's time
includes packing the activations, which arrive a byte to each.
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sweeps import Sweep, from_command_line, print_heading, print_row

import stepwell as sw
from stepwell.reports.peers import onnxruntime_call
from stepwell.runtime.latency import latencies

ACTIVATION_BITS, WEIGHT_BITS = (1, 2, 3, 4, 8), (1, 2, 4)
CHANNELS, SIZE = 256, 14


def float_layer(weight: np.ndarray) -> onnx.GraphProto:
    shape = (1, CHANNELS, SIZE, SIZE)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    constant = numpy_helper.from_array(weight.astype(np.float32), "w")
    return helper.make_graph([node], "layer", [x], [y], [constant])


def speed(activation_bits: int, weight_bits: int, sweep: Sweep) -> float:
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
    model = sw.compile(y, threads=sweep.threads)
    feeds = {"x": np.ascontiguousarray(data.transpose(0, 3, 1, 2), np.float32)}
    peer = onnxruntime_call(sweep.save(float_layer(weight)), feeds, sweep.threads)
    if not np.array_equal(model(data).transpose(0, 3, 1, 2), peer()[0]):
        sys.exit(f"at {activation_bits} by {weight_bits} bits, the result is not onnxruntime's")
    ours, theirs = latencies([lambda: model(data), peer], 3, 0.05)
    return theirs / ours


def main(sweep: Sweep) -> None:
    print(f"{sweep.title}. Speeds are multiples of onnxruntime's in float32.\n")
    print_heading("Bits in an activation", [str(bits) for bits in ACTIVATION_BITS])
    speeds = {}
    for weight_bits in WEIGHT_BITS:
        name = f"{weight_bits}-bit weights"
        speeds[name] = [speed(bits, weight_bits, sweep) for bits in ACTIVATION_BITS]
        print_row(name, speeds[name])
    int8 = speed(8, 8, sweep)
    print(f"\nint8: {int8:.2f}")
    with sweep.axes("bits in an activation", ACTIVATION_BITS) as axes:
        for name, row in speeds.items():
            axes.plot(ACTIVATION_BITS, row, marker="o", label=name)
        axes.axhline(int8, color="grey", linestyle="--", label="Stepwell, int8")
        axes.axhline(1, color="grey", linestyle=":", label="onnxruntime, float32")


if __name__ == "__main__":
    with from_command_line(__doc__, "bit-width.png") as chosen:
        main(chosen)
