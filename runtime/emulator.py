"""A model for another CPU, run under qemu-user. It shows that code is right, not how fast."""

import os
import shutil
import subprocess
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from ..errors import Error, require
from .executable import Arrays, Executable
from .files import scratch
from .summary import Summary
from .system import memory_file

# The least of qemu's CPUs that has each feature, so that a stray instruction does not pass.
_CPUS = {
    "x86_64": {"avx": "max", "sse2": "Nehalem"},
    "aarch64": {"i8mm": "max", "dotprod": "cortex-a76", "neon": "cortex-a53"},
    "arm": {"fp-armv8": "max", "neon": "cortex-a7"},
}


def emulator_command(name: str, architecture: str, features: Collection[str]) -> list[str]:
    """The words that go before a program of the target with this name."""
    require(
        "avx512f" not in features and "avxvnni" not in features,
        f"this CPU lacks features of target {name}, and qemu cannot emulate them. "
        "Export the model, and run it on such a CPU.",
    )
    program = shutil.which(f"qemu-{architecture}") or shutil.which(f"qemu-{architecture}-static")
    if program is None:
        raise Error(
            f"this CPU cannot run code for target {name}. Install qemu-{architecture} "
            "(`apt install qemu-user`) to emulate it, or export the model and run it there."
        )
    cpus = (cpu for feature, cpu in _CPUS[architecture].items() if feature in features)
    return [program, "-cpu", next(cpus, "max")]  # The C form does not say what it was built for.


class Driver:
    """A program that an emulator starts for each run. `link` writes it to the path it is given."""

    def __init__(self, emulator: list[str], link: Callable[[Path], None], threads: int) -> None:
        self._emulator, self._threads = emulator, min(threads, 2**31 - 1)
        with scratch() as folder:
            link(folder / "driver")
            self._program = (folder / "driver").read_bytes()

    def run(self, inputs: Arrays, outputs: Arrays, library: bytes = b"") -> None:
        """The program finds the library, if it has one to load, at `$STEPWELL_LIBRARY`."""
        numbers = self._threads, len(inputs), *(array.nbytes for array in (*inputs, *outputs))
        with memory_file(self._program) as program, memory_file(library) as library_file:
            done = subprocess.run(
                [*self._emulator, f"/proc/self/fd/{program}", *map(str, numbers)],
                input=b"".join(array.tobytes() for array in inputs),
                capture_output=True,
                pass_fds=[program, library_file],
                env={**os.environ, "STEPWELL_LIBRARY": f"/proc/self/fd/{library_file}"},
                check=False,
            )
        said = done.stderr.decode(errors="replace").strip()
        require(done.returncode != 1, said)
        require(done.returncode == 0, f"the emulator ended with status {done.returncode}: {said}")
        offset = 0
        for array in outputs:
            array[...] = np.ndarray(array.shape, array.dtype, done.stdout, offset)
            offset += array.nbytes


class Emulated(Driver, Executable):
    """A driver with a model linked into it."""

    def __init__(
        self, summary: Summary, emulator: list[str], link: Callable[[Path], None], threads: int
    ) -> None:
        super().__init__(emulator, link, threads)
        self.summary = summary
