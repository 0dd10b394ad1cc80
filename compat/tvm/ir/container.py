"""Numbers, lists and attributes, with the members that scripts ask of TVM's."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..names import lacking

__getattr__ = lacking(__name__)


class IntImm(int):
    dtype = "int32"

    @property
    def value(self) -> int:
        return int(self)


class Array(tuple[Any, ...]):
    """It equals a list of the same items too."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __repr__(self) -> str:
        return repr(list(self))


def boxed(given: Any) -> Any:
    if isinstance(given, np.ndarray | np.generic):
        given = given.tolist()
    if isinstance(given, list | tuple | range):
        return Array(map(boxed, given))
    if isinstance(given, np.dtype) or (isinstance(given, type) and issubclass(given, np.generic)):
        return np.dtype(given).name
    return IntImm(given) if type(given) is int else given


def unboxed(given: Any) -> Any:
    """As Python's own types, which is how the builder takes it."""
    if isinstance(given, Array):
        return tuple(map(unboxed, given))
    return int(given) if isinstance(given, IntImm) else given


class Attrs(Mapping[str, Any]):
    """An op's or a function's attributes: `attrs.strides`, `attrs["strides"]` and `**attrs`."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        vars(self)["_fields"] = {str(name): boxed(value) for name, value in (given or {}).items()}

    def __getitem__(self, name: str) -> Any:
        return vars(self)["_fields"][name]

    def __iter__(self) -> Iterator[str]:
        yield from vars(self).get("_fields", ())

    def __len__(self) -> int:
        return len([*self.__iter__()])

    def __getattr__(self, name: str) -> Any:
        if name not in [*self.__iter__()]:
            raise AttributeError(f"there is no attribute {name!r}. There are: {', '.join(self)}.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("attributes do not change. Make the op again, from `dict(attrs)`.")

    def get_int(self, name: str) -> Any:
        return unboxed(self[name])

    get_int_tuple = get_str = get_int

    def __repr__(self) -> str:
        return repr(dict(self))


def make_node(type_key: str, **fields: Any) -> Attrs:
    """Attributes for a `Call`, whose op checks their names."""
    return Attrs(fields)
