"""What `quantize` did, as it is printed."""

from dataclasses import asdict, dataclass
from typing import Any

from ..runtime.columns import Column, table, wrapped
from ..runtime.latency import Latency

_MOST_OUTPUTS, _MOST_KEPT = 5, 20


@dataclass(frozen=True)
class Kept:
    """A layer that is not quantised, and the error that it and its neighbours would have caused.

    Its neighbours are the layers that read the same tensor.
    """

    name: str
    op: str
    error: float


@dataclass(frozen=True, repr=False)
class Outcome:
    """`errors` are by output, and None without samples.

    Each is that on the `held_out` samples, or on those and the others together if that is more.
    `layers` have `bits` bits, and those that are `kept` have `kept_bits`: 32, or 8.
    """

    path: str
    bytes: int
    bits: int
    layers: int
    kept: tuple[Kept, ...] = ()
    kept_bits: int = 32
    calibrated: int = 0
    held_out: int = 0
    tolerance: float | None = None
    errors: dict[str, float] | None = None
    before: Latency | None = None
    after: Latency | None = None
    notes: tuple[str, ...] = ()

    @property
    def error(self) -> float | None:
        """That of the worst output."""
        return max(self.errors.values()) if self.errors else None

    @property
    def speedup(self) -> float | None:
        return self.before.seconds / self.after.seconds if self.before and self.after else None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"error": self.error, "speedup": self.speedup}

    def __repr__(self) -> str:
        form = "in int8" if self.bits == 8 else f"with {self.bits}-bit weights"
        rest = "in float" if self.kept_bits == 32 else f"at {self.kept_bits} bits"
        kept = f", and {len(self.kept)} kept {rest}" if self.kept else ""
        layers = layers_in_words(self.layers)
        wrote = f"Wrote {self.path} ({self.bytes / 1e6:.1f} MB): {layers} {form}{kept}."
        parts = [wrapped(wrote), self._kept(rest), self._errors(), self._speed()]
        return "\n\n".join(filter(None, [*parts, *map(wrapped, self.notes)]))

    def _kept(self, rest: str) -> str:
        columns = (
            Column(f"kept {rest}", least=24),
            Column("op"),
            Column("its error", is_number=True),
        )
        rows = [(each.name, each.op, f"{each.error:.3f}") for each in self.kept]
        return table(columns, _first(rows, _MOST_KEPT)) if rows else ""

    def _errors(self) -> str:
        if not self.errors:
            return ""
        worst = sorted(self.errors.items(), key=lambda pair: -pair[1])
        rows = _first([(name, f"{error:.3f}") for name, error in worst], _MOST_OUTPUTS)
        lines = table([Column("output", least=24), Column("error", is_number=True)], rows)
        samples = f"{self.calibrated} samples calibrated, and {self.held_out} were held out."
        return f"{lines}\n{wrapped(f'The tolerance is {self.tolerance:g}. {samples}')}"

    def _speed(self) -> str:
        if not (self.before and self.after):
            return ""
        threads = f"{self.after.threads} thread{'s' * (self.after.threads > 1)}"
        times = f"{self.after.seconds * 1e3:.3f} ms against {self.before.seconds * 1e3:.3f} ms"
        return wrapped(
            f"{self.speedup:.2f}x as fast as float: {times}, on {self.after.cpu}, {threads}."
        )


def layers_in_words(count: int) -> str:
    return "1 layer" if count == 1 else f"{count} layers"


def _first(rows: list[Any], most: int) -> list[Any]:
    if len(rows) <= most + 1:
        return rows
    return [*rows[:most], (f"and {len(rows) - most} more", *[""] * (len(rows[0]) - 1))]
