"""What `info` gives, and how it prints."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..runtime.columns import Column, table, wrapped
from ..runtime.feeds import spell, spell_inputs
from ..runtime.inventory import Inventory, Weights
from ..runtime.model import TensorSpec

# A longer list of inputs or outputs, as a decoder's past makes, is cut in the table.
_PORTS = 12
_ESTIMATE = "The data decides how much a call computes, so the multiply-adds are an estimate."


@dataclass(frozen=True)
class Refusal:
    """The nodes of one op that cannot be compiled for one reason."""

    op: str
    nodes: tuple[str, ...]
    reason: str


@dataclass(frozen=True, repr=False)
class Description:
    """It prints as a report. What cannot be told is None, and `notes` say why.

    `multiply_adds` are those of one call, with open inputs of the shapes in `counted_at`.
    `error` is what `compile` would say, if it would refuse the model.
    """

    model: str
    format: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    ops: Mapping[str, int] | None = None
    weights: tuple[Weights, ...] | None = None
    weight_bytes: int | None = None
    multiply_adds: int | None = None
    counted_at: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    target: str | None = None
    features: tuple[str, ...] = ()
    carry: Mapping[str, str] = field(default_factory=dict)
    refused: tuple[Refusal, ...] = ()
    error: str | None = None
    notes: tuple[str, ...] = ()

    def holding(self, inventory: Inventory) -> "Description":
        return replace(
            self,
            ops=inventory.ops,
            weights=inventory.weights,
            weight_bytes=sum(each.bytes for each in inventory.weights),
            multiply_adds=inventory.multiply_adds,
            counted_at=inventory.counted_at,
            notes=(*self.notes, *[_ESTIMATE] * inventory.is_estimate),
        )

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""

        def port(spec: TensorSpec) -> dict[str, Any]:
            dtype = None if spec.dtype is None else spec.dtype.name
            return {"name": spec.name, "shape": spec.shape, "dtype": dtype}

        found = asdict(self)
        found |= {"inputs": [*map(port, self.inputs)], "outputs": [*map(port, self.outputs)]}
        if self.weights is not None:
            found["weights"] = [asdict(each) | {"sparsity": each.sparsity} for each in self.weights]
        return found

    def __repr__(self) -> str:
        ports = [*_ports("input", self.inputs), *_ports("output", self.outputs)]
        columns = Column(""), Column("name", least=20), Column("type"), Column("shape", least=24)
        parts = [wrapped(f"{self.model}: {self.format}"), table(columns, ports)]
        if self.ops:
            columns_of_ops = Column("op", least=20), Column("count", is_number=True)
            rows = [*self.ops.items(), ("total", sum(self.ops.values()))]
            parts.append(table(columns_of_ops, [(op, f"{count:,}") for op, count in rows]))
        if self.weights:
            parts.append(_weights(self.weights))
        parts.append("\n".join(wrapped(line, "  ") for line in self._facts()))
        return "\n\n".join([*parts, *self._verdict()])

    def _facts(self) -> Iterator[str]:
        if self.weight_bytes is not None:
            yield f"Weights: {_rounded(self.weight_bytes, 'B')}"
        if self.multiply_adds is not None:
            at = spell_inputs([*self.counted_at], (*self.counted_at.values(),))
            short = f" ({_rounded(self.multiply_adds, '')})" if self.multiply_adds >= 1000 else ""
            yield f"Multiply-adds: {self.multiply_adds:,}{short}" + (f", at {at}" if at else "")
        if self.target:
            needs = f", which needs {' '.join(self.features)}" if self.features else ""
            yield f"Target: {self.target}{needs}"
        elif self.ops is not None:
            yield "Target: any, since it is not compiled yet"
        if self.carry:
            (output, input_), *others = self.carry.items()
            more = f", and {len(others)} more" if others else ""
            yield f'Carried in a stream: "{output}" to "{input_}"{more}'
        yield from self.notes

    def _verdict(self) -> Iterator[str]:
        if self.refused:
            lines = ["These ops would be refused:"]
            for each in self.refused:
                more = f" and {len(each.nodes) - 1} more" if each.nodes[1:] else ""
                lines.append(f'  {each.op} ("{each.nodes[0]}"{more}): {each.reason}')
            yield "\n".join(wrapped(line, "    ") for line in lines)
        elif self.error:
            lines = f"It would be refused: {self.error}".split("\n")
            yield "\n".join(wrapped(line, "  ") for line in lines)
        elif self.target is None and self.ops is not None:
            yield "No op is refused."


def _ports(role: str, specs: Sequence[TensorSpec]) -> Iterator[tuple[str, ...]]:
    shown = specs if len(specs) <= _PORTS else specs[: _PORTS - 2]
    for spec in shown:
        is_known = spec.dtype is not None
        yield role, spec.name, str(spec.dtype or "?"), spell(spec.shape) if is_known else "?"
    if hidden := len(specs) - len(shown):
        yield role, f"and {hidden} more, which --json lists", "", ""


def _weights(weights: Sequence[Weights]) -> str:
    titles = "tensors", "elements", "bytes", "sparsity"
    rows = [
        (w.dtype, f"{w.tensors:,}", f"{w.elements:,}", f"{w.bytes:,}", f"{w.sparsity:.1%}")
        for w in weights
    ]
    return table([Column("weights"), *(Column(title, is_number=True) for title in titles)], rows)


def _rounded(number: float, unit: str) -> str:
    prefixes = ["", "k", "M", "G", "T"]
    while number >= 999.5 and prefixes[1:]:
        number, prefixes = number / 1000, prefixes[1:]
    return f"{number:.3g} {prefixes[0]}{unit}"
