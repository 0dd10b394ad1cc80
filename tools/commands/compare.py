"""`stepwell compare`."""

from argparse import Namespace

from ...errors import require
from ...reports.comparison import compare
from ...reports.sides import side_of
from ...runtime.progress import progress
from ..inputs import read_shapes
from ..job import fitting_of, say
from ..showing import show


def main(arguments: Namespace) -> None:
    passes = []
    if files := [*arguments.first_plugins, *arguments.plugins]:
        from .. import plugins

        passes = plugins.instances(files)
    with progress("reading the models"):
        first = side_of(arguments.first, "first", arguments.threads, passes)
        second = side_of(arguments.second, "second", arguments.threads, passes)
    shapes = read_shapes(arguments.shape, [spec.name for spec in first.model.inputs])
    found = compare(
        first,
        second,
        arguments.inputs,
        tolerance=arguments.tolerance,
        plot=arguments.plot,
        shapes=shapes,
        say=say,
        **fitting_of(arguments),
    )
    show(found, arguments.json)
    error = f'the error of "{found.worst.name}" is {found.error:.3g}'
    require(found.passed, f"{error}, which is past the tolerance of {found.tolerance:g}")
