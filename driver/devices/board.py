"""A Cortex-M, as qemu-system-arm plays it. Each call starts the board afresh."""

import contextlib
import io
import math
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...backends import firmware, toolchain
from ...dialects.element import itemsize
from ...errors import Error, require
from ...runtime import abi
from ...runtime.executable import Arrays, Executable, Outputs
from ...runtime.feeds import Code, Shapes
from ...runtime.files import scratch
from ...runtime.flow import Calls
from ...runtime.measuring import measurer, require_shapes, tensors
from ...runtime.summary import Summary
from ...targets import Target
from .layout import words
from .remote import watcher
from .session import number

_TENSOR_BYTES = 8 * abi.TENSOR_FIELDS
# How often a call that takes long looks whether it was interrupted.
_POLL_SECONDS = 0.1


class BoardExecutable(Executable):
    """`object_file` is an export whose symbols begin with `model`, with `model.h` beside it."""

    def __init__(self, summary: Summary, target: Target, object_file: Path) -> None:
        self.summary, self._target = summary, target
        self._board = firmware.CORTEX_M55 if target.has("mve") else firmware.CORTEX_M4
        self._qemu = shutil.which("qemu-system-arm") or ""
        require(
            self._qemu,
            f"this CPU cannot run code for target {target.name}. Install qemu-system-arm "
            "(`apt install qemu-system-arm`) to emulate it, or export a .o file.",
        )
        require(
            object_file.stat().st_size < self._board.size // 2,
            f"the model is too large for the {self._board.size >> 20} MiB of the board that "
            f"emulates target {target.name}. Export a .o file, and run it on a device.",
        )
        source, script, program = map(object_file.with_name, ("main.c", "board.ld", "main.elf"))
        source.write_text(f"#define IS_MEASURED {summary.is_measured:d}\n{firmware.SOURCE}")
        script.write_text(self._board.linker_script)
        toolchain.link_firmware([source, object_file], script, program, target)
        self._program = program.read_bytes()
        self._measured = measurer(self._measure, 0, summary.inputs, summary.outputs, str)

    def at(self, shapes: Shapes) -> Code:
        require_shapes(self.summary.inputs, shapes)
        is_measured = self.summary.is_measured
        return self.run, self._measured(shapes).outputs if is_measured else self.summary.outputs

    def _measure(self, table: object, inputs: Any, outputs: Any) -> str:
        """Why the shapes are refused, if they are."""
        given = np.frombuffer(inputs, np.uint8).reshape(-1, _TENSOR_BYTES)
        parts = [words(True, 0, 0), *(each.tobytes() + words(0) for each in given)]
        refusal, reply = self._call(parts, Calls(0))
        if not refusal and (found := reply.read()):
            memoryview(outputs).cast("B")[:] = found
        return refusal

    def run(self, inputs: Arrays, outputs: Outputs, calls: Calls | None = None) -> None:
        calls = calls or Calls(0)
        parts = [words(False, *calls.next())]
        for array in inputs:
            parts += bytes(tensors([array.shape])), words(array.nbytes), array.tobytes()
        failure, reply = self._call(parts, calls)
        require(not failure, failure)
        for index, array in enumerate(outputs):
            _, *extents = np.frombuffer(reply.read(_TENSOR_BYTES), np.int64).tolist()
            shape = tuple(extents[: len(self.summary.outputs[index].shape)])
            if shape != array.shape:
                array = outputs[index] = np.empty(shape, array.dtype)
            data = reply.read(math.prod(shape) * array.itemsize)
            array[...] = np.ndarray(shape, array.dtype, data)

    def _call(self, parts: Sequence[bytes], calls: Calls) -> tuple[str, io.BytesIO]:
        """The text of the status unless that is 0, and the rest of the reply."""
        ports = (words(len(port.shape), itemsize(port.dtype)) for port in self.summary.outputs)
        with scratch() as folder:
            (folder / "main.elf").write_bytes(self._program)
            (folder / "request").write_bytes(b"".join([*parts, *ports]))
            self._emulate(folder, calls)
            reply = io.BytesIO((folder / "reply").read_bytes())
        status, length = number(reply.read(8)), number(reply.read(8))
        text = reply.read(length).decode(errors="replace")
        if status == abi.no_memory_status(self.summary):
            text = f"the board that emulates target {self._target.name} has too little memory."
        return text if status else "", reply

    def _emulate(self, folder: Path, calls: Calls) -> None:
        command = [self._qemu, "-machine", self._board.machine, "-kernel", "main.elf"]
        command += ["-nodefaults", "-display", "none", "-semihosting"]
        watch, said = watcher(calls), None
        with subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            try:
                while said is None:
                    watch()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        said = process.communicate(timeout=_POLL_SECONDS)[1]
            finally:
                process.kill()
        if process.returncode:
            text = said.decode(errors="replace").strip()[-400:]
            raise Error(f"the emulated {self._target.name} stopped at a fault. {text}".strip())
