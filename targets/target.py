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

    def has(self, *features: str) -> bool:
        return self.features.issuperset(features)
