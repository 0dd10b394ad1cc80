"""`stepwell quantize`."""

from argparse import Namespace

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
    show(outcome, arguments.json)
