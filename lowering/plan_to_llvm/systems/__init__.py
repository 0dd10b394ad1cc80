"""What generated code asks of an operating system: threads, a clock, and the CPU's features."""

from ...llvm_builder import Builder, ModuleBuilder
from .bare_metal import BareMetal
from .linux import Linux, Musl
from .macos import MacOS
from .services import Services, Threads
from .windows import Windows

__all__ = ["Services", "add_support", "has_threads", "services", "threads"]

_BY_NAME: dict[str, type[Services]] = {
    "linux": Linux,
    "musl": Musl,
    "windows": Windows,
    "macos": MacOS,
    "bare-metal": BareMetal,
}


def add_support(module: ModuleBuilder) -> None:
    _BY_NAME[module.target.system.name].add_support(module)


def services(b: Builder) -> Services:
    """Those of the target's system, which write their code where the builder stands."""
    return _BY_NAME[b.target.system.name](b)


def has_threads(module: ModuleBuilder) -> bool:
    return issubclass(_BY_NAME[module.target.system.name], Threads)


def threads(b: Builder) -> Threads:
    found = services(b)
    assert isinstance(found, Threads)
    return found
