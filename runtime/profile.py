"""Where a model's time goes, kernel by kernel and layer by layer."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from . import Executable, credit
from .columns import Column, table, terminal_width, wrapped
from .extents import is_open
from .feeds import Array, blank
from .files import staged
from .summary import Argument, Launch
from .table import Tally

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 3, 50, 0.5
_ROWS, _OPS = 25, 6
# The places that the figures and a strategy take, without the limit. Names come before that.
_FIGURES_WIDTH, _LEAST_NAME, _MOST_NAME = 56, 20, 60
_COLUMNS = (
    Column("ms", is_number=True),
    Column("%", is_number=True),
    Column("GMAC/s", is_number=True, is_optional=True),
    Column("roofline", is_number=True, is_optional=True),
    Column("limit", is_optional=True),
    Column("strategy", least=32),
)

Bounds = Callable[[Launch], tuple[float, float] | None]


@dataclass(frozen=True)
class KernelTime:
    """`roofline` is the least time that it could take, as a share of `seconds`, if that is known.

    `limit` is what sets that time: "arithmetic" or "memory". The peaks are the multiply-adds and
    the bytes a second that it is judged by. `seconds`, `macs` and `bytes` are those of all its
    `runs` in one call: a loop repeats it, and a branch that is not taken leaves it out.
    """

    kernel: str
    sources: tuple[str, ...]
    strategy: str
    seconds: float
    macs: int
    roofline: float | None = None
    limit: str = ""
    runs: int = 1
    bytes: int = 0
    peak_macs: float | None = None
    peak_bytes: float | None = None


@dataclass(frozen=True)
class LayerTime:
    """The kernels that do one layer's work, the slowest first."""

    name: str
    op: str
    kernels: tuple[KernelTime, ...]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def macs(self) -> int:
        return sum(kernel.macs for kernel in self.kernels)

    @property
    def roofline(self) -> float | None:
        rated = [(k.roofline * k.seconds, k.seconds) for k in self.kernels if k.roofline]
        seconds = sum(own for _, own in rated)
        return sum(least for least, _ in rated) / seconds if seconds else None

    @property
    def limit(self) -> str:
        return self.kernels[0].limit

    @property
    def strategies(self) -> list[str]:
        """The most telling first."""
        return credit.strategies(kernel.strategy for kernel in self.kernels)


@dataclass(frozen=True, repr=False)
class Profile:
    """The median time of each kernel, in the order in which they run. It prints as a table."""

    kernels: tuple[KernelTime, ...]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def layers(self) -> tuple[LayerTime, ...]:
        """The kernels by the layer that each works for, the slowest layer first."""
        groups: dict[credit.Credit, list[KernelTime]] = {}
        for k in sorted(self.kernels, key=lambda kernel: -kernel.seconds):
            owner = credit.credited(k.kernel, k.sources, k.strategy, bool(k.macs))
            groups.setdefault(owner, []).append(k)
        layers = (LayerTime(owner.name, owner.op, (*own,)) for owner, own in groups.items())
        return tuple(sorted(layers, key=lambda layer: -layer.seconds))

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

    def table(self, rows: int | None = _ROWS) -> str:
        """So many of the slowest layers, or with None all, and a sentence for the rest."""
        layers = self.layers
        shown, rest = layers[:rows], layers[len(layers[:rows]) :]
        cells = [self._cells(layer) for layer in shown]
        if rest:
            kernels = tuple(kernel for layer in rest for kernel in layer.kernels)
            cells.append(self._cells(LayerTime(f"{len(rest)} more", "", kernels)))
        cells.append(self._cells(LayerTime("total", "", self.kernels)))
        notes = [self._by_op(rest)] if rest else []
        named = {name for layer in shown for name in layer.strategies[:1]}
        if others := credit.other_strategies((k.strategy for k in self.kernels), named):
            notes.append(f"Other strategies: {', '.join(others)}.")
        room = min(max(terminal_width() - _FIGURES_WIDTH, _LEAST_NAME), _MOST_NAME)
        return "\n".join(
            [table([Column("layer", least=room), *_COLUMNS], cells), *map(wrapped, notes)]
        )

    def __repr__(self) -> str:
        return self.table()

    def _cells(self, layer: LayerTime) -> tuple[str, ...]:
        """A sum of several layers has no op, and so no limit and no strategy."""
        runs = max(kernel.runs for kernel in layer.kernels) if layer.op else 1
        decimals = 3 if self.seconds > 1e-3 else 4 if self.seconds > 1e-5 else 5
        return (
            layer.name if runs == 1 else f"{layer.name} x{runs}",
            f"{layer.seconds * 1e3:.{decimals}f}",
            f"{100 * layer.seconds / self.seconds:.1f}" if self.seconds else "",
            f"{layer.macs / layer.seconds / 1e9:.1f}" if layer.macs and layer.seconds else "",
            "" if layer.roofline is None else f"{layer.roofline:.0%}",
            layer.limit if layer.op else "",
            "".join(layer.strategies[:1]) if layer.op else "",
        )

    def _by_op(self, layers: Sequence[LayerTime]) -> str:
        """Many quick layers of one kind may outweigh the slowest one."""
        counts, seconds = Counter(layer.op for layer in layers), dict[str, float]()
        for layer in layers:
            seconds[layer.op] = seconds.get(layer.op, 0) + layer.seconds
        ops = sorted(seconds, key=lambda op: -seconds[op])
        parts = [f"{counts[op]} {op} ({seconds[op] / (self.seconds or 1):.1%})" for op in ops]
        listed = ", ".join(parts[:_OPS]) + (", and others" if parts[_OPS:] else "")
        return f"The rest: {listed}."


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
    timed, least = KernelTime(*facts, runs=runs, bytes=bytes_moved(launch) * runs), bounds(launch)
    # One that far outruns the bandwidth reads only part of a tensor, as a gather does.
    if least is None or not seconds or least[1] * runs > 1.5 * seconds:
        return timed
    arithmetic, memory = (each * runs for each in least)
    return replace(
        timed,
        roofline=max(arithmetic, memory) / seconds,
        limit="arithmetic" if arithmetic >= memory else "memory",
        peak_macs=timed.macs / arithmetic if arithmetic else None,
        peak_bytes=timed.bytes / memory if memory else None,
    )


def bytes_moved(launch: Launch) -> int:
    """Those of each tensor that it reads or writes, once."""
    return sum(int(buffer.bytes) for buffer in {*launch.arguments} if buffer.space != "scratch")
