"""A `Model` that keeps its graph, and compiles it for all sizes, or for those that it meets."""

import contextlib
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from .. import targets
from ..dialects import signature
from ..errors import Error
from ..frontends.source import NeedsValues
from ..locks import LOCK, reduced
from ..passes.staged import STAGES
from ..runtime import Executable, shapes
from ..runtime.carry import misfit
from ..runtime.executable import Runner, shapes_of
from ..runtime.extents import Size, symbol
from ..runtime.feeds import Array, Code, Shapes, spell_inputs
from ..runtime.latency import Latency
from ..runtime.measuring import Refused
from ..runtime.model import Model, TensorSpec
from ..runtime.profile import Profile
from ..runtime.progress import compiling
from ..runtime.typical import typical_shapes
from . import build, export, inventory, printing, roofline
from .devices.remote import Remote
from .options import Options
from .sources import Imported, Lowered, check_limits, output_types
from .variants import Pinned, Variant, Variants, key_of

# Beyond those compiled up front. Each holds an arena, but they share weights and kernels.
KEPT_SPECIALISATIONS = 16
_clock = itertools.count()
_Made = TypeVar("_Made")


@dataclass(eq=False)
class Specialisation:
    """`code` is for every call that finds this, if its shapes are fixed."""

    variant: Variant
    executable: Executable
    code: Code | None
    last_used: int = 0


class CompiledModel(Model):
    """`planned` are the shapes to compile up front, which are kept for good.

    `is_on_disk` says that all its weights are in files already, so the disk cache may hold them.
    It is not pickled, since the other side gets the model in memory.
    """

    # It is told of the code that serves every call, and of the sizes that this is scheduled for.
    on_compiled: Callable[[Model, Executable, Shapes], None] | None = None

    def __init__(
        self,
        imported: Imported,
        inputs: Sequence[TensorSpec],
        planned: Sequence[Shapes],
        options: Options,
        specialize: bool,
        typical: Mapping[str, Any],
        is_on_disk: bool = False,
    ) -> None:
        super().__init__(inputs, imported.output_names, imported.carry)
        self._imported, self._options, self._is_on_disk = imported, options, is_on_disk
        self._planned, self._specialize = tuple(planned), specialize
        self._threads = options.threads
        self.variants = Variants(imported, inputs, typical)
        # These are written under LOCK. `_general` is the open code, if nothing is pinned.
        self._kept: dict[object, Specialisation] = {}
        self._general: Specialisation | None = None
        self._outputs: tuple[TensorSpec, ...] | None = None

    def prepare(self) -> None:
        """Compile what need not wait for a call. A model for another target is only checked."""
        target = targets.lookup(self._options.target)
        is_native = self._options.on or targets.runs_on_host(target)
        builds = target.name == "host" or (not self._specialize and is_native)

        def use(variant: Variant, module: ModuleOp) -> None:
            check_limits(module, target.index_bits)
            self._note_outputs(variant, module)
            # An error from here would be taken for a reason to pin, so a misfit waits until below.
            if builds and not (self._outputs and misfit(self._carry, self._inputs, self._outputs)):
                self._built(variant, module)

        left_to_calls = [NeedsValues, Pinned] if self._specialize else []
        with LOCK, compiling(self._imported.label):
            for sizes in self._planned:
                with contextlib.suppress(*left_to_calls):
                    self.variants.for_call(sizes, None, use, is_fixed=True)
            if not self._planned and (self.variants.typical or not self._specialize):
                with contextlib.suppress(*left_to_calls):
                    self.variants.for_all_sizes(use)
            self.check_carry()

    def check_carry(self) -> None:
        if self._carry and (reason := misfit(self._carry, self._inputs, self.outputs)):
            raise Error(f"{self._imported.label}: {reason}")

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._imported, self._inputs, self._planned, self._options, self._specialize
        # The front end that read it is among these, and a user's passes derive from `extend`'s.
        homes = [type(part).__module__ for part in vars(self._imported).values()]
        return reduced(_unpickled, (*arguments, self.variants.typical), [*homes, "stepwell.extend"])

    def _code(self, arrays: Sequence[Array]) -> Code:
        return self._serving(arrays)[1]

    def _runner(self, arrays: Sequence[Array]) -> Runner | None:
        found, _ = self._serving(arrays)
        return None if found.variant.values else found.executable.runner

    def _code_if_refused(self, arrays: Sequence[Array]) -> Code | None:
        if not self._specialize or isinstance(self._imported, Lowered):
            return None
        return self._found(sizes := shapes_of(arrays), arrays, is_fixed=True).executable.at(sizes)

    def _serving(self, arrays: Sequence[Array]) -> tuple[Specialisation, Code]:
        sizes = shapes_of(arrays)
        found = self._kept.get(sizes) or self._general or self._found(sizes, arrays)
        try:
            code = found.code or found.executable.at(sizes)
        except Refused:
            self._check(sizes)
            if not self._specialize or isinstance(self._imported, Lowered):
                raise
            code = None
        if code is None:
            # Either the node says just what is wrong, or what it demanded was only an assumption.
            found = self._found(sizes, arrays, is_fixed=True)
            code = found.executable.at(sizes)
        found.last_used = next(_clock)
        return found, code

    def _found(
        self, sizes: Shapes, arrays: Sequence[Array], *, is_fixed: bool = False
    ) -> Specialisation:
        """The code for this call, which is compiled if there is none."""
        variants, is_fixed = self.variants, is_fixed or sizes in self._planned

        def kept() -> Specialisation | None:
            key = key_of(sizes if is_fixed else variants.closed(sizes), variants.values(arrays))
            return self._kept.get(key) or (None if is_fixed else self._general)

        if found := kept():
            return found
        self._check(sizes)
        with LOCK, compiling(self._imported.label):
            if found := kept():
                return found
            if self._specialize or is_fixed:
                return variants.for_call(sizes, arrays, self._built, is_fixed=is_fixed)
            return variants.for_all_sizes(self._built)

    def _check(self, sizes: Shapes) -> None:
        was_closed = self._inputs != self._imported.inputs
        advice = " To take several shapes, give `shapes` as a list." if was_closed else ""
        shapes.narrow(self._inputs, dict(zip(self._input_names, sizes, strict=True)), advice)
        if not self._specialize and self._planned and sizes not in self._planned:
            given, *choices = (spell_inputs(self._input_names, s) for s in (sizes, *self._planned))
            raise Error(
                f"the model was not compiled for {given}, and `specialize` is off. "
                f"It takes {'; or '.join(choices)}."
            )

    def _is_general(self, variant: Variant) -> bool:
        """Whether it is for every call that the model takes."""
        return not variant.values and variant.shapes == tuple(spec.shape for spec in self._inputs)

    def _built(self, variant: Variant, module: ModuleOp) -> Specialisation:
        self._note_outputs(variant, module)
        # Its values are a caller's data, and are constants in the module.
        executable = build.build(module, self._options, self._is_on_disk and not variant.values)
        code = None if variant.is_open else executable.at(variant.typical)
        made = Specialisation(variant, executable, code, next(_clock))
        if variant.is_open and self._is_general(variant):
            self._general = made
            self.variants.typical = dict(zip(self._input_names, variant.typical, strict=True))
        else:
            spare = [key for key in self._kept if key not in self._planned]
            if len(spare) >= KEPT_SPECIALISATIONS:
                del self._kept[min(spare, key=lambda key: self._kept[key].last_used)]
            self._kept[variant.key] = made
        is_only = self._is_general(variant) and not (variant.is_open and self._planned)
        if is_only and self.on_compiled is not None:
            self.on_compiled(self, executable, variant.typical)
        return made

    def _note_outputs(self, variant: Variant, module: ModuleOp) -> None:
        """An extent is a number only if it is that in every call."""
        is_general = self._is_general(variant)
        if not is_general and (self._outputs is not None or not self.variants.pinned):
            return
        names: dict[Size, int | str | None] = {
            symbol(each.name): own[each.axis]
            for each in signature.open_sizes(module).symbols
            if (own := self._inputs[each.input].shape)
        }

        def extent(size: Size) -> int | str | None:
            return size if isinstance(size, int) and is_general else names.get(size)

        pairs = zip(self._output_names, output_types(module), strict=True)
        self._outputs = tuple(
            TensorSpec.of(name, tuple(map(extent, shape)), dtype) for name, (shape, dtype) in pairs
        )

    def _survey(self) -> None:
        """Import the model, unless a compile has shown its outputs and its pins already."""
        with LOCK, contextlib.suppress(Error):
            if self._outputs is None:
                guess = typical_shapes(self._inputs, self.variants.typical)
                self.variants.for_call(guess, None, self._note_outputs)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        self._survey()
        return self._outputs or tuple(TensorSpec(name, None, None) for name in self._output_names)

    @property
    def pinned(self) -> dict[str, str]:
        if not self._specialize:
            return {}
        self._survey()
        return self.variants.pinned

    def latency(self, feeds: Mapping[str, ArrayLike]) -> Latency:
        self.run(feeds)  # It settles which code serves.
        executable = self._serving(arrays := self._arrays(feeds))[0].executable
        if isinstance(executable, Remote):
            return executable.latency(arrays, self._calls)
        return super().latency(feeds)

    def profile(self, feeds: Mapping[str, ArrayLike]) -> Profile:
        arrays = self._arrays(feeds)
        return roofline.profile(self._serving(arrays)[0].executable, arrays, self._options.on)

    def export(
        self, path: str | os.PathLike[str], name: str | None = None, *, system: str | None = None
    ) -> None:
        export.target_for(targets.lookup(self._options.target), path, system)  # Refuse at once.
        if len(self._planned) > 1:
            raise Error(
                f"export needs one set of shapes, and this model has {len(self._planned)}. "
                "Compile and export each set on its own, or leave `shapes` out to serve them all."
            )

        def write(variant: Variant, module: ModuleOp) -> None:
            found = inventory.of_export(self._imported, module)
            build.lower(module, "affine", self._options)
            export.export(module, path, name, found, system)

        with LOCK, compiling(self._imported.label):
            self._without_call(write)

    def _without_call(self, use: Callable[[Variant, ModuleOp], _Made]) -> _Made:
        if self._planned:
            return self.variants.for_call(self._planned[-1], None, use, is_fixed=True)
        return self.variants.for_all_sizes(use)

    def ir(self, stage: str) -> str:
        return self._printed(stage)[0]

    def save(self, path: str | os.PathLike[str], stage: str = "graph") -> None:
        text, module = self._printed(stage)
        printing.write(Path(path), text, [module] if stage in STAGES else [])

    def _printed(self, stage: str) -> tuple[str, ModuleOp]:
        """The code that last ran or was compiled."""

        def show(variant: Variant, module: ModuleOp) -> tuple[str, ModuleOp]:
            return printing.text(module, stage, self._options), module

        with LOCK:
            compiled = filter(None, [self._general, *self._kept.values()])
            if latest := max(compiled, key=lambda each: each.last_used, default=None):
                return show(latest.variant, latest.variant.module())
            return self._without_call(show)


def _unpickled(*state: Any) -> CompiledModel:
    """It compiles at its first call, unless calls are not allowed to compile."""
    model = CompiledModel(*state)
    if not model._specialize:
        model.prepare()
    return model
