"""One trial: compile a graph in one setting, run it under guard, and compare the results."""

import difflib
import math
import random
import shutil
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from unittest import mock

import guarding
import opened
from scheduling import schedule_at_random

from stepwell import pipeline, targets
from stepwell.dialects.te.reading import read_program
from stepwell.dialects.te.writing import write_program
from stepwell.driver import build
from stepwell.driver.options import Options
from stepwell.frontends import mlir
from stepwell.passes.graph import use_sparse
from stepwell.passes.staged import STAGES, stage_of
from stepwell.passes.te.choose_layouts import ChooseLayouts
from stepwell.passes.te.fuse_rows.gains import Gains
from stepwell.passes.te.place_halos import PlaceHalos
from stepwell.runtime.extents import Undecided
from stepwell.schedules.analysis import cost

_FOREIGN = {
    "c": ["cc"],
    "aarch64": ["qemu-aarch64", "aarch64-linux-gnu-gcc"],
    "rasp5": ["qemu-aarch64", "aarch64-linux-gnu-gcc"],
    "armv7": ["qemu-arm", "arm-linux-gnueabihf-gcc"],
}


@dataclass(frozen=True)
class Setting:
    """Small caches and cheap threads make small graphs take the paths that large ones do.

    `vectors` are the bytes and the count of registers that the schedules are told of. `eager`
    fuses by rows and makes layers sparse where that is possible, and not only where it gains. With
    an `open_seed`, some axes are open, and the schedules are for other sizes than those that run.
    """

    target: str = "host"
    opt_level: int = 3
    threads: int = 1
    vectors: tuple | None = None
    l2_bytes: int | None = None
    cheap_threads: bool = False
    eager: bool = False
    schedule_seed: int | None = None
    reread: str | None = None
    open_seed: int | None = None

    @staticmethod
    def of(seed, share_open=0.3):
        draw = random.Random(f"setting {seed}")
        target = draw.choice([*_FOREIGN]) if draw.random() < 0.02 else "host"
        is_host = target == "host" or not all(map(shutil.which, _FOREIGN[target]))
        return Setting(
            "host" if is_host else target,
            draw.choice([0, 1, 2, 2, 3, 3, 3, 3, 3, 3]),
            draw.choice([2, 3, 4]),
            draw.choice([None, None, (64, 32), (16, 32), (16, 16)]) if is_host else None,
            draw.choice([None, 1 << 10, 1 << 12, 1 << 14, 1 << 16]),
            draw.random() < 0.6,
            draw.random() < 0.5,
            seed if draw.random() < 0.2 else None,
            draw.choice(STAGES[:-1]) if draw.random() < 0.05 else None,
            seed if draw.random() < share_open else None,
        )

    def simpler(self):
        for name, plain in vars(Setting()).items():
            if getattr(self, name) != plain and name != "opt_level":
                yield replace(self, **{name: plain})

    def machine(self):
        target = targets.lookup(self.target)
        if self.vectors:
            target = replace(target, vector_bytes=self.vectors[0], vector_registers=self.vectors[1])
        if self.l2_bytes:
            target = replace(target, l1_bytes=1024, l2_bytes=self.l2_bytes)
        if self.cheap_threads:
            target = replace(target, least_threaded_cycles=50)
        return target


def _any_gain(gains, run, gain=Gains.of):
    real = gain(gains, run)
    return real if math.isinf(real) else len(run.members) - 1 + real % 1


def built(module, setting):
    options = Options(setting.machine(), setting.threads, setting.opt_level)
    with ExitStack() as stack:
        if setting.eager:
            stack.enter_context(mock.patch.object(Gains, "of", _any_gain))
            stack.enter_context(mock.patch.object(use_sparse, "_dense_cycles", lambda *_: 1e15))
            stack.enter_context(mock.patch.object(cost, "TRANSPOSITION", 0))
        if setting.schedule_seed is not None:
            _schedule(module, options, random.Random(setting.schedule_seed))
            options = replace(options, opt_level=0)
        if setting.reread:
            copy = module.clone()
            build.lower(
                copy,
                max(setting.reread, stage_of(copy), key=STAGES.index),
                options,
            )
            _reread(copy)
        return build.build_afresh(module, options)


def _schedule(module, options, draw):
    build.lower(module, "te", replace(options, opt_level=min(options.opt_level, 1)))
    program = read_program(module)
    for pass_ in [ChooseLayouts(), PlaceHalos()][: draw.randint(0, 2)]:
        pass_.edit(program, options.target)
    schedule_at_random(program, draw)
    write_program(module, program)


def _reread(module):
    text = mlir.printed(module)
    parsed = mlir.parse(text, "the text", pipeline.context())
    parsed.verify()
    assert mlir.printed(parsed) == text, "".join(
        difflib.unified_diff(text.splitlines(True), mlir.printed(parsed).splitlines(True), n=0)
    )


def results(module, inputs, setting):
    return guarded_results(built(module, setting), inputs, setting)


def guarded_results(executable, inputs, setting):
    """The outputs, which must not depend on the threads or on what memory held before."""
    first = guarding.run(executable, inputs, at_end=True, poison=0xFF, threads=setting.threads)
    for at_end, parts in [(False, 1), (True, 5)] if setting.target == "host" else []:
        again = guarding.replay(executable, inputs, at_end=at_end, poison=0x5B, parts=parts)
        same = [a.tobytes() == b.tobytes() for a, b in zip(first, again, strict=True)]
        assert all(same), f"the result differs when the tasks run in {parts} parts"
    return first


def attempt(case, setting):
    """Raises, or kills the process, if the compiler is at fault."""
    module, inputs = case.module()
    if setting.open_seed is not None:
        module = opened.module(module, inputs, len(case.outputs), setting.open_seed)
    # A schedule that cannot serve all sizes has them pinned, which is the driver's work.
    with nullcontext() if setting.schedule_seed is None else suppress(Undecided):
        case.compare(results(module, inputs, setting))
