"""TVM's scalar expressions, as scripts write them. `te/formulas.py` turns them into Stepwell's."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....dialects.element import FLOATS, SIGNED, dtype_name, itemsize
from ....errors import Error, require
from ..names import lacking, unsupported

__getattr__ = lacking(__name__, {"IntImm": "tir.op:IntImm"})

_FOLDED: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}
_FOLDED |= {"floordiv": operator.floordiv, "floormod": operator.mod}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BITWISE = "and", "or", "xor", "shl", "shr"  # These keep their type beside a Python number.
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "floormod": "%"}
# A formula may be deep, and its text doubles wherever it uses a value twice.
_SHOWN_DEPTH = 5


def element_and_lanes(dtype: Any) -> tuple[str, int]:
    """Of a type such as "float32", or "float32x8" in an intrinsic."""
    element, _, lanes = dtype.partition("x") if isinstance(dtype, str) else (dtype, "", "")
    require(not lanes or lanes.isdecimal(), f"{dtype!r} is not a type")
    return dtype_name("bool" if element == "uint1" else element), int(lanes or 1)


def _typed(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"{element}x{lanes}"


def _operator(name: str, is_reflected: bool = False) -> Any:
    def method(self: "PrimExpr", other: Any) -> Any:
        if not isinstance(other, PrimExpr | int | float | np.generic) and name in ("eq", "ne"):
            return NotImplemented
        return binary(name, other, self) if is_reflected else binary(name, self, other)

    return method


class PrimExpr:
    dtype: str
    operands: tuple["PrimExpr", ...] = ()
    __array_ufunc__ = None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__ = equal = _operator("eq")
    __ne__ = _operator("ne")
    __hash__ = object.__hash__

    def __truediv__(self, other: Any) -> "PrimExpr":
        quotient = binary("div", self, other)
        is_float = element_and_lanes(quotient.dtype)[0] in FLOATS
        require(is_float, f"`/` on the integers {self} and {other} is ambiguous. Use `//`.")
        return quotient

    def __rtruediv__(self, other: Any) -> "PrimExpr":
        return PrimExpr.__truediv__(convert(other), self)

    def __neg__(self) -> "PrimExpr":
        return binary("mul", self, const(-1, self.dtype))

    def __invert__(self) -> "PrimExpr":
        return Apply("not", (self,), self.dtype)

    def astype(self, dtype: Any) -> "PrimExpr":
        element, lanes = element_and_lanes(dtype)
        dtype = _typed(element, lanes)
        if isinstance(self, Imm) and element in FLOATS:
            return Imm(float(self.value), dtype)
        if isinstance(self, Imm) and not isinstance(self.value, float):
            return Imm(np.array(self.value).astype(element).item(), dtype)
        return self if dtype == self.dtype else Apply("cast", (self,), dtype)

    def same_as(self, other: object) -> bool:
        return self is other

    def __bool__(self) -> bool:
        """Of `==` and `!=`, whether the two are the same one, so that lists can hold axes."""
        if isinstance(self, Imm):
            return bool(self.value)
        if isinstance(self, Apply) and self.name in ("eq", "ne"):
            return self.are_same == (self.name == "eq")
        raise Error(
            f"Python cannot test `{self}`, which has a value only when the function runs. "
            "Use `tir.if_then_else`, and join conditions with `tir.all` and `tir.any`."
        )

    def _text(self, depth: int) -> str:
        raise NotImplementedError

    def _operand_texts(self, depth: int) -> list[str]:
        return [each._text(depth - 1) if depth else "..." for each in self.operands]

    def __repr__(self) -> str:
        return self._text(_SHOWN_DEPTH)

    def __getattr__(self, name: str) -> Any:
        raise unsupported(f"tvm.tir.PrimExpr.{name}")


@dataclass(frozen=True, eq=False, repr=False)
class Imm(PrimExpr):
    value: Any
    dtype: str

    def __index__(self) -> int:
        return operator.index(self.value)

    def _text(self, depth: int) -> str:
        return repr(self.value)


@dataclass(frozen=True, eq=False, repr=False)
class Var(PrimExpr):
    name: str = "v"
    dtype: str = "int32"

    def _text(self, depth: int) -> str:
        return self.name


@dataclass(frozen=True)
class Range:
    min: Any
    extent: Any


@dataclass(frozen=True, eq=False, repr=False)
class IterVar(Var):
    """An axis. One that a schedule made has no `dom`, as its extent is known only when lowered."""

    dom: Range | None = None
    is_reduction: bool = False

    @property
    def var(self) -> "IterVar":
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Apply(PrimExpr):
    name: str
    operands: tuple[PrimExpr, ...] = field()
    dtype: str
    are_same: bool = False

    def _text(self, depth: int) -> str:
        texts = self._operand_texts(depth)
        if sign := (_INFIX | _COMPARISONS).get(self.name):
            return f"({texts[0]} {sign} {texts[1]})"
        function = self.dtype if self.name == "cast" else self.name
        return f"{function}({', '.join(texts)})"


@dataclass(frozen=True, eq=False, repr=False)
class Load(PrimExpr):
    """An element of a tensor, or of an intrinsic's buffer. With too few indices, a row of it."""

    producer: Any
    operands: tuple[PrimExpr, ...] = field()
    dtype: str

    def __getitem__(self, indices: Any) -> "Load":
        more = [*map(convert, listed(indices))]
        name, rank = self.producer.name, len(self.producer.shape)
        count = len(self.operands) + len(more)
        require(count <= rank, f'"{name}" has {rank} axes, and is given {count} indices')
        for index in more:
            require("int" in index.dtype, f'an index of "{name}" is {index.dtype}, not an integer')
        return replace(self, operands=(*self.operands, *more))

    __iter__ = None

    def _text(self, depth: int) -> str:
        return f"{self.producer.name}[{', '.join(self._operand_texts(depth))}]"


@dataclass(frozen=True, eq=False)
class Reducer:
    """`result` joins the running values `lhs` with the next ones, `rhs`."""

    lhs: Sequence[Var]
    rhs: Sequence[Var]
    result: Sequence[PrimExpr]
    identity_element: Sequence[PrimExpr]


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(PrimExpr):
    """One of a reduction's results. Its operands are the terms, then the condition."""

    combiner: Reducer
    operands: tuple[PrimExpr, ...] = field()
    dtype: str
    axis: tuple[IterVar, ...]
    init: tuple[PrimExpr, ...] = ()
    value_index: int = 0

    def _text(self, depth: int) -> str:
        return f"reduce({self._operand_texts(depth)[self.value_index]}, axis={list(self.axis)})"


def const(value: Any, dtype: Any = None) -> PrimExpr:
    """A Python number is int32 or float32, unless it is told otherwise."""
    if isinstance(value, np.generic):
        value, dtype = value.item(), dtype or value.dtype
    if not isinstance(value, int | float):
        advice = " Index it first." if hasattr(value, "shape") else ""
        raise Error(f"a number or a te expression is needed, not {value!r}.{advice}")
    if isinstance(value, bool):
        own = Imm(value, "bool")
    elif isinstance(value, float):
        own = Imm(value, "float32")
    else:
        own = Imm(int(value), "int32" if -(2**31) <= value < 2**31 else "int64")
    return own if dtype is None else own.astype(dtype)


def convert(value: Any) -> PrimExpr:
    return value if isinstance(value, PrimExpr) else const(value)


def listed(given: Any) -> list[Any]:
    """TVM takes one thing wherever it takes a list of them."""
    return list(given) if isinstance(given, list | tuple) else [given]


def matched(*given: Any) -> list[PrimExpr]:
    """In one type, by TVM's rule: a float before an integer, then the wider, then the unsigned."""
    operands = [*map(convert, given)]
    elements, lanes = zip(*(element_and_lanes(each.dtype) for each in operands), strict=True)
    if len(set(lanes) - {1}) > 1:
        raise Error(f"{operands} have different numbers of lanes")

    def rank(dtype: str) -> tuple[object, ...]:
        return dtype in FLOATS, dtype != "bool", itemsize(dtype), dtype not in SIGNED

    return [each.astype(_typed(max(elements, key=rank), max(lanes))) for each in operands]


def binary(name: str, left: Any, right: Any) -> PrimExpr:
    if name in _BITWISE and isinstance(left, int) != isinstance(right, int):
        dtype = convert(right if isinstance(left, int) else left).dtype
        left, right = convert(left).astype(dtype), convert(right).astype(dtype)
    a, b = matched(left, right)
    if isinstance(a, Imm) and isinstance(b, Imm):
        if name in _COMPARISONS:
            return Imm(getattr(operator, name)(a.value, b.value), "bool")
        if name in _FOLDED and a.dtype in ("int32", "int64"):
            require(b or "floor" not in name, f"{a} is divided by zero")
            return const(_FOLDED[name](a.value, b.value), a.dtype)
    if name in _COMPARISONS:
        return Apply(name, (a, b), _typed("bool", element_and_lanes(a.dtype)[1]), left is right)
    return Apply(name, (a, b), a.dtype)
