"""`stepwell targets`."""

import sys
import textwrap
from argparse import Namespace
from typing import Any

from ... import targets
from ...runtime.columns import Column, table, terminal_width
from ..showing import print_json

_LEAST_FOR_FEATURES = 24


def main(arguments: Namespace) -> None:
    every = targets.host(), *targets.TARGETS.values()
    if arguments.json:
        print_json([*map(_record, every)])
        return
    rows = [
        (t.name, t.triple, t.cpu, f"{t.vector_registers} x {t.vector_bytes * 8} bits")
        if t.triple
        else (t.name, "any", "any", "")
        for t in every
    ]
    columns = Column("name"), Column("triple", is_optional=True), Column("CPU"), Column("vectors")
    # In a pipe each target has one line, for `grep`.
    width = terminal_width() if sys.stdout.isatty() else sys.maxsize
    lines = table(columns, rows, max(width - _LEAST_FOR_FEATURES, 1)).split("\n")
    start = max(map(len, lines)) + 2
    room = max(width - start, _LEAST_FOR_FEATURES - 2)
    features = ["features", *(" ".join(sorted(t.features)) or "portable C99" for t in every)]
    for line, own in zip(lines, features, strict=True):
        parts = textwrap.wrap(own, room, break_on_hyphens=False)
        print(line.ljust(start) + f"\n{' ' * start}".join(parts))


def _record(target: targets.Target) -> dict[str, Any]:
    machine = {
        "triple": target.triple,
        "cpu": target.cpu,
        "vector_registers": target.vector_registers,
        "vector_bits": target.vector_bytes * 8,
    }
    named = {"name": target.name, "architecture": target.architecture}
    known = machine if target.triple else dict.fromkeys(machine)
    return named | known | {"features": sorted(target.features)}
