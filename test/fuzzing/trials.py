"""One trial: compile a graph in one setting, run it under guard, and compare the results."""

import difflib
import random
from contextlib import nullcontext, suppress
from dataclasses import replace

import guarding
import opened
from scheduling import schedule_at_random

from stepwell import pipeline
from stepwell.dialects.te.reading import read_program
from stepwell.dialects.te.writing import write_program
from stepwell.driver import build
from stepwell.driver.options import Options
from stepwell.frontends import mlir
from stepwell.passes.staged import STAGES, stage_of
from stepwell.passes.te.choose_layouts import ChooseLayouts
from stepwell.passes.te.place_halos import PlaceHalos
from stepwell.runtime.extents import Undecided


def built(module, setting):
    options = Options(setting.machine(), setting.threads, setting.opt_level)
    with setting.biased():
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
    if setting.is_native:
        guarding.require_replays(executable, inputs, first)
    return first


def attempt(case, setting):
    """Raises, or kills the process, if the compiler is at fault."""
    module, inputs = case.module()
    if setting.open_seed is not None:
        module = opened.module(module, inputs, len(case.outputs), setting.open_seed)
    # A schedule that cannot serve all sizes has them pinned, which is the driver's work.
    with nullcontext() if setting.schedule_seed is None else suppress(Undecided):
        case.compare(results(module, inputs, setting))
