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


class Initializer:
    """Fills an array in place, by the end of its name. A subclass defines `_init_weight`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: NDArray[Any]) -> None:
        kind = next((end for end in ("weight", *_FILLS) if desc.endswith(end)), "default")
        if hasattr(self, f"_init_{kind}"):
            getattr(self, f"_init_{kind}")(desc, arr)
        else:
            arr[...] = _FILLS[kind]

    def _init_weight(self, name: str, arr: NDArray[Any]) -> None:
        raise Error(f'cannot fill "{name}": {type(self).__name__} must define `_init_weight`')

    def _init_default(self, name: str, arr: NDArray[Any]) -> None:
        raise Error(f'cannot fill "{name}": its name must end in weight, {", ".join(_FILLS)}')


class Xavier(Initializer):
    """Uniform weights, up to `sqrt(magnitude / fan)`. `factor_type` says which fan that is."""

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        require(rnd_type == "uniform", f'rnd_type must be "uniform", not {rnd_type!r}')
        is_known = factor_type in ("avg", "in", "out")
        require(is_known, f"factor_type is avg, in or out; not {factor_type!r}")
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: NDArray[Any]) -> None:
        require(arr.ndim >= 2, f'the weight "{name}" needs at least two axes')
        outputs, inputs, *window = arr.shape
        fans = {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs}
        fan = 1 if "depthwise" in name else fans[self.factor_type]
        bound = math.sqrt(self.magnitude / max(fan * math.prod(window), 1))
        arr[...] = np.random.uniform(-bound, bound, arr.shape)


class Constant(Initializer):
    """Equal weights that add up to 1."""

    def _init_weight(self, name: str, arr: NDArray[Any]) -> None:
        arr[...] = 1 / max(arr.size, 1)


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
