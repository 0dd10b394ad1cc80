"""A model's ops, weights and multiply-adds, which a library's manifest records for `info`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Weights:
    """All those of one type. `zeros` is how many of their elements are stored as 0."""

    dtype: str
    tensors: int
    elements: int
    bytes: int
    zeros: int

    @property
    def sparsity(self) -> float:
        return self.zeros / self.elements if self.elements else 0.0


@dataclass(frozen=True)
class Inventory:
    """Its fields are keys of the manifest. `counted_at` has the shapes of the open inputs."""

    ops: Mapping[str, int]
    weights: tuple[Weights, ...]
    multiply_adds: int | None = None
    counted_at: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    is_estimate: bool = False

    @classmethod
    def of(cls, recorded: Any) -> Self | None:
        """None unless it is whole. Running a library does not need it."""
        counts = "tensors", "elements", "bytes", "zeros"
        try:
            weights = (
                Weights(str(each["dtype"]), *(int(each[key]) for key in counts))
                for each in recorded["weights"]
            )
            return cls(
                {op: int(count) for op, count in recorded["ops"].items()},
                tuple(weights),
                int(recorded["multiply_adds"]),
                {name: tuple(map(int, shape)) for name, shape in recorded["counted_at"].items()},
                bool(recorded["is_estimate"]),
            )
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            return None
