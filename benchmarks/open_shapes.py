"""Code for every size against code for just one: the time of a call, and of the compile.

    python benchmarks/open_shapes.py MODEL.onnx... --sizes 1x8 1x128 32x128 [--axes 0 1]

A size lists the extents of the open axes, which are the same in each input. `--axes` opens those
axes of a model whose file fixes them. The open code is scheduled for the default typical sizes.
Ratios are open over fixed, so below 1 is faster.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import stepwell as sw
from stepwell.runtime.latency import latencies

CHILD = """
import json, sys, time, stepwell, llvmlite.binding, onnx, xdsl.dialects.llvm
start = time.perf_counter()
stepwell.compile(sys.argv[1], shapes=json.loads(sys.argv[2]), specialize=False)
print(time.perf_counter() - start)
"""


def with_open_axes(path, axes, folder):
    model = onnx.load(path)
    del model.graph.value_info[:]
    for given in model.graph.input:
        for axis in axes:
            given.type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    onnx.save(model, opened := Path(folder, path.name))
    return opened


def feeds_at(model, size):
    feeds, generator = {}, np.random.default_rng(0)
    for spec in model.inputs:
        extents = iter(size)
        shape = [extent if isinstance(extent, int) else next(extents) for extent in spec.shape]
        values = generator.random(shape) if spec.dtype.kind == "f" else np.ones(shape)
        feeds[spec.name] = values.astype(spec.dtype)
    return feeds


def cold_compile_seconds(path, shapes):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-P", "-c", CHILD, path, json.dumps(shapes)]
        environment = os.environ | {"STEPWELL_CACHE_DIR": cache}
        return float(subprocess.check_output(command, env=environment))


def call_ratios(path, sizes, threads):
    model = sw.compile(path, threads=threads, specialize=False)
    for size in sizes:
        feeds = feeds_at(model, size)
        shapes = {name: array.shape for name, array in feeds.items()}
        fixed = sw.compile(path, shapes=shapes, threads=threads)
        calls = [partial(each.run, feeds) for each in (model, fixed)]
        open_time, fixed_time = latencies(calls, rounds=3, block_seconds=0.2)
        label = f"{path.stem:20} {threads} thr {'x'.join(map(str, size)):>12}"
        times = f"open {open_time * 1e3:8.2f} ms  fixed {fixed_time * 1e3:8.2f} ms"
        print(f"{label}  {times}  {open_time / fixed_time:.2f}", flush=True)
        yield open_time / fixed_time


def print_compile_times(path, size):
    shapes = {name: array.shape for name, array in feeds_at(sw.compile(path), size).items()}
    rounds = [[cold_compile_seconds(path, each) for each in (None, shapes)] for _ in range(3)]
    open_time, fixed_time = map(statistics.median, zip(*rounds, strict=True))
    ratio = open_time / fixed_time
    print(f"{path.stem:20} compile  open {open_time:.2f} s  fixed {fixed_time:.2f} s  {ratio:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--sizes", nargs="+", required=True, metavar="AxB")
    parser.add_argument("--axes", nargs="+", type=int, default=[])
    parser.add_argument("--threads", nargs="*", type=int, default=[1, 2])
    parser.add_argument("--compile", action="store_true", help="time cold compiles too")
    given = parser.parse_args()
    sizes, ratios = [tuple(map(int, size.split("x"))) for size in given.sizes], []
    with tempfile.TemporaryDirectory() as folder:
        for path in given.models:
            opened = with_open_axes(path, given.axes, folder) if given.axes else path
            for threads in given.threads:
                ratios += call_ratios(opened, sizes, threads)
            if given.compile:
                print_compile_times(opened, sizes[len(sizes) // 2])
    if ratios:
        print(f"worst {max(ratios):.2f}, geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
