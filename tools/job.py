"""The model and the inputs that a command line names. A library needs no part of the compiler."""

import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..driver.emulating import load_or_emulate
from ..errors import require
from ..reports.subject import is_library
from ..runtime import shapes
from ..runtime.columns import printable
from ..runtime.feeds import Array, Shape
from ..runtime.files import is_stored, note_input, require_replaceable
from ..runtime.loading import load
from ..runtime.model import Model, TensorSpec
from ..runtime.progress import progress
from ..runtime.random_inputs import completed
from ..runtime.typical import checked_typical, typical_shapes
from ..samples.coding import coded, codings_of
from ..samples.fitting import Fitting
from ..samples.reading import Samples, read_samples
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
    samples: Samples | None = None
    """Every call that `-i` gives. `given` is the first."""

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
    is_compiled = arguments.command in ("run", "bench") and is_library(arguments.model)
    job = _library_job(arguments) if is_compiled else _model_job(arguments)
    dtypes = {spec.name: np.dtype(spec.dtype) for spec in job.inputs}
    chosen = inputs.read_shapes(arguments.shape, dtypes)
    has_figures = not is_compiled and any(map(fitting_of(arguments).get, ("mean", "std")))
    wanted = coded(job.inputs, codings_of(job.source) if has_figures else {})
    samples = samples_of(arguments, wanted, split=False, partial=arguments.command != "run")
    given = samples[0]
    if len(samples) > 1 and arguments.command != "run":
        say(f"{arguments.command} takes the first of {len(samples)} samples, {samples.label(0)}")
    # An input that is given is not closed along with its namesakes.
    own = {name: shape for name, shape in job.shapes.items() if name in given}
    specs = shapes.narrow(job.inputs, own | chosen, shapes.FIXED_IN_FILE)
    shapes.narrow(specs, {name: array.shape for name, array in given.items()})
    typical = checked_typical(specs, inputs.read_shapes(arguments.typical, dtypes))
    named = arguments.model, arguments.tuning, *arguments.first_plugins, *arguments.plugins
    for path in filter(None, named):
        note_input(path)
    for path in filter(None, (arguments.output, arguments.trace, arguments.plot)):
        require_replaceable(path)
    return replace(job, inputs=specs, given=given, typical=typical, samples=samples)


def samples_of(arguments: Namespace, specs: Sequence[TensorSpec], **how: bool) -> Samples:
    """The calls that `-i` gives. What was done to the files goes to standard error."""
    chosen = inputs.read_shapes(arguments.shape, [spec.name for spec in specs])
    keywords: dict[str, Any] = fitting_of(arguments) | how
    return read_samples(arguments.inputs, specs, shapes=chosen, say=say, **keywords)


def fitting_of(arguments: Namespace) -> dict[str, Any]:
    """The options for photographs and sound, as keywords of `read_samples`."""
    return {option.name: getattr(arguments, option.name, None) for option in fields(Fitting)}


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)


def _library_job(arguments: Namespace) -> Job:
    has_options = arguments.param or arguments.tensor or arguments.tuning or arguments.carry
    is_plain = arguments.target == "host" and not (has_options or arguments.signature)
    require(is_plain, f"{arguments.model} is compiled already, so it takes no compiler options")
    if arguments.command == "run" or arguments.on:
        model = load_or_emulate(arguments.model, threads=arguments.threads, on=arguments.on)
    else:
        model = load(arguments.model, threads=arguments.threads)
    return Job(model, model.inputs, {}, {}, None, None)


def _model_job(arguments: Namespace) -> Job:
    from ..driver import sources
    from ..driver.options import Options
    from . import plugins

    passes = plugins.instances([*arguments.first_plugins, *arguments.plugins])
    options = Options(
        target=arguments.target,
        threads=arguments.threads,
        opt_level=arguments.opt_level,
        passes=passes,
        tuning=arguments.tuning,
        check=arguments.check,
        precision=arguments.precision,
        on=arguments.on,
    )
    with progress(f"reading {arguments.model}"):
        source = sources.read(arguments.model, arguments.signature)
    params = inputs.read_arrays(arguments.param, [spec.name for spec in source.inputs])
    outputs = arguments.tensor or None
    imported = sources.import_model(source, params, outputs)
    carry = inputs.read_carry(arguments.carry, imported.output_names) or None
    job = Job(source, imported.inputs, {}, params, outputs, options, is_stored(arguments.model))
    return replace(job, carry=carry)
