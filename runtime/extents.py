"""Open extents: whole numbers that only a call decides, as polynomials over symbols.

    half = (symbol("height") - 1) // 2 + 1

Arithmetic gives a plain `int` wherever no symbol is left, so code for fixed shapes never meets an
`Extent`. A comparison gives a `bool` if it holds, or fails, at every size. Otherwise it gives a
`Condition`, which `if` cannot test: ask whether the compiler `proves` it, or `demand` it of calls.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, Literal, NoReturn, Protocol, TypeAlias, TypeVar, cast

from ..errors import Error
from ..locks import cached_property
from .callers import is_for_user, is_users

Kind = Literal["symbol", "floordiv", "min", "max", "broadcast"]
Relation = Literal[">=", "==", "!=", "fills"]

_REMEMBERED = 1 << 14
# Each can double the work of a proof.
_MOST_ELIMINATED = 6
_RESERVED = ("floordiv", "min", "max", "broadcast", "fills", "true", "false")

# Inside `strictly`, each `Undecided` that has been made there.
_strict: ContextVar[list[Undecided] | None] = ContextVar("strict", default=None)
FACTS: ContextVar[Facts | None] = ContextVar("facts", default=None)


_Function = TypeVar("_Function", bound=Callable[..., Any])
_caches: list[Any] = []


def remembered(function: _Function) -> _Function:
    """Caches a function of sizes, until `forget_sizes`."""
    _caches.append(lru_cache(_REMEMBERED)(function))
    return cast(_Function, _caches[-1])


def forget_sizes() -> None:
    for each in _caches:
        each.cache_clear()


class Undecided(Error):
    """Something needs the value of these symbols, and so cannot be compiled for all sizes."""

    def __init__(
        self, what: str, symbols: Iterable[str], condition: Condition | None = None
    ) -> None:
        super().__init__(what)
        self.symbols, self.condition = frozenset(symbols), condition
        if (raised := _strict.get()) is not None:
            raised.append(self)


@dataclass(frozen=True, order=True)
class Factor:
    """What a polynomial multiplies: a symbol, from 0 up, or a function of other sizes."""

    text: str
    kind: Kind = field(compare=False)
    operands: tuple[Size, ...] = field(compare=False, default=())
    name: str = field(compare=False, default="")

    @cached_property
    def extent(self) -> Extent:
        return Extent((((self,), 1),), 0)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without `extent`, which refers back to it."""
        return Factor, (self.text, self.kind, self.operands, self.name)


Monomial = tuple[Factor, ...]


class Extent:
    """A sum of `terms`, each a product of factors times a number, and a `constant`.

    In a user's code, a formula or an importer, `==` is a comparison like any other. To the
    compiler's passes an extent is a term, which `==` compares as written, which counts as true, and
    which has a hash. They divide only by extents that are not negative.
    """

    __array_ufunc__ = None

    def __init__(self, terms: tuple[tuple[Monomial, int], ...], constant: int) -> None:
        self.terms, self.constant = terms, constant
        self.text = _spell(terms, constant)

    @cached_property
    def factors(self) -> frozenset[Factor]:
        return frozenset(factor for monomial, _ in self.terms for factor in monomial)

    @cached_property
    def symbols(self) -> frozenset[str]:
        named = {factor.name for factor in self.factors if factor.kind == "symbol"}
        return symbols_of(size for factor in self.factors for size in factor.operands) | named

    @property
    def factor(self) -> Factor | None:
        """The factor that this is nothing but."""
        (monomial, count), *others = self.terms
        is_alone = len(monomial) == count == 1 and not others and not self.constant
        return monomial[0] if is_alone else None

    @property
    def content(self) -> int:
        """The greatest number that divides it, as written."""
        return math.gcd(self.constant, *(count for _, count in self.terms))

    def __add__(self, other: Size) -> Size:
        if isinstance(other, Extent):
            return _sum(self, other)
        if isinstance(other, float):
            self._needs_number()
        if not _is_whole(other):
            return NotImplemented
        return _sum(self, int(other)) if other else self

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, Extent):
            return _product(self, other)
        if isinstance(other, float):
            self._needs_number()
        return _product(self, int(other)) if _is_whole(other) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if _is_size(other) or isinstance(other, float) else NotImplemented

    def __rsub__(self, other: int) -> Size:
        return -self + other if _is_size(other) else NotImplemented

    def __floordiv__(self, other: Size) -> Size:
        return _divided(self, other, is_for_user())

    def __rfloordiv__(self, other: int) -> Size:
        return _divided(other, self, is_for_user())

    def __mod__(self, other: Size) -> Size:
        quotient = _divided(self, other, is_for_user())
        return quotient if quotient is NotImplemented else self - quotient * other

    def __rmod__(self, other: int) -> Size:
        quotient = _divided(other, self, is_for_user())
        return quotient if quotient is NotImplemented else other - quotient * self

    def __abs__(self) -> Size:
        return maximum(self, -self)

    def __ge__(self, other: Size) -> Any:
        return compare(self, ">=", other) if _is_size(other) else NotImplemented

    def __le__(self, other: Size) -> Any:
        return compare(other, ">=", self) if _is_size(other) else NotImplemented

    def __gt__(self, other: Size) -> Any:
        return self >= other + 1 if _is_size(other) else NotImplemented

    def __lt__(self, other: Size) -> Any:
        return self <= other - 1 if _is_size(other) else NotImplemented

    def __eq__(self, other: Any) -> Any:
        if not _is_size(other):
            return NotImplemented
        # The caches of the arithmetic compare their keys, so alike ones must need no arithmetic.
        if same(self, other):
            return True
        return (_strict.get() is not None or is_for_user()) and compare(self, "==", other)

    def __ne__(self, other: Any) -> Any:
        if not _is_size(other):
            return NotImplemented
        if _strict.get() is not None or is_for_user():
            return compare(self, "!=", other)
        return not same(self, other)

    def __hash__(self) -> int:
        if is_for_user():  # A set of numbers would say that it holds none of its values.
            self._needs_number()
        return hash(self.text)

    def __bool__(self) -> bool:
        return not (_strict.get() is not None or is_for_user()) or bool(compare(self, "!=", 0))

    def __index__(self) -> NoReturn:
        raise Undecided(f"it needs the open extent {self} as a number", self.symbols)

    def _needs_number(self, *_: Any, **__: Any) -> NoReturn:
        self.__index__()

    __float__ = __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __array__ = _needs_number

    def __reduce__(self) -> tuple[Any, ...]:
        return Extent, (self.terms, self.constant)

    def __str__(self) -> str:
        return self.text if self.factor and self.factor.kind != "floordiv" else f"({self.text})"

    def __repr__(self) -> str:
        return f"{{{self.text}}}"


Size: TypeAlias = int | Extent


def symbol(name: str) -> Extent:
    """Its text is safe in IR, whatever its name."""
    if is_from_data(name) or (name.isascii() and name.isidentifier() and name not in _RESERVED):
        return Factor(name, "symbol", name=name).extent
    escaped = re.sub(rb'[^ -~]|["\\{}<>]', lambda byte: b"\\%02X" % byte[0][0], name.encode())
    return Factor(f'"{escaped.decode()}"', "symbol", name=name).extent


def is_from_data(name: str) -> bool:
    """A symbol that a running model writes is spelled `?0`, `?1` and so on. No input's can be."""
    return name[:1] == "?" and name[1:].isdecimal() and name.isascii()


def data_symbols(sizes: Iterable[object]) -> frozenset[str]:
    return frozenset(filter(is_from_data, symbols_of(sizes)))


def _is_whole(value: object) -> bool:
    return isinstance(value, int) or getattr(getattr(value, "dtype", None), "kind", "") in (
        "i",
        "u",
    )


def _is_size(value: object) -> bool:
    return isinstance(value, Extent) or (_is_whole(value) and not getattr(value, "ndim", 0))


def as_size(value: Any) -> Size:
    """An extent as it is, and any whole number as an `int`."""
    return value if isinstance(value, Extent) else operator.index(value)


def is_open(*sizes: object) -> bool:
    return any(isinstance(size, Extent) for size in sizes)


def is_wide(extent: Size) -> bool:
    """Whether an axis may have more than one element."""
    return isinstance(extent, Extent) or extent > 1


def symbols_of(sizes: Iterable[object]) -> frozenset[str]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, Extent)))


def largest_number(size: Size) -> int:
    """The greatest magnitude that is written in it."""
    if not isinstance(size, Extent):
        return abs(size)
    inner = (operand for factor in size.factors for operand in factor.operands)
    return max(map(largest_number, [size.constant, *(count for _, count in size.terms), *inner]))


def same(a: Size | Sequence[Size], b: Size | Sequence[Size]) -> bool:
    """Whether two sizes, or two shapes, are written alike."""
    if isinstance(a, Extent) or isinstance(b, Extent):
        return isinstance(a, Extent) and isinstance(b, Extent) and a.text == b.text
    if isinstance(a, Sequence) and isinstance(b, Sequence):
        return len(a) == len(b) and all(map(same, a, b))
    return a == b


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total *= size
    return total


# The normal form.


def _spell(terms: Sequence[tuple[Monomial, int]], constant: int) -> str:
    text = ""
    for monomial, count in terms:
        is_bare = len(monomial) == abs(count) == 1 and (bool(text) or count > 0)
        words = [
            f"({f.text})" if f.kind == "floordiv" and not is_bare else f.text for f in monomial
        ]
        words += [str(abs(count))] * (abs(count) != 1)
        text += (" - " if count < 0 else " + ") if text else "-" * (count < 0)
        text += " * ".join(words)
    return text + (f" {'-' if constant < 0 else '+'} {abs(constant)}" if constant else "")


def _terms(size: Size) -> list[tuple[Monomial, int]]:
    """The constant too, as the product of no factors. The leading term is first."""
    if isinstance(size, Extent):
        return [*size.terms, *_terms(size.constant)]
    return [((), size)] if size else []


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Size:
    counts: dict[Monomial, int] = {}
    for monomial, count in terms:
        counts[monomial] = counts.get(monomial, 0) + count
    constant = counts.pop((), 0)
    kept = sorted((term for term in counts.items() if term[1]), key=lambda t: (-len(t[0]), t[0]))
    return Extent(tuple(kept), constant) if kept else constant


@remembered
def _sum(a: Extent, b: Size) -> Size:
    if not isinstance(b, Extent):
        return Extent(a.terms, a.constant + b)
    return _collected([*_terms(a), *_terms(b)])


@remembered
def _product(a: Extent, b: Size) -> Size:
    return _collected((tuple(sorted(m + n)), c * d) for m, c in _terms(a) for n, d in _terms(b))


@remembered
def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless the divisor is a factor of the dividend, as they are written."""
    if same(divisor, 0):
        return None
    quotient: Size = 0
    leader, unit = _terms(divisor)[0]
    while not same(dividend, 0):
        monomial, count = _terms(dividend)[0]
        rest = list(monomial)
        for factor in leader:
            if factor not in rest:
                return None
            rest.remove(factor)
        if count % unit:
            return None
        part = _collected([(tuple(rest), count // unit)])
        quotient, dividend = quotient + part, dividend - part * divisor
    return quotient


def _function(kind: Kind, operands: Sequence[Size]) -> Extent:
    if kind == "floordiv":
        dividend, divisor = operands
        is_negative = isinstance(dividend, int) and dividend < 0
        text = f"{f'({dividend})' if is_negative else dividend} floordiv {divisor}"
    else:
        operands = sorted(operands, key=lambda size: (isinstance(size, int), str(size)))
        words = [size.text if isinstance(size, Extent) else str(size) for size in operands]
        text = f"{kind}({', '.join(words)})"
    return Factor(text, kind, tuple(operands)).extent


def _divided(dividend: Size, divisor: Size, may_be_negative: bool) -> Size:
    if not (_is_size(dividend) and _is_size(divisor)):
        return NotImplemented  # type: ignore[no-any-return]
    dividend, divisor = as_size(dividend), as_size(divisor)
    if may_be_negative and isinstance(divisor, Extent) and not proves(divisor >= 0):
        # Each is 0 unless its divisor is positive. An exact quotient has no such case.
        exact = exact_quotient(dividend, divisor)
        if exact is None:
            return _quotient(dividend, divisor) + _quotient(-dividend, -divisor)
    return _quotient(dividend, divisor)


@remembered
def _quotient(dividend: Size, divisor: Size) -> Size:
    """An open divisor is taken to be positive. Where it is not, the quotient is 0."""
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Extent):
        return _function("floordiv", (dividend, divisor))
    if divisor < 0:
        return -dividend // -divisor
    assert isinstance(dividend, Extent)
    carry, constant = divmod(dividend.constant, divisor)
    whole = carry + _collected((m, c // divisor) for m, c in dividend.terms if c % divisor == 0)
    terms = [(monomial, count) for monomial, count in dividend.terms if count % divisor]
    common = math.gcd(divisor, *(count for _, count in terms))
    rest = _collected((monomial, count // common) for monomial, count in terms) + constant // common
    divisor //= common
    low, high = least(rest), most(rest)
    if low is not None and high is not None and low // divisor == high // divisor:
        return whole + low // divisor
    for monomial, count in _terms(rest):
        if len(monomial) == count == 1 and monomial[0].kind == "floordiv":
            inner, step = monomial[0].operands
            if isinstance(step, int):
                return whole + (inner + (rest - monomial[0].extent) * step) // (step * divisor)
    return whole + _function("floordiv", (rest, divisor))


def _flattened(kind: Kind, sizes: Iterable[Size]) -> list[Size]:
    found: dict[Size, None] = {}
    for size in sizes:
        inner = size.factor if isinstance(size, Extent) else None
        found.update(dict.fromkeys(inner.operands if inner and inner.kind == kind else [size]))
    return list(found)


@remembered
def _extreme(kind: Literal["min", "max"], sizes: tuple[Size, ...]) -> Size:
    sign = 1 if kind == "max" else -1
    kept: list[Size] = []
    for size in _flattened(kind, sizes):
        if not any(proves((other - size) * sign >= 0) for other in kept):
            kept = [*(other for other in kept if not proves((size - other) * sign >= 0)), size]
    return kept[0] if len(kept) == 1 else _function(kind, kept)


def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes) if is_open(*sizes) else min(sizes)


def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes) if is_open(*sizes) else max(sizes)


def broadcast(*sizes: Size) -> Size:
    """The one of these sizes that is not 1, or else 1. The caller demands that they agree."""
    wide = [size for size in _flattened("broadcast", sizes) if not same(size, 1)] or [1]
    fixed = [size for size in wide if isinstance(size, int)]
    return (fixed or wide)[0] if fixed or len(wide) == 1 else _function("broadcast", wide)


def is_positive(size: Size) -> Size:
    """1 or 0."""
    return minimum(maximum(size, 0), 1)


FUNCTIONS: dict[str, Callable[..., Size]] = {
    "floordiv": lambda a, b: 0 if isinstance(b, int) and b <= 0 else a // b,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """With these sizes in place of some of its symbols."""
    if not isinstance(size, Extent) or size.symbols.isdisjoint(values):
        return size

    def replaced(factor: Factor) -> Size:
        if factor.kind == "symbol":
            return values.get(factor.name, factor.extent)
        return FUNCTIONS[factor.kind](*(substitute(each, values) for each in factor.operands))

    known = {factor: replaced(factor) for factor in size.factors}
    terms = (product(map(known.__getitem__, monomial)) * count for monomial, count in size.terms)
    return reduce(operator.add, terms, size.constant)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """`values` has a number for each of its symbols."""
    return operator.index(substitute(size, values))


# Proofs.


def least(size: Size) -> int | None:
    """A number that the size is never below, if one is found."""
    if not isinstance(size, Extent):
        return size
    low = _least(size.terms)
    return None if low is None else low + size.constant


def most(size: Size) -> int | None:
    low = least(-size)
    return None if low is None else -low


def _best(bounds: Iterable[int | None]) -> int | None:
    return max((bound for bound in bounds if bound is not None), default=None)


def _worst(bounds: Iterable[int | None]) -> int | None:
    found = []
    for bound in bounds:
        if bound is None:
            return None
        found.append(bound)
    return min(found)


@remembered
def _least(terms: tuple[tuple[Monomial, int], ...]) -> int | None:
    """Term by term; or, since terms may cancel, with the outermost function replaced by bounds."""
    size = Extent(terms, 0)
    lows = [_least_term(monomial, count) for monomial, count in terms]
    apart = None if None in lows else sum(filter(None, lows))
    functions = [factor for factor in size.factors if factor.kind != "symbol"]
    if not 0 < len(functions) <= _MOST_ELIMINATED:
        return apart
    outermost = max(functions, key=lambda factor: (len(factor.text), factor.text))
    return _best([apart, _least_without(size, outermost)])


def _least_term(monomial: Monomial, count: int) -> int | None:
    if len(monomial) > 1:
        lowest = _worst(_bound(factor, 1) for factor in monomial)
        if lowest is None or lowest < 0:
            return None
    total = count
    for factor in monomial:
        if (bound := _bound(factor, 1 if count > 0 else -1)) is None:
            return None
        total *= bound
    return total


@remembered
def _bound(factor: Factor, sign: int) -> int | None:
    """Its least value, or with a negative sign its greatest."""
    if factor.kind == "symbol":
        return 0 if sign > 0 else None
    low = _least_without(Extent((((factor,), sign),), 0), factor)
    return None if low is None else low * sign


def _least_without(size: Extent, factor: Factor) -> int | None:
    """The size is `factor * scale + rest`, if the factor stands at most once in each term."""
    if any(monomial.count(factor) > 1 for monomial, _ in size.terms):
        return None
    own = [(monomial, count) for monomial, count in size.terms if factor in monomial]
    scale = _collected(
        (tuple(f for f in monomial if f != factor), count) for monomial, count in own
    )
    rest = size - _collected(own)
    rises, falls = proves(scale >= 0), proves(scale <= 0)
    if factor.kind != "floordiv":
        cases = (least(operand * scale + rest) for operand in factor.operands)
        is_above_each = (factor.kind == "max" and rises) or (factor.kind == "min" and falls)
        return _best(cases) if is_above_each else _worst(cases)
    dividend, divisor = factor.operands
    if not (rises or falls):
        return None
    if isinstance(divisor, Extent):  # The quotient lies between 0 and the dividend.
        return _worst([least(rest), least(dividend * scale + rest)])
    low = least((dividend - (divisor - 1 if rises else 0)) * scale + rest * divisor)
    return None if low is None else -(-low // divisor)


# Conditions.


@dataclass(frozen=True, eq=False)
class Condition:
    """A comparison that holds at some sizes only. `a fills b` if they are equal, or `a` is 1."""

    left: Size
    relation: Relation
    right: Size

    @property
    def symbols(self) -> frozenset[str]:
        return symbols_of([self.left, self.right])

    @property
    def data_symbols(self) -> frozenset[str]:
        return data_symbols([self.left, self.right])

    def at(self, values: Mapping[str, Size]) -> bool | Condition:
        return compare(substitute(self.left, values), self.relation, substitute(self.right, values))

    def __bool__(self) -> bool:
        """What is demanded already may decide it."""
        facts = FACTS.get()
        if facts is None or (truth := facts.decide(self)) is None:
            raise Undecided(f"only a call can tell whether {self}", self.symbols, self)
        return truth

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Condition) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __str__(self) -> str:
        left, right = (getattr(side, "text", side) for side in (self.left, self.right))
        return (
            f"{left} is 1 or {right}"
            if self.relation == "fills"
            else f"{left} {self.relation} {right}"
        )


class Facts(Protocol):
    """What is known of the sizes, beyond their not being negative."""

    def decide(self, condition: Condition) -> bool | None: ...


def decided(gap: Size, relation: Relation, is_natural: Callable[[Size], bool]) -> bool | None:
    """Whether `gap relation 0`, given a test for sizes that are never negative."""
    if relation == ">=":
        return True if is_natural(gap) else False if is_natural(-gap - 1) else None
    if is_natural(gap - 1) or is_natural(-gap - 1):
        return relation == "!="
    return relation == "==" if is_natural(gap) and is_natural(-gap) else None


def _is_natural(size: Size) -> bool:
    low = least(size)
    return low is not None and low >= 0


def compare(left: Size, relation: Relation, right: Size) -> bool | Condition:
    return _compared(as_size(left), relation, as_size(right))


@remembered
def _compared(left: Size, relation: Relation, right: Size) -> bool | Condition:
    if relation == "fills":
        cases = compare(left, "==", right), compare(left, "==", 1)
        if all(case is False for case in cases) or any(map(proves, cases)):
            return any(map(proves, cases))
        return Condition(left, relation, right)
    truth = decided(left - right, relation, _is_natural)
    return Condition(left, relation, right) if truth is None else truth


def proves(condition: bool | Condition) -> bool:
    """Whether a comparison holds at every size."""
    return not isinstance(condition, Condition) and bool(condition)


def may(condition: bool | Condition) -> bool:
    """Whether a comparison could hold at some size."""
    return isinstance(condition, Condition) or bool(condition)


@contextmanager
def strictly() -> Iterator[None]:
    """Inside, `==` and `if` ask about an extent's value, and not about how it is written.

    If a user's code catches an `Undecided` and goes on, it is raised again at the end, since what
    was built need not hold at every size.
    """
    raised: list[Undecided] = []
    token = _strict.set(raised)
    try:
        yield
    finally:
        _strict.reset(token)
    for error in raised:
        # A traceback begins at the frame that caught it.
        trace = error.__traceback__
        if trace and is_users(trace.tb_frame.f_globals.get("__name__")):
            raise Undecided(str(error), error.symbols)
