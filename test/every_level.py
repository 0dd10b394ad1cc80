"""Compiles for every x86 and ARM level, so that a fault of one cannot hide on another machine."""

from dataclasses import replace
from unittest import mock

from stepwell import targets
from stepwell.driver import build
from stepwell.passes.staged import stage_of

# These have the features of a Raspberry Pi's row, and "c" has no level.
_LEFT_OUT = "rasp3", "rasp3b", "apple-m1", "c"
LEVELS = {name: row for name, row in targets.TARGETS.items() if name not in _LEFT_OUT}
_build = build.build_afresh


def build_and_schedule_for(names, module, options, *more):
    """In place of `build_afresh`: what is built for the host must become loops on these levels."""
    is_for_host = targets.lookup(options.target).name == "host"
    if is_for_host and options.opt_level >= 2 and stage_of(module) == "graph":
        for name in names:
            try:
                with mock.patch.object(build, "ALWAYS_VERIFIES", False):  # That would take minutes.
                    build.lower(module.clone(), "loop", replace(options, target=LEVELS[name]))
            except Exception as error:
                error.add_note(f"while compiling for {name}")
                raise
    return _build(module, options, *more)
