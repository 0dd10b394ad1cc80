"""An exported library as a `Model`: in this process, under an emulator, or on a device."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ..locks import reduced
from ..runtime.image import Image, opened
from ..runtime.latency import Latency
from ..runtime.library import Library, OtherCPU
from ..runtime.loading import LoadedModel
from ..runtime.model import Model, thread_count
from ..targets import TARGETS
from .devices.device import find
from .devices.emulator import emulator
from .devices.remote import Remote


def load_or_emulate(path: Path, *, threads: int | None = None, on: str | None = None) -> Model:
    """As `load`, but it needs qemu-user and the target's C compiler where that would refuse.

    With `on` it runs on that device, by default with a thread for each of its cores.
    """
    with opened(path) as image:
        if on is None:
            try:
                return LoadedModel(Library(image, thread_count(threads)), threads)
            except OtherCPU:
                if all(row.architecture != image.architecture for row in TARGETS.values()):
                    raise
        return RemoteModel(image, threads, on)


class RemoteModel(LoadedModel):
    def __init__(self, image: Image, threads: int | None, on: str | None) -> None:
        if image.system != "musl":  # The driver brings its own C library, and its own loader.
            image.require_system("linux", on or "the emulator")
        needs = image.target, image.architecture, image.features
        if on is None:
            self._remote = Remote(emulator(*needs), image, thread_count(threads))
        else:
            (device := find(on)).require_runs(*needs)
            count = device.cores if threads is None else thread_count(threads)
            self._remote = Remote(device, image, count)
        self._on = on
        super().__init__(self._remote, threads)

    def latency(self, feeds: Mapping[str, ArrayLike]) -> Latency:
        self.run(feeds)
        return self._remote.latency(self._arrays(feeds), self._calls)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(_from_bytes, (self._remote.contents(), self._threads, self._on))


def _from_bytes(data: bytes, threads: int | None, on: str | None) -> RemoteModel:
    return RemoteModel(Image(data), threads, on)
