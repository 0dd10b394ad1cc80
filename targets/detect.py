"""The CPU that this process runs on."""

import ctypes
import platform
import sys
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from typing import Literal

from ..errors import Error
from .features import AUXILIARY_KEYS, CPUS, FEATURES
from .table import row
from .target import Target


def host_architecture() -> Literal["x86_64", "aarch64", "arm"]:
    """This process's architecture: a 32-bit Python on a 64-bit ARM kernel is `arm`."""
    machine, is_wide = platform.machine().lower(), sys.maxsize > 2**32
    if sys.platform == "linux" and machine == "x86_64" and is_wide:
        return "x86_64"
    if sys.platform == "linux" and machine.startswith(("aarch64", "arm")):
        return "aarch64" if is_wide else "arm"
    raise Error(
        f"Stepwell runs models on Linux, on x86-64 or ARM, and this is {platform.system()} on "
        f'{machine}. Compile with target="c", and build the exported C file for this system.'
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
    return row("host", architecture, cpu, " ".join(features), *cache_kib(_read))


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except (OSError, ValueError):
        return ""


def cache_kib(read: Callable[[str], str], core: int = 0) -> tuple[int, int]:
    """The sizes of the first two data caches. `read` gives a file's text, or none."""
    sizes = {}
    for index in count():
        folder = f"/sys/devices/system/cpu/cpu{core}/cache/index{index}"
        if not (level := read(f"{folder}/level").strip()):
            break
        kib = read(f"{folder}/size").strip().removesuffix("K")
        if kib.isdecimal() and int(kib) and read(f"{folder}/type").strip() != "Instruction":
            sizes[level] = int(kib)
    return sizes.get("1", 32), sizes.get("2", 512)
