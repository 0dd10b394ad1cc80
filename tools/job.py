"""The model and the inputs that a command line names. A library needs no part of the compiler."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..driver.emulating import load_or_emulate
from ..errors import require
from ..runtime import elf, shapes
from ..runtime.feeds import Array, Shape, dense
from ..runtime.files import is_stored, note_input, require_replaceable
from ..runtime.loading import load
from ..runtime.model import Model, TensorSpec
from ..runtime.progress import progress
from ..runtime.random_inputs import completed
from ..runtime.typical import checked_typical, typical_shapes
from . import inputs

if TYPE_CHECKING:
    from ..driver.options import Options
    from ..driver.specialise import CompiledModel


@dataclass(frozen=True)
class Job:
    """A model that is read but not compiled, so that a wrong input is reported at once."""

    source: Any
    inputs: tuple[TensorSpec, ...]
    given: dict[str, Array]
    params: dict[str, Array]
    outputs: list[str] | None
    options: "Options | None"
    is_on_disk: bool = False
    typical: Mapping[str, Shape] = field(default_factory=dict)
    carry: dict[str, str] | None = None

    @property
    def shapes(self) -> dict[str, Shape]:
        return {spec.name: spec.shape for spec in self.inputs if spec.shape is not None}

    def model(self) -> Model:
        """It compiles at its first call, if it is not a library."""
        return cast(Model, self.source) if self.options is None else self.uncompiled()

    def uncompiled(self) -> "CompiledModel":
        from ..driver.api import uncompiled

        assert self.options is not None
        arguments = self.source, self.shapes, self.params, self.outputs, self.options, self.typical
        model = uncompiled(*arguments, is_on_disk=self.is_on_disk, carry=self.carry)
        model.check_carry()
        return model

    def feeds(self) -> dict[str, Array]:
        """The inputs that are given, and the others made up."""
        if self.options is not None:
            return self.uncompiled().variants.completed(self.given)
        known = {**self.typical, **{name: array.shape for name, array in self.given.items()}}
        return completed(self.inputs, self.given, typical_shapes(self.inputs, known))


def read_job(arguments: Namespace) -> Job:
    is_library = arguments.command in ("run", "bench") and _is_library(arguments.model)
    job = _library_job(arguments) if is_library else _model_job(arguments)
    dtypes = {spec.name: np.dtype(spec.dtype) for spec in job.inputs}
    chosen = inputs.read_shapes(arguments.shape, dtypes)
    given = inputs.read_arrays(arguments.inputs, dtypes)
    # An input that is given is not closed along with its namesakes.
    own = {name: shape for name, shape in job.shapes.items() if name in given}
    specs = shapes.narrow(job.inputs, own | chosen, shapes.FIXED_IN_FILE)
    shapes.narrow(specs, {name: array.shape for name, array in given.items()})
    typical = checked_typical(specs, inputs.read_shapes(arguments.typical, dtypes))
    named = arguments.model, arguments.tuning, *arguments.first_plugins, *arguments.plugins
    for path in filter(None, named):
        note_input(path)
    for path in filter(None, (arguments.output, arguments.trace)):
        require_replaceable(path)
    given = {name: dense(name, array, dtypes[name]) for name, array in given.items()}
    return replace(job, inputs=specs, given=given, typical=typical)


def _is_library(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(elf.MAGIC)) == elf.MAGIC


def _library_job(arguments: Namespace) -> Job:
    has_options = arguments.param or arguments.tensor or arguments.tuning or arguments.carry
    is_plain = arguments.target == "host" and not (has_options or arguments.signature)
    require(is_plain, f"{arguments.model} is compiled already, so it takes no compiler options")
    loader = load_or_emulate if arguments.command == "run" else load
    model = loader(arguments.model, threads=arguments.threads)
    return Job(model, model.inputs, {}, {}, None, None)


def _model_job(arguments: Namespace) -> Job:
    from ..driver import sources
    from ..driver.options import Options
    from . import plugins

    passes = plugins.instances([*arguments.first_plugins, *arguments.plugins])
    options = Options(
        arguments.target, arguments.threads, arguments.opt_level, passes, arguments.tuning
    )
    options = replace(options, check=arguments.check, precision=arguments.precision)
    with progress(f"reading {arguments.model}"):
        source = sources.read(arguments.model, arguments.signature)
    params = inputs.read_arrays(arguments.param, [spec.name for spec in source.inputs])
    outputs = arguments.tensor or None
    imported = sources.import_model(source, params, outputs)
    carry = inputs.read_carry(arguments.carry, imported.output_names) or None
    job = Job(source, imported.inputs, {}, params, outputs, options, is_stored(arguments.model))
    return replace(job, carry=carry)
