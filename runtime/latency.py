"""Latencies of several engines, measured so that they can be compared."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from .hosts import HOST

# onnxruntime's workers spin for about 60 ms after a call, and would slow whoever comes next.
_PAUSE_SECONDS = 0.15
ROUNDS, BLOCK_SECONDS, LEAST_CALLS = 5, 0.3, 3


@dataclass(frozen=True)
class Latency:
    """How long one call takes, on the CPU of this name and with so many threads."""

    seconds: float
    cpu: str
    threads: int


def latencies(
    calls: Sequence[Callable[[], object]],
    rounds: int = ROUNDS,
    block_seconds: float = BLOCK_SECONDS,
) -> list[float]:
    """Seconds for each call. They take turns in blocks, and the best block's median counts."""
    medians: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, found in zip(calls, medians, strict=True):
            time.sleep(_PAUSE_SECONDS if len(calls) > 1 else 0)
            call()
            stamps = [time.perf_counter()]
            while len(stamps) <= LEAST_CALLS or stamps[-1] - stamps[0] < block_seconds:
                call()
                stamps.append(time.perf_counter())
            found.append(statistics.median(end - start for start, end in pairwise(stamps)))
    return [min(found) for found in medians]


def cpu_name() -> str:
    return HOST.cpu_name()
