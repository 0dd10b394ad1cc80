"""macOS, on Apple silicon and on x86-64."""

import sys

assert sys.platform != "win32"

import ctypes
import subprocess

from .posix import Posix, libc

# Where the cores are of several kinds, level 0 is the fastest. An Intel Mac may have no levels.
_FAST = "hw.perflevel0"
_LONGEST_VALUE = 256


class MacOS(Posix):
    """It never forks: the system's own libraries start threads, and NumPy loads some of those."""

    name = "macos"

    def cores(self) -> int:
        """The performance cores. Every kernel would wait for its share on an efficiency core."""
        return _number(f"{_FAST}.logicalcpu") or super().cores()

    def cpu_name(self) -> str:
        name = _value("machdep.cpu.brand_string").rstrip(b"\0").decode(errors="replace")
        return name.strip() or super().cpu_name()

    def compiler(self, name: str) -> str | None:
        """Without Apple's tools, each in /usr/bin is a stub that only offers to install them."""
        found = super().compiler(name)
        if found and found.startswith("/usr/bin/"):
            asked = subprocess.run(
                ["/usr/bin/xcode-select", "-p"], capture_output=True, check=False
            )
            return None if asked.returncode else found
        return found

    def reported(self, key: str | int) -> int:
        return _number(str(key))

    def cache_kib(self) -> dict[int, int]:
        first = _number(f"{_FAST}.l1dcachesize") or _number("hw.l1dcachesize")
        second = _number(f"{_FAST}.l2cachesize") or _number("hw.l2cachesize")
        # A cluster of Apple's cores shares its L2. Two threads of an Intel core count as one.
        threads_per_core = _number(f"{_FAST}.logicalcpu") // (_number(f"{_FAST}.physicalcpu") or 1)
        sharers = _number(f"{_FAST}.cpusperl2") // (threads_per_core or 1)
        sizes = {1: first, 2: second // (sharers or 1)}
        return {level: size >> 10 for level, size in sizes.items() if size}


def _number(name: str) -> int:
    """0 if the system has no such value. Some take four bytes, and some eight."""
    return int.from_bytes(_value(name), "little")


def _value(name: str) -> bytes:
    value, size = ctypes.create_string_buffer(_LONGEST_VALUE), ctypes.c_size_t(_LONGEST_VALUE)
    failed = libc.sysctlbyname(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]
