"""Element types, by their NumPy names, and their spelling as xDSL types.

`i32` is signed and `ui32` unsigned, so no op needs a sign of its own. `index` is a signed integer
as wide as the target's pointers.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import IntegerType, MemRefType, Signedness, TensorType, VectorType
from xdsl.ir import Attribute

from ..errors import Error
from ..runtime.extents import Extent, Size, is_open
from .extent_syntax import ShapeAttr, sizes_attr

FLOATS = ("float16", "float32", "float64")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
DTYPES = ("bool", *INTEGERS, *FLOATS)

_TYPES: dict[str, Attribute] = {
    "bool": builtin.i1,
    "index": builtin.IndexType(),
    "float16": builtin.f16,
    "float32": builtin.f32,
    "float64": builtin.f64,
    **{name: IntegerType(int(name[3:])) for name in SIGNED},
    **{name: IntegerType(int(name[4:]), Signedness.UNSIGNED) for name in UNSIGNED},
}
_NAMES = {type_: name for name, type_ in _TYPES.items()}
# Hashing an attribute is slow, and most types are these very objects.
_NAMES_BY_IDENTITY = {id(type_): name for name, type_ in _TYPES.items()}


def dtype_name(dtype: Any) -> str:
    """The name of anything that NumPy takes as a dtype."""
    try:
        name = np.dtype(dtype).name if dtype is not None else None
    except (TypeError, ValueError, SyntaxError):
        name = None
    if name not in DTYPES:
        raise Error(f"{name or dtype!r} is not an element type. Use one of: {', '.join(DTYPES)}.")
    return str(name)


@cache
def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def wide_dtype(dtype: str) -> str:
    """The type in which values of this one are computed: float32 for float16."""
    return "float32" if dtype == "float16" else dtype


@cache
def limits(dtype: str) -> tuple[int | float, int | float]:
    """The least and the greatest value of a type; infinities for floats."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == "bool":
        return 0, 1
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


@cache
def value_type(dtype: str, lanes: int | None = None) -> Attribute:
    """A scalar type, or with `lanes` a vector type."""
    return _TYPES[dtype] if lanes is None else VectorType(_TYPES[dtype], [lanes])


def _dimensions(shape: Sequence[Size]) -> list[int]:
    return [builtin.DYNAMIC_INDEX if isinstance(extent, Extent) else extent for extent in shape]


def tensor_type(shape: Sequence[Size], dtype: str, layout: Attribute | None = None) -> Attribute:
    encoding = layout or builtin.NoneAttr()
    if is_open(*shape):
        encoding = ShapeAttr(sizes_attr(shape), encoding)
    return TensorType(_TYPES[dtype], _dimensions(shape), encoding)


def memref_type(shape: Sequence[Size], dtype: str) -> Attribute:
    """An open extent is just `?` here. The op that makes the buffer knows which it is."""
    return MemRefType(_TYPES[dtype], _dimensions(shape))


def dtype_of(type_: Attribute) -> str:
    """The element type of a scalar, vector, tensor or memref type."""
    element = getattr(type_, "element_type", type_)
    if (name := _NAMES_BY_IDENTITY.get(id(element))) is not None:
        return name
    if element not in _NAMES:
        known = ", ".join(str(_TYPES[name]) for name in DTYPES)
        raise Error(f"{element} is not an element type. Use one of: {known}.")
    return _NAMES[element]


def shape_of(type_: Attribute) -> tuple[Size, ...]:
    if not isinstance(type_, builtin.ShapedType):
        raise Error(f"{type_} has no shape: a tensor or a memref is needed here.")
    shape = type_.get_shape()
    if min(shape, default=0) >= 0:
        return shape
    encoding = getattr(type_, "encoding", None)
    extents = [e.data for e in encoding.extents] if isinstance(encoding, ShapeAttr) else []
    if tuple(_dimensions(extents)) != shape:
        raise Error(
            f"{type_} must say what each `?` stands for, as in #graph.shape<[{{batch}}, 8]>"
        )
    return tuple(extents)


def layout_of(type_: Attribute) -> Attribute | None:
    encoding = getattr(type_, "encoding", None)
    return encoding.layout if isinstance(encoding, ShapeAttr) else encoding


def length_of(buffer: Attribute) -> int | None:
    """How many elements a memref has; None if that is open."""
    assert isinstance(buffer, MemRefType)
    shape = buffer.get_shape()
    return math.prod(shape) if min(shape, default=0) >= 0 else None


def lanes_of(type_: Attribute) -> int | None:
    """The length of a vector type; None for a scalar."""
    return type_.shape.data[0].data if isinstance(type_, VectorType) else None


def describe(shape: Sequence[object], dtype: str) -> str:
    """A tensor's type as error messages spell it: `float32 1x3x224x224`."""
    return f"{dtype} {(' x ' if is_open(*shape) else 'x').join(map(str, shape)) or 'scalar'}"


def least_normal_exponent(dtype: str) -> float:
    """From here up, `exp` gives a normal float, with half a bit to spare."""
    return math.log(np.finfo(dtype).smallest_normal) + 0.5
