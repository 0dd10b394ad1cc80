"""A CPU, as the schedules and the back ends see it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Target:
    """A CPU as data. `features` are LLVM's names, without the plus sign."""

    name: str
    architecture: Literal["x86_64", "aarch64", "arm", "c"]
    triple: str
    cpu: str
    features: frozenset[str]
    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int

    @property
    def index_bits(self) -> int:
        return 32 if self.architecture == "arm" else 64

    @property
    def converts_half_floats(self) -> bool:
        """Whether one instruction casts between float16 and float32."""
        return self.architecture == "aarch64" or self.has("f16c")

    def has(self, *features: str) -> bool:
        return self.features.issuperset(features)
