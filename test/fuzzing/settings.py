"""How a case is compiled. Small caches and biased estimates take it where large ones go."""

import math
import random
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from unittest import mock

from checking import missing_tools
from stepwell import targets
from stepwell.driver.workers import Workers
from stepwell.passes.graph import use_sparse
from stepwell.passes.graph.use_bit_serial import estimates
from stepwell.passes.staged import STAGES
from stepwell.passes.te.fuse_rows.gains import Gains
from stepwell.schedules.analysis import cost

# How often each target is drawn. One that this machine cannot run gives way to the host.
_TARGETS = {
    "host": 26, "x86-64": 3, "x86-64-v2": 7, "x86-64-v3": 14, "x86-64-v4": 7, "cascadelake": 4,
    "icelake-server": 3, "alderlake": 7, "aarch64": 2, "rasp3": 1, "rasp4b64": 3, "rasp5": 4,
    "neoverse-v1": 5, "cortex-a9": 1, "armv7": 2, "rasp4b": 2, "c": 4,
}  # fmt: skip


@cache
def is_runnable(name):
    target = targets.lookup(name)
    is_emulated = not target.features & {"avx512f", "avxvnni"} and not missing_tools(target)
    return is_emulated or targets.runs_on_host(target)


@dataclass(frozen=True)
class Setting:
    """`vectors` are the bytes and the count of registers that the schedules are told of.

    `eager` fuses by rows, and makes layers sparse or bit-serial, where that is possible and not
    only where it gains. So does `winograd`, with tiles of that many pixels. With an `open_seed`,
    open code is scheduled for other sizes than those that run.
    """

    target: str = "host"
    opt_level: int = 3
    threads: int = 1
    vectors: tuple | None = None
    l2_bytes: int | None = None
    cheap_threads: bool = False
    eager: bool = False
    winograd: int | None = None
    open_seed: int | None = None
    # For networks alone.
    precision: str | None = None
    disabled_passes: tuple = ()
    # For graphs alone: random schedules, and a stage to print and parse.
    schedule_seed: int | None = None
    reread: str | None = None

    @staticmethod
    def of(seed, flatness=0):
        """With a `flatness` of 1, all targets are as likely."""
        draw = random.Random(f"setting {seed}")
        (target,) = draw.choices([*_TARGETS], [n ** (1 - flatness) for n in _TARGETS.values()])
        vectors = draw.choice([None, None, None, (32, 16), (16, 32), (16, 16), (64, 32)])
        return Setting(
            target if is_runnable(target) else "host",
            draw.choices(range(4), [1, 1, 4, 14])[0],
            draw.choice([1, 2, 2, 3, 4]),
            vectors if target == "host" else None,
            draw.choice([None, None, 1 << 10, 1 << 12, 1 << 14, 1 << 16]),
            cheap_threads=draw.random() < 0.6,
            eager=draw.random() < 0.4,
            winograd=draw.choice([None, None, 2, 4]),
            open_seed=seed if draw.random() < 0.3 else None,
        )

    @staticmethod
    def for_graph(seed):
        draw = random.Random(f"graph {seed}")
        schedule_seed = seed if draw.random() < 0.2 else None
        reread = draw.choice(STAGES[:-1]) if draw.random() < 0.05 else None
        return replace(Setting.of(seed), schedule_seed=schedule_seed, reread=reread)

    def simpler(self):
        for name, plain in vars(Setting()).items():
            if getattr(self, name) != plain and name != "opt_level":
                yield replace(self, **{name: plain})

    @property
    def is_native(self):
        return targets.runs_on_host(targets.lookup(self.target))

    def machine(self):
        target = targets.lookup(self.target)
        if self.vectors:
            target = replace(target, vector_bytes=self.vectors[0], vector_registers=self.vectors[1])
        if self.l2_bytes:
            target = replace(target, l1_bytes=1024, l2_bytes=self.l2_bytes)
        if self.cheap_threads:
            target = replace(target, least_threaded_cycles=50)
        return target

    @contextmanager
    def biased(self):
        """Only estimates of time change. No workers start, since their imports outlast a case."""
        patches = [(Workers, "start", lambda _: None)]
        if self.eager:
            patches += [
                (Gains, "of", _any_gain),
                (use_sparse, "_dense_cycles", lambda *_: 1e15),
                (cost, "TRANSPOSITION", 0),
                (estimates, "multiplying", lambda *_: 1e15),
            ]
        if tile := self.winograd:
            patches += [
                (cost.Conv3x3, "_cycles", _favouring(tile)),
                (cost.Conv1d, "direct", lambda _: 1e15),
            ]
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            yield


def _any_gain(gains, run, gain=Gains.of):
    real = gain(gains, run)
    return real if math.isinf(real) else len(run.members) - 1 + real % 1


def _favouring(wanted, cycles=cost.Conv3x3._cycles):
    def biased(estimate, tile, *rest, **more):
        factor = 1e-4 if tile == wanted else 1 if tile == 1 else 1e-2
        return factor * cycles(estimate, tile, *rest, **more)

    return biased
