"""Another CPU, as qemu-user plays it. It shows that code is right, not how fast."""

import shutil
import weakref
from collections.abc import Collection

from ...errors import Error, require
from ...runtime.hosts import HOST
from .channel import Channel
from .session import Session, program

# The least of qemu's CPUs that has each feature, so that a stray instruction does not pass.
_CPUS = {
    "x86_64": {"avx": "max", "sse2": "Nehalem"},
    "aarch64": {"i8mm": "max", "dotprod": "cortex-a76", "neon": "cortex-a53"},
    "arm": {"fp-armv8": "max", "neon": "cortex-a7"},
}


def _command(name: str, architecture: str, features: Collection[str]) -> list[str]:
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
            "(`apt install qemu-user`, on Linux) to emulate it, or run it on a device with --on."
        )
    cpus = (cpu for feature, cpu in _CPUS[architecture].items() if feature in features)
    return [program, "-cpu", next(cpus, "max")]  # The C form does not say what it was built for.


class Emulator(Session):
    def __init__(self, architecture: str, command: list[str]) -> None:
        super().__init__()
        self._architecture, self._command = architecture, command

    def _start(self, imports: tuple[str, ...]) -> Channel:
        with HOST.private_file(program(self._architecture, imports)) as file:
            # Detached, so that it outlives a Ctrl-C that was meant for other work.
            options = {"pass_fds": [file.descriptor], **HOST.detached}
            return Channel([*self._command, file.path], "the emulator failed", **options)

    def cpu_name(self) -> str:
        raise Error(
            'only code that runs on this CPU can be timed. Compile with target="host", or name a '
            "device with --on."
        )


_running: "weakref.WeakValueDictionary[tuple[str, ...], Emulator]" = weakref.WeakValueDictionary()


def emulator(name: str, architecture: str, features: Collection[str]) -> Emulator:
    """For the target with this name. Models share one, which ends with the last of them."""
    command = _command(name, architecture, features)
    return _running.setdefault(tuple(command), Emulator(architecture, command))
