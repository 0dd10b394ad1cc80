"""Time single ops beside onnxruntime, and print a Markdown table with the worst first.

Each op is a model of its own, so both engines also pay for the call, and for any change of layout.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass

import numpy as np
from op_cases import Case, cases

import stepwell as sw
from stepwell.reports.peers import onnxruntime_call
from stepwell.runtime.latency import cpu_name, latencies

# An integer result may be rounded the other way here and there.
_TOLERANCES = {"float32": 1e-4, "float16": 2e-3, "uint8": 1e-3}


@dataclass(frozen=True)
class Row:
    name: str
    ours: float
    theirs: float

    @property
    def speed(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        times = f"{self.ours * 1e3:.3f} | {self.theirs * 1e3:.3f}"
        return f"| {self.name} | {times} | {self.speed:.2f}x |"


def agrees(got: np.ndarray, expected: np.ndarray) -> bool:
    room = _TOLERANCES.get(expected.dtype.name, 0) * np.linalg.norm(expected.astype(float))
    return got.shape == expected.shape and np.linalg.norm(got.astype(float) - expected) <= room


def measure(case: Case, arguments: argparse.Namespace) -> Row:
    source, feeds = case.model(), case.feeds
    model = sw.compile(source, threads=arguments.threads)
    peer = onnxruntime_call(source.SerializeToString(), feeds, arguments.threads)
    if not all(map(agrees, model.run(feeds).values(), peer())):
        sys.exit(f"{case.name}: the result is not onnxruntime's")
    calls = [lambda: model.run(feeds), peer]
    return Row(case.name, *latencies(calls, arguments.rounds, arguments.block))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match it")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--block", type=float, default=0.05, metavar="SECONDS")
    parser.add_argument("--least", type=float, default=0.7, help="fail if an op is under this")
    arguments = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["STEPWELL_CACHE_DIR"] = cache
        for case in cases():
            if re.search(arguments.pattern, case.name):
                rows.append(measure(case, arguments))
                print(rows[-1], file=sys.stderr, flush=True)
    if not rows:
        parser.error("no case matches")
    rows.sort(key=lambda row: row.speed)
    print(f"{cpu_name()}, threads: {arguments.threads}. Latencies are in ms.\n")
    print("| Op | Stepwell | onnxruntime | Against onnxruntime |\n|---|--:|--:|--:|")
    print(*rows, sep="\n")
    mean = statistics.geometric_mean(row.speed for row in rows)
    print(f"\nThe geometric mean of {len(rows)} cases is {mean:.2f}x.")
    return int(rows[0].speed < arguments.least)


if __name__ == "__main__":
    sys.exit(main())
