"""What tests need to know of the system that they run on."""

import sys

import pytest

IS_WINDOWS = sys.platform == "win32"
C_COMPILER = "x86_64-w64-mingw32-gcc" if IS_WINDOWS else "cc"
# That of a library which this process can load.
LIBRARY_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
LIBRARY = f"net{LIBRARY_SUFFIX}"


def needs_posix(what):
    """Marks a test of something that Windows does not have."""
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


def needs_linux(what):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"only Linux has {what}")
