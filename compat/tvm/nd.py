"""`tvm.nd`: arrays, which here are NumPy's in a thin coat, and the one device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ...errors import Error, require
from ...runtime.system import allocate
from .names import lacking

__getattr__ = lacking(__name__)


@dataclass(frozen=True)
class Device:
    device_id: int = 0
    device_type = 1
    exist = True

    def sync(self) -> None:
        """Every call has finished when it returns, so there is nothing to wait for."""

    def __repr__(self) -> str:
        return f"cpu({self.device_id})"


def cpu(dev_id: int = 0) -> Device:
    return Device(dev_id)


def device(dev_type: object, dev_id: int = 0) -> Device:
    kind = str(dev_type).partition(" ")[0]
    require(kind in ("cpu", "llvm", "c", "1"), f"Stepwell runs on CPUs, not on {dev_type}")
    return Device(dev_id)


context = device


def converted(source: Any, shape: Sequence[Any], dtype: Any, what: str) -> Array[Any]:
    """A copy in this type. Floats may round; any other value must survive.

    An extent that is no number is open.
    """
    given = np.asarray(source)
    pairs = zip(shape, given.shape, strict=False)
    fits = len(shape) == given.ndim and all(a == b for a, b in pairs if isinstance(a, int))
    require(fits, f"{what} has shape {tuple(shape)}, not {given.shape}")
    require(given.dtype.kind in "biuf", f"{what} takes numbers, not {given.dtype}")
    with np.errstate(invalid="ignore"):
        copy = given.astype(dtype, order="C")
    exact = copy.dtype.kind == "f" or copy.dtype == given.dtype or np.array_equal(copy, given)
    require(exact, f"{what} is {dtype}, which cannot hold these {given.dtype} values")
    return copy


class NDArray:
    device = ctx = context = Device()

    def __init__(self, values: Array[Any]) -> None:
        self._values = values

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    @property
    def dtype(self) -> str:
        return self._values.dtype.name

    def numpy(self) -> Array[Any]:
        return self._values.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> "NDArray":
        self._values[...] = converted(source_array, self.shape, self.dtype, "the array")
        return self

    def copyto(self, target: "NDArray | Device") -> "NDArray":
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self)

    def __setitem__(self, part: Any, source_array: Any) -> None:
        is_whole = isinstance(part, slice) and part == slice(None)
        require(is_whole, "an array is set whole, as in `a[:] = values`")
        self.copyfrom(source_array)

    def same_as(self, other: object) -> bool:
        return self is other

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array[Any]:
        return np.array(self._values, dtype, copy=copy)

    def __str__(self) -> str:
        return str(self._values)

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self._values!r}"


def array(arr: Any, device: Device | None = None, *, ctx: Device | None = None) -> NDArray:
    values = np.asarray(arr)
    require(values.dtype.kind in "biuf", f"an array holds numbers, not {values.dtype}")
    return empty(values.shape, values.dtype.name).copyfrom(values)


def empty(
    shape: Sequence[int],
    dtype: Any = "float32",
    device: Device | None = None,
    *,
    ctx: Device | None = None,
) -> NDArray:
    """Zeros, aligned as TVM's arrays are: an intrinsic's C may count on that."""
    try:
        like = np.broadcast_to(np.zeros((), dtype), shape)
    except (TypeError, ValueError, Error):
        said = f"an array needs whole numbers for its shape and a type of NumPy's, not {shape}"
        raise Error(f"{said} and {dtype}") from None
    values = allocate(like.nbytes).view(like.dtype).reshape(like.shape)
    values[...] = like
    return NDArray(values)
