"""A CPU, as the schedules and the back ends see it."""

from dataclasses import MISSING, dataclass, fields
from typing import Literal

from .systems import LINUX, System, triples

Architecture = Literal["x86_64", "aarch64", "arm", "cortex-m", "c"]
UNTIMED_TEXT = "a microcontroller is only emulated here. Export a .o, and time it in your firmware."
# What Thumb has for addresses and integers.
_CORE_REGISTERS = 14


@dataclass(frozen=True)
class Target:
    """A CPU as data. `features` are LLVM's names, without the plus sign.

    The fields with defaults only steer the cost model. 0 stands for the architecture's usual value.
    """

    name: str
    architecture: Architecture
    triple: str
    cpu: str
    features: frozenset[str]
    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    # Vector multiply-adds, or loads, in a cycle, and their latency: Zen, Skylake and Cortex-A76.
    pipes: int = 2
    latency: int = 4
    # Bytes a cycle that one core streams from L2, from the shared cache, and from memory.
    l2_bandwidth: int = 28
    shared_bandwidth: int = 12
    memory_bandwidth: int = 6
    # What it costs to hand a kernel to the threads and wait for them.
    launch_cycles: int = 2_000
    # Below this, moving the data to another core costs more than that core saves.
    least_threaded_cycles: int = 12_000
    # Integer instructions in a cycle, on vectors of less than 512 bits.
    integer_pipes: int = 0
    # The most rows in a tile: where each takes an address register, and where they are evenly
    # spaced and so share one. Rows of the first kind are slower, by `uneven_percent`.
    address_registers: int = 0
    even_rows: int = 0
    uneven_percent: int = 0
    # Multiply-accumulates of each sum in one iteration. The loop's own work counts on a narrow or
    # shared core.
    unrolled_steps: int = 0

    def __post_init__(self) -> None:
        usual = {"integer_pipes": 2, "address_registers": 8, "even_rows": 14, "uneven_percent": 3}
        usual["unrolled_steps"] = 1
        match self.architecture:
            case "x86_64":
                usual.update(integer_pipes=3, unrolled_steps=4)
            case "aarch64":
                usual.update(address_registers=14, unrolled_steps=4)
            case "arm":
                # A vector load has no room for an offset, so an uneven row costs an add each step.
                usual.update(address_registers=6, even_rows=6, uneven_percent=20)
            case "cortex-m":
                usual.update(integer_pipes=1, address_registers=3, even_rows=4, unrolled_steps=4)
        for field, value in usual.items():
            if getattr(self, field) == 0:
                object.__setattr__(self, field, value)

    @property
    def system(self) -> System:
        """The operating system that `triple` names. Target "c" has none, and counts as Linux."""
        return triples(self.architecture).get(self.triple, LINUX)

    @property
    def index_bits(self) -> int:
        return 32 if self.architecture in ("arm", "cortex-m") else 64

    @property
    def is_microcontroller(self) -> bool:
        """Whether it has one core and no cache, and so little memory that bytes come first."""
        return self.architecture == "cortex-m"

    @property
    def has_vector_unit(self) -> bool:
        return self.lanes(4) > 1

    @property
    def converts_half_floats(self) -> bool:
        """Whether one instruction casts between float16 and float32."""
        return self.architecture == "aarch64" or self.has("f16c")

    @property
    def has_multiply_add(self) -> bool:
        """Whether one instruction multiplies floats and adds the product."""
        return self.architecture != "x86_64" or self.has("fma")

    def lanes(self, itemsize: int) -> int:
        """How many elements of this many bytes a vector holds."""
        return max(self.vector_bytes // itemsize, 1)

    def registers(self, dtype: str) -> int:
        """How many vectors of this type fit. With no vector unit, integers share core registers."""
        is_in_core = not self.has_vector_unit and not dtype.startswith("float")
        return _CORE_REGISTERS if is_in_core else self.vector_registers

    def has(self, *features: str) -> bool:
        return self.features.issuperset(features)


# The fields that every target states, and those that only steer the cost model.
REQUIRED_FIELDS = [field.name for field in fields(Target) if field.default is MISSING]
COST_FIELDS = [field.name for field in fields(Target) if field.default is not MISSING]
