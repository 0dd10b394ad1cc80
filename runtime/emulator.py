"""A model for another CPU, run under qemu-user. It shows that code is right, not how fast."""

import os
import shutil
import struct
import subprocess
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Error, require
from .executable import Arrays, Executable, Outputs, shapes_of
from .feeds import Code, Shapes
from .files import scratch
from .flow import Calls
from .image import Image
from .measuring import measurer, require_shapes, tensors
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
    """A program that an emulator starts for each run. `link` writes it to the path it is given.

    The program finds the library, if it has one to load, at `$STEPWELL_LIBRARY`.
    """

    def __init__(
        self,
        model: Summary | Image,
        emulator: list[str],
        link: Callable[[Path], None],
        threads: int,
        library: bytes = b"",
    ) -> None:
        self.inputs, self.outputs = model.inputs, model.outputs
        self._is_measured, self.carried = model.is_measured, model.carried
        self._emulator, self._threads, self._library = emulator, min(threads, 2**31 - 1), library
        with scratch() as folder:
            link(folder / "driver")
            self._program = (folder / "driver").read_bytes()
        self._measured = measurer(self._measure, 0, self.inputs, self.outputs, str)

    def contents(self) -> bytes:
        return self._library

    def at(self, shapes: Shapes) -> Code:
        require_shapes(self.inputs, shapes)
        return self.run, self._measured(shapes).outputs if self._is_measured else self.outputs

    def _measure(self, table: object, inputs: Any, outputs: Any) -> str:
        """Why the shapes are refused, if they are."""
        sizes = [0] * (len(self.inputs) + len(self.outputs))
        printed, refusal = self._start(0, sizes, bytes(inputs))
        memoryview(outputs).cast("B")[: len(printed)] = printed
        return refusal

    def run(self, inputs: Arrays, outputs: Outputs, calls: Calls | None = None) -> None:
        given = [array.tobytes() for array in inputs]
        sizes = [array.nbytes for array in (*inputs, *outputs)]
        if self._is_measured:
            given += (
                bytes(tensors(shapes_of(inputs))),
                struct.pack("<QQ", *(calls or Calls(0)).next()),
            )
            ranks = [len(port.shape) for port in self.outputs]
            sizes[len(inputs) :] = [array.itemsize for array in outputs]
            given.append(bytes(ranks))
        printed, failure = self._start(self._threads, sizes, b"".join(given))
        require(not failure, failure)
        offset = 0
        for number, array in enumerate(outputs):
            if self._is_measured:
                shape = tuple(np.ndarray(ranks[number], np.int64, printed, offset).tolist())
                offset += 8 * ranks[number]
                if shape != array.shape:
                    array = outputs[number] = np.empty(shape, array.dtype)
            array[...] = np.ndarray(array.shape, array.dtype, printed, offset)
            offset += array.nbytes

    def _start(self, threads: int, sizes: list[int], given: bytes) -> tuple[bytes, str]:
        """What the program prints, and what it says if it fails."""
        numbers = threads, len(self.inputs), *sizes
        with memory_file(self._program) as program, memory_file(self._library) as library:
            done = subprocess.run(
                [*self._emulator, f"/proc/self/fd/{program}", *map(str, numbers)],
                input=given,
                capture_output=True,
                pass_fds=[program, library],
                env={**os.environ, "STEPWELL_LIBRARY": f"/proc/self/fd/{library}"},
                check=False,
            )
        said = done.stderr.decode(errors="replace").strip()
        if done.returncode == 1 and said:
            return b"", said
        require(done.returncode == 0, f"the emulator ended with status {done.returncode}: {said}")
        return done.stdout, ""


class Emulated(Driver, Executable):
    """A driver with a model linked into it."""

    def __init__(
        self, summary: Summary, emulator: list[str], link: Callable[[Path], None], threads: int
    ) -> None:
        super().__init__(summary, emulator, link, threads)
        self.summary = summary
