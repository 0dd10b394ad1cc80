"""How far one model's results are from another's, over many samples."""

import math
from dataclasses import dataclass

import numpy as np

from .feeds import Array

# The most error that `quantize` leaves and `compare` passes, by default.
TOLERANCE = 0.2


@dataclass
class Distance:
    """The RMS difference over the reference's standard deviation, of all elements added so far.

    An offset that all of the reference's elements share therefore hides nothing. Where both hold
    the same infinity or NaN, as masked scores do, the element is left out.
    """

    count: int = 0
    mean: float = 0.0
    spread: float = 0.0  # The sum of the reference's squared deviations from its mean.
    squares: float = 0.0

    def add(self, reference: Array, other: Array) -> None:
        if reference.shape != other.shape:
            self.squares = math.inf
            return
        wanted, got = reference.astype(np.float64).ravel(), other.astype(np.float64).ravel()
        if not (is_finite := np.isfinite(wanted) & np.isfinite(got)).all():
            if not np.array_equal(wanted[~is_finite], got[~is_finite], equal_nan=True):
                self.squares = math.inf
            wanted, got = wanted[is_finite], got[is_finite]
        if not wanted.size:
            return
        self.squares += float(np.square(got - wanted).sum())
        mean, total = float(wanted.mean()), self.count + wanted.size
        between = (mean - self.mean) ** 2 * self.count * wanted.size / total
        self.spread += float(np.square(wanted - mean).sum()) + between
        self.mean += (mean - self.mean) * wanted.size / total
        self.count = total

    @property
    def error(self) -> float:
        """A reference that does not vary is measured by its size."""
        if not self.squares:
            return 0.0
        scale = self.spread or self.count * self.mean**2
        return math.sqrt(self.squares / scale) if scale else math.inf
