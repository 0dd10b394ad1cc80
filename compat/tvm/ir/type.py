"""Relay's types. An expression's comes from the builder's value."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass, field

from ....dialects.element import dtype_name
from ....dialects.graph import Value
from ....errors import require
from ....runtime.extents import Extent
from ..names import lacking
from .container import Array, boxed

__getattr__ = lacking(__name__)


@dataclass(frozen=True)
class Any:
    """An extent that each call decides.

    One from a model's named axis keeps the `name`, so a variable of that type has the same axis.
    """

    name: str | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        return "?"


def _any(extent: Extent | None) -> Any:
    is_named = extent is not None and str(extent).isidentifier()
    return Any(str(extent) if is_named else None)


class Type:
    def takes(self, other: "Type") -> bool:
        """Whether a value of the other type can be one of this type."""
        return self == other


@dataclass(frozen=True)
class TensorType(Type):
    shape: Sequence[typing.Any]
    dtype: str = "float32"

    def __post_init__(self) -> None:
        shape = boxed(self.shape)
        require(isinstance(shape, Array), f"a shape is a list of extents, not {self.shape!r}")
        extents = Array(_any(each) if isinstance(each, Extent | None) else each for each in shape)
        object.__setattr__(self, "shape", extents)
        object.__setattr__(self, "dtype", dtype_name(self.dtype))

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        require(not is_dynamic(self), f"{self} has an open extent, and so no concrete shape")
        return tuple(map(int, self.shape))

    def takes(self, other: Type) -> bool:
        if not isinstance(other, TensorType) or len(other.shape) != len(self.shape):
            return False
        pairs = zip(self.shape, other.shape, strict=True)
        agree = all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))
        return agree and self.dtype == other.dtype

    def __repr__(self) -> str:
        extents = ", ".join(map(str, self.shape))
        return f"Tensor[({extents}), {self.dtype}]" if self.shape else self.dtype


@dataclass(frozen=True)
class TupleType(Type):
    fields: Sequence[Type]

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", Array(self.fields))

    def takes(self, other: Type) -> bool:
        if not isinstance(other, TupleType) or len(other.fields) != len(self.fields):
            return False
        return all(a.takes(b) for a, b in zip(self.fields, other.fields, strict=True))

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"


@dataclass(frozen=True)
class FuncType(Type):
    arg_types: Sequence[Type]
    ret_type: Type

    def __post_init__(self) -> None:
        object.__setattr__(self, "arg_types", Array(self.arg_types))

    def __repr__(self) -> str:
        return f"fn ({', '.join(map(str, self.arg_types))}) -> {self.ret_type}"


def scalar_type(dtype: str) -> TensorType:
    return TensorType((), dtype)


def is_dynamic(given: Type) -> bool:
    if isinstance(given, TupleType):
        return any(map(is_dynamic, given.fields))
    return isinstance(given, TensorType) and not all(isinstance(n, int) for n in given.shape)


def type_of(lowered: Value | Sequence[typing.Any]) -> Type:
    if isinstance(lowered, Value):
        return TensorType(lowered.shape, lowered.dtype)
    return TupleType([*map(type_of, lowered)])
