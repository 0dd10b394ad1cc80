"""Timing a call, as TVM's `time_evaluator` does."""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass

from ...errors import require


@dataclass(frozen=True)
class BenchmarkResult:
    """Seconds for one run, in each repeat."""

    results: tuple[float, ...]
    mean = property(lambda self: statistics.fmean(self.results))
    median = property(lambda self: statistics.median(self.results))
    std = property(lambda self: statistics.pstdev(self.results))
    min = property(lambda self: min(self.results))
    max = property(lambda self: max(self.results))

    def __str__(self) -> str:
        names = "mean", "median", "max", "min", "std"
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in names)


def timed(
    run: Callable[[], object],
    number: int = 10,
    repeat: int = 1,
    min_repeat_ms: float | None = 0,
    limit_zero_time_iterations: int = 100,
    cooldown_interval_ms: float = 0,
    repeats_to_cooldown: int = 1,
    cache_flush_bytes: int = 0,
    f_preproc: str = "",
) -> BenchmarkResult:
    """After one call to warm up, each repeat makes `number` calls, or more to last `min_repeat_ms`.

    No repeat takes no time on Python's clock, so `limit_zero_time_iterations` has nothing to limit.
    """
    counts = number, repeat, repeats_to_cooldown
    require(min(counts) > 0, "number, repeat and repeats_to_cooldown must be positive")
    cold = "caches are not flushed between runs. Leave out `cache_flush_bytes` and `f_preproc`."
    require(not (cache_flush_bytes or f_preproc), cold)
    run()
    while min_repeat_ms and timeit.timeit(run, number=number) < min_repeat_ms / 1e3:
        number *= 2
    seconds = []
    for done in range(1, repeat + 1):
        seconds.append(timeit.timeit(run, number=number) / number)
        if cooldown_interval_ms > 0 and done % repeats_to_cooldown == 0:
            time.sleep(cooldown_interval_ms / 1e3)
    return BenchmarkResult(tuple(seconds))
