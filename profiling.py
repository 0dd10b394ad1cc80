"""Where a model's time goes, kernel by kernel."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .feeds import Array
from .runtime import Executable

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 3, 50, 0.5
_SOURCES_WIDTH = 100


@dataclass(frozen=True)
class KernelTime:
    kernel: str
    sources: tuple[str, ...]
    strategy: str
    seconds: float
    macs: int


@dataclass(frozen=True, repr=False)
class Profile:
    """The median time of each kernel, in the order in which they run. It prints as a table."""

    kernels: tuple[KernelTime, ...]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    def __repr__(self) -> str:
        seconds = self.seconds
        total = KernelTime("total", (), "", seconds, sum(kernel.macs for kernel in self.kernels))
        rows = [("kernel", "ms", "%", "GMAC/s", "strategy", "source ops")]
        rows += [_cells(kernel, seconds) for kernel in (*self.kernels, total)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "  ".join(
            f"{{:{side}{width}}}" for side, width in zip("<>>><<", widths, strict=True)
        )
        return "\n".join(line.format(*row).rstrip() for row in rows)


def _cells(kernel: KernelTime, total: float) -> tuple[str, str, str, str, str, str]:
    shown = list(kernel.sources)
    while len(shown) > 1 and len(", ".join(shown)) > _SOURCES_WIDTH:
        shown.pop()
    hidden = len(kernel.sources) - len(shown)
    return (
        kernel.kernel,
        f"{kernel.seconds * 1e3:.3f}",
        f"{100 * kernel.seconds / total:.1f}" if total else "",
        f"{kernel.macs / kernel.seconds / 1e9:.1f}" if kernel.macs and kernel.seconds else "",
        kernel.strategy,
        ", ".join(shown) + (f" and {hidden} more" if hidden else ""),
    )


def measure(executable: Executable, inputs: Sequence[Array]) -> Profile:
    summary = executable.summary
    outputs = [np.empty(port.shape, port.dtype) for port in summary.outputs]
    executable.time_launches(inputs, outputs)  # The first run pays for page faults.
    runs: list[list[float]] = []
    end = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(executable.time_launches(inputs, outputs))
    return Profile(
        tuple(
            KernelTime(launch.kernel, launch.sources, launch.strategy, seconds, launch.macs)
            for launch, seconds in zip(summary.launches, np.median(runs, 0).tolist(), strict=True)
        )
    )
