"""Which code of a model serves a call: all that can be open is, and the rest is *pinned*."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from xdsl.dialects.builtin import ModuleOp

from ..dialects import signature
from ..dialects.graph.branching import undecided_in
from ..errors import Error
from ..frontends.opening import axis_name
from ..frontends.source import NeedsPins, NeedsValues
from ..runtime.executable import shapes_of
from ..runtime.extents import evaluate
from ..runtime.feeds import Array, Shape, Shapes
from ..runtime.model import TensorSpec
from ..runtime.random_inputs import completed
from ..runtime.shapes import fixed, narrow
from ..runtime.sizes import OpenSizes
from ..runtime.typical import filled, typical_shapes
from .sources import Imported

_Made = TypeVar("_Made")
_ANY_RANK = "the model does not say how many axes this input has"
_DECIDES_A_SHAPE = "the values of this input decide a shape"


class Pinned(Error):
    """No one code serves every call, and there is no call to compile for."""


@dataclass(frozen=True, eq=False)
class Variant:
    """The model for inputs of these shapes, and with these inputs' values as constants."""

    imported: Imported
    shapes: tuple[Shape, ...]
    values: Mapping[str, Array]
    typical: Shapes

    @property
    def is_open(self) -> bool:
        return self.shapes != self.typical

    @property
    def open_axes(self) -> list[tuple[int, int]]:
        shapes = enumerate(self.shapes)
        return [
            (n, a) for n, shape in shapes for a, e in enumerate(shape) if not isinstance(e, int)
        ]

    @property
    def key(self) -> object:
        return key_of(self.shapes, self.values)

    def module(self) -> ModuleOp:
        if self.is_open:
            return self.imported.open_module(self.shapes, self.values, self.typical)
        return self.imported.module(self.typical, self.values)


def key_of(shapes: tuple[Shape, ...], values: Mapping[str, Array]) -> object:
    """Just the shapes, unless there are values."""
    if not values:
        return shapes
    return shapes, frozenset([(name, array.tobytes()) for name, array in values.items()])


class Variants:
    """A model, and what has turned out to be pinned in it. `typical` is as `compile` takes it."""

    def __init__(
        self, imported: Imported, inputs: Sequence[TensorSpec], typical: Mapping[str, Any]
    ) -> None:
        self.imported, self.inputs, self.typical = imported, tuple(inputs), typical
        # Each with its reason. They are replaced and never edited, since calls read them unlocked.
        self._axes: dict[tuple[int, int], str] = {}
        self._values: dict[str, str] = {}

    @property
    def pinned(self) -> dict[str, str]:
        """The reason for each rank, extent and value that costs a compile."""
        ranks = {f"{spec.name}.ndim": _ANY_RANK for spec in self.inputs if spec.shape is None}
        axes = {self._name(*place): reason for place, reason in self._axes.items()}
        return ranks | axes | self._values

    def _name(self, number: int, axis: int) -> str:
        spec = self.inputs[number]
        own = spec.shape[axis] if spec.shape else None
        is_clear = isinstance(own, str) and (spec.shape or ()).count(own) == 1
        return str(own) if is_clear else axis_name(spec.name, axis)

    def values(self, arrays: Sequence[Array]) -> dict[str, Array]:
        """Those that decide a shape."""
        pairs = zip(self.inputs, arrays, strict=True)
        return {spec.name: array for spec, array in pairs if spec.name in self._values}

    def closed(self, sizes: Shapes) -> tuple[Shape, ...]:
        """The shapes of the variant for a call with these. Wrong ones give no variant's."""
        shapes = []
        for number, (spec, given) in enumerate(zip(self.inputs, sizes, strict=True)):
            own = (None,) * len(given) if spec.shape is None else spec.shape
            shape: list[int | str | None] = list(given)
            if spec.name not in self._values and len(own) == len(given):
                for axis, extent in enumerate(own):
                    if not isinstance(extent, int) and (number, axis) not in self._axes:
                        shape[axis] = extent
            shapes.append(tuple(shape))
        return tuple(shapes)

    def for_all_sizes(self, use: Callable[[Variant, ModuleOp], _Made]) -> _Made:
        """As `for_call`, but it raises `Pinned` if anything is."""
        if not self.pinned:
            typical = typical_shapes(self.inputs, self.typical)
            variant = Variant(self.imported, self.closed(typical), {}, typical)
            if made := self._attempt(variant, use, has_sizes=False):
                return made[0]
        reasons: dict[str, list[str]] = {}
        for name, reason in self.pinned.items():
            own = reason.removeprefix(f"{self.imported.label}: ").rstrip(".")
            reasons.setdefault(own, []).append(f'"{name}"')
        listed = " ".join(f"{', '.join(names)}: {reason}." for reason, names in reasons.items())
        advice = "Fix an extent or a rank with `shapes=` or --shape, and a value with `params=`."
        raise Pinned(f"{self.imported.label}: no one code serves all calls. {listed} {advice}")

    def for_call(
        self,
        sizes: Shapes,
        arrays: Sequence[Array] | None,
        use: Callable[[Variant, ModuleOp], _Made],
        *,
        is_fixed: bool = False,
    ) -> _Made:
        """What `use` makes of the most open variant for a call. It may be tried on several.

        With no `arrays`, this raises `NeedsValues` if any of them decides a shape.
        """
        before = self._axes
        try:
            while True:
                variant = self._variant(sizes, arrays, is_fixed)
                if made := self._attempt(variant, use, has_sizes=True):
                    return made[0]
        except Error as error:
            if not isinstance(error, NeedsValues):
                self._axes = before  # Pins did not mend it, so the fault may be the call's own.
            raise

    def _variant(self, sizes: Shapes, arrays: Sequence[Array] | None, is_fixed: bool) -> Variant:
        if arrays is None and self._values:
            raise NeedsValues(list(self._values))
        # Copies, so that the key and the code agree even if another thread writes to an array.
        values = {name: a.copy() for name, a in self.values(arrays).items()} if arrays else {}
        shapes, typical = sizes if is_fixed else self.closed(sizes), sizes
        if shapes != sizes:
            typical = tuple(map(filled, shapes, typical_shapes(self.inputs, self.typical, sizes)))
        return Variant(self.imported, shapes, values, typical)

    def _attempt(
        self, variant: Variant, use: Callable[[Variant, ModuleOp], _Made], *, has_sizes: bool
    ) -> tuple[_Made] | None:
        """None if it has found more to pin. With sizes to pin them to, it suspects all extents."""
        before, sizes = (len(self._axes), len(self._values)), None
        try:
            sizes = signature.open_sizes(module := variant.module())
            return (use(variant, module),)
        except Error as error:
            if isinstance(error, NeedsValues):
                named = [spec.name for spec in self.inputs if spec.name in error.names]
                self._values = dict.fromkeys(named, _DECIDES_A_SHAPE) | self._values
            elif isinstance(error, NeedsPins):
                self._axes = error.axes | self._axes
            elif deciding := self.imported.deciding - self._values.keys():
                self._values = dict.fromkeys(sorted(deciding), _DECIDES_A_SHAPE) | self._values
            elif sizes is not None:
                self._axes = dict.fromkeys(_blamed(error, sizes), str(error)) | self._axes
            elif has_sizes:  # The importer may have judged the error at sizes that do not fit.
                self._axes = dict.fromkeys(variant.open_axes, str(error)) | self._axes
            if before == (len(self._axes), len(self._values)):
                raise
        return None

    def for_arrays(
        self, arrays: Sequence[Array], use: Callable[[Variant, ModuleOp], _Made]
    ) -> _Made:
        """As `for_call`, but at fixed sizes if the open variant does not take these arrays."""
        sizes = shapes_of(arrays)

        def checked(variant: Variant, module: ModuleOp) -> tuple[_Made] | None:
            own = signature.open_sizes(module)
            return None if own.unmet(own.values(sizes)) else (use(variant, module),)

        made = self.for_call(sizes, arrays, checked)
        return made[0] if made else self.for_call(sizes, arrays, use, is_fixed=True)

    def completed(self, given: dict[str, Array]) -> dict[str, Array]:
        """The given inputs, and random ones of the typical shapes, as the graph ties those."""

        def tied(variant: Variant, module: ModuleOp) -> Shapes:
            values, shapes = signature.open_sizes(module).typical, signature.input_shapes(module)
            return tuple(tuple(max(evaluate(e, values), 0) for e in shape) for shape in shapes)

        specs = narrow(self.inputs, {name: array.shape for name, array in given.items()})
        unsaid = {s.name for s in specs if fixed([s]) is None}
        typical = {name: shape for name, shape in self.typical.items() if name in unsaid}
        sizes = typical_shapes(specs, typical)
        if unsaid:
            with suppress(NeedsValues):
                hints = {spec.name: shape for spec, shape in zip(specs, sizes, strict=True)}
                sizes = Variants(self.imported, specs, hints).for_call(sizes, None, tied)
        return completed(specs, given, sizes)


def _blamed(error: Error, sizes: OpenSizes) -> list[tuple[int, int]]:
    """The axes whose being open may have made a pass fail."""
    symbols = list(sizes.symbols)
    if (undecided := undecided_in(error)) is not None:
        symbols = [each for each in symbols if each.name in undecided.symbols] or symbols
    elif error.__cause__ is None:  # One from a user's pass, lowering or schedule has a cause.
        return []
    return [(each.input, each.axis) for each in symbols]
