"""`stepwell compare`."""

from argparse import Namespace

from ...errors import require
from ...reports.comparison import compare, subjects_of
from ..inputs import read_shapes
from ..job import fitting_of, say
from ..showing import show


def main(arguments: Namespace) -> None:
    passes = []
    if files := [*arguments.first_plugins, *arguments.plugins]:
        from .. import plugins

        passes = plugins.instances(files)
    options = {"threads": arguments.threads, "passes": passes, "outputs": arguments.tensor}
    options["signature"] = arguments.signature
    given = {name: value for name, value in options.items() if value}
    first, second = subjects_of(arguments.first, arguments.second, given)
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
