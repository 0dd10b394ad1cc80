"""The least time that a kernel could take, by its machine's arithmetic and bandwidth.

Both peaks are measured by code that we generate, once in a process for each machine and number
of threads. `on` names a device, or is None for this machine.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from .. import targets
from ..dialects import te
from ..dialects.index import Index, Var
from ..dialects.te.expression import Accumulator, Expr, reduced
from ..dialects.te.schedule import Loop, Mark, Schedule
from ..dialects.te.stage import Program, Tensor
from ..dialects.te.writing import write_program
from ..runtime import Executable
from ..runtime.feeds import Array
from ..runtime.profile import Profile, bytes_moved, measure
from ..runtime.summary import Launch
from ..runtime.system import allocate
from ..targets.intrinsics import INTRINSICS, popcount
from . import build
from .devices.device import find
from .options import Options

_SECONDS, _LEAST_RUNS = 0.05, 5
_STEPS = 1 << 16
# Working sets from the first-level cache to memory. A kernel gets the largest that it fills.
_WORKING_SETS = (16 << 10, 128 << 10, 1 << 20, 8 << 20, 64 << 20)
_BYTES_A_RUN = 16 << 20
_STREAMED_VECTORS = 8


def profile(executable: Executable, inputs: Sequence[Array], on: str | None = None) -> Profile:
    return measure(executable, inputs, partial(bounds, threads=executable.threads, on=on))


def bounds(launch: Launch, threads: int, on: str | None = None) -> tuple[float, float] | None:
    """Seconds for its multiply-adds, and to touch each of its tensors once; None if not known."""
    used = [INTRINSICS[name] for name in launch.intrinsics if name in INTRINSICS]
    if any(intrinsic in family for intrinsic in used for family in popcount.METHODS.values()):
        return None
    # An intrinsic's instructions are taken to issue as fast as float multiply-adds do.
    gain = max((1 / intrinsic.cost_of_a_product / _lanes(on) for intrinsic in used), default=1)
    moved = bytes_moved(launch)
    working_set = max(size for size in _WORKING_SETS if size <= max(moved, _WORKING_SETS[0]))
    arithmetic = int(launch.macs) / gain / peak_macs(threads, on)
    return arithmetic, moved / peak_bytes(working_set, threads, on)


@cache
def peak_macs(threads: int, on: str | None) -> float:
    """float32 multiply-adds a second, on chains that stay in registers."""
    cpu = _cpu(on)
    shape = threads, _lanes(on) * min(cpu.vector_registers - 4, 16)
    data = Tensor(shape, "float32")

    def chain(task: Index, lane: Index) -> Expr:
        total, half = Accumulator("float32"), te.const(0.5, "float32")
        step = te.apply("fma", total, half, half) if cpu.has_multiply_add else total * half + half
        return reduced([Var("step", _STEPS)], [total], [data[task, lane]], [step], ())[0]

    return math.prod(shape) * _STEPS / _best_seconds(data, shape, chain, on)


@cache
def peak_bytes(working_set: int, threads: int, on: str | None) -> float:
    """Bytes a second, for reading so many over and over."""
    width = _lanes(on) * _STREAMED_VECTORS
    data = Tensor((threads, max(working_set // (4 * threads * width), 2), width), "float32")
    passes = max(_BYTES_A_RUN // int(data.bytes), 1)

    def total(task: Index, lane: Index) -> Expr:
        return te.sum([passes, data.shape[1]], lambda _, row: data[task, row, lane])

    return int(data.bytes) * passes / _best_seconds(data, (threads, width), total, on)


def _cpu(on: str | None) -> targets.Target:
    return find(on).target if on else targets.host()


def _lanes(on: str | None) -> int:
    return _cpu(on).lanes(4)


def _best_seconds(
    data: Tensor, shape: Sequence[int], body: Callable[..., Expr], on: str | None
) -> float:
    """Time a reduction with a row of the result for each thread, all of it in registers."""
    result = te.compute(shape, body, name="peak")
    assert result.stage is not None
    sums = [Loop((axis,)) for axis in range(2, len(result.stage.all_axes))]
    tile = Loop((1,), _lanes(on), Mark.UNROLL), Loop((1,), 1, Mark.VECTOR)
    result.stage.schedule = Schedule((Loop((0,), 1, Mark.PARALLEL), *sums, *tile))
    write_program(module := ModuleOp([]), Program([("data", data)], [("result", result)]))
    executable = build.build_afresh(module, Options(threads=shape[0], opt_level=0, on=on))
    inputs = [allocate(int(data.bytes)).view(np.float32)]
    inputs[0].fill(1)
    outputs, times = [np.empty(shape, np.float32)], list[float]()
    end = time.perf_counter() + _SECONDS
    while len(times) < _LEAST_RUNS or time.perf_counter() < end:
        times.append(sum(executable.time_launches(inputs, outputs)))
    return min(times)
