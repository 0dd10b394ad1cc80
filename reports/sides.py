"""One of the two models of a comparison, and how its arrays translate to the other's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..driver.emulating import load_or_emulate
from ..locks import LOCK
from ..runtime.feeds import Array, Shape
from ..runtime.files import is_stored, note_input
from ..runtime.model import Model, TensorSpec
from ..samples.coding import Coding, coded, codings_of
from ..samples.stacks import fits
from .subject import is_library

if TYPE_CHECKING:
    from ..driver.options import Options
    from ..frontends.source import Source


@dataclass(frozen=True)
class Side:
    """Only one with a `source` can show its layers. `codings` are those that its file states."""

    label: str
    model: Model
    source: "Source | None" = None
    options: "Options | None" = None
    is_on_disk: bool = False
    codings: Mapping[str, Coding] = field(default_factory=dict)

    @property
    def inputs(self) -> list[TensorSpec]:
        return coded(self.model.inputs, self.codings)

    def real(self, name: str, array: Array) -> Array:
        return self.codings[name].real(array) if name in self.codings else array

    def giving(self, tensors: Sequence[str]) -> Model:
        """The model with these as its outputs."""
        from ..driver.api import uncompiled

        assert self.options is not None
        return uncompiled(
            self.source, None, None, tensors, self.options, None, True, self.is_on_disk
        )


def side_of(model: Any, role: str, threads: int | None, passes: Sequence[Any]) -> Side:
    if isinstance(model, Side):
        return model
    if is_on_disk := is_stored(model):
        note_input(Path(model))
    label = str(model) if is_on_disk else f"the {role} model"
    if isinstance(model, Model):
        return Side(label, model)
    if is_library(model):
        return Side(label, load_or_emulate(Path(model), threads=threads))
    with LOCK:
        from ..driver import api, sources
        from ..driver.options import Options

        source, options = sources.read(model), Options(threads=threads, passes=passes)
        whole = api.uncompiled(source, None, None, None, options, is_on_disk=is_on_disk)
        if isinstance(source, sources.Lowered):
            return Side(label, whole)
        return Side(label, whole, source, options, is_on_disk, codings_of(source))


def orders(rank: int) -> list[tuple[int, ...]]:
    """Its axes as they are, with the channels moved last, and with them moved first."""
    same = tuple(range(rank))
    return [same, (0, *same[2:], 1), (0, rank - 1, *same[1:-1])] if rank > 2 else [same]


def arranged(array: Array, shape: Shape | None) -> Array | None:
    """The same values in this shape, if they differ only in layout or by axes of one."""
    if shape is None:
        return array
    for order in orders(array.ndim):
        if fits((moved := array.transpose(order)).shape, shape):
            return moved
    if [extent for extent in shape if extent != 1] == list(array.squeeze().shape):
        return array.reshape([extent for extent in shape if isinstance(extent, int)])
    return None
