"""Constant arrays as attributes. Small ones are spelled out; large ones print as a digest."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..errors import Error
from ..locks import cached_property
from ..runtime import paging
from . import element, literal

INLINE_ELEMENTS = 64


class Constant:
    """An immutable array that compares by content. The caller must not change what it passed."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.shape: tuple[int, ...] = array.shape
        self.dtype = element.dtype_name(array.dtype)
        view = array.astype(self.dtype, copy=False).view()
        view.flags.writeable = False
        self._array: NDArray[Any] | None = view

    @classmethod
    def named(cls, digest: str, shape: tuple[int, ...], dtype: str) -> "Constant":
        """A constant known only by its digest, until `load` gives it values."""
        constant = cls.__new__(cls)
        constant.shape, constant.dtype, constant._array = shape, dtype, None
        constant.__dict__["digest"] = digest
        return constant

    @property
    def is_loaded(self) -> bool:
        return self._array is not None

    @property
    def is_inline(self) -> bool:
        return self.is_loaded and math.prod(self.shape) <= INLINE_ELEMENTS

    def load(self, array: NDArray[Any]) -> None:
        loaded = Constant(array)
        if loaded != self:
            raise Error(f"the stored values of constant {self.digest} are not the ones it names")
        self._array = loaded.array

    def require_loaded(self) -> None:
        if not self.is_loaded:
            raise Error(
                f"constant {self.digest} ({element.describe(self.shape, self.dtype)}) has no "
                "values. Keep the weights file beside the .mlir file that it was written with."
            )

    @property
    def stored(self) -> NDArray[Any]:
        """The array that holds the values, perhaps in another type. `values` gives them."""
        self.require_loaded()
        assert self._array is not None
        return self._array

    def values(self, part: NDArray[Any]) -> NDArray[Any]:
        """What a part of `stored` stands for."""
        return part

    @property
    def array(self) -> NDArray[Any]:
        """All the values at once. For a large weight, `slabs` takes less memory."""
        return self.values(paging.reading(self.stored))

    @property
    def order(self) -> tuple[int, ...]:
        """The axes as they lie in memory, outermost first. Those of one element come last."""
        strides = self.stored.strides
        return tuple(
            sorted(range(len(strides)), key=lambda n: (self.shape[n] == 1, -abs(strides[n])))
        )

    def slabs(self) -> Iterator[NDArray[Any]]:
        """The values, a few megabytes at a time, as they lie in memory."""
        return (self.values(part) for _, part in paging.slabs(self.stored.transpose(self.order)))

    @cached_property
    def digest(self) -> str:
        state = hashlib.sha256(element.describe(self.shape, self.dtype).encode())
        for _, part in paging.slabs(self.stored.squeeze()):
            state.update(np.ascontiguousarray(self.values(part)).reshape(-1).view(np.uint8).data)
        return state.hexdigest()[:32]

    @cached_property
    def key(self) -> str:
        """Equal keys mean equal values. It may cost less than the digest."""
        if not self.is_loaded or self.stored.flags.c_contiguous:
            return self.digest
        return derived_key(Constant(self.stored.transpose(self.order)).digest, self.order)

    def write(self, room: NDArray[np.uint8]) -> None:
        """Put the values into these bytes, row-major."""
        np.ndarray(self.shape, self.dtype, room.data)[...] = self.array

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return NotImplemented
        same_type = (self.shape, self.dtype) == (other.shape, other.dtype)
        return self is other or (same_type and self.digest == other.digest)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))


def derived_key(key: str, change: object) -> str:
    """The key of what some change, which its text tells from any other, makes of a constant."""
    return hashlib.sha256(f"{key}{change}".encode()).hexdigest()[:32]


@irdl_attr_definition
class ConstantAttr(Data[Constant]):
    """`#graph.array<[1.0, 2.0] : tensor<2xf32>>`, or `#graph.array<"digest" : tensor<...>>`."""

    name = "graph.array"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Constant:
        with parser.in_angle_brackets():
            return parse_constant(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            print_constant(printer, self.data)


def parse_constant(parser: AttrParser) -> Constant:
    """Values in row-major order, one value for all, or a digest; then the type."""
    digest = parser.parse_optional_str_literal()
    values = literal.parse_numbers(parser) if digest is None else []
    parser.parse_punctuation(":")
    type_ = parser.parse_type()
    if isinstance(type_, TensorType) and not type_.has_static_shape():
        parser.raise_error("a constant needs a static shape")
    shape, dtype = tuple(map(int, element.shape_of(type_))), element.dtype_of(type_)
    if digest is not None:
        return Constant.named(digest, shape, dtype)
    array = np.array([literal.coerce(value, dtype) for value in values], dtype)
    if len(values) == 1:
        return Constant(np.broadcast_to(array[0], shape))
    if len(values) != math.prod(shape):
        parser.raise_error(f"{type_} holds {math.prod(shape)} values, but {len(values)} are given")
    return Constant(array.reshape(shape))


def print_constant(printer: Printer, constant: Constant) -> None:
    if constant.is_inline:
        printer.print_string(literal.spell_list(constant.array.ravel().tolist(), constant.dtype))
    else:
        printer.print_string_literal(constant.digest)
    printer.print_string(" : ")
    printer.print_attribute(element.tensor_type(constant.shape, constant.dtype))
