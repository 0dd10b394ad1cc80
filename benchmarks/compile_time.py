"""Times `sw.compile` in fresh processes: cold, and then with other weights.

    python benchmarks/compile_time.py MODEL.onnx... [--against FOLDER] [--rounds N]

FOLDER holds another checkout, named `stepwell`, whose cold compile is timed in turn with ours. Each
figure is the median of the rounds. A `MODEL.npz` beside a model gives the shapes of its inputs.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

# It prints the seconds spent on importing libraries, and then those spent on all the rest.
CHILD = """
import sys, time
start = time.perf_counter()
import llvmlite.binding, numpy, onnx, xdsl.dialects.llvm
imported = time.perf_counter()
import stepwell
inputs = numpy.load(sys.argv[2]) if sys.argv[2] else {}
stepwell.compile(sys.argv[1], shapes={name: array.shape for name, array in inputs.items()})
print(imported - start, time.perf_counter() - imported)
"""


def with_other_weights(path, folder):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        if array.dtype == np.float32 and array.size > 1:
            tensor.CopyFrom(numpy_helper.from_array(array * np.float32(1.01), tensor.name))
    onnx.save(model, other := Path(folder, path.name))
    return other


def timed(model, inputs, cache, checkout=None):
    environment = os.environ | {"STEPWELL_CACHE_DIR": str(cache)}
    if checkout:
        environment["PYTHONPATH"] = str(checkout.resolve())
    command = [sys.executable, "-P", "-c", CHILD, model, inputs if inputs.exists() else ""]
    return [*map(float, subprocess.check_output(command, env=environment).split())]


def measure(path, rounds, against):
    """The median seconds by kind of compile, and under "imports" those that each also pays."""
    seconds, inputs = defaultdict(list), path.with_suffix(".npz")
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            cache = Path(folder, "cache")
            runs = {"cold": (path, inputs, cache)}
            runs["other weights"] = with_other_weights(path, folder), inputs, cache
            if against:
                runs["against"] = path, inputs, Path(folder, "theirs"), against
            for kind, arguments in runs.items():
                imports, rest = timed(*arguments)
                seconds["imports"].append(imports)
                seconds[kind].append(rest)
    return {kind: statistics.median(times) for kind, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--against", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rows = []
    for path in arguments.models:
        rows.append(row := measure(path, arguments.rounds, arguments.against))
        print(path.stem, ", ".join(f"{kind} {s:.2f} s" for kind, s in row.items()), flush=True)
    for above, below in ("other weights", "cold"), ("against", "cold"):
        for label, share in ("without", 0), ("with", 1):
            ratios = [
                (row[above] + share * row["imports"]) / (row[below] + share * row["imports"])
                for row in rows
                if above in row
            ]
            if ratios:
                mean = statistics.geometric_mean(ratios)
                print(f"{above} / {below}, {label} the libraries' imports: {mean:.2f}")


if __name__ == "__main__":
    main()
