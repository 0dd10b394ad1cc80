"""The calls that the pool and the CPU check need, which each system spells its own way."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from xdsl.ir import SSAValue

from ...llvm_builder import POINTER, Builder, ModuleBuilder

# The room for one lock, condition or other record of the system's: more than any of them needs.
RECORD_WORDS = 32
# A worker's stack, where the system's usual one is too small for a user's C. It is glibc's.
STACK_BYTES = 8 << 20


class Services(ABC):
    """Each method writes the code that does what it says."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    @staticmethod  # noqa: B027
    def add_support(module: ModuleBuilder) -> None:
        """Add what LLVM's code calls on this system, and some of its linkers do not have."""

    @abstractmethod
    def nanoseconds(self, is_coarse: bool) -> SSAValue:
        """A 64-bit time that never goes back. A coarse one moves every few milliseconds."""

    @abstractmethod
    def arm_features(self) -> Iterator[SSAValue]:
        """Conditions that all hold if this ARM CPU has the target's features."""

    def saves_registers(self, feature: str) -> SSAValue | None:
        """Whether the system saves this x86 feature's registers. None leaves that to XCR0."""
        return None

    def move(self, to: SSAValue, source: SSAValue, size: SSAValue) -> None:
        """Copy bytes, which may overlap."""
        self.b.call("memmove", POINTER, to, source, size)


class Threads(Services):
    """Those of a system that has threads. Locks and conditions are addresses."""

    @abstractmethod
    def process(self) -> SSAValue:
        """A 32-bit number that is not 0, and differs in the child of a `fork`."""

    @abstractmethod
    def start(self, thread: SSAValue, function: SSAValue, argument: SSAValue) -> SSAValue:
        """Run the function on a new thread, whose handle goes in that word. True if it failed."""

    @abstractmethod
    def join(self, thread: SSAValue) -> None:
        """Wait for the thread whose handle is in that word to end, and free it."""

    @abstractmethod
    def yield_core(self) -> None: ...

    @abstractmethod
    def create(self, lock: SSAValue, condition: SSAValue) -> None: ...

    @abstractmethod
    def destroy(self, lock: SSAValue, condition: SSAValue) -> None: ...

    @abstractmethod
    def lock(self, lock: SSAValue) -> None: ...

    @abstractmethod
    def try_lock(self, lock: SSAValue) -> SSAValue:
        """True if it was free, and is now held."""

    @abstractmethod
    def unlock(self, lock: SSAValue) -> None: ...

    @abstractmethod
    def wait(self, condition: SSAValue, lock: SSAValue) -> None:
        """Sleep without the lock. It may end before any `signal`."""

    @abstractmethod
    def signal(self, condition: SSAValue) -> None: ...
