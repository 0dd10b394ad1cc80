"""`stepwell bench`."""

from argparse import Namespace
from dataclasses import replace

from ...reports import benchmark
from ..job import read_job
from ..showing import show


def main(arguments: Namespace) -> None:
    path, on, against, plot = arguments.model, arguments.on, arguments.against, arguments.plot
    benchmark.check_request(arguments.target, on, against, arguments.signature, plot)
    job = read_job(arguments)
    feeds = job.feeds()
    peer = benchmark.peer_for(against, path, feeds | job.params, arguments.threads)
    with_profile = bool(arguments.profile or arguments.trace or plot)
    result = benchmark.timed(str(path), job.model(), feeds, on, peer, with_profile)
    if arguments.trace and result.profile:
        result.profile.write_trace(arguments.trace)
    if plot:
        result.plot(plot)
    show(result if arguments.profile else replace(result, profile=None), arguments.json)
