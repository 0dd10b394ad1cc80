"""What the scripts share that vary one thing, and plot it beside onnxruntime."""

import argparse
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from stepwell.runtime.latency import cpu_name

IMAGES = Path(__file__).parents[1] / "docs" / "images"
OPSETS = ("", 17), ("com.microsoft", 1)
SPEED = "speed, as a multiple of onnxruntime's"


@dataclass(frozen=True)
class Sweep:
    threads: int
    plot: Path
    folder: Path  # For the models, and an empty cache.

    @property
    def title(self) -> str:
        return f"{cpu_name()}, threads: {self.threads}"

    def save(self, graph: onnx.GraphProto) -> Path:
        path, opsets = self.folder / "model.onnx", [helper.make_opsetid(*each) for each in OPSETS]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path

    @contextmanager
    def axes(self, label: str, ticks: Iterable[int], measure: str = SPEED) -> Iterator[Any]:
        """Matplotlib's, to draw on. The plot is written at the end."""
        from matplotlib.figure import Figure

        figure = Figure((7, 4.2), dpi=110, layout="constrained")
        axes = figure.subplots()
        yield axes
        axes.set(title=self.title, xlabel=label, xticks=ticks, ylim=0)
        axes.set_ylabel(measure)
        axes.grid(alpha=0.3)
        axes.legend()
        self.plot.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.plot)


@contextmanager
def from_command_line(description: str, image: str) -> Iterator[Sweep]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--plot", type=Path, default=IMAGES / image, metavar="FILE.png")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["STEPWELL_CACHE_DIR"] = folder
        yield Sweep(arguments.threads, arguments.plot, Path(folder))


def print_heading(name: str, columns: list[str]) -> None:
    print(f"| {name} | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")


def print_row(name: str, speeds: list[float]) -> None:
    print(f"| {name} | {' | '.join(f'{speed:.2f}' for speed in speeds)} |", flush=True)
