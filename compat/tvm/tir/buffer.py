"""What an intrinsic's body is written with: buffers, calls of C, and vector loads and stores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....errors import require
from ..names import unsupported
from .expr import Apply, Load, PrimExpr, convert, element_and_lanes, listed, matched

_LLVM_PRIMITIVES = {"fma": "fma", "fmuladd": "fma", "sqrt": "sqrt", "fabs": "abs"}
_LLVM_PRIMITIVES |= {"ctpop": "popcount", "floor": "floor", "ceil": "ceil", "exp": "exp"}


@dataclass(frozen=True, eq=False)
class Pointer:
    buffer: "Buffer"
    offset: PrimExpr


@dataclass(frozen=True, eq=False)
class Extern:
    name: str
    arguments: Sequence[Pointer | PrimExpr]


@dataclass(frozen=True, eq=False)
class VectorStore:
    """The lanes go along the buffer's last axis, from the element `place`."""

    place: Load
    value: PrimExpr


@dataclass(frozen=True, eq=False)
class Buffer:
    """It starts at the block that it stands for, so its `elem_offset` is 0.

    With no `strides`, it must be dense.
    """

    shape: Sequence[Any]
    dtype: str
    name: str
    strides: Sequence[Any]
    elem_offset = 0

    @property
    def data(self) -> Pointer:
        return self.access_ptr("rw")

    def access_ptr(
        self,
        access_mask: Any,
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: Any = 0,
        extent: Any = None,
    ) -> Pointer:
        return Pointer(self, convert(offset))

    def __getitem__(self, indices: Any) -> Load:
        return Load(self, (), self.dtype)[indices]

    def vload(self, begin: Any, dtype: str | None = None) -> Load:
        is_own = element_and_lanes(dtype or self.dtype)[0] == self.dtype
        require(is_own, f'the buffer "{self.name}" holds {self.dtype}, not {dtype}')
        return replace(self[begin], dtype=dtype or self.dtype)

    def vstore(self, begin: Any, value: Any) -> VectorStore:
        return VectorStore(self.vload(begin, convert(value).dtype), convert(value))


def decl_buffer(
    shape: Any,
    dtype: str | None = None,
    name: str = "buffer",
    data: Any = None,
    strides: Sequence[Any] | None = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
) -> Buffer:
    if data is not None or elem_offset is not None or buffer_type:
        advice = "Leave them out: a buffer's pointer is at the start of its block."
        raise unsupported("a buffer's own data, elem_offset or buffer_type", advice)
    extents = tuple(listed(shape))
    fits = not strides or len(strides) == len(extents)
    require(fits, f'the buffer "{name}" needs a stride for each of its {len(extents)} axes')
    return Buffer(extents, element_and_lanes(dtype or "float32")[0], name, tuple(strides or ()))


def call_extern(dtype: str, func_name: str, *args: Any) -> Extern:
    """A statement of an intrinsic. What the function returns is dropped."""
    return Extern(func_name, [a if isinstance(a, Pointer) else convert(a) for a in args])


def call_llvm_pure_intrin(dtype: str, name: str, count: Any, *args: Any) -> PrimExpr:
    """Those that mean the same on every CPU. `count` is of the types in the intrinsic's name."""
    stem = name.removeprefix("llvm.").partition(".")[0]
    if stem not in _LLVM_PRIMITIVES:
        advice = "Describe the instruction with `stepwell.extend.intrinsic` (docs/extending.md)."
        raise unsupported(f"a call of {name}", advice)
    return Apply(_LLVM_PRIMITIVES[stem], tuple(matched(*args)), dtype)
