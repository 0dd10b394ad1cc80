"""Weights in memory: aligned, and shared by all the executables that use the same values."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from .system import ALIGNMENT, allocate

_resident: WeakValueDictionary[str, NDArray[Any]] = WeakValueDictionary()


def place(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """An aligned, dense copy of each array, by its digest. Copies last while they are held.

    New ones go end to end in one block, so that even small layers lie on huge pages.
    """
    placed = {key: copy for key in arrays if (copy := _resident.get(key)) is not None}
    sizes = {
        key: -(-array.nbytes // ALIGNMENT) * ALIGNMENT
        for key, array in arrays.items()
        if key not in placed
    }
    block, offset = allocate(sum(sizes.values())), 0
    for key, size in sizes.items():
        copy = np.ndarray(arrays[key].shape, arrays[key].dtype, block.data, offset)
        copy[...] = arrays[key]
        placed[key] = _resident[key] = copy
        offset += size
    return placed
