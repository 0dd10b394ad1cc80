"""The body of a stage, as an immutable DAG. Equal expressions are the same object.

Build nodes with the functions at the end of this file, which check types and fold what is obvious.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol, TypeVar, cast

import numpy as np

from ...errors import Error
from ...runtime.demands import demand
from ...runtime.extents import Extent, Size, maximum, may, proves, same
from .. import literal
from ..array import Constant
from ..element import DTYPES, FLOATS, INTEGERS, SIGNED, dtype_name, itemsize, limits
from ..index import IN_FORMULA, Atom, Index, IndexLike, Var
from ..interning import Interned
from ..scalar import PRIMITIVES

_NONE: frozenset[Any] = frozenset()
# Up to this exponent, a float is multiplied out. Each factor more adds a rounding.
_MOST_FLOAT_FACTORS = 4


def _operator(primitive: str, reflected: bool = False) -> Callable[["Expr", "Operand"], "Expr"]:
    if reflected:
        return lambda self, other: apply(primitive, other, self)
    return lambda self, other: apply(primitive, self, other)


class Expr:
    """One value. `variables` are the axes and accumulators that it depends on.

    Operators work as in NumPy, on operands of one type or with a Python number. `/` truncates
    integers. `==` and `!=` compare elements in a user's formula; elsewhere, use `te.equal`.
    """

    __slots__ = ("__weakref__", "dtype", "variables")
    __array_ufunc__ = None
    dtype: str
    variables: frozenset[Any]

    def astype(self, dtype: Any) -> "Expr":
        return apply("cast", self, dtype=dtype if dtype in DTYPES else dtype_name(dtype))

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", reflected=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", reflected=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")

    def __floordiv__(self, other: "Operand") -> "Expr":
        if self.dtype in FLOATS:
            return apply("floor", self / other)
        quotient = self / other
        if self.dtype not in SIGNED:
            return quotient
        return apply("select", _rounds_up(self, other), quotient - 1, quotient)

    def __rfloordiv__(self, other: "Operand") -> "Expr":
        return lift(other, self.dtype) // self

    def __mod__(self, other: "Operand") -> "Expr":
        remainder = apply("rem", self, other)
        return apply("select", _rounds_up(self, other), remainder + other, remainder)

    def __rmod__(self, other: "Operand") -> "Expr":
        return lift(other, self.dtype) % self

    def __pow__(self, other: "Operand") -> "Expr":
        exponent = lift(other, self.dtype)
        if isinstance(exponent, Const) and exponent.dtype == self.dtype:
            count = exponent.value
            is_few = self.dtype in FLOATS and count in range(_MOST_FLOAT_FACTORS + 1)
            if is_few or (self.dtype in INTEGERS and count >= 0):
                return _repeated_product(widen(self), int(count)).astype(self.dtype)
        if self.dtype in INTEGERS:
            raise Error("an integer's exponent must be a number from 0 up. Cast it to a float.")
        return apply("pow", self, exponent)

    def __rpow__(self, other: "Operand") -> "Expr":
        return lift(other, self.dtype) ** self

    def __pos__(self) -> "Expr":
        return self

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __invert__(self) -> "Expr":
        return apply("not", self)

    def __eq__(self, other: Any) -> Any:
        return equal(self, other) if IN_FORMULA.get() else self is other

    def __ne__(self, other: Any) -> Any:
        return ~equal(self, other) if IN_FORMULA.get() else self is not other

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise Error("a te expression has no value yet, so `if` cannot test it. Use te.select.")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            "a te expression is one element, not an array. In a formula, use te's functions, "
            'such as te.exp(v) and te.apply("tanh", v).'
        )


Operand = Expr | Index | Extent | bool | int | float


class Const(Expr):
    __slots__ = ("value",)
    value: literal.Number


class Loadable(Protocol):
    """What an expression needs to know of a tensor."""

    shape: tuple[Size, ...]
    dtype: str
    constant: Constant | None


class Load(Expr):
    """An element of a tensor. With a `fill`, indices may be out of range, and then give that."""

    __slots__ = ("fill", "indices", "tensor")
    tensor: Any  # A `Tensor`, which stands above expressions: it refers to its stage.
    indices: tuple[Index, ...]
    fill: Const | None


class Apply(Expr):
    """A primitive of the scalar dialect."""

    __slots__ = ("name", "operands")
    name: str
    operands: tuple[Expr, ...]


class IndexValue(Expr):
    """An index as a number."""

    __slots__ = ("index",)
    index: Index


class Holds(Expr):
    """Whether `index >= 0`."""

    __slots__ = ("index",)
    index: Index


class Accumulator(Expr):
    """The running value of a reduction."""

    __slots__ = ()

    def __init__(self, dtype: str) -> None:
        self.dtype, self.variables = dtype, frozenset([self])


class Reduction:
    """A fold: accumulators start at `inits`, and become `updates` at each point of the axes.

    `bounds`, if given, narrow the first axis to `low <= i < high`.
    """

    __slots__ = ("__weakref__", "accumulators", "axes", "bounds", "inits", "updates", "variables")
    axes: tuple[Var, ...]
    bounds: tuple[Index, ...]
    accumulators: tuple[Accumulator, ...]
    inits: tuple[Expr, ...]
    updates: tuple[Expr, ...]
    variables: frozenset[Any]

    @property
    def combined(self) -> tuple[str, Expr] | None:
        """The primitive and the term, where this is a sum or the like and so may be reordered."""
        update, accumulator = self.updates[0], self.accumulators[0]
        if len(self.updates) > 1 or not isinstance(update, Apply) or update.name not in _COMBINERS:
            return None
        first, term = update.operands
        simple = first is accumulator and accumulator not in term.variables
        return (update.name, term) if simple else None

    @property
    def condition(self) -> Expr | None:
        """The bool that decides whether this runs, if its bounds are all or nothing.

        Such a reduction is taken to be rare. Schedules are chosen as if it never ran, and a tile
        branches to it.
        """
        if not self.bounds or len(self.bounds[1].terms) != 1:
            return None
        low, high = self.bounds
        atom, _ = high.terms[0]
        if low != Index.of(high.constant) or not isinstance(atom, Computed):
            return None
        match atom.value:
            case Apply(name="cast", operands=(flag,)) if flag.dtype == "bool":
                return flag
        return None


_COMBINERS = ("add", "mul", "min", "max", "and", "or", "xor")


class Reduced(Expr):
    """The last value of one accumulator."""

    __slots__ = ("position", "reduction")
    reduction: Reduction
    position: int


class Computed(Atom):
    """An index that comes from data. If `checked`, a value out of range stops the run."""

    __slots__ = ("checked", "extent", "value")

    def __init__(self, value: Expr, extent: Size, checked: bool) -> None:
        high = extent - 1 if isinstance(extent, Extent) else max(extent - 1, 1)
        super().__init__(0, high, value.variables)
        self.value, self.extent, self.checked = value, extent, checked

    def __repr__(self) -> str:
        return "<loaded>"


_Node = TypeVar("_Node")
# A key names other nodes and tensors by `id`, which holds while its own node keeps them alive. By
# reference, it would keep a model's stages and weights, and the collector would free one at a time.
_nodes = Interned[Any]()


def _intern(kind: type[_Node], key: tuple[Any, ...], **fields: Any) -> _Node:
    key = (kind, *key)
    node = _nodes.get(key)
    if node is None:
        node = _nodes[key] = kind.__new__(kind)
        for name, value in fields.items():
            setattr(node, name, value)
    return cast(_Node, node)


def _union(parts: Sequence[Expr | Index]) -> frozenset[Any]:
    return _NONE.union(*[part.variables for part in parts])


def const(value: literal.Number | np.generic, dtype: str) -> Const:
    number = literal.coerce(value, dtype)
    return _intern(Const, (repr(number), dtype), value=number, dtype=dtype, variables=_NONE)


def fits_32_bits(index: Index) -> bool:
    return proves(index.low > -(2**31)) and proves(index.high < 2**31)


def index_value(index: IndexLike, dtype: str = "int64") -> Expr:
    """An index as a number of this type."""
    index = Index.of(index)
    exact = "int32" if fits_32_bits(index) and dtype != "int64" else "int64"
    if not index.terms:
        return const(index.constant, exact).astype(dtype)
    fields = {"index": index, "dtype": exact, "variables": index.variables}
    return _intern(IndexValue, (index.key, exact), **fields).astype(dtype)


def holds(index: Index) -> Expr:
    if (always := proves(index.low >= 0)) or proves(index.high < 0):
        return const(always, "bool")
    return _intern(Holds, (index.key,), index=index, dtype="bool", variables=index.variables)


def as_index(value: Expr, extent: Size, *, checked: bool = True) -> Index:
    """Use a loaded or computed integer as an index from 0 up to `extent`.

    One out of range is an error of the run. Pass `checked=False` only where that cannot happen.
    """
    if value.dtype in FLOATS or value.dtype == "bool":
        raise Error(f"an index must be an integer, not {value.dtype}")
    if isinstance(value, Const) and value.value >= 0 and proves(int(value.value) < extent):
        return Index.of(int(value.value))
    if isinstance(value, IndexValue) and is_within(value.index, extent):
        return value.index
    key = Computed, id(value), repr(extent), checked
    atom = _nodes.get(key)
    if atom is None:
        atom = _nodes[key] = Computed(value, extent, checked)
    return cast(Computed, atom).index


def overhang(index: Index, extent: Size) -> tuple[Size, Size]:
    """How far an index may reach before and after an axis."""
    if isinstance(atom := index.atom, Computed):
        return 0, maximum(atom.extent - extent, 0)
    return maximum(-index.low, 0), maximum(index.high - extent + 1, 0)


def is_within(index: Index, extent: Size) -> bool:
    return proves(index.low >= 0) and proves(index.high < extent)


def overhangs(index: Index, extent: Size) -> bool:
    return not same(overhang(index, extent), (0, 0))


def _misses(index: Index, extent: Size) -> bool:
    return proves(index.high < 0) or proves(index.low >= extent) or same(extent, 0)


def load(tensor: Loadable, indices: Sequence[Index], fill: Const | None = None) -> Expr:
    indices = tuple(indices)
    pairs = list(zip(indices, tensor.shape, strict=True))
    if fill is not None:
        if any(_misses(index, extent) for index, extent in pairs):
            return fill
        if not any(overhangs(index, extent) for index, extent in pairs):
            fill = None
    known = tensor.constant
    inside = all(not index.terms and is_within(index, extent) for index, extent in pairs)
    if known is not None and known.is_loaded and inside:
        return const(known.array[tuple(index.constant for index in indices)], tensor.dtype)
    fields = {"tensor": tensor, "indices": indices, "fill": fill, "dtype": tensor.dtype}
    key = id(tensor), id(fill), *(index.key for index in indices)
    return _intern(Load, key, variables=_union(indices), **fields)


def lift(operand: Operand, dtype: str | None = None) -> Expr:
    """An expression from an expression, an index or a number; the last two take `dtype`."""
    if isinstance(operand, Expr):
        return operand
    if isinstance(operand, Index | Extent):
        return index_value(operand, dtype or "int64")
    if not isinstance(operand, bool | int | float | np.generic):
        hint = " Index it first." if hasattr(operand, "shape") else ""
        raise Error(f"a {type(operand).__name__} is not a te expression.{hint}")
    if isinstance(operand, np.generic):
        return const(operand, dtype or dtype_name(operand.dtype))
    return const(operand, dtype or {bool: "bool", int: "int64", float: "float32"}[type(operand)])


def apply(name: str, *operands: Operand, dtype: str | None = None) -> Expr:
    """A primitive of the scalar dialect, by name. Numbers take the other operands' type."""
    if name not in PRIMITIVES:
        raise Error(f"there is no primitive {name!r}. There are: {', '.join(PRIMITIVES)}.")
    values = operands[1:] if name == "select" else operands
    common = next((value.dtype for value in values if isinstance(value, Expr)), None)
    if PRIMITIVES[name].result == "bool" and not all(_fits(value, common) for value in values):
        raise Error(f"the index has values that {common} has not. Cast the other operand first.")
    arguments = tuple(lift(value, common) for value in values)
    if name == "select":
        arguments = (lift(operands[0]), *arguments)
    result = PRIMITIVES[name].result_dtype([argument.dtype for argument in arguments], dtype)
    if name == "bitcast" and itemsize(result) != itemsize(arguments[0].dtype):
        raise Error("a bitcast must keep the number of bits")
    folded = _fold(name, arguments, result)
    if folded is not None:
        return folded
    fields = {"name": name, "operands": arguments, "dtype": result}
    key = name, result, *map(id, arguments)
    return _intern(Apply, key, variables=_union(arguments), **fields)


def _fits(operand: Operand, dtype: str | None) -> bool:
    """An index that wraps around would compare as another number."""
    if not isinstance(operand, Index | Extent) or dtype is None or dtype not in INTEGERS:
        return True
    index, (least, greatest) = Index.of(operand), limits(dtype)
    for condition in index.low >= int(least), index.high <= int(greatest):
        if not may(condition):
            return False
        if dtype != "int64":
            demand(condition, f"a position does not fit in {dtype}")
    return True


def equal(a: Operand, b: Operand) -> Expr:
    if isinstance(a, IndexLike) and isinstance(b, IndexLike):
        return holds(Index.of(a) - b) & holds(Index.of(b) - a)
    return apply("eq", a, b)


Index.make_nonnegative, Index.make_equal = holds, equal


def widen(value: Expr) -> Expr:
    """float16 as float32; anything else as it is."""
    return value.astype("float32") if value.dtype == "float16" else value


def _rounds_up(dividend: Expr, divisor: Operand) -> Expr:
    """Whether the quotient, truncated, lies above its floor."""
    remainder = apply("rem", dividend, divisor)
    return apply("ne", remainder, 0) & ((remainder < 0) ^ (lift(divisor, dividend.dtype) < 0))


def _repeated_product(factor: Expr, count: int) -> Expr:
    if count < 2:
        return factor if count else const(1, factor.dtype)
    even = _repeated_product(factor * factor, count // 2)
    return even * factor if count % 2 else even


def _fold(name: str, operands: tuple[Expr, ...], dtype: str) -> Expr | None:
    """What is left of guards and casts once indices are known. Arithmetic is never folded here."""
    first = operands[0]
    if name in ("cast", "bitcast") and first.dtype == dtype:
        return first
    if name == "select" and isinstance(first, Const):
        return operands[1] if first.value else operands[2]
    if name == "select" and operands[1] is operands[2]:
        return operands[1]
    if name == "cast" and isinstance(first, Const) and first.dtype not in FLOATS:
        with np.errstate(over="ignore"):
            return const(np.array(first.value, first.dtype).astype(dtype).item(), dtype)
    if dtype == "bool" and name == "not" and isinstance(first, Const):
        return const(not first.value, dtype)
    if dtype == "bool" and name in ("and", "or"):
        for known, other in (operands, operands[::-1]):
            if isinstance(known, Const):
                return other if known.value == (name == "and") else known
    return None


def reduced(
    axes: Sequence[Var],
    accumulators: Sequence[Accumulator],
    inits: Sequence[Expr],
    updates: Sequence[Expr],
    bounds: Sequence[Index] = (),
) -> tuple[Expr, ...]:
    """The results of a reduction."""
    if [update.dtype for update in updates] != [init.dtype for init in inits]:
        given, wanted = (", ".join(e.dtype for e in side) for side in (updates, inits))
        raise Error(f"a reduction that starts from ({wanted}) cannot step to ({given})")
    if any(same(axis.extent, 0) for axis in axes):
        return tuple(inits)
    parts = tuple(axes), tuple(accumulators), tuple(inits), tuple(updates), tuple(bounds)
    key = *(tuple(map(id, part)) for part in parts[:-1]), *(bound.key for bound in bounds)
    free = _union([*inits, *bounds]) | _union(updates).difference(axes, accumulators)
    names = "axes", "accumulators", "inits", "updates", "bounds"
    reduction = _intern(Reduction, key, variables=free, **dict(zip(names, parts, strict=True)))
    results = []
    for position, init in enumerate(inits):
        fields = {"reduction": reduction, "position": position, "dtype": init.dtype}
        results.append(_intern(Reduced, (id(reduction), position), variables=free, **fields))
    return tuple(results)
