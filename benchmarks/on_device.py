"""Print a Markdown table of latencies on a device, which needs only sshd.

By default the models are the eight float networks of networks.py, so nothing is downloaded. Each
is timed on one thread and on all the device's cores, once its result there matches this machine's.
"""

import argparse
import sys
from datetime import date
from pathlib import Path

import numpy as np
from networks import NETWORKS

import stepwell as sw
from stepwell.driver.devices.channel import Lost
from stepwell.driver.devices.device import find
from stepwell.errors import require
from stepwell.runtime.random_inputs import completed
from stepwell.runtime.typical import typical_shapes


def milliseconds(name: str, counts: list[int], arguments: argparse.Namespace) -> list[float]:
    source = NETWORKS[name]() if name in NETWORKS else Path(name)
    here = sw.compile(source)
    feeds = completed(here.inputs, {}, typical_shapes(here.inputs, {}))
    expected, times = here.run(feeds), []
    for threads in counts:
        model = sw.compile(source, threads=threads, on=arguments.on)
        for output, result in model.run(feeds).items():
            wanted = expected[output].astype(float)
            require(result.shape == wanted.shape, f'"{output}" has another shape there')
            error = np.linalg.norm(result - wanted) / (np.linalg.norm(wanted) or 1)
            require(error <= arguments.tolerance, f'"{output}" is off by {error:.1e} there')
        times.append(model.latency(feeds).seconds * 1e3)
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", required=True, metavar="HOST", help="as ssh names it")
    meaning = f"a model's file, or one of {', '.join(NETWORKS)}"
    parser.add_argument("models", nargs="*", default=[*NETWORKS], metavar="MODEL", help=meaning)
    parser.add_argument("--threads", type=int, nargs="+", help="default: 1, and the cores")
    parser.add_argument(
        "--tolerance", type=float, default=1e-3, help="relative error; int8 networks need 0.2"
    )
    arguments = parser.parse_args()
    device = find(arguments.on)
    counts, status = arguments.threads or sorted({1, device.cores}), 0
    print(
        f"{device.cpu_name()}, target `{device.target.name}`, {date.today()}. "
        f"Stepwell {sw.__version__}. Latencies are in ms.\n"
    )
    print(f"| Model | {' | '.join(str(n) + ' thread' + 's' * (n > 1) for n in counts)} |")
    print("|---" + "|--:" * len(counts) + "|", flush=True)
    for name in arguments.models:
        try:
            cells = [f"{each:.2f}" for each in milliseconds(name, counts, arguments)]
        except Lost:
            raise
        except sw.Error as error:  # The table goes on without it.
            print(f"{name}: {error}", file=sys.stderr)
            cells, status = ["-"] * len(counts), 1
        print(f"| {Path(name).stem} | {' | '.join(cells)} |", flush=True)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except sw.Error as error:
        sys.exit(str(error))
