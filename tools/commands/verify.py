"""`stepwell verify`."""

from argparse import Namespace

from ...reports.verification import require_formulas, verified
from ..job import read_job
from ..showing import show


def main(arguments: Namespace) -> None:
    require_formulas(arguments.model)
    job = read_job(arguments)
    assert job.options is not None
    show(verified(str(arguments.model), job.uncompiled(), job.given, job.options), arguments.json)
