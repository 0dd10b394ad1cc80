"""`stepwell info`."""

from argparse import Namespace

from ...reports.description import info
from ...reports.subject import is_library
from ...runtime.progress import progress
from ..inputs import read_shapes
from ..showing import show


def main(arguments: Namespace) -> None:
    model, signature = arguments.model, arguments.signature
    with progress(f"reading {model}"):
        if is_library(model):
            specs = info(model, signature=signature).inputs if arguments.shape else ()
            names = [spec.name for spec in specs]
        else:
            from ...driver import sources
            from .. import plugins

            plugins.instances([*arguments.first_plugins, *arguments.plugins])
            model, signature = sources.read(model, signature), None
            names = [each.name for each in model.inputs]
        description = info(model, shapes=read_shapes(arguments.shape, names), signature=signature)
    show(description, arguments.json)
