"""What `compare` gives, and how it prints."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from ..runtime.columns import Column, table, wrapped

_MOST_LAYERS = 10
# A layer is listed if it adds this share of the error that matters: the tolerance, or the worst.
_LEAST_SHARE = 0.1
# Below this, results differ as the order of a float32 sum makes them.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class OutputError:
    """`agreement` is the share of `answers` whose best class is the same, for a classifier."""

    name: str
    other: str
    error: float
    agreement: float | None = None
    answers: int = 0


@dataclass(frozen=True)
class LayerError:
    """A node of the first model. `before` is the largest error of the layers that lead to it."""

    name: str
    op: str
    tensor: str
    other: str
    error: float
    before: float


@dataclass(frozen=True, repr=False)
class Comparison:
    """It prints as a report. An error is the RMS difference over the first's standard deviation.

    `layers` are in the order of running, and are measured on `layer_samples` of the samples.
    """

    first: str
    second: str
    samples: int
    tolerance: float
    outputs: tuple[OutputError, ...]
    layers: tuple[LayerError, ...] = ()
    layer_samples: int = 0
    notes: tuple[str, ...] = ()

    @property
    def worst(self) -> OutputError:
        return max(self.outputs, key=lambda output: output.error)

    @property
    def error(self) -> float:
        """The largest of any output."""
        return self.worst.error

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def parting(self) -> tuple[LayerError, ...]:
        """The first layers at which the error rises well above any before them."""
        largest = max((layer.error for layer in self.layers), default=0)
        matters = min(largest, self.tolerance or largest)
        least = max(_LEAST_SHARE * matters, min(_ROUNDING, matters))
        rising = (x for x in self.layers if x.error > x.before and x.error - x.before >= least)
        is_apart = largest > min(_ROUNDING, self.tolerance)
        return tuple(rising)[:_MOST_LAYERS] if is_apart else ()

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        parting = [layer.name for layer in self.parting]
        return asdict(self) | {"error": self.error, "passed": self.passed, "parting": parting}

    def __repr__(self) -> str:
        count = f"{self.samples} sample{'s' * (self.samples != 1)}"
        parts = [wrapped(f"{self.second} against {self.first}, on {count}"), self._outputs()]
        if self.parting:
            columns = [Column("layers at which they part", least=25), Column("op", least=8)]
            columns += [Column(title, is_number=True) for title in ("error before", "after")]
            rows = [(x.name, x.op, f"{x.before:.3g}", f"{x.error:.3g}") for x in self.parting]
            parts.append(table(columns, rows))
        return "\n\n".join([*parts, "\n".join(wrapped(line, "  ") for line in self._remarks())])

    def _outputs(self) -> str:
        columns = [Column("output", least=20)]
        columns += [Column(title, is_number=True) for title in ("error", "top-1 agreement")]
        rows = []
        for each in self.outputs:
            name = each.name if each.name == each.other else f"{each.name} / {each.other}"
            share = each.agreement
            same = "" if share is None else f"{round(share * each.answers)} of {each.answers}"
            rows.append((name, f"{each.error:.3g}", same and f"{same} ({share:.0%})"))
        return table(columns, rows)

    def _remarks(self) -> Iterator[str]:
        yield "An error is the RMS difference over the first model's standard deviation."
        yield from self.notes
        past = next((layer for layer in self.layers if layer.error > self.tolerance), None)
        if past and not self.passed:
            yield f"It first passes the tolerance at {past.name} ({past.op})."
        elif self.layers and not self.parting:
            yield f"The {len(self.layers)} layers that were compared do not part."
        if self.passed:
            yield f"Every output is within the tolerance of {self.tolerance:g}."
