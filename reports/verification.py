"""`verify`: how near compiled code is to the reference, layer by layer."""

from dataclasses import dataclass
from typing import Any

from .. import targets
from ..driver.options import Options
from ..driver.specialise import CompiledModel
from ..errors import require
from ..locks import LOCK
from ..runtime.columns import Column, table, wrapped
from ..runtime.feeds import Array
from ..runtime.progress import progress
from . import checking
from .subject import is_compiled, label_of, parted, subject_of

_ROWS = 10


@dataclass(frozen=True)
class Deviation:
    """The largest difference from the reference, as a share of the tensor's largest value."""

    name: str
    error: float


@dataclass(frozen=True, repr=False)
class Verification:
    """A model whose layers all match the reference. It prints as a report.

    `layers` are in running order, each judged alone, and in the `outputs` their errors add up.
    `tie` is the layer, if any, from which the outputs stray by rounding a near tie the other way.
    """

    model: str
    target: str
    device: str | None
    layers: tuple[Deviation, ...]
    outputs: tuple[Deviation, ...]
    tie: str | None

    @property
    def worst(self) -> Deviation | None:
        """The layer with the largest error. A model that computes nothing has none."""
        return max(self.layers, key=lambda layer: layer.error, default=None)

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        lists = {name: [*map(vars, getattr(self, name))] for name in ("layers", "outputs")}
        return vars(self) | lists | {"worst": self.worst and vars(self.worst)}

    def __repr__(self) -> str:
        ranked, worst = sorted(self.layers, key=lambda layer: -layer.error), self.worst
        rows = [(_spelled(layer.error), layer.name) for layer in ranked[:_ROWS]]
        if rest := ranked[_ROWS:]:
            rows.append((_spelled(rest[0].error), f"or less in {len(rest)} more"))
        where = f"{self.device} ({self.target})" if self.device else self.target
        lines = [f"All {len(self.layers)} layers match the reference on {where}."]
        if worst and worst.error:
            share = f"{_spelled(worst.error)} of the layer's largest value"
            lines.append(f"The worst error is {share}, in {worst.name}.")
        elif worst:
            lines.append("The worst error is 0: every layer is exact.")
        if output := max(self.outputs, key=lambda each: each.error, default=None):
            error = _spelled(output.error)
            lines.append(f'From end to end it is {error}, in the output "{output.name}".')
        if self.tie:
            lines.append(f"The outputs stray, since a near tie at {self.tie} rounds the other way.")
        listed = table([Column("error", is_number=True), Column("layer", least=20)], rows)
        return "\n".join([*([listed, ""] if rows else []), *map(wrapped, lines)])


def _spelled(error: float) -> str:
    return f"{error:.1e}" if error else "0"


def verify(model: Any, samples: Any = None, **options: Any) -> Verification:
    """Compare each compiled layer with the reference. Raises `Error` at the first that differs.

    Args:
        model: Whatever `compile` takes, at the graph stage.
        samples: Whatever `read_samples` takes. The first is used. Inputs that are left out are
            random, and of their typical shapes.
        options: Those of `compile` but for `carry` and `specialize`, and those of `read_samples`.
    """
    require_formulas(model)
    options, reading = parted(options)
    subject = subject_of(model, options)
    assert isinstance(subject.model, CompiledModel) and subject.options is not None
    given = subject.first_of(samples, reading)
    return verified(subject.label, subject.model, given, subject.options)


def require_formulas(model: Any) -> None:
    advice = "Verify the file that it came from, or `compare` the two."
    fault = f"{label_of(model)} is compiled already, and has no formulas to judge it by. {advice}"
    require(not is_compiled(model), fault)


def verified(
    label: str, model: CompiledModel, given: dict[str, Array], options: Options
) -> Verification:
    with LOCK, progress(f"verifying {label}"):
        feeds = list(model.variants.completed(given).values())
        report = model.variants.for_arrays(
            feeds, lambda _, module: checking.verify(module, feeds, options)
        )
    layers, outputs = (
        tuple(Deviation(*pair) for pair in pairs) for pairs in (report.errors, report.outputs)
    )
    target = targets.lookup(options.target).name
    return Verification(label, target, options.on, layers, outputs, report.tie)
