"""`stepwell targets`."""

from argparse import Namespace

from ... import targets


def main(arguments: Namespace) -> None:
    rows = [("name", "triple", "CPU", "vectors", "features")]
    for target in (targets.host(), *targets.TARGETS.values()):
        vectors = f"{target.vector_registers} x {target.vector_bytes * 8} bits"
        features = " ".join(sorted(target.features))
        machine = (target.triple, target.cpu, vectors) if target.triple else ("any", "any", "")
        rows.append((target.name, *machine, features or "portable C99"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
