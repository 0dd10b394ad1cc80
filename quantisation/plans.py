"""What a scheme of quantisation offers for a site. `int8` and `blocks` are the schemes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from ..runtime.feeds import Array
from .layers import Site
from .network import Edit


@dataclass(frozen=True, eq=False)
class Range:
    """Each channel of a tensor is rounded to 256 codes, in steps of its own from one zero point."""

    steps: Array
    zero_point: int


class Plan(Protocol):
    """One way to quantise a site."""

    @property
    def site(self) -> Site: ...

    @property
    def range(self) -> Range | None:
        """How the site's tensor is rounded, if it is."""

    def weights(self) -> Iterator[Array]:
        """For each layer, the real numbers that its codes stand for."""

    def write(self, edit: Edit) -> None:
        """Replace the site's nodes."""
