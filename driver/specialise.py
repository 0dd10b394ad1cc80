"""A `Model` that keeps its graph, and compiles it for each set of shapes that it meets."""

import contextlib
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from .. import targets
from ..errors import Error
from ..frontends.source import NeedsValues
from ..locks import LOCK, reduced
from ..passes.staged import STAGES
from ..runtime import Executable, feeds, shapes
from ..runtime.feeds import Array, Code
from ..runtime.model import Model, TensorSpec
from ..runtime.profile import Profile
from ..runtime.progress import compiling
from ..runtime.shapes import Shapes, Type
from . import build, export, printing, roofline
from .options import Options
from .sources import Imported, check_limits, output_types

# Beyond those compiled up front. Each holds an arena, but they share weights and kernels.
KEPT_SPECIALISATIONS = 16
_PROBES_WANTED = 3
_clock = itertools.count()


@dataclass(eq=False)
class Specialisation:
    sizes: Shapes
    values: Mapping[str, Array]
    executable: Executable
    code: Code
    last_used: int = 0


class CompiledModel(Model):
    """`planned` are the shapes to compile up front, which are kept for good.

    `is_on_disk` says that all its weights are in files already, so the disk cache may hold them.
    It is not pickled, since the other side gets the model in memory.
    """

    def __init__(
        self,
        imported: Imported,
        inputs: Sequence[TensorSpec],
        planned: Sequence[Shapes],
        options: Options,
        specialize: bool,
        is_on_disk: bool = False,
    ) -> None:
        super().__init__(inputs, imported.output_names)
        self._imported, self._options, self._is_on_disk = imported, options, is_on_disk
        self._planned, self._specialize = tuple(planned), specialize
        # By shapes; or by shapes and the bytes of the inputs in `_deciding`. Written under LOCK.
        self._kept: dict[object, Specialisation] = {}
        self._deciding: tuple[int, ...] = ()
        self._types: dict[Shapes, list[Type]] = {}

    def prepare(self) -> None:
        """Compile the planned shapes. A model for another target is only checked, until needed."""
        target = targets.lookup(self._options.target)
        is_served = not self._specialize and targets.runs_on_host(target)
        for sizes in self._planned:
            with LOCK, compiling(self._imported.label):
                try:
                    module = self._imported.module(sizes, {})
                except NeedsValues:
                    if self._specialize:
                        continue
                    raise
                check_limits(module, target.index_bits)
                self._types[sizes] = output_types(module)
                if target.name == "host" or is_served:
                    self._kept[sizes] = self._built(module, sizes, {})

    def only_executable(self) -> Executable | None:
        """The code for every call, if the inputs' shapes are fixed and it has been compiled."""
        found = self._kept.get(shapes.fixed(self._inputs))
        return found.executable if found else None

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._imported, self._inputs, self._planned, self._options, self._specialize
        # The front end that read it is among these, and a user's passes derive from `extend`'s.
        homes = [type(part).__module__ for part in vars(self._imported).values()]
        return reduced(_unpickled, state, [*homes, "stepwell.extend"])

    def _code(self, arrays: Sequence[Array]) -> Code:
        return self._specialisation(arrays).code

    def _specialisation(self, arrays: Sequence[Array]) -> Specialisation:
        sizes = tuple([array.shape for array in arrays])
        found = self._kept.get(sizes) or self._kept.get(self._key(sizes, arrays))
        if found is None:
            self._check(sizes)
            with LOCK, compiling(self._imported.label):
                found = self._kept.get(sizes) or self._kept.get(self._key(sizes, arrays))
                found = found or self._specialised(sizes, arrays)
        found.last_used = next(_clock)
        return found

    def _key(self, sizes: Shapes, arrays: Sequence[Array]) -> object:
        return sizes, tuple([(i, arrays[i].tobytes()) for i in self._deciding])

    def _check(self, sizes: Shapes) -> None:
        was_closed = self._inputs != self._imported.inputs
        advice = " To take several shapes, give `shapes` as a list." if was_closed else ""
        shapes.narrow(self._inputs, dict(zip(self._input_names, sizes, strict=True)), advice)
        if not self._specialize and sizes not in self._planned:
            choices = "; or ".join(map(self._spell, self._planned))
            raise Error(
                f"the model was not compiled for {self._spell(sizes)}, and `specialize` is off. "
                f"It takes {choices}."
            )

    def _spell(self, sizes: Shapes) -> str:
        pairs = zip(self._input_names, sizes, strict=True)
        return ", ".join(f'"{name}" {feeds.spell(shape)}' for name, shape in pairs)

    def _specialised(self, sizes: Shapes, arrays: Sequence[Array]) -> Specialisation:
        names = self._input_names
        # A copy, so that the key and the code agree even if another thread writes to the array.
        known = {names[i]: arrays[i].copy() for i in self._deciding}
        module = build.graph_for(self._imported, sizes, arrays, known)
        made = self._built(module, sizes, known)
        self._deciding = tuple(i for i, name in enumerate(names) if name in known)
        copies = [known.get(name, array) for name, array in zip(names, arrays, strict=True)]
        spare = [key for key in self._kept if key not in self._planned]
        if len(spare) >= KEPT_SPECIALISATIONS:
            del self._kept[min(spare, key=lambda key: self._kept[key].last_used)]
        self._kept[self._key(sizes, copies) if known else sizes] = made
        return made

    def _built(self, module: ModuleOp, sizes: Shapes, known: Mapping[str, Array]) -> Specialisation:
        # The values of `known` are a caller's data, and are constants in the module.
        executable = build.build(module, self._options, self._is_on_disk and not known)
        code = executable.run, executable.summary.outputs
        return Specialisation(sizes, known, executable, code, next(_clock))

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        with LOCK:
            if self._inferred is not None:
                return self._inferred
            # Values decide the shapes, so only calls can tell anything: the ranks and the types.
            seen = [(s.sizes, [(p.shape, p.dtype) for p in s.code[1]]) for s in self._kept.values()]
            return shapes.generalise(self._inputs, self._output_names, seen[:1])

    @cached_property
    def _inferred(self) -> tuple[TensorSpec, ...] | None:
        only = shapes.fixed(self._inputs)
        trials = dict(self._types)
        wanted = 1 if only is not None else len(trials) + _PROBES_WANTED
        for sizes in shapes.probes(self._inputs) if only is None else [only]:
            if len(trials) < wanted and sizes not in trials:
                with contextlib.suppress(Error):
                    trials[sizes] = output_types(self._imported.module(sizes, {}))
        if not trials:
            return None
        if only is None:
            return shapes.generalise(self._inputs, self._output_names, list(trials.items()))
        pairs = zip(self._output_names, trials[only], strict=True)
        return tuple(TensorSpec.of(name, *type_) for name, type_ in pairs)

    def profile(self, feeds: Mapping[str, ArrayLike]) -> Profile:
        arrays = self._arrays(feeds)
        return roofline.profile(self._specialisation(arrays).executable, arrays)

    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        if not self._planned:
            raise shapes.still_open("export", self._inputs)
        if len(self._planned) > 1:
            raise Error(
                f"export needs one set of shapes, and this model has {len(self._planned)}. "
                "Compile and export each set on its own."
            )
        with LOCK, compiling(self._imported.label):
            module = self._imported.module(self._planned[0], {})
            build.lower(module, "affine", self._options)
            export.export(module, path, name)

    def ir(self, stage: str) -> str:
        return printing.text(self._latest_module(), stage, self._options)

    def save(self, path: str | os.PathLike[str], stage: str = "graph") -> None:
        module = self._latest_module()
        text = printing.text(module, stage, self._options)
        printing.write(Path(path), text, [module] if stage in STAGES else [])

    def _latest_module(self) -> ModuleOp:
        """The model at the shapes that it last ran or was compiled with."""
        with LOCK:
            if latest := max(self._kept.values(), key=lambda s: s.last_used, default=None):
                return self._imported.module(latest.sizes, latest.values)
            if not self._planned:
                raise shapes.still_open("printing a model", self._inputs)
            return self._imported.module(self._planned[-1], {})


def _unpickled(*state: Any) -> CompiledModel:
    """It compiles at its first call, unless calls are not allowed to compile."""
    model = CompiledModel(*state)
    if not model._specialize:
        model.prepare()
    return model
