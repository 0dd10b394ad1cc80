"""Loading and calling compiled code. It needs NumPy alone."""

from .executable import Executable
from .library import Library, load
from .system import default_threads

__all__ = ["Executable", "Library", "default_threads", "load"]
