"""What a trial made the compiler do. A fuzzer says nothing of a path that it never takes."""

from contextlib import contextmanager
from unittest import mock

from stepwell.dialects import graph
from stepwell.passes.te.outline_kernels import OutlineKernels

_FLAGS = "at", "prefetch", "is_in_place", "skips_padding", "lone", "appends"


@contextmanager
def watching():
    """Gives a set, which gains the names of patterns, strategies, intrinsics and layouts."""
    reached, match, write = set(), graph.Pattern.match_and_rewrite, OutlineKernels.write

    def matching(pattern, op, rewriter):
        match(pattern, op, rewriter)
        if rewriter.has_done_action:
            reached.add(type(pattern).__name__)

    def writing(pass_, module, program):
        for each in program.nested():
            for stage in each.stages():
                reached.update(_choices(stage))
        write(pass_, module, program)

    with (
        mock.patch.object(graph.Pattern, "match_and_rewrite", matching),
        mock.patch.object(OutlineKernels, "write", writing),
    ):
        yield reached


def _choices(stage):
    if schedule := stage.schedule:
        kind = "contraction" if schedule.strategy.startswith(f"{schedule.intrinsic} ") else None
        yield f"strategy:{kind or schedule.strategy.partition(' ')[0]}"
        yield from [f"intrinsic:{schedule.intrinsic}"] * bool(schedule.intrinsic)
        yield from (flag for flag in _FLAGS if getattr(schedule, flag) not in (None, False))
    for layout in filter(None, (result.layout for result in stage.results)):
        yield from (kind for kind in ("halo", "skewed") if getattr(layout, kind))
