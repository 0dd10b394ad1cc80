"""Print a Markdown table of latencies, for ONNX or TFLite files, in Stepwell and in other engines.

MODEL.npz holds the inputs of MODEL.onnx; without it they are random. Where MODEL_float.onnx exists,
the other engines run that. The engines take turns in blocks of calls, and a latency is the best
block's median. An engine whose result is not onnxruntime's gets no time. onnxruntime runs in its
exact mode, since on x86 without VNNI its default saturates int8 sums. For TFLite files, LiteRT
takes its place.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

import numpy as np
from engines import ENGINES, Call, Feeds

from stepwell.driver import kernels
from stepwell.driver.sources import import_model
from stepwell.runtime.latency import cpu_name, latencies
from stepwell.runtime.random_inputs import completed
from stepwell.runtime.typical import typical_shapes
from stepwell.tools import inputs


@dataclass(frozen=True)
class Row:
    model: str
    threads: int
    seconds: dict[str, float]
    compile_seconds: float | None
    peer: str

    def speed(self, engine: str) -> float | None:
        """As a multiple of the peer's."""
        seconds = self.seconds.get(engine)
        return self.seconds[self.peer] / seconds if seconds else None


def feeds_for(path: Path) -> Feeds:
    specs, stored = import_model(path).inputs, path.with_suffix(".npz")
    files = [str(stored)] if stored.exists() else []
    given = inputs.read_arrays(files, [spec.name for spec in specs])
    shapes = {name: array.shape for name, array in given.items()}
    return completed(specs, given, typical_shapes(specs, shapes))


def relative_error(call: Call, expected: list[np.ndarray]) -> float:
    pairs = zip(call(), expected, strict=True)
    differences = [(a.reshape(b.shape).astype(float) - b, b) for a, b in pairs]
    return max(np.linalg.norm(d) / (np.linalg.norm(b) or 1) for d, b in differences)


def measure(path: Path, threads: int, is_cold: bool, arguments: argparse.Namespace) -> Row:
    feeds, plain = feeds_for(path), path.with_stem(f"{path.stem}_float")
    theirs = plain if plain.exists() else path
    expected = ENGINES[arguments.engines[1]](theirs, feeds, 1)()
    calls, compile_seconds = {}, None
    for engine in arguments.engines:
        start = time.perf_counter()
        try:
            call = ENGINES[engine](path if engine == "Stepwell" else theirs, feeds, threads)
            error = relative_error(call, expected)
        except Exception as failure:  # The table goes on without it.
            print(f"{path.stem}: {engine} failed: {failure}", file=sys.stderr)
            continue
        if engine == "Stepwell" and is_cold:
            compile_seconds = time.perf_counter() - start
        if error <= arguments.tolerance:
            calls[engine] = call
        else:
            print(f"{path.stem}: {engine} is off by {error:.1e}", file=sys.stderr)
    seconds = latencies(list(calls.values()), arguments.rounds, arguments.block)
    timed = dict(zip(calls, seconds, strict=True))
    return Row(path.stem, threads, timed, compile_seconds, arguments.engines[1])


def markdown(row: Row, engines: list[str]) -> str:
    cells = [f"{row.seconds[e] * 1e3:.2f}" if e in row.seconds else "-" for e in engines]
    speed, compiled = row.speed("Stepwell"), row.compile_seconds
    cells += [f"{speed:.2f}x" if speed else "-", f"{compiled:.1f}" if compiled else ""]
    return f"| {row.model} | {row.threads} | {' | '.join(cells)} |"


def plot(rows: list[Row], engines: list[str], path: Path) -> None:
    from matplotlib.figure import Figure

    counts = sorted({row.threads for row in rows})
    size = (4.5 * len(counts) + 1, 1.5 + 0.6 * len(rows) / len(counts))
    figure, height = Figure(size, layout="constrained"), 0.8 / len(engines)
    panels = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    for panel, threads in zip(panels, counts, strict=True):
        shown = [row for row in rows if row.threads == threads]
        places = np.arange(len(shown))
        for i, engine in enumerate(engines):
            speeds = [row.speed(engine) or 0 for row in shown]
            panel.barh(places - 0.4 + (i + 0.5) * height, speeds, height, label=engine)
        panel.axvline(1, color="black", linewidth=0.6)
        panel.set_yticks(places, [row.model for row in shown])
        panel.set(title=f"threads: {threads}", xlabel=f"speed, as a multiple of {engines[1]}'s")
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(cpu_name())
    figure.savefig(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--openvino", dest="more", action="append_const", const="OpenVINO")
    parser.add_argument("--ncnn", dest="more", action="append_const", const="ncnn")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--block", type=float, default=0.3, metavar="SECONDS")
    parser.add_argument(
        "--tolerance", type=float, default=1e-3, help="relative error; int8 networks need 0.2"
    )
    arguments = parser.parse_args()
    peer = "LiteRT" if arguments.models[0].suffix == ".tflite" else "onnxruntime"
    engines = arguments.engines = ["Stepwell", peer, *(arguments.more or ())]

    packages = {
        engine: engine.lower().replace("litert", "ai-edge-litert") for engine in engines[1:]
    }
    versions = ", ".join(f"{engine} {version(package)}" for engine, package in packages.items())
    print(f"{cpu_name()}, {date.today()}. {versions}. Latencies are in ms.\n")
    print(f"| Model | Threads | {' | '.join(engines)} | Against {peer} | Compile (s) |")
    print("|---" + "|--:" * (len(engines) + 3) + "|")
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["STEPWELL_CACHE_DIR"] = cache
        for path in arguments.models:
            for i, threads in enumerate(arguments.threads):
                if i == 0:
                    kernels._loaded.clear()  # So that the compile owes nothing to the last model.
                rows.append(measure(path, threads, i == 0, arguments))
                print(markdown(rows[-1], engines), flush=True)
    if arguments.plot:
        plot(rows, engines, arguments.plot)
    speeds = [row.speed("Stepwell") for row in rows]
    if not all(speeds):
        return 1
    print(f"\nGeometric mean: {statistics.geometric_mean(speeds):.2f}x of {peer}'s speed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
