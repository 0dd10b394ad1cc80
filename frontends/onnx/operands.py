"""What a node may take besides a tensor, and how that passes through a region as tensors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice

from ...dialects.graph import Value
from ...dialects.graph.measuring import written
from ...errors import Error, require
from ...locks import cached_property
from ...runtime.demands import demand
from ...runtime.extents import Size, data_symbols
from ..common.arranging import concat, unsqueeze
from ..common.sequences import Common, Packed, shared


@dataclass(frozen=True, eq=False)
class TensorList:
    """An ONNX sequence whose length is known."""

    items: tuple[Value, ...]

    @staticmethod
    def of(items: Iterable[object]) -> "TensorList":
        listed = tuple(items)
        tensors = tuple(item for item in listed if isinstance(item, Value))
        require(len(tensors) == len(listed), "a sequence can hold only tensors")
        return TensorList(tensors)

    @cached_property
    def packed(self) -> Packed:
        require(self.items, "the sequence is empty")
        return Packed.of(self.items, self.items[0].dtype, self.items[0].shape)

    def stacked(self, axis: int) -> Value:
        return TensorList(tuple(unsqueeze(item, [axis]) for item in self.items)).joined(axis)

    def joined(self, axis: int) -> Value:
        require(self.items, "the sequence is empty")
        return concat(self.items, axis)


class Absent:
    """An optional value that holds nothing. One that holds something is just that."""


@dataclass(frozen=True, eq=False)
class Unsure:
    """A tensor that not every path sets, as a sequence of one or none.

    PyTorch has a branch that returns, breaks or raises give a scalar 0 for what the other computes.
    """

    held: Packed

    def tensor(self) -> Value:
        unset = "it needs a tensor for which an If gave a scalar 0 this time. A rank cannot change."
        demand(self.held.length == 1, unset)
        return self.held.stacked(0)[0]


@dataclass(frozen=True)
class Refused:
    """An output that cannot be computed. The node's others can, so only its use is an error."""

    reason: str


Operand = Value | TensorList | Packed | Unsure | Absent | Refused | None


@dataclass(frozen=True)
class _Form:
    """An operand passes as `length` tensors, or if that is None, as those of a `Packed`.

    It has no `item`, a type and its common extents, while it is empty or its ranks differ. One that
    `is_tensor` is an `Unsure` if it has no length, and `is_zero` if it has only been a scalar 0.
    """

    length: int | None
    item: tuple[str, Common] | None
    is_tensor: bool = False
    is_zero: bool = False

    @property
    def type(self) -> tuple[str, int] | None:
        return self.item and (self.item[0], len(self.item[1]))

    def joined(self, other: "_Form", allows_unset: bool) -> "_Form":
        real, rest = sorted((self, other), key=lambda form: form.is_zero)
        if rest.is_zero and real.type != rest.type and (allows_unset or real.length is None):
            return replace(real, length=None)
        return replace(self._with(other), is_tensor=real.is_tensor, is_zero=real.is_zero)

    def _with(self, other: "_Form") -> "_Form":
        if self.length is not None and self.length == other.length:
            is_alike = self.item and other.item and len(self.item[1]) == len(other.item[1])
            if not is_alike:
                return _Form(self.length, None)
        items = [form.item for form in (self, other) if form.length != 0]
        typed = [item for item in items if item is not None]
        require(len(typed) == len(items), "the tensors of a sequence must have the same rank here")
        common = reduce(shared, (extents for _, extents in typed))
        return _Form(self.length if self.length == other.length else None, (typed[0][0], common))


class Reformed(Exception):
    """A sequence must pass in a more general form, so all the regions must be built again."""


class Carriers:
    """A form for each of some operands, which fits all that it has been."""

    def __init__(self, ready: Callable[[Value], Value], *, allows_unset: bool = False) -> None:
        self._ready, self._first_symbol, self._is_used = ready, "", False
        self._allows_unset, self._forms = allows_unset, list[_Form]()

    def restart(self) -> None:
        """The regions are about to be built."""
        self._first_symbol, self._is_used = written().new_symbol(1, ""), False

    def forget(self) -> None:
        self._forms, self._is_used = [], False

    def tensors(self, operands: Sequence[Operand]) -> list[Value]:
        """Raises `Reformed` if the tensors that it has given since `restart` stand for others."""
        own = [*map(self._form, operands)]
        old = self._forms or own
        fits = [form.is_tensor for form in old] == [form.is_tensor for form in own]
        require(fits, "its subgraphs differ in the number or the kinds of their values")
        self._forms = [a.joined(b, self._allows_unset) for a, b in zip(old, own, strict=True)]
        if self._is_used and [*map(_layout, self._forms)] != [*map(_layout, old)]:
            raise Reformed
        self._is_used = True
        parts = zip(operands, self._forms, strict=True)
        return [self._ready(tensor) for part in parts for tensor in _tensors(*part)]

    def operands(self, tensors: Sequence[Value]) -> list[Operand]:
        rest, found = iter(tensors), list[Operand]()
        for form in self._forms:
            if form.length is not None:
                items = (*islice(rest, form.length),)
                found.append(items[0] if form.is_tensor else TensorList(items))
            elif form.item is not None:
                packed = Packed(next(rest), next(rest), form.item[1])
                found.append(Unsure(packed) if form.is_tensor else packed)
        return found

    def _form(self, operand: Operand) -> _Form:
        if isinstance(operand, Value):
            is_zero = not operand.rank and operand.constant and not operand.constant.array
            return _Form(
                1,
                (operand.dtype, self._steady(operand.shape)),
                is_tensor=True,
                is_zero=bool(is_zero),
            )
        if isinstance(operand, Unsure):
            return replace(self._form(operand.held), is_tensor=True)
        if isinstance(operand, Packed):
            return _Form(None, (operand.elements.dtype, self._steady(operand.common)))
        if not isinstance(operand, TensorList):
            raise Error("only tensors and sequences can pass through a branch or a loop")
        items = operand.items
        if len({item.rank for item in items}) != 1:
            return _Form(len(items), None)
        common = reduce(shared, (self._steady(item.shape) for item in items))
        return _Form(len(items), (items[0].dtype, common))

    def _steady(self, extents: Common) -> Common:
        """Without those that the regions decide."""

        def is_outer(extent: Size | None) -> bool:
            names = data_symbols([extent])
            return all(written().is_before(name, self._first_symbol) for name in names)

        return tuple(extent if is_outer(extent) else None for extent in extents)


def _layout(form: _Form) -> object:
    return repr(form.item) if form.length is None else form.length


def _tensors(operand: Operand, form: _Form) -> Sequence[Value]:
    if isinstance(operand, Value):
        is_set = form.length or (operand.dtype, operand.rank) == form.type
        operand = TensorList((operand,) if is_set else ())
    if isinstance(operand, TensorList) and form.length is None and form.item:
        operand = Packed.of(operand.items, *form.item)
    if isinstance(operand, Unsure):
        operand = operand.held
    if isinstance(operand, Packed):
        return operand.elements, operand.shapes
    assert isinstance(operand, TensorList)
    return operand.items


def settled(operand: Operand) -> Operand:
    return operand.tensor() if isinstance(operand, Unsure) else operand
