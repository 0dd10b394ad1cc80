"""A size program: the steps that compute a call's sizes, and those that then run its launches.

What follows from the inputs' shapes alone is computed first, to *measure* the call. The other steps
are *late*. They stand among the launches, and may run any number of times.

No step overflows. A sum or a product that would pass the target's limit on a tensor's bytes ends
the program with the step's status or, if that is 0, is cut short.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Literal, TypeVar

from ..errors import Error, require
from ..limits import MAX_BYTES_ON_32_BITS
from ..runtime.extents import Condition, Extent, Factor, Size
from ..runtime.sizes import Symbol


class Operation(IntEnum):
    AXIS = 0  # Of input `left`, the extent of axis `right`. It fails unless that is in range.
    ADD = 1
    MULTIPLY = 2
    FLOORDIV = 3  # 0 unless `right` is positive.
    MIN = 4
    MAX = 5
    BROADCAST = 6  # `right` if `left` is 1, or else `left`.
    CHECK = 7  # It fails if `left` is less than `right`.
    # The others are given a record of the table.
    READ = 8  # Element `right` of the buffer whose record is at `left`, which must be in range.
    RESERVE = 9  # `left` bytes in a slot, of which it keeps the first `right`.
    COPY = 10  # `left` bytes of one buffer, to the offset `right` in the next.
    JUMP = 11  # To the late step `right`, if `left` is positive.
    LAUNCH = 12


@dataclass(frozen=True)
class Result:
    """What the step with this number gives."""

    number: int


@dataclass(frozen=True)
class Variable:
    """A word of the table that several steps may write."""

    name: str


@dataclass(frozen=True)
class Position:
    """That of a record of the table, or the number of the late step at a label."""

    kind: Literal["argument", "launch", "slot", "stride", "label"]
    key: int | str


Value = int | Result | Variable | Position
_Key = TypeVar("_Key")
_Known = TypeVar("_Known", bound=Value)


@dataclass(frozen=True)
class Step:
    operation: Operation
    left: Value
    right: Value
    status: int
    is_late: bool = False
    target: Variable | Position | None = None  # What it writes or acts on, if not its own result.


_FOLDS: dict[Operation, Callable[[int, int], int]] = {
    Operation.ADD: lambda left, right: left + right,
    Operation.MULTIPLY: lambda left, right: left * right,
    Operation.FLOORDIV: lambda left, right: left // right if right > 0 else 0,
    Operation.MIN: min,
    Operation.MAX: max,
}
_NEUTRAL = {Operation.ADD: 0, Operation.MULTIPLY: 1}


class SizeProgram:
    """Equal steps are made once. `refusals` are the texts of the statuses from `first_status` up.

    `refusal` is what a call is told if a step that is added now fails. While it is None, results
    are cut short, which serves for estimates.
    """

    def __init__(self, first_status: int, limit: int, variables: Collection[str] = ()) -> None:
        self.is_running = False  # Whether a check that is added now must wait for its turn.
        self.labels: dict[int | str, int] = {}
        self._limit, self._variables = limit, variables
        self.steps: list[Step] = []
        self.refusals: dict[str, int] = {}
        self.refusal: str | None = None
        self._first_status = first_status
        self._symbols: dict[str, Result] = {}
        # Each with whether it is exact, and so may stand for an estimate too.
        self._results: dict[tuple[Operation, Value, Value, bool], Result] = {}
        self._extents: dict[tuple[str, bool], Value] = {}

    def bind(self, symbol: Symbol, status: int) -> None:
        self._symbols[symbol.name] = Result(len(self.steps))
        self.steps.append(Step(Operation.AXIS, symbol.input, symbol.axis, status))

    def apply(self, operation: Operation, left: Value, right: Value) -> Value:
        if isinstance(left, int) and isinstance(right, int) and operation in _FOLDS:
            return _FOLDS[operation](left, right)
        if operation in _NEUTRAL and _NEUTRAL[operation] in (left, right):
            return right if left == _NEUTRAL[operation] else left
        key, is_exact = (operation, left, right), self.refusal is not None
        result = self._results.get((*key, True)) or self._results.get((*key, is_exact))
        if result is None:
            may_fail = operation in (Operation.ADD, Operation.MULTIPLY, Operation.CHECK)
            waits = self.is_running and operation is Operation.CHECK
            is_late = waits or self.is_late(left) or self.is_late(right)
            result = self._results[*key, is_exact] = Result(len(self.steps))
            self.steps.append(Step(*key, self.status() if may_fail else 0, is_late))
        return result

    def is_late(self, value: Value) -> bool:
        return (
            self.steps[value.number].is_late
            if isinstance(value, Result)
            else type(value) is not int
        )

    def act(
        self,
        operation: Operation,
        target: Variable | Position | None,
        left: Value = 0,
        right: Value = 0,
        status: int = 0,
    ) -> None:
        """Add a step that is there for what it does."""
        self.steps.append(Step(operation, left, right, status, True, target))
        if isinstance(target, Variable):
            self._symbols.pop(target.name, None)
            self._extents = self._early(self._extents)

    def assign(self, values: Mapping[str, Size]) -> None:
        computed = {name: self.value(size) for name, size in values.items()}
        for name, value in computed.items():
            self.act(Operation.MAX, Variable(name), value, value)

    def label(self, name: str) -> None:
        """A jump may lead here, past any late step that came before."""
        require(name not in self.labels, f'the label "{name}" stands twice')
        self.labels[name] = sum(step.is_late for step in self.steps)
        self._symbols, self._results = self._early(self._symbols), self._early(self._results)
        self._extents = self._early(self._extents)

    def _early(self, known: dict[_Key, _Known]) -> dict[_Key, _Known]:
        return {key: value for key, value in known.items() if not self.is_late(value)}

    def status(self) -> int:
        if self.refusal is None:
            return 0
        return self.refusals.setdefault(self.refusal, self._first_status + len(self.refusals))

    def fold(self, operation: Operation, values: Iterable[Value]) -> Value:
        return reduce(lambda left, right: self.apply(operation, left, right), values)

    def value(self, size: Size) -> Value:
        if not isinstance(size, Extent):
            return size
        key = size.text, self.refusal is not None
        if key not in self._extents:
            terms = [
                self._scaled(self.fold(Operation.MULTIPLY, map(self._factor, monomial)), count)
                for monomial, count in size.terms
            ]
            self._extents[key] = self.fold(Operation.ADD, [*terms, size.constant])
        return self._extents[key]

    def natural(self, size: Size) -> Value:
        """The size of something empty may come out negative, and is then 0."""
        if isinstance(size, Extent):
            self._require_held(size.constant, size)
        return self.apply(Operation.MAX, self.value(size), 0)

    def _require_held(self, number: int, size: Size) -> None:
        """A table cuts a number short at the limit, which only a comparison can bear."""
        if number > self._limit and self.refusal is not None:
            raise Error(
                f"the extent {size} needs the number {number:,}, and the limit is {self._limit:,}. "
                "Compute it in an int64 tensor."
            )

    def round_up(self, value: Value, unit: int) -> Value:
        units = self.apply(Operation.FLOORDIV, self.apply(Operation.ADD, value, unit - 1), unit)
        return self.apply(Operation.MULTIPLY, units, unit)

    def _factor(self, factor: Factor) -> Value:
        if factor.kind == "floordiv":
            dividend = factor.operands[0]
            number = dividend.constant if isinstance(dividend, Extent) else dividend
            self._require_held(abs(number), factor.extent)
        if factor.kind != "symbol":
            return self.fold(Operation[factor.kind.upper()], map(self.value, factor.operands))
        if factor.name in self._variables and factor.name not in self._symbols:
            # A result never changes until its step runs again, so its readers can be shared.
            own, self._symbols[factor.name] = Variable(factor.name), Result(len(self.steps))
            self.steps.append(Step(Operation.MAX, own, own, 0, is_late=True))
        if factor.name not in self._symbols:
            raise Error(f"no input gives the size {factor.text}. Add it to `stepwell.sizes`.")
        return self._symbols[factor.name]

    def _scaled(self, value: Value, count: int) -> Value:
        """A number that a 32-bit word cannot hold multiplies in parts."""
        if abs(count) <= MAX_BYTES_ON_32_BITS:
            return self.apply(Operation.MULTIPLY, value, count)
        high, low = divmod(count, 1 << 16)
        shifted = self._scaled(self._scaled(value, high), 1 << 16)
        return self.apply(Operation.ADD, shifted, self._scaled(value, low))

    def check(self, condition: Condition, refusal: str) -> None:
        left, right = self.value(condition.left), self.value(condition.right)
        if condition.relation == "fills":
            left = self.apply(Operation.BROADCAST, left, right)
        pairs = [(left, right)] if condition.relation == ">=" else [(left, right), (right, left)]
        if condition.relation == "!=":
            above_least = self.apply(Operation.ADD, self.apply(Operation.MIN, left, right), 1)
            pairs = [(self.apply(Operation.MAX, left, right), above_least)]
        self.refusal = refusal
        for greater, lesser in pairs:
            self.apply(Operation.CHECK, greater, lesser)
