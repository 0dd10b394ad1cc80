"""A square matrix product under `te` schedules, as a share of this machine's peak on one thread.

    python benchmarks/te_matmul.py [--size 1024] [--least 0.5]

The peak is what `stepwell bench` draws its roofline at: multiply-adds that stay in registers. Each
time includes the packing. It fails if the last schedule stays below the least share.
"""

import argparse
import sys
import timeit

import numpy as np

import stepwell as sw
from stepwell import targets
from stepwell.compat import tvm
from stepwell.compat.tvm import te
from stepwell.driver.roofline import peak_macs
from stepwell.runtime.latency import cpu_name

BLOCK = 32


def product(size: int, panel: int | None = None):
    """A, B and their product. With `panel`, it reads a copy of B in panels of so many columns."""
    a, b = te.placeholder((size, size), name="A"), te.placeholder((size, size), name="B")
    k = te.reduce_axis((0, size), "k")
    if panel is None:
        return a, b, te.compute(a.shape, lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")
    packed = te.compute((size // panel, size, panel), lambda p, r, j: b[r, p * panel + j], "packed")
    c = te.compute(a.shape, lambda i, j: te.sum(a[i, k] * packed[j // panel, k, j % panel], k), "C")
    return a, b, c


def blocked(size: int, panel: int | None = None):
    """Each block of the result is summed in memory, four steps at a time."""
    *_, c = arguments = product(size, panel)
    s = te.create_schedule(c.op)
    i_outer, j_outer, i, j = s[c].tile(*c.op.axis, BLOCK, BLOCK)
    k_outer, k = s[c].split(c.op.reduce_axis[0], 4)
    s[c].reorder(i_outer, j_outer, k_outer, i, k, j)
    s[c].unroll(k)
    s[c].vectorize(j)
    return s, arguments


def in_registers(size: int):
    """A tile of sums stays in registers for the whole depth, over one packed panel at a time."""
    cpu = targets.host()
    vectors = 4 if cpu.vector_registers > 16 else 2
    panel, rows = vectors * cpu.lanes(4), 4 if cpu.architecture == "arm" else 6
    *_, c = arguments = product(size, panel)
    packed = c.op.input_tensors[1]
    s = te.create_schedule(c.op)
    i_outer, j_outer, i, j = s[c].tile(*c.op.axis, rows, panel)
    s[c].reorder(j_outer, i_outer, c.op.reduce_axis[0], i, j)
    s[c].unroll(i)
    s[c].vectorize(j)
    s[packed].compute_at(s[c], j_outer)
    s[packed].vectorize(packed.op.axis[2])
    return s, arguments


def least_seconds(call, rounds: int) -> float:
    return min(timeit.repeat(call, number=1, repeat=rounds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1024, help="a multiple of 64")
    parser.add_argument("--least", type=float, default=0.5)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    size = options.size
    a, b = np.random.default_rng(0).standard_normal((2, size, size), "float32")
    arrays, expected = [*map(tvm.nd.array, (a, b, a))], a.astype("float64") @ b
    own = sw.compile(sw.var("a", a.shape) @ sw.var("b", b.shape), threads=1)
    calls = {"Stepwell's own, with no schedule": lambda: own(a, b)}
    for label, (schedule, arguments) in {
        "Blocked and vectorised": blocked(size),
        "And packed": blocked(size, BLOCK),
        "And summed in registers": in_registers(size),
    }.items():
        function = tvm.build(schedule, arguments, "llvm -num-cores 1")
        function(*arrays)
        np.testing.assert_allclose(arrays[2].numpy(), expected, atol=size * 1e-6)
        calls[label] = lambda function=function: function(*arrays)
    peak = peak_macs(1, None)
    print(f"{cpu_name()}: the peak is {peak / 1e9:.1f} GMAC/s\n")
    print("| Schedule | ms | GMAC/s | Of the peak |\n|---|---|---|---|")
    for label, call in calls.items():
        rate = size**3 / (seconds := least_seconds(call, options.rounds))
        print(f"| {label} | {seconds * 1e3:.1f} | {rate / 1e9:.1f} | {rate / peak:.0%} |")
    return int(rate / peak < options.least)


if __name__ == "__main__":
    sys.exit(main())
