"""CPUs as data, and their multiply-accumulate intrinsics."""

from .attribute import attach, of_module
from .choice import lookup
from .detect import host, host_architecture
from .table import TARGETS
from .target import Target

__all__ = ["TARGETS", "Target", "attach", "host", "host_architecture", "lookup", "of_module"]
