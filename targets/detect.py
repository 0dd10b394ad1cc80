"""The CPU that this process runs on."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Literal

from ..errors import Error
from ..runtime.hosts import HOST
from .features import AUXILIARY_KEYS, CPUS, FEATURES
from .systems import SYSTEMS, System
from .table import row, triple_for
from .target import Target

Architecture = Literal["x86_64", "aarch64", "arm"]
# Those for which code can be linked into this process, by system.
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
        f"this Python is for {HOST.name} on {architecture}. Stepwell compiles for the host on "
        "Linux and macOS, on x86-64 or ARM, and on Windows with an x86-64 Python. Name another "
        'target, or compile with target="c" and build the exported C file for this system.'
    )


def is_host_architecture(target: Target) -> bool:
    try:
        return target.architecture == host_architecture()
    except Error:  # Any system can still compile for others.
        return False


def runs_on_host(target: Target) -> bool:
    """Whether this CPU runs the target's code, once that is `in_this_process`."""
    return is_host_architecture(target) and host().has(*target.features)


def in_this_process(target: Target) -> Target:
    """A target that `runs_on_host`, with this system's calling rules and object files."""
    return replace(target, triple=triple_for(host().system, target.architecture, target.features))


@cache
def host() -> Target:
    """This CPU, by its features and the sizes of its caches."""
    from llvmlite import binding  # Only a compile needs it, and some devices have no llvmlite.

    architecture = host_architecture()
    system = SYSTEMS[HOST.name]
    if architecture == "x86_64":
        reported = binding.get_host_cpu_features()
        features = [name for name in FEATURES[architecture] if reported.get(name)]
    else:
        features = _arm_features(architecture, system)
    cpu = binding.get_host_cpu_name()
    cpu = cpu if cpu in CPUS[architecture] else "generic"
    caches = first_caches(HOST.cache_kib())
    return row("host", architecture, cpu, " ".join(features), *caches, system=system)


def _arm_features(architecture: Architecture, system: System) -> list[str]:
    """By the system's word. LLVM reads /proc/cpuinfo, which under qemu is another machine's."""
    known, keys = FEATURES[architecture], system.feature_keys
    if keys:  # Every CPU of such a system has the features that it has no key for.
        return [name for name in known if name not in keys or HOST.reported(keys[name])]
    words = {word: HOST.reported(key) for word, key in AUXILIARY_KEYS.items()}
    return [name for name, at in known.items() if words[at.word] >> at.bit & 1]


def first_caches(kib_by_level: Mapping[int, int]) -> tuple[int, int]:
    """The sizes of the first two data caches, or usual ones where the system does not tell."""
    return kib_by_level.get(1, 32), kib_by_level.get(2, 512)
