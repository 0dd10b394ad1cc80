"""A differential fuzzer: `python test/fuzzing/fuzz.py networks --first 0 --count 500`.

Each seed gives one case and one setting. A case is a whole network in ONNX, or a graph of a few
ops. A failure is shrunk, and written as SEED.onnx or SEED.mlir, with its inputs in .npz files, and
its setting and what went wrong in SEED.txt.
"""

import argparse
import gc
import itertools
import os
import sys
from contextlib import closing
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).parents[1]))

import graphs
import reach
import trials
from ledger import Ledger
from networks import generating, running
from settings import Setting

from isolating import Isolated


def _network(seed):
    network = generating.generate(seed)
    return network, running.setting_for(network, seed)


def _graph(seed):
    return graphs.generate(seed), Setting.for_graph(seed)


# How a seed gives a case and a setting, and how those are tried.
KINDS = {"networks": (_network, running.attempt), "graphs": (_graph, trials.attempt)}


def shrink(case, setting, fault, attempt):
    """A case and a setting that still fail, and from which nothing more can be taken."""
    while True:
        jobs = [(smaller, setting) for smaller in case.smaller()]
        jobs += [(case, simpler) for simpler in setting.simpler()]
        with Isolated(lambda number, jobs=jobs: attempt(*jobs[number])) as isolated:
            found = zip(jobs, map(isolated, range(len(jobs))), strict=True)
            failing = next(((*job, outcome.fault) for job, outcome in found if outcome.fault), None)
        if failing is None:
            return case, setting, fault
        case, setting, fault = failing


def record(path, case, setting, fault):
    path.parent.mkdir(parents=True, exist_ok=True)
    case.save(path)
    path.with_suffix(".txt").write_text(f"{setting}\n{fault}")


def _arguments(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("seeds", nargs="*", type=int, help="try just these, even if tried before")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--out", type=Path, default=Path("failures"), help="where failures go")
    parser.add_argument("--no-shrink", action="store_true", help="write failures as they are")
    parser.add_argument("--ledger", type=Path, help="note each trial here, and skip those noted")
    parser.add_argument("--commit", default="", help="what the ledger calls the code under test")
    parser.add_argument("--most", type=int, help="stop after this many trials")
    parser.add_argument("--summary", action="store_true", help="only sum the ledger up")
    given = parser.parse_intermixed_args(arguments)
    if given.summary and not given.ledger:
        parser.error("--summary needs --ledger")
    return given


def _run(given, ledger):
    make, attempt = KINDS[given.kind]

    def trial(seed):
        gc.disable()  # One scan for each trial takes half as long as those that Python would make.
        gc.collect(1)
        case, setting = make(seed)
        with reach.watching() as reached:
            attempt(case, setting)
        return setting.target, sorted(reached)

    seeds, count, failures = range(given.first, given.first + given.count), 0, 0
    seeds = given.seeds or (ledger.untried(seeds) if given.ledger else seeds)
    gc.freeze()
    with Isolated(trial) as isolated:
        for seed in itertools.islice(seeds, given.most):
            outcome, count = isolated(seed), count + 1
            target, reached = outcome.value or ("unknown", [])
            facts = {"commit": given.commit, "seconds": round(outcome.seconds, 2), "target": target}
            ledger.add(seed=seed, outcome=outcome.kind, **facts, reached=reached)
            if outcome.fault:
                print(seed, outcome.kind, outcome.fault.splitlines()[-1], flush=True)
                found, failures = (*make(seed), outcome.fault), failures + 1
                found = found if given.no_shrink else shrink(*found, attempt)
                record(given.out / str(seed), *found)
    print(f"{count} {given.kind}, {failures} failed")
    return int(failures > 0)


def main(arguments=None):
    given = _arguments(arguments)
    with closing(Ledger(given.ledger or Path(os.devnull))) as ledger:
        return print(ledger.summary()) if given.summary else _run(given, ledger)


if __name__ == "__main__":
    sys.exit(main())
