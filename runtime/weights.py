"""Weights in memory: aligned, and shared by all the executables that use the same values."""

from collections.abc import Callable, Mapping
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from .rounding import round_up
from .system import ALIGNMENT, allocate

Placed = NDArray[np.uint8]
_resident: WeakValueDictionary[str, NDArray[np.uint8]] = WeakValueDictionary()


def filled(
    sizes: Mapping[str, int], fill: Callable[[str, NDArray[np.uint8]], None]
) -> dict[str, NDArray[np.uint8]]:
    """Weights of these sizes, by digest. `fill` writes those that are not in memory yet.

    New ones go end to end in one block, so that even small layers lie on huge pages.
    """
    placed = {key: room for key in sizes if (room := _resident.get(key)) is not None}
    steps = {key: round_up(sizes[key], ALIGNMENT) for key in sizes if key not in placed}
    block, offset = allocate(sum(steps.values())), 0
    for key, step in steps.items():
        fill(key, room := block[offset : offset + sizes[key]])
        placed[key] = _resident[key] = room
        offset += step
    return placed
