"""A compiled `te` function, called as TVM calls one: on arrays for its results too."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import Model
from ...errors import Error, require
from .nd import NDArray

# In a library's metadata: the function's name, and the names of its parameters in order, as JSON.
METADATA_KEY = "tvm.function.1"


class Function:
    def __init__(self, model: Model, description: str) -> None:
        fields = json.loads(description)
        self.model, self.name, self._parameters = model, fields["name"], fields["parameters"]
        self._specs: dict[str, Any] = {each.name: each for each in (*model.inputs, *model.outputs)}
        self._inputs = [each.name for each in model.inputs]

    def __call__(self, *arguments: Any) -> None:
        self.bound(*arguments)()

    def bound(self, *arguments: Any) -> Callable[[], object]:
        """The call with these arguments, which are checked now."""
        if len(arguments) != len(self._parameters):
            listed = ", ".join(self._parameters)
            raise Error(f"{self.name} takes {listed}, and is given {len(arguments)} arguments")
        given = dict(zip(self._parameters, arguments, strict=True))
        arrays = {name: self._array(name, each) for name, each in given.items()}
        out = {name: array for name, array in arrays.items() if name not in self._inputs}
        feeds = {name: self._size(name, out) for name in self._inputs if name not in arrays}
        feeds |= {name: array for name, array in arrays.items() if name not in out}
        shared = [name for name in feeds if _overlaps(feeds[name], out)]
        return lambda: self.model.run(feeds | {n: feeds[n].copy() for n in shared}, out=out)

    def _array(self, name: str, given: Any) -> Any:
        spec = self._specs[name]
        if isinstance(given, NDArray | np.ndarray):
            array = np.asarray(given)
            fits = array.dtype == spec.dtype and array.ndim == len(spec.shape)
            require(fits, f"{self.name} takes {spec}, not {array.dtype} of shape {array.shape}")
            return array
        if spec.shape == (name, 0):
            is_size = isinstance(given, int | np.integer) and given >= 0
            require(is_size, f"{name} is a size, and cannot be {given!r}")
            return np.empty((given, 0), spec.dtype)
        takes_number = not spec.shape and name in self._inputs
        is_number = takes_number and isinstance(given, int | float | np.generic)
        require(is_number, f"{self.name} needs a `tvm.nd.array` for {spec}, not {given!r}")
        return np.asarray(given, spec.dtype) if spec.dtype.kind == "f" else given

    def _size(self, name: str, out: dict[str, Any]) -> Any:
        """The input that stands for a size which only the results' shapes give."""
        sizes: dict[Any, int] = {}
        for output, array in out.items():
            sizes |= dict(zip(self._specs[output].shape, array.shape, strict=True))
        return np.empty((sizes[name], 0), self._specs[name].dtype)


def _overlaps(array: Any, out: dict[str, Any]) -> bool:
    return any(np.may_share_memory(array, each) for each in out.values())
