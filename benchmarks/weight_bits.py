"""Print and plot the time of one token's products against the bits of a weight.

There are 16 layers of 2048 by 4096 weights, which no cache holds. Codes have a scale for each 64,
and activations are rounded to int8. The 16 bits are bfloat16 values in a float32 file.
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sweeps import Sweep, from_command_line, print_heading, print_row

import stepwell as sw
from stepwell.reports.peers import onnxruntime_call
from stepwell.runtime.latency import latencies

BITS = (2, 4, 8, 16, 32)
LAYERS, DEPTH, UNITS, BLOCK = 16, 2048, 4096, 64


def layers(bits: int) -> onnx.GraphProto:
    generator, nodes, weights = np.random.default_rng(0), [], {}
    for n in range(LAYERS):
        if bits > 8:
            real = generator.standard_normal((DEPTH, UNITS), np.float32)
            weights[f"w{n}"] = (real.view(np.int32) & -(1 << 32 - bits)).view(np.float32)
            nodes.append(helper.make_node("MatMul", ["x", f"w{n}"], [f"y{n}"]))
            continue
        blocks = UNITS, DEPTH // BLOCK
        weights[f"w{n}"] = generator.integers(0, 256, (*blocks, BLOCK * bits // 8), np.uint8)
        weights[f"s{n}"] = generator.random(blocks).astype(np.float16).astype(np.float32)
        sizes = {"K": DEPTH, "N": UNITS, "bits": bits, "block_size": BLOCK, "accuracy_level": 4}
        operands = ["x", f"w{n}", f"s{n}"], [f"y{n}"]
        nodes.append(helper.make_node("MatMulNBits", *operands, domain="com.microsoft", **sizes))
    nodes.append(helper.make_node("Sum", [f"y{n}" for n in range(LAYERS)], ["y"]))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, (1, DEPTH))
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, UNITS))
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    return helper.make_graph(nodes, "layers", [x], [y], stored)


def milliseconds(bits: int, sweep: Sweep) -> list[float]:
    """Ours, and onnxruntime's."""
    path, x = (
        sweep.save(layers(bits)),
        np.random.default_rng(1).random((1, DEPTH), np.float32) - 0.5,
    )
    model = sw.compile(path, threads=sweep.threads)
    peer = onnxruntime_call(path, {"x": x}, sweep.threads)
    if np.linalg.norm(model(x) - peer()[0]) > 0.01 * np.linalg.norm(peer()[0]):
        sys.exit(f"at {bits} bits, the result is not onnxruntime's")
    return [seconds * 1e3 for seconds in latencies([lambda: model(x), peer], 5, 0.3)]


def main(sweep: Sweep) -> None:
    print(f"{sweep.title}. Times are in ms.\n")
    print_heading("Bits in a weight", [str(bits) for bits in BITS])
    rows = np.array([milliseconds(bits, sweep) for bits in BITS]).T
    with sweep.axes("bits in a weight", BITS, "ms for one token") as axes:
        for name, row in zip(("Stepwell", "onnxruntime"), rows, strict=True):
            print_row(name, list(row))
            axes.plot(BITS, row, marker="o", label=name)


if __name__ == "__main__":
    with from_command_line(__doc__, "weight-bits.png") as chosen:
        main(chosen)
