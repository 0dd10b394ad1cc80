"""A differential fuzzer: `python test/fuzzing/fuzz.py --first 0 --count 5000 --out failures`.

Each seed gives one graph and one setting. Trials run in a child process, so that a crash or a hang
is a failure like any other. A failure is shrunk, and written as SEED.mlir with its inputs in
SEED.npz and what went wrong in SEED.txt.
"""

import argparse
import faulthandler
import multiprocessing
import signal
import sys
import traceback
from pathlib import Path

import graphs
import numpy as np
import trials

from stepwell.driver import printing
from stepwell.frontends import mlir

_CPU_SECONDS = 30


def outcomes(jobs, work):
    """For each job, None or what went wrong in `work(job)`. A child that dies is replaced."""
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(jobs):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(jobs[done:], work, sender), daemon=True)
        child.start()
        sender.close()
        try:
            while done < len(jobs):
                yield receiver.recv()
                done += 1
        except EOFError:
            child.join()
            yield f"the process died: {signal.strsignal(abs(child.exitcode))}"
            done += 1
        finally:
            child.kill()
            child.join()


def _serve(jobs, work, sender):
    faulthandler.disable()  # Under pytest, it would print a stack for each crash.
    for job in jobs:
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        try:
            work(job)
            sender.send(None)
        except Exception:
            sender.send(traceback.format_exc(-6))


def shrink(case, setting, fault, attempt=trials.attempt):
    """A case and a setting that still fail, and from which nothing more can be taken."""
    while True:
        jobs = [(smaller, setting) for smaller in case.smaller()]
        jobs += [(case, simpler) for simpler in setting.simpler()]
        found = zip(jobs, outcomes(jobs, lambda job: attempt(*job)), strict=True)
        failing = next(((*job, outcome) for job, outcome in found if outcome), None)
        if failing is None:
            return case, setting, fault
        case, setting, fault = failing


def record(path, case, setting, fault):
    module, inputs = case.module()
    path.parent.mkdir(parents=True, exist_ok=True)
    printing.write(path.with_suffix(".mlir"), mlir.printed(module), [module])
    np.savez(path.with_suffix(".npz"), **{f"x{n}": array for n, array in enumerate(inputs)})
    path.with_suffix(".txt").write_text(f"{setting}\n{fault}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="try just these seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many graphs to try")
    parser.add_argument("--steps", type=int, default=5, help="the most steps in one graph")
    parser.add_argument("--open", type=float, default=0.3, help="the share with open shapes")
    parser.add_argument("--out", type=Path, default=Path("failures"), help="where failures go")
    parser.add_argument("--no-shrink", action="store_true", help="write failures as they are")
    parser.add_argument("--verbose", action="store_true", help="list the seeds that pass, too")
    given = parser.parse_args(arguments)
    seeds, failures = given.seeds or range(given.first, given.first + given.count), 0

    def trial(seed):
        return graphs.generate(seed, given.steps), trials.Setting.of(seed, given.open)

    faults = outcomes(seeds, lambda seed: trials.attempt(*trial(seed)))
    for seed, fault in zip(seeds, faults, strict=True):
        if fault or given.verbose:
            print(seed, "failed" if fault else "passed", flush=True)
        if fault:
            failures += 1
            found = *trial(seed), fault
            record(given.out / str(seed), *(found if given.no_shrink else shrink(*found)))
    print(f"{len(seeds)} graphs, {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
