"""What generated code asks of an operating system: threads, a clock, and the CPU's features."""

from ...llvm_builder import Builder
from .linux import Linux, Musl
from .macos import MacOS
from .services import Services
from .windows import Windows

__all__ = ["Services", "services"]

_BY_NAME: dict[str, type[Services]] = {
    "linux": Linux,
    "musl": Musl,
    "windows": Windows,
    "macos": MacOS,
}


def services(b: Builder) -> Services:
    """Those of the target's system, which write their code where the builder stands."""
    return _BY_NAME[b.target.system.name](b)
