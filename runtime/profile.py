"""Where a model's time goes, kernel by kernel."""

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from . import Executable
from .extents import is_open
from .feeds import Array, blank
from .files import staged
from .summary import Argument, Launch
from .table import Tally

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 3, 50, 0.5
_SOURCES_WIDTH = 100

Bounds = Callable[[Launch], tuple[float, float] | None]


@dataclass(frozen=True)
class KernelTime:
    """`roofline` is the least time that it could take, as a share of `seconds`, if that is known.

    `limit` is what sets that time: "arithmetic" or "memory". `seconds` and `macs` are those of all
    its `runs` in one call: a loop repeats it, and a branch that is not taken leaves it out.
    """

    kernel: str
    sources: tuple[str, ...]
    strategy: str
    seconds: float
    macs: int
    roofline: float | None = None
    limit: str = ""
    runs: int = 1


@dataclass(frozen=True, repr=False)
class Profile:
    """The median time of each kernel, in the order in which they run. It prints as a table."""

    kernels: tuple[KernelTime, ...]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the kernels end to end as a Chrome trace, which Perfetto also opens."""
        starts = accumulate((kernel.seconds for kernel in self.kernels), initial=0.0)
        events = [
            {"name": ", ".join(kernel.sources) or kernel.kernel, "ph": "X", "pid": 1, "tid": 1}
            | {"ts": start * 1e6, "dur": kernel.seconds * 1e6, "args": asdict(kernel)}
            for kernel, start in zip(self.kernels, starts, strict=False)
        ]
        with staged(Path(path)) as (draft,):
            draft.write_text(json.dumps({"traceEvents": events}), encoding="ascii")

    def __repr__(self) -> str:
        seconds, macs = self.seconds, sum(kernel.macs for kernel in self.kernels)
        rated = [(k.roofline * k.seconds, k.seconds) for k in self.kernels if k.roofline]
        share = sum(least for least, _ in rated) / sum(s for _, s in rated) if rated else None
        total = KernelTime("total", (), "", seconds, macs, share)
        rows = [("kernel", "ms", "%", "GMAC/s", "roofline", "limit", "strategy", "source ops")]
        cells = [*rows, *(_cells(kernel, seconds) for kernel in (*self.kernels, total))]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        line = "  ".join(
            f"{{:{side}{width}}}" for side, width in zip("<>>>><<<", widths, strict=True)
        )
        return "\n".join(line.format(*row).rstrip() for row in cells)


def _cells(kernel: KernelTime, total: float) -> tuple[str, ...]:
    shown = list(kernel.sources)
    while len(shown) > 1 and len(", ".join(shown)) > _SOURCES_WIDTH:
        shown.pop()
    hidden = len(kernel.sources) - len(shown)
    return (
        kernel.kernel if kernel.runs == 1 else f"{kernel.kernel} x{kernel.runs}",
        f"{kernel.seconds * 1e3:.3f}",
        f"{100 * kernel.seconds / total:.1f}" if total else "",
        f"{kernel.macs / kernel.seconds / 1e9:.1f}" if kernel.macs and kernel.seconds else "",
        "" if kernel.roofline is None else f"{kernel.roofline:.0%}",
        kernel.limit,
        kernel.strategy,
        ", ".join(shown) + (f" and {hidden} more" if hidden else ""),
    )


def measure(executable: Executable, inputs: Sequence[Array], bounds: Bounds) -> Profile:
    """`bounds` gives the least seconds for a launch's arithmetic, and for its memory traffic."""
    shapes = tuple(array.shape for array in inputs)
    outputs = list(map(blank, executable.at(shapes)[1]))
    tallies = executable.tally(inputs, outputs).tolist()  # The first run pays for page faults.
    runs: list[list[float]] = []
    end = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(executable.time_launches(inputs, outputs))
    launches = executable.summary.at(shapes).launches
    rows = zip(launches, tallies, np.median(runs, 0).tolist(), strict=True)
    return Profile(tuple(_rated(*row, bounds) for row in rows if row[1][Tally.RUNS]))


def _rated(launch: Launch, tally: Sequence[int], seconds: float, bounds: Bounds) -> KernelTime:
    runs, macs = tally[Tally.RUNS], tally[Tally.MACS]
    if is_open(launch.macs, *(argument.bytes for argument in launch.arguments)):
        moved = Argument("arena", 0, (tally[Tally.WORK] - macs) // runs)
        launch = replace(launch, macs=macs // runs, arguments=(moved,))
    facts = launch.kernel, launch.sources, launch.strategy, seconds, int(launch.macs) * runs
    least = bounds(launch)
    # One that far outruns the bandwidth reads only part of a tensor, as a gather does.
    if least is None or not seconds or least[1] * runs > 1.5 * seconds:
        return KernelTime(*facts, runs=runs)
    limit = "arithmetic" if least[0] >= least[1] else "memory"
    return KernelTime(*facts, max(least) * runs / seconds, limit, runs)
