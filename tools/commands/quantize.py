"""`stepwell quantize`."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout, suppress
from pathlib import Path

from ...driver import sources
from ...quantisation.api import quantize
from .. import plugins
from ..job import samples_of
from ..showing import show


def main(arguments: Namespace) -> None:
    plugins.instances(arguments.first_plugins)
    samples = None
    if arguments.inputs:
        samples = samples_of(arguments, sources.import_model(arguments.model).inputs)
    outcome = quantize(
        arguments.model,
        samples,
        arguments.output,
        tolerance=arguments.tolerance,
        bits=arguments.bits,
        outputs=arguments.tensor or None,
        threads=arguments.threads,
    )
    with redirect_stdout(sys.stderr if _is_standard_output(arguments.output) else sys.stdout):
        show(outcome, arguments.json)


def _is_standard_output(path: Path) -> bool:
    """A report that followed the model there would corrupt it."""
    with suppress(OSError):
        return path.samefile("/dev/stdout")
    return False
