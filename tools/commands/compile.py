"""`stepwell compile`."""

from argparse import Namespace
from dataclasses import replace

from ... import targets
from ...runtime.progress import progress
from ..job import read_job


def main(arguments: Namespace) -> None:
    job, path = read_job(arguments), arguments.output
    stage = arguments.emit or ("graph" if path.suffix.lower() == ".mlir" else None)
    if stage and arguments.system and job.options:
        system, cpu = targets.system_named(arguments.system), targets.lookup(job.options.target)
        job = replace(job, options=replace(job.options, target=targets.for_system(cpu, system)))
    model = job.model()
    with progress(f"compiling {arguments.model}"):
        if stage is None:
            return model.export(path, arguments.name, system=arguments.system)
        if path is not None:
            return model.save(path, stage)
        text = model.ir(stage)
    print(text, end="")
