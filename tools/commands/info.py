"""`stepwell info`."""

from argparse import Namespace

from ...reports.description import info
from ...reports.subject import is_library
from ...runtime.progress import progress
from ..inputs import read_shapes
from ..showing import show


def main(arguments: Namespace) -> None:
    model, signature, names = arguments.model, arguments.signature, []
    if files := [*arguments.first_plugins, *arguments.plugins]:
        from .. import plugins

        plugins.instances(files)
    with progress(f"reading {model}"):
        if arguments.shape and is_library(model):
            names = [spec.name for spec in info(model).inputs]
        elif arguments.shape:
            from ...driver import sources

            model, signature = sources.read(model, signature), None
            names = [each.name for each in model.inputs]
        description = info(model, shapes=read_shapes(arguments.shape, names), signature=signature)
    show(description, arguments.json)
