"""The operating system that this process runs on. Only this folder asks which it is."""

import sys

from .host import Host, PrivateFile

if sys.platform == "win32":
    from .windows import Windows as _This
elif sys.platform == "darwin":
    from .macos import MacOS as _This
elif sys.platform == "linux":
    from .linux import Linux as _This
else:
    from .posix import Posix as _This

HOST: Host = _This()

__all__ = ["HOST", "Host", "PrivateFile"]
