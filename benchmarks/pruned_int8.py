"""Prune a float CNN in blocks of four input channels, quantise it, and time it beside onnxruntime.

    python benchmarks/pruned_int8.py resnet50.onnx

Every engine runs the same QDQ file. Nothing is trained again, so the network is good only for
timing. Where onnxruntime's default kernels saturate, as on x86 without VNNI, they are listed too.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from compare import feeds_for, relative_error
from engines import Feeds, stepwell_call
from onnx import numpy_helper

from stepwell.reports.peers import onnxruntime_call
from stepwell.runtime.latency import cpu_name, latencies

BLOCK = 4
# One code that rounds the other way grows through a deep network.
TOLERANCE = 0.1


def pruned(weight: np.ndarray, sparsity: float) -> np.ndarray:
    """Its weakest blocks become zeros, and each output keeps its norm."""
    outputs, channels, *kernel = weight.shape
    blocks = weight.reshape(outputs, channels // BLOCK, BLOCK, *kernel)
    strengths = np.linalg.norm(blocks, axis=2, keepdims=True)
    norms = np.linalg.norm(weight.reshape(outputs, -1), axis=1)
    strengths /= np.maximum(norms, 1e-30).reshape(-1, *[1] * (blocks.ndim - 1))
    kept = (blocks * (strengths > np.quantile(strengths, sparsity))).reshape(outputs, -1)
    gains = norms / np.maximum(np.linalg.norm(kept, axis=1), 1e-30)
    return (kept * gains[:, None]).reshape(weight.shape)


def write_pruned_int8(source: Path, feeds: Feeds, sparsity: float, path: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        remaining: Iterator[Feeds] = iter([feeds])

        def get_next(self) -> Feeds | None:
            return next(self.remaining, None)

    model = onnx.load(source)
    names = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    for tensor in model.graph.initializer:
        if tensor.name in names and tensor.dims[1] % BLOCK == 0:
            weight = pruned(numpy_helper.to_array(tensor), sparsity)
            tensor.CopyFrom(numpy_helper.from_array(weight, tensor.name))
    onnx.save(model, path)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(path, path, Samples(), per_channel=True, activation_type=unsigned)


def row(path: Path, feeds: Feeds, threads: int) -> str:
    ours = stepwell_call(path, feeds, threads)
    exact = onnxruntime_call(path, feeds, threads, is_exact=True)
    if not (error := relative_error(ours, exact())) <= TOLERANCE:
        sys.exit(f"the result is off by {error:.1e}")
    mine, *theirs = latencies([ours, exact, onnxruntime_call(path, feeds, threads)])
    cells = [f"{seconds * 1e3:.2f} | {seconds / mine:.2f}x" for seconds in theirs]
    return f"| {threads} | {mine * 1e3:.2f} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--sparsity", type=float, default=0.9)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--keep", type=Path, metavar="FILE.onnx", help="write the int8 model here")
    arguments = parser.parse_args()
    feeds = feeds_for(arguments.model)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPWELL_CACHE_DIR"] = folder
        path = arguments.keep or Path(folder, "pruned.onnx")
        write_pruned_int8(arguments.model, feeds, arguments.sparsity, path)
        print(f"{cpu_name()}. Latencies are in ms.\n")
        print("| Threads | Stepwell | onnxruntime, exact | Speed | Its default | Speed |")
        print("|--:" * 6 + "|")
        for threads in arguments.threads:
            print(row(path, feeds, threads), flush=True)


if __name__ == "__main__":
    main()
