"""What a user may say about how photographs and sound become a model's input."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from ..errors import Error, require
from ..runtime.feeds import Array

LAYOUTS = "nchw", "nhwc"
RESIZES = "crop", "stretch", "pad"
PIXELS = "0-1", "0-255"


@dataclass(frozen=True)
class Fitting:
    """The keywords of `read_samples` that have these names."""

    mean: Any = None
    std: Any = None
    pixels: str | None = None
    layout: str | None = None
    resize: str | None = None
    bgr: bool = False
    rate: int | None = None

    def __post_init__(self) -> None:
        for name in "mean", "std":
            object.__setattr__(self, name, _figures(name, getattr(self, name)))
        require(min(self.std or [1]) > 0, "std must be above 0, since pixels are divided by it")
        for name, choices in ("pixels", PIXELS), ("layout", LAYOUTS), ("resize", RESIZES):
            if (value := getattr(self, name)) is not None:
                is_known = isinstance(value, str) and value.lower() in choices
                require(is_known, f"{name} must be {' or '.join(choices)}, not {value!r}")
                object.__setattr__(self, name, value.lower())
        if self.rate is not None:
            is_rate = isinstance(self.rate, Integral) and 1000 <= self.rate <= 768_000
            require(is_rate, f"rate must be in hertz, from 1000 to 768000, not {self.rate!r}")

    @property
    def white(self) -> int:
        """The brightest pixel, on the scale that `mean` and `std` are given in."""
        if self.pixels is not None:
            return 255 if self.pixels == "0-255" else 1
        figures = [abs(figure) for figure in (*(self.mean or ()), *(self.std or ()))]
        is_large = any(figure > 1 for figure in figures)
        require(
            not (is_large and any(0 < figure < 1 for figure in figures)),
            "some figures of --mean and --std suit pixels from 0 to 1, and some from 0 to 255. "
            "Give them on one scale, or say which is meant with --pixels 0-1 or --pixels 0-255.",
        )
        return 255 if is_large else 1


@dataclass(frozen=True)
class Fitted:
    """An input's value, what its file held, and each thing that was done to that."""

    array: Array
    found: str
    steps: list[str]


def _figures(name: str, given: Any) -> tuple[float, ...] | None:
    if given is None:
        return None
    try:
        figures = tuple(map(float, np.ravel(given)))
    except (TypeError, ValueError):
        figures = ()
    if len(figures) not in (1, 3) or not all(map(math.isfinite, figures)):
        raise Error(f"{name} must be one number, or three for the channels, not {given!r}")
    return figures
