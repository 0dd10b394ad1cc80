"""Whether weights still have the values that were compiled in. Every call asks."""

import ctypes
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

_VERSION = operator.attrgetter("_version")
_SAMPLE_BYTES = 4


def addresses(tensors: Sequence[Any]) -> tuple[int, ...]:
    return (*map(torch.Tensor.data_ptr, tensors),)


class Watch:
    """Over tensors that are known to be where they were.

    PyTorch counts each change, but for those made through `.data` or NumPy. So a few bytes from
    the middle of each tensor are compared too, in one gather over all of memory.
    """

    def __init__(self, tensors: Sequence[Any]) -> None:
        # Each shares its tensor's count, and keeps any other from taking its address.
        self._held, self._owners = [x.detach() for x in tensors], [*map(weakref.ref, tensors)]
        self._counted = [x for x in self._held if not x.is_inference()]
        places = np.array([place for x in tensors for place in _middle(x)], np.intp)
        first, end = (int(places.min()), int(places.max()) + 1) if places.size else (0, 0)
        self._memory = np.asarray((ctypes.c_uint8 * (end - first)).from_address(first))
        self._places = places - first
        self._state = self._now()

    def _now(self) -> object:
        return [*map(_VERSION, self._counted)], self._memory.take(self._places).tobytes()

    def is_unchanged(self) -> bool:
        return self._now() == self._state

    def is_abandoned(self) -> bool:
        """Whether any of the tensors is gone, or has moved to other memory."""
        owners = [x for x in (owner() for owner in self._owners) if x is not None]
        return addresses(owners) != addresses(self._held)


def _middle(x: Any) -> range:
    offset = sum(size // 2 * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    start = x.data_ptr() + offset * x.element_size()
    return range(start, start + min(x.element_size(), _SAMPLE_BYTES) * (x.numel() > 0))
