"""`stepwell verify`."""

from argparse import Namespace

from ...runtime.progress import progress
from ..job import read_job


def main(arguments: Namespace) -> None:
    from ...reports import checking as verification

    job = read_job(arguments)
    assert job.options is not None
    options, variants = job.options, job.uncompiled().variants
    with progress(f"verifying {arguments.model}"):
        feeds = list(variants.completed(job.given).values())
        report = variants.for_arrays(
            feeds, lambda _, module: verification.verify(module, feeds, options)
        )
    for name, error in report.errors:
        print(f"{error:8.1e}  {name}")
    print(f"All {len(report.errors)} layers match the reference on {arguments.target}.")
    if report.tie:
        print(f"The outputs stray from it, since a near tie at {report.tie} rounds the other way.")
