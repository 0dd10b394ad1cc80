"""An exported library as a `Model` that runs here, under an emulator if it is for another CPU."""

from dataclasses import replace
from pathlib import Path

from ..backends import driver, toolchain
from ..runtime.emulator import Driver, emulator_command
from ..runtime.image import Image, opened
from ..runtime.library import Library, OtherCPU
from ..runtime.loading import LoadedModel
from ..runtime.model import Model, thread_count
from ..targets import TARGETS


def load_or_emulate(path: Path, *, threads: int | None = None, on: str | None = None) -> Model:
    """As `load`, but it needs qemu-user and the target's C compiler where that would refuse."""
    with opened(path) as image:
        try:
            return LoadedModel(Library(image, thread_count(threads)), threads)
        except OtherCPU:
            if all(row.architecture != image.architecture for row in TARGETS.values()):
                raise
        return LoadedModel(_emulated(image, thread_count(threads)), threads)


def _emulated(image: Image, threads: int) -> Driver:
    row = next(row for row in TARGETS.values() if row.architecture == image.architecture)
    target = replace(row, name=image.target)
    emulator = emulator_command(image.target, image.architecture, image.features)

    def link(program: Path) -> None:
        program.with_name("model.h").write_text(driver.library_header(image.prefix))
        program.with_name("driver.c").write_text(driver.source(image))
        toolchain.link_loader(program.with_name("driver.c"), program, target)

    command = [*emulator, "-L", str(toolchain.system_root(target))]
    return Driver(image, command, link, threads, bytes(image.data))
