"""`stepwell bench`."""

import time
from argparse import Namespace

from ... import targets
from ...errors import Error, require
from ...reports.peers import PEERS
from ...runtime import shapes
from ...runtime.feeds import spell_inputs
from ...runtime.latency import cpu_name, latencies
from ...runtime.model import thread_count
from ...runtime.progress import progress
from ..job import read_job


def main(arguments: Namespace) -> None:
    target = targets.lookup(arguments.target) if arguments.target != "host" else None
    if target and target.architecture != "c" and not targets.runs_on_host(target):
        raise Error(f"this CPU can only emulate {target.name}. Export the model and time it there.")
    job = read_job(arguments)
    feeds, threads = job.feeds(), thread_count(arguments.threads)
    peers = []
    if arguments.against:
        require(not arguments.signature, "--against takes a whole file, and no --signature")
        peers.append(PEERS[arguments.against](arguments.model, feeds | job.params, threads))
    start = time.perf_counter()
    model = job.model()
    with progress(f"compiling {arguments.model}"):
        model.run(feeds)
    ready = time.perf_counter() - start
    with progress("timing"):
        ours, *theirs = latencies([lambda: model.run(feeds), *peers])
    print(f"{arguments.model} on {cpu_name()}, {threads} thread{'s' * (threads > 1)}")
    if shapes.fixed(job.inputs) is None:
        print(spell_inputs(list(feeds), tuple(array.shape for array in feeds.values())))
    print(f"stepwell     {ours * 1e3:10.3f} ms   first result after {ready:.1f} s")
    for seconds in theirs:
        ratio = f"stepwell is {seconds / ours:.2f}x as fast"
        print(f"{arguments.against:13}{seconds * 1e3:10.3f} ms   {ratio}")
    if arguments.profile or arguments.trace:
        profile = model.profile(feeds)
        if arguments.profile:
            print(f"\n{profile}")
        if arguments.trace:
            profile.write_trace(arguments.trace)
