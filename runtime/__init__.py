"""Loading and calling compiled code. It needs NumPy alone."""

from .executable import Executable
from .system import default_threads

__all__ = ["Executable", "default_threads"]
