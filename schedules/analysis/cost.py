"""A small model of a core, in cycles. It only has to rank choices, not to predict times."""

from collections.abc import Sequence
from dataclasses import replace

from ...dialects.te.schedule import Loop, Mark
from ...runtime.rounding import ceil_div

# Two multiply-add pipes and two loads a cycle, with a latency of 4: Zen, Skylake, Cortex-A76.
PIPES = 2
LATENCY = 4
# Bytes a cycle that one core streams from L2, from the shared cache, and from memory.
L2_BANDWIDTH = 28
SHARED_BANDWIDTH = 12
MEMORY_BANDWIDTH = 6
# What it costs to hand a kernel to the threads and wait for them.
LAUNCH = 2_000
# Below this, moving the data to another core costs more than that core saves.
WORTH_THREADS = 12_000
# A formula of more instructions than this is bound by its latency, one vector at a time.
LONG_FORMULA = 12
# Enough tasks to share evenly between any usual number of threads.
ENOUGH_TASKS = 48


def overlapped(arithmetic: float, memory: float) -> float:
    """The time for both: the shorter is mostly hidden behind the longer."""
    return max(arithmetic, memory) + 0.4 * min(arithmetic, memory)


def even_step(extent: int, most: int, unit: int = 1) -> int:
    """A multiple of `unit`, up to `most`, that cuts the extent into the most even parts."""
    units, most = ceil_div(extent, unit), max(most // unit, 1)
    exact = next(step for step in range(min(most, max(units, 1)), 0, -1) if units % step == 0)
    if exact * 2 > min(most, units):
        return exact * unit
    return ceil_div(units, ceil_div(units, most)) * unit


def threaded(loops: Sequence[Loop], counts: Sequence[int], cycles: float) -> list[Loop]:
    """Mark outer loops, which take `counts` steps, as parallel until there are enough tasks."""
    marked, tasks, seen = list(loops), 1, set[int]()
    for position, (loop, count) in enumerate(zip(loops, counts, strict=False)):
        if cycles < WORTH_THREADS or tasks >= ENOUGH_TASKS or seen & {*loop.axes}:
            break
        marked[position], tasks = replace(loop, mark=Mark.PARALLEL), tasks * count
        seen |= {*loop.axes}
    return marked
