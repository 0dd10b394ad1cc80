"""`stepwell tune`."""

import sys
from argparse import Namespace

from ..job import read_job


def main(arguments: Namespace) -> None:
    from ...tuning import search

    job = read_job(arguments)
    assert job.options is not None
    outcome = search.tune(
        job.source,
        arguments.output,
        budget=arguments.budget,
        progress=lambda line: print(line, file=sys.stderr) if sys.stderr.isatty() else None,
        feeds=job.given,
        shapes=job.shapes,
        typical=job.typical,
        params=job.params,
        outputs=job.outputs,
        carry=job.carry,
        target=job.options.target,
        threads=job.options.threads,
        opt_level=job.options.opt_level,
        passes=job.options.passes,
        precision=job.options.precision,
        on=job.options.on,
    )
    print(outcome)
