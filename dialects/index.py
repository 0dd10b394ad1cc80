"""Index arithmetic, and the one simplifier for it.

An `Index` is a sum of atoms with whole coefficients, always in its simplest form. Every atom knows
its range, so `(32 * a + b) // 32` is `a` where `b < 32`, and `32 * (i // 32) + i % 32` is `i`.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar

from ..errors import Error
from .interning import Interned

_serials = itertools.count()
# In a formula, an index or an expression stands for its value at each element, so `==` makes a
# condition and Python cannot test it. To the compiler it is a term, which `==` compares as written.
IN_FORMULA = ContextVar("in_formula", default=False)


class Atom:
    """A term of an index, from `low` to `high` inclusive. `variables` are what it depends on."""

    __slots__ = ("__weakref__", "high", "low", "serial", "variables")

    def __init__(self, low: int, high: int, variables: frozenset[Any] | None = None) -> None:
        self.low, self.high, self.serial = low, high, next(_serials)
        self.variables: frozenset[Any] = frozenset([self]) if variables is None else variables

    @property
    def index(self) -> "Index":
        return Index((), self.low) if self.low == self.high else Index(((self, 1),), 0)


class Var(Atom):
    """A loop variable that takes `extent` values."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, extent: int, low: int = 0) -> None:
        super().__init__(low, low + max(extent - 1, 0))
        self.name, self.extent = name, extent

    def __repr__(self) -> str:
        return self.name


class Division(Atom):
    """The quotient or the remainder of a floor division."""

    __slots__ = ("dividend", "divisor", "is_remainder")

    def __init__(self, dividend: "Index", divisor: int, is_remainder: bool) -> None:
        quotients = dividend.low // divisor, dividend.high // divisor
        low, high = (0, divisor - 1) if is_remainder else quotients
        super().__init__(low, high, dividend.variables)
        self.dividend, self.divisor, self.is_remainder = dividend, divisor, is_remainder

    def __repr__(self) -> str:
        return f"(({self.dividend}) {'%' if self.is_remainder else '//'} {self.divisor})"


_divisions = Interned[Division]()


class Index:
    """Supports `+`, `-`, and `*`, `//`, `%` by a constant. `<` and its kin give a te condition."""

    __slots__ = ("constant", "high", "low", "terms")
    __array_ufunc__ = None
    # A condition is a te expression, and te is built on this module. So te supplies these two.
    make_nonnegative: ClassVar[Callable[["Index"], Any]]
    make_equal: ClassVar[Callable[["Index", Any], Any]]

    def __init__(self, terms: tuple[tuple[Atom, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        low = high = constant
        for atom, factor in terms:
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        self.low, self.high = low, high

    @staticmethod
    def of(value: "IndexLike") -> "Index":
        if isinstance(value, Index):
            return value
        if not hasattr(value, "__index__"):
            raise Error(
                f"a {type(value).__name__} cannot be an index. To index by a loaded value, wrap it "
                "in te.as_index."
            )
        return Index((), operator.index(value))

    @property
    def key(self) -> tuple[object, int]:
        """Equal for indices that are written alike, in a formula too."""
        return self.terms, self.constant

    @property
    def variables(self) -> frozenset[Any]:
        if len(self.terms) == 1:
            return self.terms[0][0].variables
        return frozenset().union(*[atom.variables for atom, _ in self.terms])

    @property
    def atom(self) -> Atom | None:
        """The atom that this index is nothing but."""
        alone = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant
        return self.terms[0][0] if alone else None

    @property
    def is_affine(self) -> bool:
        return all(isinstance(atom, Var) for atom, _ in self.terms)

    def atoms(self) -> Iterable[Atom]:
        """Every atom, those inside divisions too."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Division):
                yield from atom.dividend.atoms()

    def stride(self, variable: Atom) -> int | None:
        """How far one step of the variable moves this index; None if that varies."""
        stride = 0
        for atom, factor in self.terms:
            if atom is variable:
                stride = factor
            elif variable in atom.variables:
                return None
        return stride

    def map(self, replace: Callable[[Atom], "Index | None"]) -> "Index":
        """Replace the atoms that are not divisions, and simplify."""
        parts = []
        for atom, factor in self.terms:
            if isinstance(atom, Division):
                dividend = atom.dividend.map(replace)
                part = dividend % atom.divisor if atom.is_remainder else dividend // atom.divisor
                parts.append((part, factor))
            else:
                new = replace(atom)
                parts.append((atom.index if new is None else new, factor))
        return total(parts, self.constant)

    def substitute(self, values: Mapping[Any, "Index"]) -> "Index":
        return self.map(values.get)

    def __add__(self, other: "IndexLike") -> "Index":
        if type(other) is int:
            return Index(self.terms, self.constant + other)
        return total([(self, 1), (Index.of(other), 1)])

    __radd__ = __add__

    def __sub__(self, other: "IndexLike") -> "Index":
        return total([(self, 1), (Index.of(other), -1)])

    def __rsub__(self, other: "IndexLike") -> "Index":
        return Index.of(other) - self

    def __neg__(self) -> "Index":
        return self * -1

    def __mul__(self, other: "IndexLike") -> "Index":
        other = Index.of(other)
        if self.terms and other.terms:
            raise Error("an index can only be multiplied by a constant")
        return total([(other, self.constant) if other.terms else (self, other.constant)])

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> "Index":
        whole, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return whole + rest.low // divisor
        if common := rest._common_factor(divisor):
            factor, multiple, _ = common
            return whole + multiple // (divisor // factor)
        inner, factor = rest.terms[0]
        if len(rest.terms) == 1 and factor == 1 and isinstance(inner, Division):
            if not inner.is_remainder:
                dividend = inner.dividend + rest.constant * inner.divisor
                return whole + dividend // (inner.divisor * divisor)
            if not rest.constant and inner.divisor % divisor == 0:
                return whole + inner.dividend // divisor % (inner.divisor // divisor)
        return whole + _division(rest, divisor, False)

    def __mod__(self, divisor: int) -> "Index":
        _, rest = self._split(divisor)
        if rest.low // divisor == rest.high // divisor:
            return rest - rest.low // divisor * divisor
        if common := rest._common_factor(divisor):
            factor, multiple, small = common
            return multiple % (divisor // factor) * factor + small
        for atom, factor in rest.terms:
            if not isinstance(atom, Division) or not atom.is_remainder:
                continue
            if atom.divisor * factor % divisor == 0:  # The inner remainder changes nothing.
                return (rest + (atom.dividend - atom.index) * factor) % divisor
        return _division(rest, divisor, True)

    def _split(self, divisor: int) -> tuple["Index", "Index"]:
        """`whole` and `rest`, where this index is `whole * divisor + rest`."""
        if isinstance(divisor, Index) or divisor < 1:
            raise Error("an index can only be divided by a positive constant")
        divisor = operator.index(divisor)
        whole = tuple((atom, f // divisor) for atom, f in self.terms if f % divisor == 0)
        rest = tuple((atom, f) for atom, f in self.terms if f % divisor)
        return Index(whole, self.constant // divisor), Index(rest, self.constant % divisor)

    def _common_factor(self, divisor: int) -> tuple[int, "Index", "Index"] | None:
        """A factor `f` of the divisor, where this is `f * multiple + small` and `small < f`."""
        factors = {math.gcd(factor, divisor) for _, factor in self.terms}
        factors.add(math.gcd(*factors))
        for factor in sorted(factors - {1}, reverse=True):
            multiple, small = self._split(factor)
            if small.low // factor == small.high // factor:
                carry = small.low // factor
                return factor, multiple + carry, small - carry * factor
        return None

    def __ge__(self, other: "IndexLike") -> Any:
        return Index.make_nonnegative(self - other)

    def __gt__(self, other: "IndexLike") -> Any:
        return self - 1 >= other

    def __le__(self, other: "IndexLike") -> Any:
        return Index.of(other) >= self

    def __lt__(self, other: "IndexLike") -> Any:
        return Index.of(other) >= self + 1

    def __eq__(self, other: Any) -> Any:
        if IN_FORMULA.get():
            return Index.make_equal(self, other)
        same_kind = isinstance(other, Index)
        return same_kind and self.constant == other.constant and self.terms == other.terms

    def __ne__(self, other: Any) -> Any:
        same = self == other
        return not same if isinstance(same, bool) else ~same

    def __bool__(self) -> bool:
        if IN_FORMULA.get():
            raise Error("an index has no value yet, so `if` cannot test it. Use te.select.")
        return True

    def __hash__(self) -> int:
        if IN_FORMULA.get():
            raise Error("an index has no value yet, so no set or dict can find it. Use te.select.")
        return hash((self.terms, self.constant))

    def __repr__(self) -> str:
        parts = [repr(atom) if f == 1 else f"{atom!r} * {f}" for atom, f in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts)


IndexLike = Index | int


def _division(dividend: Index, divisor: int, is_remainder: bool) -> Index:
    key = dividend.key, int(divisor), is_remainder
    atom = _divisions.get(key)
    if atom is None:
        atom = _divisions[key] = Division(dividend, int(divisor), is_remainder)
    return atom.index


def total(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    """The sum of indices, each times a factor."""
    factors: dict[Atom, int] = {}
    for index, scale in parts:
        constant += index.constant * scale
        for atom, factor in index.terms:
            factors[atom] = factors.get(atom, 0) + factor * scale
    terms = [term for term in factors.items() if term[1]]
    if len(terms) < 2:
        return Index(tuple(terms), constant)
    terms.sort(key=lambda term: term[0].serial)
    return _rejoined(Index(tuple(terms), constant))


def _rejoined(index: Index) -> Index:
    """Put a remainder and its quotient back together: `x % m + m * (x // m)` is `x`."""
    divisions = [(atom, f) for atom, f in index.terms if type(atom) is Division]
    if len(divisions) < 2:
        return index
    for (low, factor), (high, high_factor) in itertools.permutations(divisions, 2):
        if not low.is_remainder or high_factor != factor * low.divisor:
            continue
        quotient = low.dividend // low.divisor
        digit = quotient % high.divisor if high.is_remainder else quotient
        if digit.terms == ((high, 1),):
            joined = low.dividend
            if high.is_remainder:
                joined %= low.divisor * high.divisor
            return total(
                [(index, 1), (low.index, -factor), (digit, -high_factor), (joined, factor)]
            )
    return index


def ravel(indices: Iterable[IndexLike], shape: Iterable[int]) -> Index:
    """The row-major position of an element."""
    parts, stride = [], 1
    for index, extent in reversed(list(zip(indices, shape, strict=True))):
        parts.append((Index.of(index), stride))
        stride *= extent
    return total(parts)


def unravel(position: Index, shape: Iterable[int]) -> tuple[Index, ...]:
    """The indices of the element at a row-major position."""
    extents = [max(extent, 1) for extent in shape]
    indices, stride = [], 1
    for axis in reversed(range(len(extents))):
        indices.append(position // stride % extents[axis])
        stride *= extents[axis]
    return tuple(reversed(indices))
