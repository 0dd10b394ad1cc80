"""CPUs as data, and their multiply-accumulate intrinsics."""

from .attribute import attach, of_module
from .choice import for_system, lookup, system_named
from .detect import host, is_host_architecture, runs_on_host
from .systems import SYSTEMS, System
from .table import TARGETS
from .target import UNTIMED_TEXT, Target

__all__ = [
    "SYSTEMS",
    "TARGETS",
    "UNTIMED_TEXT",
    "System",
    "Target",
    "attach",
    "for_system",
    "host",
    "is_host_architecture",
    "lookup",
    "of_module",
    "runs_on_host",
    "system_named",
]
