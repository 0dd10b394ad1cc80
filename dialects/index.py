"""Index arithmetic, and the one simplifier for it.

An `Index` is a sum of atoms with whole coefficients, always in its simplest form. Every atom knows
its range, so `(32 * a + b) // 32` is `a` where `b < 32`, and `32 * (i // 32) + i % 32` is `i`.

An open extent enters as an atom, `Open` or `Scaled`, so coefficients are always plain numbers, and
an index with no terms is known when the model is compiled. Only ranges may be open.
"""

import itertools
import math
import operator
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar

from ..errors import Error
from ..runtime.demands import demand
from ..runtime.extents import (
    Extent,
    Size,
    as_size,
    exact_quotient,
    is_open,
    least,
    most,
    proves,
    same,
)
from .interning import Interned

# Terms stand in this order. The gaps are for open extents, which take a place by their text.
_serials = itertools.count(step=1 << 32)
_LAST_SERIAL = 1 << 96
# In a formula, an index or an expression stands for its value at each element, so `==` makes a
# condition and Python cannot test it. To the compiler it is a term, which `==` compares as written.
IN_FORMULA = ContextVar("in_formula", default=False)


class Atom:
    """A term of an index, from `low` to `high` inclusive. `variables` are what it depends on."""

    __slots__ = ("__weakref__", "high", "is_open", "low", "serial", "variables")

    def __init__(self, low: Size, high: Size, variables: frozenset[Any] | None = None) -> None:
        self.low, self.high, self.serial = low, high, next(_serials)
        self.is_open = type(low) is Extent or type(high) is Extent
        self.variables: frozenset[Any] = frozenset([self]) if variables is None else variables

    @property
    def index(self) -> "Index":
        is_known = not self.is_open and self.low == self.high
        return Index.of(self.low) if is_known else Index(((self, 1),), 0)


class Var(Atom):
    """A loop variable that takes `extent` values."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, extent: Size, low: int = 0) -> None:
        steps = extent - 1 if isinstance(extent, Extent) else max(extent - 1, 0)
        super().__init__(low, low + steps)
        self.name, self.extent = name, extent

    def __repr__(self) -> str:
        return self.name


class Division(Atom):
    """The quotient or the remainder of a floor division."""

    __slots__ = ("dividend", "divisor", "is_remainder")

    def __init__(self, dividend: "Index", divisor: Size, is_remainder: bool) -> None:
        if is_remainder:
            super().__init__(0, divisor - 1, dividend.variables)
        else:
            count = exact_quotient(dividend.high + 1, divisor) if is_open(divisor) else None
            high = dividend.high // divisor if count is None else count - 1
            super().__init__(dividend.low // divisor, high, dividend.variables)
        self.dividend, self.divisor, self.is_remainder = dividend, divisor, is_remainder

    def __repr__(self) -> str:
        return f"(({self.dividend}) {'%' if self.is_remainder else '//'} {self.divisor})"


class Open(Atom):
    """One product of an open extent's factors. It is the same throughout a call."""

    __slots__ = ("size",)

    def __init__(self, size: Extent) -> None:
        super().__init__(size, size, frozenset())
        self.size, self.serial = size, _LAST_SERIAL + zlib.crc32(size.text.encode())

    def __repr__(self) -> str:
        return str(self.size)


class Scaled(Atom):
    """An atom times an open `stride`, which is never negative."""

    __slots__ = ("atom", "stride")

    def __init__(self, atom: Atom, stride: Extent) -> None:
        super().__init__(atom.low * stride, atom.high * stride, atom.variables)
        self.atom, self.stride = atom, stride
        self.serial = atom.serial + zlib.crc32(stride.text.encode())

    def __repr__(self) -> str:
        return f"{self.atom!r} * {self.stride}"


_atoms = Interned[Atom]()


def _interned(kind: Callable[..., Atom], key: object, *fields: Any) -> Atom:
    atom = _atoms.get((kind, key))
    if atom is None:
        atom = _atoms[kind, key] = kind(*fields)
    return atom


def unscaled(atom: Atom) -> tuple[Atom, Size]:
    """The atom inside any open stride, and that stride or 1."""
    return (atom.atom, atom.stride) if type(atom) is Scaled else (atom, 1)


class Index:
    """Supports `+`, `-`, and `*`, `//`, `%` by a size. `<` and its kin give a te condition."""

    __slots__ = ("constant", "high", "low", "terms")
    low: Size
    high: Size
    __array_ufunc__ = None
    # A condition is a te expression, and te is built on this module. So te supplies these two.
    make_nonnegative: ClassVar[Callable[["Index"], Any]]
    make_equal: ClassVar[Callable[["Index", Any], Any]]

    def __init__(self, terms: tuple[tuple[Atom, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        low: Any = constant
        high: Any = constant
        for atom, factor in terms:
            if atom.is_open:
                return
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        self.low, self.high = low, high

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Size:
            """An open range is slow to add up, and seldom asked for."""
            if name not in ("low", "high"):
                raise AttributeError(name)
            ends = (f * (a.low if (f > 0) == (name == "low") else a.high) for a, f in self.terms)
            setattr(self, name, bound := sum(ends) + self.constant)
            return bound

    @staticmethod
    def of(value: "IndexLike") -> "Index":
        if isinstance(value, Index):
            return value
        if isinstance(value, Extent):
            products = ((Extent(((factors, 1),), 0), count) for factors, count in value.terms)
            parts = ((_interned(Open, size.text, size).index, count) for size, count in products)
            return total(parts, value.constant)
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
    def size(self) -> Size | None:
        """Its value, if that is the same throughout a call."""
        return self.low if all(type(atom) is Open for atom, _ in self.terms) else None

    @property
    def is_affine(self) -> bool:
        return all(isinstance(unscaled(atom)[0], Var | Open) for atom, _ in self.terms)

    def atoms(self) -> Iterable[Atom]:
        """Every atom, those inside divisions too. One that is scaled stands for itself."""
        for term, _ in self.terms:
            atom, _ = unscaled(term)
            yield atom
            if isinstance(atom, Division):
                yield from atom.dividend.atoms()

    def stride(self, variable: Atom) -> Size | None:
        """How far one step of the variable moves this index; None if that varies."""
        stride: Size = 0
        for atom, factor in self.terms:
            if atom is variable:
                stride += factor
            elif variable in atom.variables:
                if type(atom) is not Scaled or atom.atom is not variable:
                    return None
                stride += atom.stride * factor
        return stride

    def map(self, replace: Callable[[Atom], "Index | None"]) -> "Index":
        """Replace the variables and the indices from data, and simplify."""
        parts = []
        for atom, factor in self.terms:
            if isinstance(atom, Division):
                dividend = atom.dividend.map(replace)
                part = dividend % atom.divisor if atom.is_remainder else dividend // atom.divisor
            elif isinstance(atom, Scaled):
                part = atom.atom.index.map(replace).scaled(atom.stride)
            else:
                new = replace(atom)
                part = atom.index if new is None else new
            parts.append((part, factor))
        return total(parts, self.constant)

    def scaled(self, stride: Size) -> "Index":
        """Times a size that is known not to be negative, as a tensor's strides are."""
        if not isinstance(stride, Extent):
            return total([(self, stride)])
        parts = [(Index.of(stride), self.constant)]
        for term, factor in self.terms:
            if isinstance(term, Open):
                parts.append((Index.of(term.size * stride), factor))
                continue
            atom, own = unscaled(term)
            whole = own * stride
            assert isinstance(whole, Extent)
            rest = whole // whole.content
            parts.append(
                (_interned(Scaled, (atom, repr(rest)), atom, rest).index, factor * whole.content)
            )
        return total(parts)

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
        if not (self.terms and other.terms):
            return total([(other, self.constant) if other.terms else (self, other.constant)])
        index, size = (other, self.size) if other.size is None else (self, other.size)
        if size is None:
            raise Error("an index can only be multiplied by a constant")
        if proves(size <= 0):
            return -index.scaled(-size)
        demand(size >= 0, "an index is multiplied by a negative size")
        return index.scaled(size)

    __rmul__ = __mul__

    def __floordiv__(self, divisor: Size) -> "Index":
        whole, rest = self._split(divisor)
        if (quotient := rest._quotient(divisor)) is not None:
            return whole + quotient
        if common := rest._common_factor(divisor):
            factor, multiple, _ = common
            return whole + multiple // (divisor // factor)
        inner, factor = rest.terms[0]
        if len(rest.terms) == 1 and factor == 1 and isinstance(inner, Division):
            if not inner.is_remainder:
                dividend = inner.dividend + rest.constant * inner.divisor
                return whole + dividend // (inner.divisor * divisor)
            if not rest.constant and (count := _times(divisor, inner.divisor)) is not None:
                return whole + inner.dividend // divisor % count
        return whole + _division(rest, divisor, False)

    def __mod__(self, divisor: Size) -> "Index":
        _, rest = self._split(divisor)
        if (quotient := rest._quotient(divisor)) is not None:
            return rest - quotient * divisor
        if common := rest._common_factor(divisor):
            factor, multiple, small = common
            return multiple % (divisor // factor) * factor + small
        for atom, factor in rest.terms:
            if not isinstance(atom, Division) or not atom.is_remainder:
                continue
            if _times(divisor, atom.divisor * factor) is not None:
                # The inner remainder changes nothing.
                return (rest + (atom.dividend - atom.index) * factor) % divisor
        return _division(rest, divisor, True)

    def _quotient(self, divisor: Size) -> Size | None:
        """The quotient, if it is the same throughout the index's range."""
        low, high = self.low, self.high
        if not is_open(low, high, divisor) or same(low, high):
            return low // divisor if same(low // divisor, high // divisor) else None
        if isinstance(divisor, Extent):
            return 0 if proves(low >= 0) and proves(high < divisor) else None
        first, last = least(low), most(high)
        is_same = first is not None and last is not None and first // divisor == last // divisor
        return first // divisor if is_same and first is not None else None

    def _split(self, divisor: Size) -> tuple["Index", "Index"]:
        """`whole` and `rest`, where this index is `whole * divisor + rest`."""
        if isinstance(divisor, Extent):
            return self._split_open(divisor)
        if isinstance(divisor, Index) or divisor < 1:
            raise Error("an index can only be divided by a positive constant")
        divisor = operator.index(divisor)
        whole = tuple((atom, f // divisor) for atom, f in self.terms if f % divisor == 0)
        rest = tuple((atom, f) for atom, f in self.terms if f % divisor)
        return Index(whole, self.constant // divisor), Index(rest, self.constant % divisor)

    def _split_open(self, divisor: Extent) -> tuple["Index", "Index"]:
        steady = Index(tuple(term for term in self.terms if type(term[0]) is Open), self.constant)
        count = exact_quotient(steady.low, divisor)
        whole = Index.of(0 if count is None else count)
        for term, factor in self.terms:
            atom, stride = unscaled(term)
            if (count := exact_quotient(stride * abs(factor), divisor)) is not None:
                whole += atom.index.scaled(count) * (1 if factor > 0 else -1)
        return whole, self - whole.scaled(divisor)

    def _common_factor(self, divisor: Size) -> tuple[int, "Index", "Index"] | None:
        """A factor `f` of the divisor, where this is `f * multiple + small` and `small < f`."""
        content = divisor.content if isinstance(divisor, Extent) else divisor
        factors = {math.gcd(factor, content) for _, factor in self.terms}
        factors.add(math.gcd(*factors))
        for factor in sorted(factors - {0, 1}, reverse=True):
            multiple, small = self._split(factor)
            if (carry := small._quotient(factor)) is not None:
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


IndexLike = Index | int | Extent


def _times(divisor: Size, size: Size) -> Size | None:
    """How many times the divisor goes into the size, if it leaves nothing."""
    if isinstance(divisor, Extent) or isinstance(size, Extent):
        return exact_quotient(size, divisor)
    return None if size % divisor else size // divisor


def _division(dividend: Index, divisor: Size, is_remainder: bool) -> Index:
    divisor = as_size(divisor)
    key = dividend.key, repr(divisor), is_remainder
    return _interned(Division, key, dividend, divisor, is_remainder).index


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
    divisions = []
    for term, factor in index.terms:
        if type(term) is not Var:
            atom, stride = unscaled(term)
            divisions += [(term, atom, stride, factor)] if type(atom) is Division else []
    for lower, higher in itertools.permutations(divisions, 2):
        (low_term, low, stride, factor), (_, high, high_stride, high_factor) = lower, higher
        if not low.is_remainder or not same(
            high_stride * high_factor, stride * factor * low.divisor
        ):
            continue
        quotient = low.dividend // low.divisor
        digit = quotient % high.divisor if high.is_remainder else quotient
        if digit.terms == ((high, 1),):
            joined = low.dividend
            if high.is_remainder:
                joined %= low.divisor * high.divisor
            apart = (low_term.index, -factor), (digit.scaled(high_stride), -high_factor)
            return total([(index, 1), *apart, (joined.scaled(stride), factor)])
    return index


def strided(indices: Iterable[Index], strides: Iterable[Size]) -> Index:
    """The sum of indices, each times a size that is not negative."""
    pairs = zip(indices, strides, strict=True)
    return total((i.scaled(s), 1) if isinstance(s, Extent) else (i, s) for i, s in pairs)


def ravel(indices: Iterable[IndexLike], shape: Iterable[Size]) -> Index:
    """The row-major position of an element."""
    strides = itertools.accumulate(reversed([*shape]), operator.mul, initial=1)
    return strided(map(Index.of, indices), [*strides][-2::-1])


def unravel(position: Index, shape: Iterable[Size]) -> tuple[Index, ...]:
    """The indices of the element at a row-major position."""
    extents = [extent if isinstance(extent, Extent) else max(extent, 1) for extent in shape]
    wide = [axis for axis, extent in enumerate(extents) if not same(extent, 1)]
    indices, stride = [], as_size(1)
    for axis, extent in reversed([*enumerate(extents)]):
        # An open range may not show that the position lies within the shape.
        is_outermost = is_open(*extents) and axis == wide[0]
        indices.append(position // stride if is_outermost else position // stride % extent)
        stride *= extent
    return tuple(reversed(indices))
