"""What each subcommand of `stepwell` does. Running a library imports no part of the compiler."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .. import targets
from ..driver.emulating import load_or_emulate
from ..errors import Error, require
from ..frontends import arrays
from ..runtime import elf, shapes
from ..runtime.feeds import Array, Shape, dense, spell, spell_inputs
from ..runtime.files import is_stored, note_input, require_replaceable, staged
from ..runtime.loading import load
from ..runtime.model import Model, TensorSpec, thread_count
from ..runtime.progress import progress
from ..runtime.random_inputs import completed
from ..runtime.typical import checked_typical, typical_shapes
from . import inputs, timing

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


def _job(arguments: Namespace) -> Job:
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


def run(arguments: Namespace) -> None:
    job = _job(arguments)
    with progress(f"compiling and running {arguments.model}"):
        results = job.model().run(job.given)
    if arguments.output is None:
        for name, array in results.items():
            print(f"{name}: {array.dtype} {spell(array.shape)}")
            print(np.array2string(array, threshold=200))
        return
    is_single = arguments.output.suffix.lower() == ".npy"
    if is_single and len(results) != 1:
        raise Error(f"{arguments.output} cannot hold {len(results)} outputs. Name a .npz file.")
    with staged(arguments.output) as (draft,):
        if is_single:
            with draft.open("wb") as file:
                np.save(file, next(iter(results.values())))
        else:
            arrays.write(draft, results)


def compile_(arguments: Namespace) -> None:
    job, path = _job(arguments), arguments.output
    stage = arguments.emit or ("graph" if path.suffix.lower() == ".mlir" else None)
    model = job.model()
    with progress(f"compiling {arguments.model}"):
        if stage is None:
            return model.export(path, arguments.name)
        if path is not None:
            return model.save(path, stage)
        text = model.ir(stage)
    print(text, end="")


def bench(arguments: Namespace) -> None:
    target = targets.lookup(arguments.target) if arguments.target != "host" else None
    if target and target.architecture != "c" and not targets.runs_on_host(target):
        raise Error(f"this CPU can only emulate {target.name}. Export the model and time it there.")
    job = _job(arguments)
    feeds, threads = job.feeds(), thread_count(arguments.threads)
    peers = []
    if arguments.against:
        require(not arguments.signature, "--against takes a whole file, and no --signature")
        peers.append(timing.PEERS[arguments.against](arguments.model, feeds | job.params, threads))
    start = time.perf_counter()
    model = job.model()
    with progress(f"compiling {arguments.model}"):
        model.run(feeds)
    ready = time.perf_counter() - start
    with progress("timing"):
        ours, *theirs = timing.latencies([lambda: model.run(feeds), *peers])
    print(f"{arguments.model} on {timing.cpu_name()}, {threads} thread{'s' * (threads > 1)}")
    if shapes.fixed(job.inputs) is None:
        print(spell_inputs(list(feeds), tuple(array.shape for array in feeds.values())))
    print(f"stepwell     {ours * 1e3:10.3f} ms   first result after {ready:.1f} s")
    for seconds in theirs:
        ratio = f"stepwell is {seconds / ours:.2f}x as fast"
        print(f"{arguments.against:13}{seconds * 1e3:10.3f} ms   {ratio}")
    if arguments.profile or arguments.trace:
        profile = model.profile(feeds)
        if arguments.profile:
            print(f"\n{profile}")
        if arguments.trace:
            profile.write_trace(arguments.trace)


def verify(arguments: Namespace) -> None:
    from . import verification

    job = _job(arguments)
    assert job.options is not None
    options, variants = job.options, job.uncompiled().variants
    with progress(f"verifying {arguments.model}"):
        feeds = list(variants.completed(job.given).values())
        report = variants.for_arrays(
            feeds, lambda _, module: verification.verify(module, feeds, options)
        )
    for name, error in report.errors:
        print(f"{error:8.1e}  {name}")
    print(f"All {len(report.errors)} layers match the reference on {arguments.target}.")
    if report.tie:
        print(f"The outputs stray from it, since a near tie at {report.tie} rounds the other way.")


def tune(arguments: Namespace) -> None:
    from ..tuning import search

    job = _job(arguments)
    assert job.options is not None
    outcome = search.tune(
        job.source,
        arguments.output,
        budget=arguments.budget,
        progress=lambda line: print(line, file=sys.stderr) if sys.stderr.isatty() else None,
        feeds=job.given,
        shapes=job.shapes,
        typical=job.typical,
        params=job.params,
        outputs=job.outputs,
        carry=job.carry,
        target=job.options.target,
        threads=job.options.threads,
        opt_level=job.options.opt_level,
        passes=job.options.passes,
        precision=job.options.precision,
    )
    print(outcome)


def list_targets(arguments: Namespace) -> None:
    rows = [("name", "triple", "CPU", "vectors", "features")]
    for target in (targets.host(), *targets.TARGETS.values()):
        vectors = f"{target.vector_registers} x {target.vector_bytes * 8} bits"
        features = " ".join(sorted(target.features))
        machine = (target.triple, target.cpu, vectors) if target.triple else ("any", "any", "")
        rows.append((target.name, *machine, features or "portable C99"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


COMMANDS: dict[str, Callable[[Namespace], None]] = {
    "run": run,
    "compile": compile_,
    "bench": bench,
    "verify": verify,
    "tune": tune,
    "targets": list_targets,
}
