"""The same samples for two models, whose inputs may differ in name, layout and type."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import Error, require
from ..runtime.feeds import Array, Shape, quoted, spell
from ..runtime.model import TensorSpec
from ..runtime.shapes import fixed
from ..samples.reading import Feeds, Samples, read_samples
from ..samples.stacks import fits
from .layouts import arranged, orders
from .subject import Subject


class Feeding:
    """Samples are given as the first model takes them, and under its names.

    The second gets those same values where it can, and else its own fit of a photograph or sound.
    """

    def __init__(
        self, first: Subject, second: Subject, given: Any, reading: Mapping[str, Any]
    ) -> None:
        self._first, self._second = first, second
        self._specs = _matched(first, second)
        closed = {spec.name: _closed(spec, self._specs[spec.name]) for spec in first.inputs}
        specs = [replace(spec, shape=closed[spec.name]) for spec in first.inputs]
        self._samples = read_samples(given, specs, **reading)
        feeds, self._fitted = self._samples[0], self._samples.fitted
        self._apart = {n for n in self._fitted if not self._takes(n, feeds[n])}
        own = [replace(self._specs[s.name], name=s.name) for s in specs if s.name in self._apart]
        self._others: Samples = self._samples.refitted(own, reading.get("say"))

    def __len__(self) -> int:
        return len(self._samples)

    def _takes(self, name: str, array: Array) -> bool:
        spec = self._specs[name]
        is_alike = array.dtype == spec.dtype or array.dtype.kind == np.dtype(spec.dtype).kind == "f"
        return is_alike and arranged(array, spec.shape) is not None

    def calls(self, indices: Sequence[int]) -> Iterator[tuple[Feeds, Feeds]]:
        for index in indices:
            feeds, others = self._samples[index], self._others[index] if self._apart else {}
            yield (
                feeds,
                {
                    spec.name: others[name]
                    if name in self._apart
                    else self._passed(name, feeds[name])
                    for name, spec in self._specs.items()
                },
            )

    def _passed(self, name: str, array: Array) -> Array:
        spec = self._specs[name]
        # Between two kinds of codes, a photograph stays the pixels that it is.
        is_real = np.dtype(spec.dtype).kind == "f" or spec.name in self._second.codings
        real = self._first.real(name, array) if is_real and name not in self._fitted else array
        dtype, moved = np.dtype(spec.dtype), arranged(real, spec.shape)
        if moved is not None and moved.dtype.kind == "f" and spec.name in self._second.codings:
            return self._second.codings[spec.name].codes(moved, dtype)
        if moved is not None and (moved.dtype.kind == "f") == (dtype.kind == "f"):
            return moved
        raise Error(
            f'"{name}" of {self._first.label} is given {array.dtype} {spell(array.shape)}, '
            f'but "{spec.name}" of {self._second.label} is {dtype} {spell(spec.shape)}. Only '
            "photographs and sound can be fitted to both."
        )


def _matched(first: Subject, second: Subject) -> dict[str, TensorSpec]:
    """The second's inputs, under the first's names: by name, and the others by position."""
    ours, theirs = [spec.name for spec in first.inputs], second.inputs
    named = {spec.name: spec for spec in theirs if spec.name in ours}
    require(
        len(ours) == len(theirs),
        f"the models take different inputs: {first.label} takes {quoted(ours)}, and "
        f"{second.label} takes {quoted([spec.name for spec in theirs])}",
    )
    others = (spec for spec in theirs if spec.name not in named)
    return {name: named.get(name) or next(others) for name in ours}


def _closed(own: TensorSpec, other: TensorSpec) -> Shape | None:
    """The other's shape in this one's layout, where only the other is fixed."""
    if own.shape is None or (shapes := fixed([other])) is None:
        return own.shape
    moved = (tuple(shapes[0][axis] for axis in order) for order in orders(len(shapes[0])))
    return next((shape for shape in moved if fits(shape, own.shape)), own.shape)
