"""The CPU that this process runs on."""

import ctypes
from collections.abc import Mapping
from functools import cache
from typing import Literal

from ..errors import Error
from ..runtime.hosts import HOST
from .features import AUXILIARY_KEYS, CPUS, FEATURES
from .table import row
from .target import Target

Architecture = Literal["x86_64", "aarch64", "arm"]
_ARCHITECTURES: dict[str, tuple[Architecture, ...]] = {
    "linux": ("x86_64", "aarch64", "arm"),
    "musl": ("x86_64", "aarch64", "arm"),
    "macos": ("x86_64", "aarch64"),
    "windows": ("x86_64",),
}


def host_architecture() -> Architecture:
    """This process's architecture: a 32-bit Python on a 64-bit ARM kernel is `arm`."""
    architecture = HOST.architecture()
    for known in _ARCHITECTURES.get(HOST.name, ()):
        if known == architecture:
            return known
    raise Error(
        f"Stepwell runs models on Linux, on x86-64 or ARM, and this is {HOST.name} on "
        f'{architecture}. Compile with target="c", and build the exported C file for this system.'
    )


def is_host_architecture(target: Target) -> bool:
    try:
        return target.architecture == host_architecture()
    except Error:  # Any system can still compile for others.
        return False


def runs_on_host(target: Target) -> bool:
    return is_host_architecture(target) and host().has(*target.features)


@cache
def host() -> Target:
    """This CPU, by its features and the sizes of its caches."""
    from llvmlite import binding  # Only a compile needs it, and some devices have no llvmlite.

    architecture = host_architecture()
    known = FEATURES[architecture]
    if architecture == "x86_64":
        reported = binding.get_host_cpu_features()
        features = [name for name in known if reported.get(name)]
    else:
        # LLVM reads /proc/cpuinfo, which under an emulator describes another machine.
        getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(
            ("getauxval", ctypes.CDLL(None))
        )
        words = {word: getauxval(key) for word, key in AUXILIARY_KEYS.items()}
        features = [name for name, at in known.items() if words[at.word] >> at.bit & 1]
    cpu = binding.get_host_cpu_name()
    cpu = cpu if cpu in CPUS[architecture] else "generic"
    return row("host", architecture, cpu, " ".join(features), *first_caches(HOST.cache_kib()))


def first_caches(kib_by_level: Mapping[int, int]) -> tuple[int, int]:
    """The sizes of the first two data caches, or usual ones where the system does not tell."""
    return kib_by_level.get(1, 32), kib_by_level.get(2, 512)
