"""CPUs as data, and their multiply-accumulate intrinsics."""

from .attribute import attach, of_module
from .choice import lookup
from .detect import host, is_host_architecture, runs_on_host
from .table import TARGETS
from .target import Target

__all__ = [
    "TARGETS",
    "Target",
    "attach",
    "host",
    "is_host_architecture",
    "lookup",
    "of_module",
    "runs_on_host",
]
