"""The model that a report is about, and inputs to try it on. A library needs no compiler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ..driver.emulating import load_or_emulate
from ..errors import Error, require
from ..locks import LOCK
from ..runtime.feeds import Array
from ..runtime.files import is_stored, note_input
from ..runtime.formats import MAGIC_BYTES, format_of
from ..runtime.loading import load
from ..runtime.model import Model, TensorSpec
from ..runtime.random_inputs import completed
from ..runtime.typical import typical_shapes
from ..samples.coding import Coding, coded, codings_of
from ..samples.fitting import Fitting
from ..samples.reading import read_samples

if TYPE_CHECKING:
    from ..driver.options import Options
    from ..driver.specialise import CompiledModel
    from ..frontends.source import Source

Keywords = dict[str, Any]
_READING = *(each.name for each in fields(Fitting)), "say"
_RUNNING = "threads", "on"
_IMPORTING = "shapes", "params", "outputs", "typical", "signature"
_COMPILING = "target", "opt_level", "passes", "disabled_passes", "tuning", "check", "precision"


@dataclass(frozen=True)
class Subject:
    """Only one with a `source` can show its layers. `codings` are those that its file states."""

    label: str
    model: Model
    source: "Source | None" = None
    options: "Options | None" = None
    params: Mapping[str, Any] = field(default_factory=dict)
    is_on_disk: bool = False
    codings: Mapping[str, Coding] = field(default_factory=dict)

    @property
    def inputs(self) -> list[TensorSpec]:
        return coded(self.model.inputs, self.codings)

    def real(self, name: str, array: Array) -> Array:
        return self.codings[name].real(array) if name in self.codings else array

    def first_of(self, samples: Any, reading: Keywords) -> dict[str, Array]:
        """The inputs of one call, or some of them."""
        given = [] if samples is None else samples
        return read_samples(given, self.inputs, split=False, partial=True, **reading)[0]

    def completed(self, given: dict[str, Array]) -> dict[str, Array]:
        """With the other inputs made up."""
        if self.options is not None:
            return cast("CompiledModel", self.model).variants.completed(given)
        sizes = typical_shapes(self.model.inputs, {name: a.shape for name, a in given.items()})
        return completed(self.model.inputs, given, sizes)

    def giving(self, tensors: Sequence[str]) -> Model:
        """The model with these as its outputs."""
        from ..driver.api import uncompiled

        assert self.options is not None
        arguments = self.source, None, self.params, tensors, self.options
        return uncompiled(*arguments, is_on_disk=self.is_on_disk)


def is_library(model: Any) -> bool:
    try:
        if is_stored(model):
            with Path(model).open("rb") as file:
                return format_of(file.read(MAGIC_BYTES)) is not None
    except OSError:  # Whatever reads it next says why it cannot.
        pass
    return False


def is_compiled(model: Any) -> bool:
    return isinstance(model, Model) or is_library(model)


def label_of(model: Any, otherwise: str = "the model") -> str:
    return str(model) if is_stored(model) else otherwise


def parted(keywords: Keywords) -> tuple[Keywords, Keywords]:
    """Those for `compile`, and those for `read_samples`."""
    known = *_RUNNING, *_IMPORTING, *_COMPILING, *_READING
    for name in keywords:
        require(name in known, f"there is no argument `{name}`. The options: {', '.join(known)}.")
    reading = {name: value for name, value in keywords.items() if name in _READING}
    return {name: value for name, value in keywords.items() if name not in reading}, reading


def taken_by(model: Any, options: Keywords) -> Keywords:
    """Those that can still change it."""
    if isinstance(model, Model):
        return {}
    return {name: options[name] for name in options if name in _RUNNING or not is_library(model)}


def subject_of(
    model: Any, options: Keywords, otherwise: str = "the model", *, may_emulate: bool = True
) -> Subject:
    """From `compile`'s arguments. It generates no code until it is called."""
    if isinstance(model, Subject):
        return model
    label, is_on_disk = label_of(model, otherwise), is_stored(model)
    for name in sorted(options.keys() - taken_by(model, options).keys()):
        raise Error(f"{label} is compiled already, so it takes no `{name}`")
    if is_on_disk:
        note_input(Path(model))
    if isinstance(model, Model):
        return Subject(label, model)
    if is_library(model):
        if may_emulate or options.get("on"):
            return Subject(label, load_or_emulate(Path(model), **options))
        return Subject(label, load(model, threads=options.get("threads")))
    with LOCK:
        from ..driver import api, sources
        from ..driver.options import Options

        shapes, params, outputs, typical, signature = map(options.get, _IMPORTING)
        chosen = Options(**{name: options[name] for name in options if name not in _IMPORTING})
        source = sources.read(model, signature)
        arguments = source, shapes, params, outputs, chosen, typical
        whole = api.uncompiled(*arguments, is_on_disk=is_on_disk)
        if isinstance(source, sources.Lowered):
            return Subject(label, whole, None, chosen)
        return Subject(label, whole, source, chosen, params or {}, is_on_disk, codings_of(source))
