"""`tvm.relay.testing.init`: made-up parameters for a network."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....errors import Error, require
from ... import nd
from ...ir import IRModule
from ...ir.transform import InferType
from ...names import lacking

__getattr__ = lacking(__name__)

_FILLS = {"bias": 0, "beta": 0, "mean": 0, "gamma": 1, "var": 1}


class Xavier:
    """Fills an array in place, by the end of its name."""

    def __call__(self, name: str, array: NDArray[Any]) -> None:
        if name.endswith("weight"):
            array[...] = self._weights(name, array.shape)
            return
        for suffix, fill in _FILLS.items():
            if name.endswith(suffix):
                array[...] = fill
                return
        raise Error(f'cannot fill "{name}": its name must end in weight, {", ".join(_FILLS)}')

    def _weights(self, name: str, shape: tuple[int, ...]) -> Any:
        require(len(shape) >= 2, f'the weight "{name}" needs at least two axes')
        fan = 1 if "depthwise" in name else (shape[0] + shape[1]) / 2
        bound = math.sqrt(3 / max(fan * math.prod(shape[2:]), 1))
        return np.random.uniform(-bound, bound, shape)


def create_workload(
    net: Any, initializer: Callable[[str, NDArray[Any]], None] | None = None, seed: int = 0
) -> tuple[IRModule, dict[str, nd.NDArray]]:
    """A module, and values for every input but `data`. As in TVM, this seeds `numpy.random`."""
    module, params = InferType()(IRModule.from_expr(net)), {}
    np.random.seed(seed)
    for parameter in module["main"].params:
        if parameter.name != "data":
            array = np.zeros(parameter.shape, parameter.dtype)
            with np.errstate(invalid="ignore"):
                (initializer or Xavier())(parameter.name, array)
            params[parameter.name] = nd.NDArray(array)
    return module, params
